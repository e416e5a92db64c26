"""Turns a batch as transformers takes it, padded or flattened, into packed sequences."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tpo.batch import as_counts
from tpo.errors import ArgumentError

IGNORED_LABEL = -100


@dataclass(frozen=True)
class Packing:
    """All on the CPU, where the runtime needs the lengths."""

    #: Which places of the batch hold a token.
    is_token: torch.Tensor
    lengths: list[int]

    def pack_ids(self, input_ids: torch.Tensor, vocabulary: int) -> torch.Tensor:
        ids = _integers("input_ids", input_ids, self.is_token.shape)[self.is_token]
        _require_range("input_ids", ids, vocabulary)
        return ids.int()

    def pack_targets(self, labels: torch.Tensor, vocabulary: int, shifts: bool) -> torch.Tensor:
        """With `shifts`, a token's target is the next label, unless its sequence ends there."""
        targets = _integers("labels", labels, self.is_token.shape)[self.is_token]
        if shifts:
            targets = targets.roll(-1)
            targets[torch.tensor(self.lengths, dtype=torch.int64).cumsum(0) - 1] = IGNORED_LABEL
        _require_range("labels", targets[targets != IGNORED_LABEL], vocabulary)
        return targets.int()


def find_packing(
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor | None,
    position_ids: torch.Tensor | None,
    lengths: Sequence[int] | torch.Tensor | None,
) -> Packing:
    """Each row starts a sequence, and so does each position 0, or else `lengths` says where."""
    if not isinstance(input_ids, torch.Tensor) or input_ids.dim() not in (1, 2):
        raise ArgumentError("input_ids must be a tensor of [tokens] or of [batch, tokens]")
    shape = input_ids.shape
    is_token = torch.ones(shape, dtype=torch.bool, device="cpu")
    if attention_mask is not None:
        mask = _on_cpu("attention_mask", attention_mask, shape)
        is_token = mask != 0
        if (mask[is_token] != 1).any():
            raise ArgumentError("attention_mask must hold only 0 and 1; pack with position_ids")
    rows = torch.atleast_2d(is_token)
    if ((rows[:, 1:] & ~rows[:, :-1]).sum(1) + rows[:, :1].sum(1) > 1).any():
        raise ArgumentError("attention_mask has padding between tokens; pad only a row's ends")
    tokens = int(is_token.sum())

    if lengths is not None:
        counts = as_counts("lengths", lengths)
        if position_ids is not None or sum(counts) != tokens:
            raise ArgumentError(
                f"lengths must add up to the {tokens} tokens, not to {sum(counts)}, and take the "
                "place of position_ids"
            )
        return Packing(is_token, [count for count in counts if count])
    if position_ids is None:
        return Packing(is_token, [count for count in rows.sum(1).tolist() if count])

    if isinstance(position_ids, torch.Tensor) and position_ids.shape == (1, shape[-1]):
        position_ids = position_ids[0].expand(shape)
    positions = _integers("position_ids", position_ids, shape)[is_token]
    follows = positions == positions.roll(1) + 1
    follows[(rows.cumsum(1) == 1)[rows]] = False
    if positions[~follows].any():
        raise ArgumentError(
            f"a sequence starts at position {int(positions[~follows].abs().max())}; position_ids "
            "must count up from 0 in each sequence"
        )
    starts = (~follows).nonzero().flatten()
    return Packing(is_token, starts.diff(append=torch.tensor([tokens])).tolist())


def _on_cpu(name: str, tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor) or tensor.shape != shape:
        found = list(tensor.shape) if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise ArgumentError(f"{name} must be a tensor of {list(shape)}, not {found}")
    return tensor.cpu()


def _integers(name: str, tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    tensor = _on_cpu(name, tensor, shape)
    if tensor.is_floating_point() and tensor.numel():
        raise ArgumentError(f"{name} must hold integers, not {tensor.dtype}")
    return tensor.long()


def _require_range(name: str, ids: torch.Tensor, vocabulary: int) -> None:
    wrong = ids[(ids < 0) | (ids >= vocabulary)]
    if len(wrong):
        raise ArgumentError(
            f"{name} holds {int(wrong[0])}, but the vocabulary has {vocabulary} ids"
        )
