"""The `DeviceMesh` that a group's parameters lie on, and the groups that a tensor belongs to."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from tpo._sharding.ranks_backend import RanksAsProcessGroup
from tpo.errors import ArgumentError
from tpo.group import Group

_meshes: weakref.WeakKeyDictionary[Group, DeviceMesh] = weakref.WeakKeyDictionary()


def mesh_of(group: Group) -> DeviceMesh:
    """It needs no other rank."""
    if group not in _meshes:
        if (mesh := group.given_mesh) is None:
            members = group.process_group
            mesh = _mesh_of_ranks(group) if members is None else _mesh_of(members, group.device)
        if mesh.device_type != group.device.type:
            raise ArgumentError(
                f"the mesh is for {mesh.device_type}, but the group is on {group.device}; "
                f"make the mesh with device_type={group.device.type!r}"
            )
        _meshes[group] = mesh
    return _meshes[group]


def groups_of(tensors: Iterable[object]) -> list[Group]:
    """The groups whose mesh is a dimension of some tensor's, in the order of their making."""
    return groups_on({each.device_mesh for each in tensors if isinstance(each, DTensor)})


def groups_on(meshes: Iterable[DeviceMesh]) -> list[Group]:
    names = {name for mesh in meshes for name in mesh._dim_group_names}
    return [
        group
        for group, mesh in list(_meshes.items())
        if mesh._dim_group_names[0] in names and not group.is_closed
    ]


def is_first_holder(group: Group) -> bool:
    """Whether no rank comes before this one, in its group or among its known replicas."""
    return not group.rank and not any(each.rank() for each in group._guard.replicas)


def _mesh_of(members: dist.ProcessGroup, device: torch.device) -> DeviceMesh:
    """FSDP joins this mesh with the user's only if both are cut from one of the whole job."""
    ranks, world = dist.get_process_group_ranks(members), dist.get_world_size()
    # Meshes are equal by their ranks and names, whatever process groups stand behind them.
    name, size = f"tp_{members.group_name}", len(ranks)
    stride = ranks[1] - ranks[0] if size > 1 else 1
    if stride > 0 and world % (size * stride) == 0:
        job = torch.arange(world, device="cpu").view(-1, size, stride)
        if ranks in job.transpose(1, 2).flatten(0, 1).tolist():
            names = "unused_outer", name, "unused_inner"
            return DeviceMesh.from_group([members] * 3, device.type, job, mesh_dim_names=names)[
                name
            ]
    return DeviceMesh.from_group(members, device.type, mesh_dim_names=(name,))


def _mesh_of_ranks(group: Group) -> DeviceMesh:
    name: Any = f"tpo_{group.serial}"
    mesh = DeviceMesh(
        group.device.type,
        list(range(group.size)),
        mesh_dim_names=(name,),
        _init_backend=False,
        _rank=group.rank,
    )
    members = RanksAsProcessGroup(group, name)
    torch._C._distributed_c10d._register_process_group(name, members)
    group.keep(members)
    mesh._dim_group_names = [name]
    return mesh
