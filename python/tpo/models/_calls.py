"""One plan call of a sharded model: consecutive steps of its program, on its parameters."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._import.lower import calls
from tpo._import.lower.carried import Samples, carry
from tpo._import.nodes import Run
from tpo._import.program import Program, Step, Stretch, write_stretch
from tpo._operators.compiling import compile_for
from tpo._sharding.inner import fsdp_units
from tpo._sharding.layout import Layout, choose_layouts, require_layout
from tpo._sharding.slices import locals_of
from tpo._sharding.whole import whole_of
from tpo.attention import Attention
from tpo.batch import Batch, even_shards
from tpo.compiler import Option
from tpo.errors import ArgumentError, CompileError
from tpo.function import Function
from tpo.group import Group
from tpo.module import CallReport
from tpo.plan import Plan, Rows


class Given(NamedTuple):
    """A call's arguments beside its activation."""

    #: Of each sample.
    lengths: Sequence[int]
    samples: Callable[[], Samples]
    #: Of the samples' rows, those that the plan runs on.
    select: Callable[[torch.Tensor], torch.Tensor] = lambda rows: rows


@dataclass(frozen=True)
class Settings:
    #: That of the plans which decide how parameters are stored.
    dtype: torch.dtype
    options: Mapping[str, Option]
    allows_dropout: bool


class Call:
    def __init__(
        self,
        model: nn.Module,
        program: Program,
        steps: Sequence[Step],
        group: Group,
        settings: Settings,
        whole_ends: tuple[bool, bool],
        inside: str = "",
    ) -> None:
        """It is made within the forward pass of the module at `inside`."""
        self.program, self.steps, self._group = program, steps, group
        self._write = functools.partial(
            write_stretch, program, steps, type(model).__name__, whole_ends=whole_ends
        )
        stretch = self._write(identify=lambda name: id(model.get_parameter(name)))
        #: FSDP replaces parameters, and not always a tied one in all its places at once.
        self._tied = {name: id(model.get_parameter(name)) for name in _sources(program, steps)}
        #: The model's names for all the parameters that it reads.
        self.sources = tuple(self._tied)
        self._stretches: dict[bool, Stretch] = {False: stretch}
        self._options, self._allows_dropout = dict(settings.options), settings.allows_dropout
        #: Its inference plan.
        self.plan = compile_for(stretch.graph, group, settings.dtype, False, self._options)
        #: Whether each rank passes only its own rows.
        self.takes_shards = self.plan.signature(0).inputs[0].rows == Rows.SHARD
        self.attentions = self.plan.attentions(group.rank)
        layouts = choose_layouts(self.plan, stretch.shapes)
        self._names = [stretch.names[name] for name in layouts]
        self._slots = {name: _slot(model, name) for name in self._tied}
        self._owners, self._leaves = zip(*map(self._slots.get, self._names), strict=True)
        self._shapes = [tuple(each.shape) for each in self.parameters()]
        # Experts are stored as they are, and the plan takes a view of a rank's.
        self._layouts = {
            name: dataclasses.replace(layout, shape=shape)
            if len(shape) == 3 and len(layout.shape) == 2
            else layout
            for (name, layout), shape in zip(layouts.items(), self._shapes, strict=True)
        }
        self._largest = self._shapes.index(max(self._shapes, key=math.prod))
        blocks = [model.get_submodule(each.block) for each in steps if each.block is not None]
        if any(getattr(each, "gradient_checkpointing", False) for each in blocks) and not inside:
            self._options.setdefault("recompute", "full")
        owners = [name.split(".")[:-1] for name in self._tied]
        paths = [".".join(each[: depth + 1]) for each in owners for depth in range(len(each))]
        #: The modules that FSDP gathers parameters for, outermost first.
        self.units = fsdp_units(model, [e for e in paths if not f"{inside}.".startswith(f"{e}.")])
        made = [each for step in steps for each in program.pieces[step.piece].calls]
        self._carried = {node.op.name: e.place for e in made for node in e.code.carried}
        firsts: dict[int, str] = {}
        self._ties = [
            (self._slots[name], self._slots[firsts[number]])
            for name, number in self._tied.items()
            if firsts.setdefault(number, name) != name
        ]
        #: Whether PyTorch's code, if it has any, sees nothing of the batch but single rows.
        self.is_self_contained = not (
            stretch.sides or self._carried or any(e.mixes_tokens for e in made)
        )
        #: Whether each row of its result follows from that row of its input alone.
        self.is_row_wise = self.is_self_contained and not any(
            program.pieces[each.piece].text.count("%sequences") > 1 for each in steps
        )
        self._checked: list[torch.Tensor] = []
        self._reshaped: list[tuple[int, tuple[int, ...]]] = []
        self._functions: dict[bool, Function] = {}

    def is_still_tied(self) -> bool:
        return all(dict.get(*one) is dict.get(*other) for one, other in self._ties)

    def require_runnable(self, lengths: Sequence[int]) -> None:
        program = self.program
        if program.dropout and not self._allows_dropout:
            raise CompileError(
                f"{program.dropout}, and tpo has no dropout; call eval(), or give tpo.shard "
                "no_dropout=True to train without it"
            )
        if 0 < program.longest < max(lengths, default=0):
            raise ArgumentError(
                f"a sequence has {max(lengths)} tokens, but the model's code was traced for at "
                f"most {program.longest}; cut it"
            )

    def preferred_dimensions(self) -> Iterator[tuple[str, int | None]]:
        """Along which to store each of its parameters."""
        triples = zip(self._names, self._shapes, self._layouts.values(), strict=True)
        for name, shape, layout in triples:
            yield name, layout.dimension if shape == layout.shape else None

    def stacks(self) -> list[list[str]]:
        """The parameters that each of the plan's weights is made of."""
        names = self._stretches[False].names
        return [
            list(dict.fromkeys(names[part.source_name] for part in weight.parts))
            for weight in self.plan.signature(self._group.rank).weights
        ]

    def parameters(self) -> list[Any]:
        """In the plan's order."""
        return list(map(dict.get, self._owners, self._leaves))

    def largest_parameter(self) -> Any:
        return self._owners[self._largest][self._leaves[self._largest]]

    def current_plan(self, has_loss: bool, dtype: torch.dtype) -> Plan:
        return self._function(has_loss).current_plan(self.parameters(), dtype)

    def custom_calls(self) -> Iterator[CallReport]:
        for step in self.steps:
            yield from map(_report, self.program.pieces[step.piece].calls)

    def __call__(
        self,
        x: torch.Tensor,
        labels: torch.Tensor | None,
        given: Given,
        dtype: torch.dtype,
        lengths: list[int],
        tag: torch.Tensor,
    ) -> list[torch.Tensor]:
        parameters, sides = self._checked_parameters(), self._stretches[False].sides
        inputs = [x.to(dtype) if x.is_floating_point() else x]
        samples = given.samples() if sides or self._carried else []
        for side, names in sides:
            weights = [whole_of(dict.get(*self._slots[name])) for name in names]
            rows = [
                side.rows(Run(count, self._group.device, dtype is torch.float32), each, weights)
                for count, each in zip(given.lengths, samples, strict=True)
            ]
            inputs.append(given.select(torch.cat([x.new_empty(0, side.width), *rows])).to(dtype))
        inputs += [] if labels is None else [labels]
        has_loss, shards = labels is not None, even_shards(sum(lengths), self._group.size)
        launch = functools.partial(
            self._function(has_loss), inputs, parameters, dtype, shards, lengths, has_loss, tag
        )
        if not self._carried:
            return launch()
        for name, place in self._carried.items():
            if torch.is_grad_enabled() and any(each[name].requires_grad for each in samples):
                raise ArgumentError(
                    f"{place} reads an argument of its block that needs a gradient, and has no "
                    "row of features for each token; detach it, or compute it inside the block"
                )
        return carry([{name: each[name] for name in self._carried} for each in samples], launch)

    def decode(
        self,
        x: torch.Tensor,
        batch: Batch,
        dtype: torch.dtype,
        tag: torch.Tensor,
        attention: Callable[[Attention], None],
    ) -> torch.Tensor:
        """Without a gradient, and with `attention` in place of the built-in one."""
        function, parameters = self.bare(has_loss=False)
        function.latest = dtype, False
        inputs = [x.to(dtype) if x.is_floating_point() else x]
        with torch.no_grad():
            return function.variant(dtype, None).decode(
                batch, inputs, locals_of(parameters), tuple(tag.tolist()), attention
            )[0]

    def bare(self, has_loss: bool) -> tuple[Function, list[torch.Tensor]]:
        """Its function and its parameters, for a caller that launches a self-contained one."""
        parameters = self._checked_parameters()
        return self._function(has_loss), parameters

    def _function(self, has_loss: bool) -> Function:
        if has_loss not in self._functions:
            if has_loss not in self._stretches:
                self._stretches[has_loss] = self._write(has_loss=True, identify=self._tied.get)
            graph = self._stretches[has_loss].graph
            self._functions[has_loss] = Function.of(
                graph, self._group, self._stored_layouts(), **self._options
            )
        return self._functions[has_loss]

    def _stored_layouts(self) -> dict[str, Layout]:
        """Another plan, or the model before a change, may have decided how they are split."""
        pairs = zip(self._layouts.items(), self.parameters(), strict=True)
        return {
            name: dataclasses.replace(layout, dimension=getattr(each.placements[-1], "dim", None))
            if isinstance(each, DTensor)
            else layout
            for (name, layout), each in pairs
        }

    def _checked_parameters(self) -> list[torch.Tensor]:
        """In the shapes that the plan takes."""
        found = self.parameters()
        if not self._checked or not all(map(operator.is_, found, self._checked)):
            used = next(iter(self._functions.values())).layouts if self._functions else None
            layouts = (used or self._stored_layouts()).values()
            for name, each, shape, layout in zip(
                self._names, found, self._shapes, layouts, strict=True
            ):
                require_layout(name, each, dataclasses.replace(layout, shape=shape), self._group)
            self._checked = found
            self._reshaped = [
                (index, layout.shape)
                for index, layout in enumerate(layouts)
                if layout.shape != self._shapes[index]
            ]
        found = list(found)
        for index, shape in self._reshaped:
            found[index] = found[index].reshape(shape)
        return found


def _sources(program: Program, steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        piece = program.pieces[step.piece]
        yield from (step.locate(each.source) for each in piece.weights)
        yield from (step.locate(name) for each in piece.sides for name in each.sources)


def _slot(model: nn.Module, name: str) -> tuple[Any, str]:
    path, _, leaf = name.rpartition(".")
    return model.get_submodule(path)._parameters, leaf


def _report(call: calls.Call) -> CallReport:
    module, file, line = call.place
    return CallReport(
        module,
        f"{file}:{line}",
        call.operators,
        call.mixes_tokens,
        call.split is not None,
        call.flops_per_row,
        call.bytes_per_row,
    )
