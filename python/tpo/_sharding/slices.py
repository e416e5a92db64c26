"""This rank's slice of a DTensor: reading it, and filling it from a whole tensor."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from tpo._runtime.memory import without_offset
from tpo.errors import ArgumentError

_writes: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()


def is_fully_sharded(parameter: torch.Tensor) -> bool:
    """Whether FSDP has split this rank's slice further."""
    return isinstance(parameter, DTensor) and parameter.device_mesh.ndim > 1


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank holds, outside autograd."""
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def locals_of(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """With no call for each, since a step has thousands."""
    return [getattr(each, "_local_tensor", each) for each in tensors]


def like(tensor: torch.Tensor, local: torch.Tensor) -> torch.Tensor:
    """`local` as a slice of a tensor that is laid out as `tensor`."""
    if not isinstance(tensor, DTensor):
        return local
    if local.storage_offset():
        local = without_offset(local)
    if local.dtype is tensor._local_tensor.dtype:
        # `__init__` sets nothing, and takes several times as long.
        return DTensor.__new__(DTensor, local, tensor._spec, requires_grad=False)
    mesh, placements = tensor.device_mesh, tensor.placements
    return DTensor.from_local(local, mesh, placements, shape=tensor.shape, stride=tensor.stride())


def slice_of(whole: Any, tensor: torch.Tensor) -> torch.Tensor:
    """What this rank would hold of `whole`, which may lie in a file, if it were `tensor`."""
    if isinstance(whole, DTensor):
        return whole._local_tensor
    if not isinstance(tensor, DTensor):
        return cast(torch.Tensor, whole[...])
    mesh, placements = tensor.device_mesh, tensor.placements
    if type(placements[-1]) not in (Shard, Replicate):  # No box, as once columns are flattened.
        return distribute_tensor(whole[...], mesh, placements, src_data_rank=None)._local_tensor
    sizes, starts = compute_local_shape_and_global_offset(tensor.shape, mesh, placements)
    if 0 in sizes:
        return torch.empty(tensor._local_tensor.shape, dtype=tensor.dtype, device="cpu")
    spans = zip(starts, sizes, strict=True)
    return cast(torch.Tensor, whole[tuple(slice(start, start + size) for start, size in spans)])


def fill(tensor: torch.Tensor, whole: Any) -> None:
    with torch.no_grad():
        local_of(tensor).copy_(slice_of(whole, tensor))
    torch.autograd.graph.increment_version(tensor)
    note_write(tensor)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """This rank's. A sparse tensor has none."""
    local = local_of(tensor)
    return local.untyped_storage() if torch._C._has_storage(local) else None


def count_writes(tensor: torch.Tensor) -> int:
    """Since this was first asked of its memory. Unlike a version, it is shared with `data`."""
    storage = storage_of(tensor)
    return 0 if storage is None else _writes.setdefault(storage, 0)


def note_write(tensor: torch.Tensor) -> None:
    if _writes and (storage := storage_of(tensor)) is not None and storage in _writes:
        _writes[storage] += 1


def require_loadable(name: str, given: torch.Tensor, own: torch.Tensor) -> None:
    advice = "save with torch.distributed.checkpoint, save_pretrained or tpo.full_state_dict"
    if given.shape != own.shape:
        raise ArgumentError(
            f"{name} has shape {list(given.shape)} in the state, but {list(own.shape)} in the "
            f"whole model; {advice}"
        )
    if isinstance(given, DTensor) and _place(given) != _place(own):
        raise ArgumentError(f"the state holds another rank's slice of {name}; {advice}")


def as_slice(name: str, given: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """`given`, which is whole or the same slice, in the form of `own`."""
    require_loadable(name, given, own)
    local = slice_of(given.detach(), own)
    local = local if own.is_meta else local.to(own.device)
    is_view = local.untyped_storage().nbytes() > local.nbytes  # It would keep the whole alive.
    return like(own, (local.clone() if is_view else local).contiguous())


def _place(tensor: torch.Tensor) -> list[object]:
    """Which slice it is. One from a pickle keeps the place of the rank that saved it."""
    if not isinstance(tensor, DTensor):
        return []
    mesh = tensor.device_mesh
    places = zip(tensor.placements, mesh.shape, mesh.get_coordinate() or (), strict=False)
    return [each for each in places if not each[0].is_replicate()]
