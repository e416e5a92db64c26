"""Readies an optimizer for tpo's parameters, or refuses it before its first step."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tpo._sharding.agreement import all_or_none, digest
from tpo._sharding.mesh import groups_of, groups_on
from tpo._sharding.originals import refuse_originals
from tpo._sharding.slices import as_slice, local_of
from tpo.errors import ArgumentError, GroupError
from tpo.group import Group

#: Their kernels or their broadcasts take a tensor's address, and a DTensor has none.
_NEED_ADDRESSES = (
    *("apex.", "bitsandbytes.", "deepspeed.", "transformer_engine."),
    "torch.distributed.optim.zero_redundancy_optimizer",
)
#: The caller in the tag of a step on slices.
_UPDATE = -3


class _Checked(NamedTuple):
    #: `load_state_dict` replaces it.
    state: object
    group_count: int
    meshes: frozenset[DeviceMesh] = frozenset()
    #: Tells it from the job's other optimizers.
    number: int = 0


_checked: weakref.WeakKeyDictionary[Optimizer, _Checked] = weakref.WeakKeyDictionary()
_steps: weakref.WeakKeyDictionary[Group, int] = weakref.WeakKeyDictionary()


@functools.cache
def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before_step(optimizer: Optimizer, arguments: Any, keywords: Any) -> None:
    known = _checked.get(optimizer)
    count = len(optimizer.param_groups)
    if not known or known.state is not optimizer.state or known.group_count != count:
        has_closure = any(map(callable, [*arguments[1:], *keywords.values()]))
        if not has_closure:  # It would have yet to make the gradients.
            refuse_originals([p for each in optimizer.param_groups for p in each["params"]])
        known = _check(optimizer)
    # The step guard has one barrier for each backward pass, which misses a second optimizer.
    for group in groups_on(known.meshes):
        group.barrier((_UPDATE, known.number))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_step(optimizer: Optimizer, *_: object) -> None:
    known = _checked.get(optimizer)
    for group in groups_on(known.meshes) if known else ():
        _steps[group] = _steps.get(group, 0) + 1


def count_steps(tensor: torch.Tensor) -> int:
    """Of all optimizers on its groups. One that writes through `data` changes no version."""
    return sum(_steps.get(group, 0) for group in groups_of([tensor]))


def _check(optimizer: Optimizer) -> _Checked:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    if groups := groups_of(parameters):
        with all_or_none(groups):
            for parameter in parameters:
                if isinstance(parameter, DTensor) and parameter in optimizer.state:
                    optimizer.state[parameter] = slice_state(optimizer.state[parameter], parameter)
        for options in optimizer.param_groups:
            _require_support(optimizer, options)
    ours = [each for each in parameters if isinstance(each, DTensor) and groups_of([each])]
    meshes = frozenset(each.device_mesh for each in ours)
    number = digest(repr([each.shape for each in ours]).encode())
    return _pass(optimizer, meshes, number)


def _pass(optimizer: Optimizer, *findings: Any) -> _Checked:
    _checked[optimizer] = _Checked(optimizer.state, len(optimizer.param_groups), *findings)
    return _checked[optimizer]


def slice_state(state: dict[str, Any], parameter: torch.Tensor) -> dict[str, Any]:
    """One parameter's state as it was loaded, whole or as this rank's slices, ready for a step."""
    shapes = parameter.shape, local_of(parameter).shape
    return {
        name: as_slice(f"the optimizer's {name}", value, parameter)
        if isinstance(value, torch.Tensor) and value.dim() and value.shape in shapes
        else value
        for name, value in state.items()
    }


def _require_support(optimizer: Optimizer, options: dict[str, Any]) -> None:
    """A DTensor's operator is right or raises, but in a real step it would raise half way."""
    kinds = {
        (each.dim(), each.placements): each
        for each in options["params"]
        if isinstance(each, DTensor)
    }
    if not kinds:
        return
    kind = type(optimizer)
    failure: object = "it takes no DTensor"
    if not kind.__module__.startswith(_NEED_ADDRESSES):
        failure = _try_step(kind, options, lambda: [_small_slice(each) for each in kinds.values()])
        # A class that cannot be made again from its options, such as a wrapper, fails both.
        if not failure or _try_step(kind, options, lambda: [_small(e) for e in kinds.values()]):
            return
    raise ArgumentError(
        f"{kind.__name__} cannot work on slices of parameters; use AdamW, SGD, Muon or another "
        f"optimizer that takes DTensors ({str(failure).splitlines()[0][:200]})"
    )


def _small(like: DTensor) -> torch.Tensor:
    side = 8 * like.device_mesh.size()
    return torch.ones([side] * like.dim(), dtype=like.dtype, device=like.device)


def _small_slice(like: DTensor) -> torch.Tensor:
    return distribute_tensor(_small(like), like.device_mesh, like.placements, src_data_rank=None)


def _try_step(
    kind: type[Any], options: dict[str, Any], make: Callable[[], list[torch.Tensor]]
) -> Exception | None:
    accepted = inspect.signature(kind).parameters.keys() - {"params"}
    parameters = [torch.nn.Parameter(each) for each in make()]
    for each in parameters:
        each.grad = each.detach().clone()
    try:
        given = {name: value for name, value in options.items() if name in accepted}
        trial = kind([{**options, "params": parameters}], **given)
        _pass(trial)
        trial.step(lambda: torch.ones(()))
    except GroupError:
        raise
    except Exception as failure:
        return failure
    return None
