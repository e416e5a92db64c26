"""Imports one of transformers' causal language models, from its tokens to its logits."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from tpo._import.importing import EntangledError, import_program
from tpo._import.modules import Scope, find_blocks, join
from tpo._import.nodes import (
    LAST_HIDDEN_STATE,
    TOKENS,
    Boundary,
    Input,
    Node,
    Reads,
    Run,
    ancestors,
    is_close,
)
from tpo._import.program import Program
from tpo._import.survey import Survey
from tpo._import.trace.markers import like, mark
from tpo._import.trace.tracing import Subject, Trace
from tpo.errors import ArgumentError, CompileError
from tpo.models._packing import IGNORED_LABEL

_REDUCTIONS = {"sum", "mean", "amax", "amin", "max", "min", "var", "std", "var_mean", "std_mean"}
_REDUCTIONS |= {"aminmax", "median", "norm", "linalg_vector_norm", "logsumexp"}
_LABELS = Input("labels", is_activation=False)


class Loss(str, enum.Enum):
    """What a model's forward pass does with labels."""

    #: It hands its logits to `loss_function`.
    FUNCTION = "function"
    #: The mean cross-entropy of each token's logits and the next label, or else its own.
    SHIFTED = "shifted"
    UNSHIFTED = "unshifted"
    OTHER = "other"


class Variant(NamedTuple):
    """The arguments of a forward pass, each with its sizes before those of the batch."""

    arguments: tuple[tuple[str, tuple[int, ...]], ...] = (("input_ids", ()),)

    @classmethod
    def of(cls, inputs: Mapping[str, torch.Tensor]) -> Variant:
        sizes = [() if e.is_floating_point() else tuple(e.shape[:-1]) for e in inputs.values()]
        return cls(tuple(zip(inputs, sizes, strict=True)))


def find_stock_class(model: object) -> type | None:
    """For one of transformers' causal language models, the class whose forward pass computes it,
    unless a subclass has its own that does not call that."""
    for kind in type(model).__mro__:
        if (forward := vars(kind).get("forward")) is None:
            continue
        if kind.__module__.startswith("transformers.models."):
            from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

            is_causal = kind.__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
            is_causal |= kind.__name__.endswith("ForCausalLM")
            has_towers = len(getattr(kind, "input_modalities", ())) > 1 and any(
                name.endswith(("vision_config", "audio_config"))
                for name in model.config.sub_configs  # type: ignore[attr-defined]
            )
            return kind if is_causal and not has_towers else None
        if "forward" not in getattr(
            getattr(inspect.unwrap(forward), "__code__", None), "co_names", ()
        ):
            return None
    return None


def survey_language_model(model: Any, stock: type) -> Survey:
    path = find_blocks(model)
    names = [] if path is None else list(model.get_submodule(path)._modules)
    return Survey(model, Scope(tuple(join(path or "", each) for each in names), ("",), stock))


def import_language_model(model: Any, survey: Survey, variant: Variant, ranks: int) -> Program:
    """It is cut between its blocks and before its head, if just one activation passes there."""
    with contextlib.suppress(EntangledError):
        return _import_with_loss(model, survey, variant, ranks, marks_head=True)
    whole = Survey(model, Scope((), ("",), survey.scope.kind))
    for each, marks_head in ((whole, True), (survey, False)):
        with contextlib.suppress(EntangledError):
            return _import_with_loss(model, each, variant, ranks, marks_head)
    return _import_with_loss(model, whole, variant, ranks, marks_head=False)


def takes(stock: type, name: str) -> bool:
    return name in _formals(stock)


def backbones_of(model: Any) -> list[Any]:
    """The modules that give its last hidden state. Its forward pass calls one of them."""
    found = [model.base_model, getattr(model.base_model, "decoder", None)]
    return [each for each in found if isinstance(each, torch.nn.Module) and each is not model]


@functools.cache
def _formals(stock: Any) -> frozenset[str]:
    return frozenset(inspect.signature(stock.forward).parameters)


def _call_and_mark(backbone: Any, *args: Any, **kwargs: Any) -> Any:
    output = backbone._call_impl(*args, **kwargs)
    hidden = getattr(output, "last_hidden_state", None)
    if isinstance(hidden, torch.Tensor) and hidden.dim() == 3:
        for is_entry in (True, False):
            (hidden,) = mark(Boundary(LAST_HIDDEN_STATE, is_entry), [hidden], [like(hidden)])
        output.last_hidden_state = hidden
    return output


def _import_with_loss(
    model: Any, survey: Survey, variant: Variant, ranks: int, marks_head: bool
) -> Program:
    table = model.get_input_embeddings().weight
    inputs: dict[Input, Any] = {}
    for name, axes in variant.arguments:
        if name not in _formals(survey.scope.kind):
            raise ArgumentError(f"{type(model).__name__} does not take {name}")
        if name == "inputs_embeds":
            inputs[Input(name, is_activation=True)] = (1, TOKENS, table.size(1)), table.dtype
        else:
            inputs[Input(name, is_activation=False)] = (*axes, 1, TOKENS), torch.long
    names, kind = [each.name for each in (*inputs, _LABELS)], type(model).__name__
    scored: list[bool] = []

    def call(twin: Any, tensors: list[torch.Tensor], _: object) -> list[torch.Tensor]:
        from transformers.loss.loss_utils import ForCausalLMLoss

        def score(*args: Any, **kwargs: Any) -> Any:
            scored.append(True)
            return ForCausalLMLoss(*args, **kwargs)

        twin.loss_function = score
        for each in backbones_of(twin) if marks_head else ():
            each._compiled_call_impl = functools.partial(_call_and_mark, each)
        keywords = dict(zip(names, tensors, strict=False))
        output = twin.forward(**keywords, use_cache=False, return_dict=True)
        return [output.logits, *[output.loss] * (getattr(output, "loss", None) is not None)]

    def conclude(trace: Trace) -> Loss:
        _require_separate_sequences(trace.outputs[0])
        return _judge_loss(trace, bool(scored))

    def attempt(inputs: Any) -> Program:
        subject = Subject(model, survey, lambda path: path or kind, inputs, call, makes_masks=True)
        return import_program(subject, (survey.digest, marks_head), ranks, conclude)

    if _LABELS.name not in _formals(survey.scope.kind):
        return attempt(inputs)
    try:
        return attempt(inputs | {_LABELS: ((1, TOKENS), torch.long)})
    except CompileError as error:
        if error.__cause__ is None:
            raise
        return attempt(inputs)  # It may be only the loss that cannot be exported.


def _require_separate_sequences(logits: Node) -> None:
    """A trace is of one sequence, so a statistic of the batch would become one of each sequence."""
    for node in ancestors(logits):
        if Reads.ROWS not in node.reads or node.name not in _REDUCTIONS or "other" in node.named:
            continue
        shape, over = node.inputs[0].shape or (), node.named.get("dim")
        over = [over] if isinstance(over, int) else over or [0]
        if TOKENS in shape and any(each % len(shape) == 0 for each in over):
            raise CompileError(
                f"{node.place} takes a {node.name} over the whole batch, whose sequences a plan "
                "keeps apart; take it over each token, or each sequence"
            )


def _judge_loss(trace: Trace, calls_function: bool) -> Loss:
    logits, *rest = trace.outputs
    if len(logits.shape or ()) != 3 or logits.token_dimension != 1:
        raise CompileError(f"{logits.place} does not give a row of logits for each token")
    while logits.name in ("to", "contiguous"):
        logits = logits.inputs[0]
    nodes: list[Node] = ancestors(rest[0], lambda each: each is logits) if rest else []
    leaves = {each for each in nodes if not each.inputs and each.reads & ~Reads.LENGTH}
    if logits not in nodes or [each.op for each in leaves] != [_LABELS]:
        return Loss.OTHER
    run, generator = Run(7), torch.Generator().manual_seed(0)
    scores = 3 * torch.randn(run.sizes(logits.shape), generator=generator)
    labels = torch.randint(scores.size(-1), (1, run.tokens), generator=generator)
    labels[0, 2] = IGNORED_LABEL
    loss = run.evaluate(nodes, {logits: scores, leaves.pop(): labels.clone()})[rest[0]]
    if is_close(loss, torch.nn.functional.cross_entropy(scores[0, :-1], labels[0, 1:])):
        return Loss.FUNCTION if calls_function else Loss.SHIFTED
    is_unshifted = is_close(loss, torch.nn.functional.cross_entropy(scores[0], labels[0]))
    return Loss.UNSHIFTED if is_unshifted else Loss.OTHER
