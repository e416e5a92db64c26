"""A language model's program and its plan calls, which are made again when its code changes."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from tpo._import.importing import EntangledError, import_program
from tpo._import.modules import Scope, find_blocks, join
from tpo._import.nodes import TOKENS, Input, Node, Reads, Run, ancestors, is_close
from tpo._import.program import Program, Step
from tpo._import.survey import Survey
from tpo._import.trace.tracing import Subject, Trace
from tpo.errors import ArgumentError, CompileError
from tpo.group import Group
from tpo.models._calls import Call, Settings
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


class State:
    """What follows from the model's modules and config, which the user may change at any time."""

    def __init__(self, stock: type, group: Group, settings: Settings, layers_per_call: int) -> None:
        """`stock` is the class whose forward pass the plans replace."""
        self._stock, self._group, self._settings = stock, group, settings
        self._layers_per_call = layers_per_call
        self._survey: Survey | None = None
        self._calls: dict[tuple[Variant, bool], list[Call]] = {}
        #: Of the latest forward pass.
        self.latest, self.has_loss = Variant(), True

    def takes(self, name: str) -> bool:
        return name in _formals(self._stock)

    def calls_for(self, model: Any, variant: Variant) -> list[Call]:
        is_tied = all(each.is_still_tied() for calls in self._calls.values() for each in calls)
        if self._survey is None or not is_tied or not self._survey.is_current():
            self._survey, self._calls = survey_language_model(model, self._stock), {}
        self.latest = variant
        if (key := (variant, torch.is_grad_enabled())) not in self._calls:
            program = import_language_model(model, self._survey, variant, self._group.size)
            other = self._calls.get((variant, not key[1]))
            is_same = other and other[0].program is program
            self._calls[key] = other if other and is_same else self._cut(model, program)
        return self._calls[key]

    def _cut(self, model: Any, program: Program) -> list[Call]:
        takes_rows = program.pieces[program.steps[0].piece].input_width > 0
        return [
            Call(model, program, steps, self._group, self._settings, (takes_rows and not i, False))
            for i, steps in enumerate(_group_steps(program, self._layers_per_call))
        ]

    def forget(self) -> None:
        self._survey, self._calls = None, {}

    def __deepcopy__(self, _: dict[int, Any]) -> State:
        return State(self._stock, self._group, self._settings, self._layers_per_call)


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
    """If its blocks share more than one activation, it is one piece."""
    try:
        return _import_with_loss(model, survey, variant, ranks)
    except EntangledError:
        whole = Survey(model, Scope((), ("",), survey.scope.kind))
        return _import_with_loss(model, whole, variant, ranks)


@functools.cache
def _formals(stock: Any) -> frozenset[str]:
    return frozenset(inspect.signature(stock.forward).parameters)


def _import_with_loss(model: Any, survey: Survey, variant: Variant, ranks: int) -> Program:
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
        keywords = dict(zip(names, tensors, strict=False))
        output = twin.forward(**keywords, use_cache=False, return_dict=True)
        return [output.logits, *[output.loss] * (getattr(output, "loss", None) is not None)]

    def conclude(trace: Trace) -> Loss:
        _require_separate_sequences(trace.outputs[0])
        return _judge_loss(trace, bool(scored))

    def attempt(inputs: Any) -> Program:
        subject = Subject(model, survey, lambda path: path or kind, inputs, call, makes_masks=True)
        return import_program(subject, survey.digest, ranks, conclude)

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


def _group_steps(program: Program, layers_per_call: int) -> list[list[Step]]:
    """What is no block goes with the block before it, or else with the first."""
    groups: list[list[Step]] = [[]]
    count = 0
    for step in program.steps:
        if step.block is not None:
            groups += [[]] if count and count % layers_per_call == 0 else []
            count += 1
        groups[-1].append(step)
    return groups
