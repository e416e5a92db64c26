"""The whole value of one of tpo's DTensors, gathered within the group's deadline."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor

from tpo._sharding.mesh import groups_of
from tpo._sharding.slices import local_of

_REAL_TYPES = (torch.Tensor, AsyncCollectiveTensor)
#: The caller in the tag of a gather that one rank might ask for alone.
_WHOLE_VALUE = -2


def whole_of(tensor: Any) -> Any:
    """A plain tensor. All ranks call this together, unless each has the whole already."""
    if not isinstance(tensor, DTensor):
        return tensor
    if is_spread(tensor):
        barrier_over([tensor])
    return tensor.full_tensor()


def barrier_over(tensors: Iterable[object]) -> None:
    """Before a collective of DTensor's, which knows neither the deadline nor Ctrl-C."""
    for group in groups_of(tensors):
        group.barrier((_WHOLE_VALUE, 0))


def is_spread(tensor: object) -> bool:
    return isinstance(tensor, DTensor) and not all(e.is_replicate() for e in tensor.placements)


def is_ours(tensor: torch.Tensor) -> bool:
    """Not while torch.compile traces it."""
    return type(local_of(tensor)) in _REAL_TYPES and bool(groups_of([tensor]))
