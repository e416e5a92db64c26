"""Modules whose parameters are one rank's slices, and what needs all ranks' slices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch import nn

from tpo._memory import as_matrix
from tpo.errors import ArgumentError
from tpo.function import Function, trained_mask
from tpo.group import Group
from tpo.plan import Part, Plan

State = Mapping[str, torch.Tensor]


class ShardedModule(nn.Module):
    """The base of tpo's layers and models.

    Parameters that a plan multiplies as one matrix lie next to each other, so that no call has to
    copy them. They are ordinary parameters all the same, and any may be replaced or frozen.
    """

    def __init__(self, group: Group) -> None:
        super().__init__()
        self.group = group
        #: For each rank, the slice that each parameter is.
        self.parts: list[dict[str, Part]] = []
        #: The shapes of the whole model's tensors, by `Part.source_name`.
        self.full_shapes: dict[str, tuple[int, ...]] = {}
        #: Further names that a full state dict has for a tensor, such as a tied head's.
        self.aliases: dict[str, str] = {}
        self._stacks: list[list[str]] = []
        self._paths: list[list[str]] = []

    def current_plan(self) -> Plan:
        """The plan of the latest call, or before one, the plan that a call would now run."""
        function, parameters = self._function(), self._gather_parameters()
        guess = self._choose_dtype(parameters), any(each.requires_grad for each in parameters)
        dtype, is_training = function.latest or guess
        return function.variant(dtype, trained_mask(parameters) if is_training else None).plan

    def _function(self) -> Function:
        raise NotImplementedError

    def _choose_dtype(self, parameters: Sequence[torch.Tensor]) -> torch.dtype:
        if torch.is_autocast_enabled(self.group.device.type):
            return torch.get_autocast_dtype(self.group.device.type)
        return parameters[0].dtype

    def _lay_out(self, plan: Plan, shapes: dict[str, tuple[int, ...]], dtype: torch.dtype) -> None:
        """Adds each parameter of `plan` that the module lacks, filled with NaN."""
        known = set(self.parts[0]) if self.parts else set()
        stacks = [[each.parts for each in plan.signature(rank).weights] for rank in range(plan.tp)]
        self.parts = [{part.name: part for stack in each for part in stack} for each in stacks]
        self.full_shapes = shapes
        self._stacks = [[part.name for part in stack] for stack in stacks[0]]
        self._paths = [name.split(".") for name in self.parts[0]]
        for name, part in self.parts[self.group.rank].items():
            if name not in known:
                shape = (part.rows, part.columns)[: len(shapes[part.source_name])]
                values = torch.full(shape, math.nan, dtype=dtype, device=self.group.device)
                *path, leaf = name.split(".")
                _descend(self, path).register_parameter(leaf, nn.Parameter(values))
        self._restack()

    def _gather_parameters(self) -> list[torch.Tensor]:
        """By attribute, so that parametrizations and wrappers such as FSDP take effect."""
        found = []
        for path in self._paths:
            owner: Any = self
            for step in path:
                owner = getattr(owner, step)
            found.append(owner)
        return found

    def _restack(self) -> None:
        named = dict(self.named_parameters())
        for names in self._stacks:
            stack = [named[name] for name in names if name in named]
            kinds = {(type(each), each.dtype, each.device, each.shape[1:]) for each in stack}
            if len(stack) > 1 and len(kinds) == 1:
                pieces = torch.cat([each.data for each in stack]).split([len(p) for p in stack])
                for parameter, piece in zip(stack, pieces, strict=True):
                    parameter.data = piece

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        before = [each.data_ptr() for each in self.parameters()]
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if before != [each.data_ptr() for each in self.parameters()]:
            self._restack()
        return self

    def _load_slice(self, name: str, source: torch.Tensor) -> None:
        with torch.no_grad():
            part = self.parts[self.group.rank][name]
            as_matrix(self.get_parameter(name)).copy_(part.view_of(source))

    def _holders(self, name: str) -> list[int]:
        """The ranks that hold the same slice of a parameter as this one."""
        mine = self.parts[self.group.rank][name]
        return [rank for rank, parts in enumerate(self.parts) if parts[name] == mine]


def _descend(module: nn.Module, path: Sequence[str]) -> nn.Module:
    for step in path:
        if not hasattr(module, step):
            module.add_module(step, nn.Module())
        module = cast(nn.Module, getattr(module, step))
    return module


def sharded_modules(model: nn.Module) -> Iterator[tuple[str, ShardedModule]]:
    """With the prefix of each one's names. A module that is used twice comes twice."""
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, ShardedModule):
            yield f"{name}." if name else "", module


def _sharded_names(model: nn.Module) -> set[str]:
    return {prefix + name for prefix, module in sharded_modules(model) for name in module.parts[0]}


def full_state_dict(
    model: nn.Module, *, rank: int | None = None, gradients: bool = False
) -> dict[str, torch.Tensor]:
    """The state of `model` as if it were not sharded, on the CPU. All ranks call this together.

    With `rank`, only that rank of the group gets it, and the others get an empty dictionary. With
    `gradients`, it holds the gradient of each parameter that has one.
    """
    modules, sharded = list(sharded_modules(model)), _sharded_names(model)
    if rank is not None and not all(0 <= rank < each.group.size for _, each in modules):
        raise ArgumentError(f"the group has no rank {rank}; count within the tensor-parallel group")
    is_wanted = all(rank in (None, module.group.rank) for _, module in modules)
    local: Mapping[str, Any] = model.state_dict()
    if gradients:
        named = model.named_parameters(remove_duplicate=False)
        local = {name: each.grad for name, each in named if each.grad is not None}
    state = {
        name: each.to("cpu", copy=True) if isinstance(each, torch.Tensor) else each
        for name, each in local.items()
        if is_wanted and name not in sharded
    }
    for prefix, module in modules:
        module.group.synchronize()
        for name, mine in module.parts[module.group.rank].items():
            if gradients and prefix + name not in local:
                continue
            parts, tensor = [each[name] for each in module.parts], local[prefix + name]
            pieces = module.group.gather(tensor, [(part.rows, part.columns) for part in parts])
            if is_wanted:
                if (key := prefix + mine.source_name) not in state:
                    shape = module.full_shapes[mine.source_name]
                    state[key] = torch.zeros(shape, dtype=tensor.dtype, device="cpu")
                for part, piece in dict(zip(parts, pieces, strict=True)).items():
                    part.view_of(state[key]).copy_(piece)
        for alias, name in module.aliases.items():
            if prefix + name in state and not gradients:
                state[prefix + alias] = state[prefix + name]
    return state


def load_full_state_dict(model: nn.Module, state: State) -> None:
    """Loads what `full_state_dict` gives, from any group size, or the unsharded model's state."""
    modules, sharded = list(sharded_modules(model)), _sharded_names(model)
    plain = {name: each for name, each in model.state_dict().items() if name not in sharded}
    shapes = {name: getattr(each, "shape", None) for name, each in plain.items()}
    for prefix, module in modules:
        shapes |= {prefix + name: shape for name, shape in module.full_shapes.items()}
    aliases = {prefix + alias for prefix, module in modules for alias in module.aliases}
    if missing := sorted(shapes.keys() - state.keys()):
        raise ArgumentError(f"the state lacks {len(missing)} of the model's tensors: {missing[:3]}")
    if unknown := sorted(state.keys() - shapes.keys() - aliases):
        raise ArgumentError(f"the model lacks {len(unknown)} of the state's tensors: {unknown[:3]}")
    for name, shape in shapes.items():
        if shape is not None and state[name].shape != shape:
            raise ArgumentError(
                f"{name} has shape {list(state[name].shape)} in the state, but {list(shape)} in "
                "the whole model; load one rank's own state with load_state_dict"
            )
    model.load_state_dict({name: state[name] for name in plain}, strict=False)
    for prefix, module in modules:
        for name, part in module.parts[module.group.rank].items():
            module._load_slice(name, state[prefix + part.source_name])


def clip_grad_norm_(model: nn.Module, max_norm: float) -> torch.Tensor:
    """As PyTorch's, by the 2-norm of the whole model's gradient. All ranks call this together.

    PyTorch's own would scale each rank differently, and the copies of a parameter would drift
    apart. Parameters outside tpo's modules count as the same on every rank.
    """
    modules = [module for _, module in sharded_modules(model)]
    if len({module.group.process_group or module.group for module in modules}) != 1:
        raise ArgumentError("the model must hold tpo's modules, all over the same ranks")
    group = modules[0].group
    counters = {
        id(parameter): module._holders(name)[0]
        for module in modules
        for name, parameter in module.named_parameters()
        if name in module.parts[0]
    }
    norms = [
        torch.linalg.vector_norm(each.grad, dtype=torch.float32).to(group.device)
        for each in model.parameters()
        if each.grad is not None and counters.get(id(each), 0) == group.rank
    ]
    mine = torch.linalg.vector_norm(torch.stack([torch.zeros((), device=group.device), *norms]))
    total: torch.Tensor = torch.stack(group.gather(mine, [()] * group.size)).norm()
    nn.utils.clip_grads_with_norm_(model.parameters(), max_norm, total)
    return total
