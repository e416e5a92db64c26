"""Any model with a stack of blocks. Its own code runs on every rank, and each block is a plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from tpo._import.modules import Scope, join
from tpo._import.program import Program, Step
from tpo._import.survey import Survey
from tpo._sharding.agreement import digest, digest_samples, make_tag
from tpo._sharding.inner import StandIn, run_inside
from tpo._sharding.originals import refuse_dependence
from tpo.errors import ArgumentError
from tpo.group import Group
from tpo.models._arguments import Arguments, Reader
from tpo.models._blocks import import_block
from tpo.models._calls import Call, Given
from tpo.models._sharded import ShardedModel


class ShardedStack(ShardedModel):
    _stack: Stack

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        config = getattr(self, "config", None)
        if keywords.get("output_attentions", getattr(config, "output_attentions", None)):
            raise ArgumentError("a sharded model takes only output_attentions=False")
        self._stack.content = _digest_inputs(arguments, dict(sorted(keywords.items())))
        before = _random_state(self.group.device)
        result = super().__call__(*arguments, **keywords)
        _require_same_draws(self.group, before)
        refuse_dependence(result)
        return result

    def _current_calls(self) -> list[tuple[Call, bool]]:
        return [(each, False) for each in self._stack.latest.values()]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _digest_inputs(*inputs: object) -> int:
    return digest_samples(each for each in tree_leaves(inputs) if type(each) is torch.Tensor)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _require_same_draws(group: Group, before: bytes) -> None:
    if group.process_group is None:  # The ranks may be threads, which share one state.
        return
    after = _random_state(group.device)
    if len(set(group.all_gather(after if after != before else bytes(len(after))))) > 1:
        raise ArgumentError(
            "the model drew other random numbers on each rank, so their copies of it would drift "
            "apart; seed the ranks of a group alike"
        )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _random_state(device: torch.device) -> bytes:
    states = [torch.get_rng_state()]
    states += [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return digest(*(each.numpy().tobytes() for each in states)).to_bytes(8, "little", signed=True)


class Stack:
    """The blocks' plan calls, which are made again when their code or their arguments change."""

    def __init__(self, path: str, reader: Reader) -> None:
        self.path, self.reader = path, reader
        #: A digest of the model's latest inputs, which ranks compare.
        self.content = 0
        #: By block.
        self.latest: dict[str, Call] = {}
        #: While it is set, blocks are compiled and not run.
        self.is_rehearsal = False
        self._survey: Survey | None = None
        self._calls: dict[object, Call] = {}
        self._blocks, self._previous = nn.ModuleDict(), 0

    def __deepcopy__(self, _: dict[int, Any]) -> Stack:
        return Stack(self.path, self.reader)

    def forget(self) -> None:
        self._survey, self._calls = None, {}

    def _refresh(self, children: dict[str, Any], is_new_pass: bool) -> Survey:
        """The list's own attributes do not matter, so the survey is of another with its blocks."""
        survey = self._survey
        if (
            survey
            and is_new_pass
            and not (children == self._blocks._modules and survey.is_current())
        ):
            survey = None
        if survey is None:
            self._blocks, self._calls = nn.ModuleDict(children), {}
            survey = self._survey = Survey(self._blocks, Scope(tuple(children), tuple(children)))
        return survey

    def run(self, model: Any, block: nn.Module, args: Any, kwargs: Any) -> Any:
        children = model.get_submodule(self.path)._modules
        names = list(children)
        name = next((key for key, each in children.items() if each is block), None)
        if name is None:
            raise ArgumentError(f"a block was moved out of {self.path}; do that before tpo.shard")
        path, number = join(self.path, name), names.index(name)
        survey = self._refresh(children, is_new_pass=number != self._previous + 1)
        self._previous = number
        arguments = self.reader.read(path, args, kwargs)
        call = self._find_call(model, survey, name, arguments)
        if arguments.is_packed and not _is_packable(call.program):
            arguments = self.reader.read(path, args, kwargs, packs=False)
            call = self._find_call(model, survey, name, arguments)
        self.latest[path] = call
        if self.is_rehearsal:
            width = call.program.pieces[0].output_width
            result = arguments.x.new_zeros(*arguments.x.shape[:-1], width)
        else:
            tag = make_tag(model._identity.number, self.content ^ number)
            result = _run_call(model, call, arguments, tag)
        count = call.program.findings
        return result if count is None else (result, *[None] * (count - 1))

    def _find_call(self, model: Any, survey: Survey, name: str, arguments: Arguments) -> Call:
        key = name, arguments.structure, arguments.pattern, torch.is_grad_enabled()
        if key not in self._calls or not self._calls[key].is_still_tied():
            group, path = model.group, join(self.path, name)
            program = import_block(self._blocks, self.path, survey, name, arguments, group.size)
            steps = [Step(each.piece, path) for each in program.steps]
            self._calls[key] = Call(
                model, program, steps, group, model._settings, (True, True), path
            )
        return self._calls[key]


def _is_packable(program: Program) -> bool:
    """Whether only `tpo.attention` sees the order of its tokens."""
    (piece,) = program.pieces
    counts_positions = "= tpo.positions " in piece.text or "= tpo.sinusoid " in piece.text
    return not counts_positions and not any(each.mixes_tokens for each in piece.calls)


def _run_call(model: Any, call: Call, arguments: Arguments, tag: torch.Tensor) -> torch.Tensor:
    packing, x = arguments.packing, arguments.x
    call.require_runnable(packing.lengths)
    given = Given(
        [packing.shape[-1]] * packing.shape[:-1].numel(),
        arguments.samples,
        lambda rows: packing.pack(rows.unflatten(0, packing.shape)),
    )

    def work(rows: torch.Tensor) -> torch.Tensor:
        dtype = model._choose_dtype([call.largest_parameter()])
        return call(rows, None, given, dtype, packing.lengths, tag)[0]

    # A copy, since FSDP would lose its hook on a view that is then written to.
    return packing.pad(run_inside(call.units, work, packing.pack(x))).to(x.dtype, copy=True)


@dataclasses.dataclass(eq=False)
class BlockForward(StandIn):
    model: Any
    block: nn.Module

    # It reads masks on the host.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *args: Sequence[Any], **kwargs: Any) -> Any:
        return self.model._stack.run(self.model, self.block, args, kwargs)
