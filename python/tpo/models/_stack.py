"""Any model with a stack of blocks. Its own code runs on every rank, and each block is a plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from tpo._import.modules import Scope, join
from tpo._import.program import Step
from tpo._import.survey import Survey
from tpo._sharding.agreement import digest, make_tag
from tpo._sharding.inner import StandIn, run_inside
from tpo._sharding.originals import refuse_dependence
from tpo.batch import even_shards
from tpo.errors import ArgumentError
from tpo.models._arguments import Arguments, Reader
from tpo.models._blocks import import_block, require_independent_samples
from tpo.models._calls import Call
from tpo.models._sharded import ShardedModel


class ShardedStack(ShardedModel):
    _stack: Stack

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        before = _random_state(self.group.device)
        try:
            result = super().__call__(*arguments, **keywords)
        finally:
            self._stack.reader.end_pass()
        after = _random_state(self.group.device)
        if after != before and len(set(self.group.all_gather(after))) > 1:
            raise ArgumentError(
                "the model drew other random numbers on each rank, so their copies of it would "
                "drift apart; seed the ranks of a group alike"
            )
        refuse_dependence(result)
        return result

    def _current_calls(self) -> list[tuple[Call, bool]]:
        return [(each, False) for each in self._stack.latest.values()]


def _random_state(device: torch.device) -> bytes:
    states = [torch.get_rng_state()]
    states += [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return digest(*(each.numpy().tobytes() for each in states)).to_bytes(8, "little", signed=True)


class Stack:
    """The blocks' plan calls, which are made again when their code or their arguments change."""

    def __init__(self, path: str) -> None:
        self.path, self.reader = path, Reader()
        #: By block.
        self.latest: dict[str, Call] = {}
        #: While it is set, blocks are compiled and not run.
        self.is_rehearsal = False
        self._survey: Survey | None = None
        self._calls: dict[object, Call] = {}
        self._blocks, self._previous = nn.ModuleDict(), 0

    def __deepcopy__(self, _: dict[int, Any]) -> Stack:
        stack = Stack(self.path)
        stack.reader = self.reader
        return stack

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
        arguments = self.reader.read(path, args, kwargs)
        survey = self._refresh(children, is_new_pass=number != self._previous + 1)
        self._previous = number
        if (key := (name, arguments.structure, arguments.pattern)) not in self._calls:
            program = import_block(
                self._blocks, self.path, survey, name, arguments, model.group.size
            )
            steps = [Step(each.piece, path) for each in program.steps]
            self._calls[key] = Call(
                model, program, steps, model.group, model._settings, (True, True), path
            )
        self.latest[path] = call = self._calls[key]
        if self.is_rehearsal:
            require_independent_samples(path, block, arguments)
            width = call.program.pieces[0].output_width
            result = arguments.x.new_zeros(*arguments.x.shape[:-1], width)
        else:
            result = _run_call(model, call, arguments, number)
        count = call.program.findings
        return result if count is None else (result, *[None] * (count - 1))


def _run_call(model: Any, call: Call, arguments: Arguments, number: int) -> torch.Tensor:
    packing, x = arguments.packing, arguments.x
    call.require_runnable(packing.lengths)
    batch = even_shards(sum(packing.lengths), model.group.size), packing.lengths

    def spread(function: Callable[..., torch.Tensor]) -> torch.Tensor:
        rows = torch.stack([function(packing.shape[-1], each) for each in arguments.samples()])
        return packing.pack(rows.view(*packing.shape, -1))

    def work(rows: torch.Tensor) -> torch.Tensor:
        dtype, tag = (
            model._choose_dtype([call.largest_parameter()]),
            make_tag(model._identity.number, number),
        )
        return call(rows, None, spread, dtype, batch, tag)[0]

    return packing.pad(run_inside(call.units, work, packing.pack(x))).to(x.dtype)


@dataclasses.dataclass(eq=False)
class BlockForward(StandIn):
    model: Any
    block: nn.Module

    # It reads masks on the host.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *args: Sequence[Any], **kwargs: Any) -> Any:
        return self.model._stack.run(self.model, self.block, args, kwargs)
