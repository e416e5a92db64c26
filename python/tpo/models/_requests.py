"""What a call asks of a language model beside its loss: chosen logits, scores, hidden states."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import torch

from tpo.errors import ArgumentError
from tpo.models._decoding import Step
from tpo.models._packing import Packing
from tpo.models._pass import Pass, Results
from tpo.models._scores import Score, Scoring
from tpo.models._state import EMBEDDINGS, Pipeline

_EXTRA_SCORES = ("is_top1", "mean_logits", "log_sum_sq_probs")


@dataclasses.dataclass
class Request:
    """A call's batch, packed, and the plan calls that will run it."""

    packing: Packing
    inputs: dict[str, torch.Tensor]
    pipeline: Pipeline
    step: Step | None
    cache: Any
    #: For each entry of `hidden_states`: its tap, or None to leave it out. None for no entries.
    taps: list[int | None] | None


def choose_scoring(
    is_wanted: bool, temperature: float, names: Collection[str], has_labels: bool
) -> Scoring | None:
    if not is_wanted:
        if temperature != 1 or names:
            raise ArgumentError("temperature and token_scores need return_log_probs=True")
        return None
    if not has_labels:
        raise ArgumentError("return_log_probs needs labels; for every token's, pass input_ids")
    if not isinstance(temperature, int | float) or not 0 < temperature < math.inf:
        raise ArgumentError(f"temperature must be a positive number, not {temperature!r}")
    if not set(names) <= set(_EXTRA_SCORES):
        raise ArgumentError(f"token_scores={names!r} must be a list of some of {_EXTRA_SCORES}")
    return Scoring(temperature, frozenset(Score[name.upper()] for name in names))


def place_scores(
    packing: Packing, tokens: torch.Tensor, results: Results, shifts: bool, names: Collection[str]
) -> dict[str, torch.Tensor]:
    """With `shifts`, a token's scores belong to the label that follows it."""
    log_probs, entropy, scores = results
    places = (packing.places()[tokens] + shifts).to(scores.device, non_blocking=True)
    found = {"log_probs": log_probs, "entropy": entropy}
    found["is_scored"] = torch.ones_like(places, dtype=torch.bool)
    found |= {name: scores[:, Score[name.upper()]] for name in names}
    found |= {"is_top1": found["is_top1"].bool()} if "is_top1" in found else {}
    return {
        name: each.new_zeros(packing.shape.numel()).index_copy(0, places, each).view(packing.shape)
        for name, each in found.items()
    }


def columns_of(kept: int | torch.Tensor) -> Any:
    return slice(-kept, None) if isinstance(kept, int) else kept


def keep_logits(run: Pass, packing: Packing, kept: int | torch.Tensor) -> torch.Tensor:
    """The head runs only on the tokens that `logits_to_keep` names."""
    if isinstance(kept, int) and not kept:
        return packing.pad(run.logits(None))
    columns = torch.arange(packing.shape[-1], device="cpu")[columns_of(kept)]
    distinct, order = columns.unique(return_inverse=True)
    is_kept = torch.zeros(packing.shape, dtype=torch.bool, device="cpu").index_fill(-1, distinct, 1)
    is_token = None if packing.is_token is None else packing.is_token[..., distinct]
    narrow = Packing(torch.Size([*packing.shape[:-1], len(distinct)]), is_token, [])
    logits = narrow.pad(run.logits(packing.pack(is_kept)))
    return logits if torch.equal(distinct, columns) else logits[..., order, :]


def require_hidden_state(pipeline: Pipeline) -> None:
    if not pipeline.gives_hidden_state:
        raise ArgumentError(
            "the model's head reads more than its last hidden state, so no plan ends there; use "
            "its logits"
        )


def choose_taps(layers: Any, pipeline: Pipeline) -> list[int | None] | None:
    """As in transformers: True gives the embeddings and each layer's output, and a list gives an
    entry for each layer. The last entry is the last hidden state."""
    if not isinstance(layers, Collection) and not layers:
        return None
    require_hidden_state(pipeline)
    if not (count := pipeline.blocks):
        raise ArgumentError(
            "the model's layers share more than one activation, so no plan ends between them; "
            "call its base_model, for the last hidden state"
        )
    if not isinstance(layers, Collection):
        return list(range(EMBEDDINGS, count))
    if not all(isinstance(each, int) and -count <= each < count for each in layers):
        raise ArgumentError(f"output_hidden_states={layers!r} must name some of the {count} layers")
    chosen = {each % count for each in layers}
    return [each if each in chosen else None for each in range(count)]


def gather_hidden_states(run: Pass, request: Request) -> tuple[torch.Tensor | None, ...] | None:
    if request.taps is None:
        return None
    last = request.pipeline.blocks - 1
    return tuple(
        None if tap is None else request.packing.pad(run.hidden_state(None if tap == last else tap))
        for tap in request.taps
    )
