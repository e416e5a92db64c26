"""The modules inside a sharded one. They hold its parameters, while a plan does their work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tpo._sharding.hooks import HOOKS, is_fsdp_hook
from tpo.errors import ArgumentError

Work = Callable[[torch.Tensor], torch.Tensor]
#: The attribute in which a module keeps a `forward` of its own, once `inner_forward` replaces it.
REPLACED_FORWARD = "_replaced_forward"


@dataclass(frozen=True)
class _Resumption:
    work: Work


def inner_forward(*arguments: Any, **_: Any) -> torch.Tensor:
    """Stands in for a module's forward pass."""
    if not arguments or not isinstance(arguments[0], _Resumption):
        raise ArgumentError(
            "a part of a sharded model cannot be called alone; call the model, for its logits or "
            "its loss"
        )
    return arguments[0].work(arguments[1])


class StandIn:
    """A forward pass that does its module's work through a plan."""


class TablelessStandIn(StandIn):
    """One whose plans hold copies of all the buffers that its module would read."""


def is_stand_in(forward: object) -> bool:
    return forward is inner_forward or isinstance(forward, StandIn)


def run_inside(modules: Sequence[nn.Module], work: Work, x: torch.Tensor) -> torch.Tensor:
    """Runs `work` as the forward pass of all of `modules`, so that FSDP's hooks surround it."""
    if not modules:
        return work(x)
    rest = functools.partial(run_inside, modules[1:], work)
    # The plan has the user's hooks in it. `__call__` may checkpoint or compile, and it does both.
    state = vars(modules[0])
    own = {name: state[name] for name in (*HOOKS, "forward") if name in state}
    for name in HOOKS:
        state[name] = {key: each for key, each in own[name].items() if is_fsdp_hook(each)}
    state["forward"] = inner_forward
    try:
        result: torch.Tensor = modules[0]._call_impl(_Resumption(rest), x)
    finally:
        del state["forward"]
        state.update(own)
    return result


def fsdp_units(model: nn.Module, paths: Sequence[str]) -> list[nn.Module]:
    """Of the modules at `paths`, those whose parameters FSDP gathers for a call."""
    modules = dict.fromkeys(map(model.get_submodule, paths))
    return [each for each in modules if any(map(is_fsdp_hook, each._forward_pre_hooks.values()))]
