"""What the layers share: their parameters, their plan and their checks."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

import torch
from torch.distributed.tensor import DTensor

from tpo._operators.compiling import check_options, compile_for
from tpo._sharding.agreement import all_or_none, require_same_values
from tpo._sharding.hooks import hooks_of, refuse_gradient_hooks
from tpo._sharding.layout import Layout, choose_layouts, make_parameter, require_layout
from tpo._sharding.originals import note_copied
from tpo._sharding.slices import fill
from tpo.batch import even_shards
from tpo.compiler import Option
from tpo.errors import ArgumentError
from tpo.function import Function
from tpo.group import Group
from tpo.module import ShardedModule
from tpo.nn._graphs import Projection, write_graph
from tpo.plan import Plan

Activation = Literal["silu", "gelu", "gelu_tanh", "relu"]
Shards = Sequence[int] | None
_Layer = TypeVar("_Layer", bound="ParallelLayer")


class _Weights(torch.nn.Module):
    """Holds the parameters of one of a layer's projections. It is never called."""


class ParallelLayer(ShardedModule):
    """What the layers share. All ranks make them together, and call them in the same order.

    `options` are those of `tpo.compile`, such as `max_tokens`, `strategy` and `regather`. Weights
    start as `torch.nn.Linear`'s do, from rank 0's random state, whatever the group's size.
    """

    def __init__(
        self,
        group: Group,
        columns: list[Projection],
        activation: Activation | None,
        row: Projection | None,
        dtype: torch.dtype | None,
        options: dict[str, Option],
    ) -> None:
        super().__init__()
        check_options(options)
        self._join(group)
        self._columns, self._activation, self._row = columns, activation, row
        self._options = options
        self._lora_scale = 1.0
        self._layouts: dict[str, Layout] = {}
        self._define(dtype or torch.get_default_dtype())

    def reset_parameters(self) -> None:
        self._initialize(self._layouts)

    def current_plan(self) -> Plan:
        """The plan of the latest call, or before one, the plan that a call would now run."""
        parameters = self._gather_parameters()
        return self._compiled.current_plan(parameters, self._choose_dtype(parameters))

    def current_plans(self) -> list[Plan]:
        return [self.current_plan()]

    def add_lora(self: _Layer, rank: int, alpha: float | None = None) -> _Layer:
        """Freezes the layer, and adds `alpha / rank * lora_B @ lora_A` to each of its weights.

        The adapters run inside the layer's plan, and `lora_B` starts at zero. `alpha` defaults to
        `rank`.
        """
        require_count("rank", rank)
        if self._projections()[0].lora_rank:
            raise ArgumentError("the layer already has LoRA adapters")
        base, before = list(self.parameters()), (self._columns, self._row)
        self._columns = [dataclasses.replace(each, lora_rank=rank) for each in self._columns]
        self._row = self._row and dataclasses.replace(self._row, lora_rank=rank)
        try:
            self._define(base[0].dtype)
        except ValueError:
            self._columns, self._row = before
            raise
        self._lora_scale = 1.0 if alpha is None else alpha / rank
        for parameter in base:
            parameter.requires_grad_(False)
        return self

    def extra_repr(self) -> str:
        maps = [f"{each.prefix}{each.inputs} -> {each.outputs}" for each in self._projections()]
        return ", ".join([*maps, f"rank {self.group.rank} of {self.group.size}"])

    def _projections(self) -> list[Projection]:
        return self._columns + ([self._row] if self._row else [])

    def _define(self, dtype: torch.dtype) -> None:
        graph = write_graph(type(self).__name__, self._columns, self._activation, self._row)
        plan = compile_for(graph, self.group, dtype, False, self._options)
        shapes = {
            name: shape for each in self._projections() for name, shape in each.shapes.items()
        }
        new = [name for name in shapes if name not in self._layouts]
        self._layouts = choose_layouts(plan, shapes)
        for name in new:
            holder, _, leaf = name.rpartition(".")
            if holder and holder not in self._modules:
                self.add_module(holder, _Weights())
            parameter = make_parameter(self._layouts[name], self.group, dtype)
            self.get_submodule(holder).register_parameter(leaf, parameter)
        self._paths = [name.rpartition(".")[::2] for name in self._layouts]
        weights = plan.signature(self.group.rank).weights
        self._stack_as([[part.source_name for part in each.parts] for each in weights])
        self._compiled = Function.of(graph, self.group, self._layouts, **self._options)
        self._input_features = plan.signature(self.group.rank).inputs[0].columns
        self._initialize(new)

    def _initialize(self, names: Iterable[str]) -> None:
        """Each rank draws the whole tensor, so that copies agree and slices do not."""
        drawn = int(torch.randint(2**63 - 1, (), device="cpu")).to_bytes(8, "little")
        seed = int.from_bytes(self.group.all_gather(drawn)[0], "little")
        generator = torch.Generator(self.group.device).manual_seed(seed)
        fan_ins = {name: each.inputs for each in self._projections() for name in each.shapes}
        for name in names:
            bound = 0 if name.endswith("lora_B") else fan_ins[name] ** -0.5
            whole = torch.empty(self._layouts[name].shape, device=self.group.device)
            fill(self.get_parameter(name), whole.uniform_(-bound, bound, generator=generator))

    def _copy_from(self: _Layer, linears: Sequence[torch.nn.Linear]) -> _Layer:
        copies = {}
        with all_or_none([self.group]):
            for projection, linear in zip(self._projections(), linears, strict=True):
                _require_plain(linear)
                for name, shape in projection.shapes.items():
                    source = getattr(linear, name.removeprefix(projection.prefix))
                    if source is None or source.shape != shape:
                        raise ArgumentError(f"{linear} does not fit: {name} must be {list(shape)}")
                    refuse_gradient_hooks(name, source)
                    fill(self.get_parameter(name).requires_grad_(source.requires_grad), source)
                    if self._layouts[name].dimension is None:
                        copies[name] = source
                if linear.bias is not None and not projection.has_bias:
                    raise ArgumentError(f"{linear} has a bias; give all linears one, or none")
        require_same_values(self.group, copies)
        note_copied(each for linear in linears for each in linear.parameters())
        return self

    def _gather_parameters(self) -> list[torch.Tensor]:
        """By attribute, so that parametrizations and wrappers such as FSDP take effect."""
        for name, holder in self._modules.items():
            if name + ".weight" in self._layouts and (
                not isinstance(holder, _Weights) or any(hooks_of(holder))
            ):
                raise ArgumentError(
                    f"{name} is never called, so its hook or its replacement would not run; "
                    "hook or wrap the whole layer"
                )
        found = [getattr(self._modules.get(holder, self), leaf) for holder, leaf in self._paths]
        if not torch.compiler.is_compiling():
            for (name, layout), parameter in zip(self._layouts.items(), found, strict=True):
                require_layout(name, parameter, layout, self.group)
        return found

    def _run(self, x: torch.Tensor, shards: Shards) -> list[torch.Tensor]:
        """Rows are counted along the first dimension. Any others before the last ride along."""
        try:
            shards, parameters = self._check_rows(x, shards), self._gather_parameters()
        except ArgumentError:
            self._compiled.refusals[self._identity.number] += 1
            raise
        dtype, tag = self._choose_dtype(parameters), self._identity.tag
        if torch.is_autocast_enabled(self.group.device.type) and x.is_floating_point():
            x = x.to(dtype)
        if self._lora_scale != 1:
            parameters = [
                each * self._lora_scale if path[-1] == "lora_B" else each
                for path, each in zip(self._paths, parameters, strict=True)
            ]
        if x.dim() == 2:
            return self._compiled([x], parameters, dtype, shards, tag=tag)
        middle = x.shape[1:-1]
        flat_shards = [count * math.prod(middle) for count in shards]
        results = self._compiled([x.flatten(0, -2)], parameters, dtype, flat_shards, tag=tag)
        rows = shards[self.group.rank] if self._row else sum(shards)
        return [each.view(rows, *middle, each.shape[1]) for each in results]

    def _check_rows(self, x: torch.Tensor, shards: Shards) -> Sequence[int]:
        if isinstance(x, DTensor):
            raise ArgumentError("the input is a DTensor; pass x.to_local()")
        if not isinstance(x, torch.Tensor) or x.dim() < 2 or x.shape[-1] != self._input_features:
            found = f"has shape {list(x.shape)}" if isinstance(x, torch.Tensor) else "is no tensor"
            raise ArgumentError(
                f"the input {found}; it must be [rows, ..., {self._input_features}]"
            )
        rank, size, rows = self.group.rank, self.group.size, x.shape[0]
        if shards is None:
            shards = [rows] * size if self._columns else even_shards(rows, size)
        elif not isinstance(shards, Sequence) or len(shards) != size:
            raise ArgumentError(f"shards must be a list of {size} counts, one for each rank")
        elif rows != (shards[rank] if self._columns else sum(shards)):
            wanted = f"{shards[rank]} to rank {rank}" if self._columns else f"{sum(shards)} in all"
            raise ArgumentError(f"the input has {rows} rows, but the shards give {wanted}")
        return shards

    def _choose_dtype(self, parameters: Sequence[torch.Tensor]) -> torch.dtype:
        """Adapters may be in a wider type than the weights."""
        weights = [
            each for path, each in zip(self._paths, parameters, strict=True) if path[-1] == "weight"
        ]
        return super()._choose_dtype(weights)


def _require_plain(linear: torch.nn.Linear) -> None:
    is_linear = getattr(linear.forward, "__func__", None) is torch.nn.Linear.forward
    if not is_linear or any(hooks_of(linear)) or linear._modules:
        raise ArgumentError(
            f"this {type(linear).__name__} has a forward pass, a hook or a part of its own, which "
            "would be dropped; pass a plain nn.Linear"
        )


def require_count(name: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ArgumentError(f"{name} must be a positive integer, not {value!r}")
    return value
