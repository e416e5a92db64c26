"""Gives whole gradients to a module of the user's that sees only its rank's rows."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import torch
from torch import nn
from torch.distributed.tensor import DTensor, Partial
from torch.nn.utils.stateless import _reparametrize_module

from tpo._sharding.agreement import all_or_none
from tpo._sharding.hooks import refuse_gradient_hooks
from tpo._sharding.layout import Layout, make_parameter, require_layout
from tpo._sharding.originals import copy_of, note_replaced
from tpo._sharding.slices import fill
from tpo.errors import ArgumentError
from tpo.group import Group, GroupLike
from tpo.module import ShardedModule, sharded_modules

_Module = TypeVar("_Module", bound=nn.Module)


def sequence_parallel(module: _Module, group: GroupLike = None) -> _Module:
    """Has the backward pass sum the gradients of `module`, such as a norm, over the group.

    It changes `module` and returns it. Its parameters become replicated DTensors with rank 0's
    values, so make the optimizer afterwards. tpo's own layers in it stay as they are. All ranks
    call this together, and each must call the module, even with no rows.
    """
    group = Group.of(group)
    inner = tuple(f"{name}." for name, _ in sharded_modules(module))
    named = module.named_parameters(remove_duplicate=False)
    summed = {path: each for path, each in named if not path.startswith(inner)}
    with all_or_none([group]):
        if isinstance(module, ShardedModule) or type(module).forward is nn.Module.forward:
            raise ArgumentError(
                f"sequence_parallel takes a module of your own that is called, not a "
                f"{type(module).__name__}"
            )
        for path, each in summed.items():
            refuse_gradient_hooks(path, each)
            if isinstance(each, DTensor):
                require_layout(path, each, Layout(tuple(each.shape), None, ()), group)
    for path, each in summed.items():
        if not isinstance(each, DTensor):
            if (copy := copy_of(each)) is None:
                copy = make_parameter(Layout(tuple(each.shape), None, ()), group, each.dtype)
                if not each.is_meta:
                    fill(copy, group.gather(each, [each.shape] * group.size)[0])
                note_replaced(each, copy.requires_grad_(each.requires_grad))
            owner, _, name = path.rpartition(".")
            setattr(module.get_submodule(owner), name, copy)
    result: Any = module
    result.__class__ = _derive(result.__class__)
    result._join(group)
    result._summed = list(summed)
    return module


class _SequenceParallel(ShardedModule):
    _summed: list[str]

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        found = dict(self.named_parameters(remove_duplicate=False))
        local = {path: _to_local(found[path]) for path in self._summed}
        with _reparametrize_module(self, local):
            return super().forward(*arguments, **keywords)

    def current_plans(self) -> list[Any]:
        return []


def _to_local(parameter: Any) -> torch.Tensor:
    """Each rank's gradient is a part of the sum, and `redistribute` adds them on the way back."""
    local: torch.Tensor = parameter.redistribute(placements=parameter.placements).to_local(
        grad_placements=[Partial()]
    )
    return local


@functools.cache
def _derive(kind: Any) -> type[nn.Module]:
    return type(kind.__name__, (_SequenceParallel, kind), {})
