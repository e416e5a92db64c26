"""Makes FSDP2 refuse ranks that hold other slices.

`fully_shard` has no hook, so the constructor of its record for each parameter is wrapped. A
parameter that is not tpo's passes through unchanged.
"""

from __future__ import annotations

import functools
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp._fully_shard._fsdp_param import FSDPParam

from tpo._sharding.mesh import groups_of
from tpo.errors import ArgumentError


@functools.cache
def install() -> None:
    construct = FSDPParam.__init__

    @functools.wraps(construct)
    def wrapped(record: Any, tensor: Any, place: Any, info: Any, *rest: Any, **more: Any) -> None:
        for group in groups_of([tensor]):
            if group.process_group is None:
                raise ArgumentError("FSDP needs a group made from a process group or a mesh")
            peers = set(dist.get_process_group_ranks(group.process_group)) - {dist.get_rank()}
            if peers & set(info.mesh.mesh.flatten().tolist()):
                raise ArgumentError(
                    "fully_shard would mix the slices of a tensor-parallel group; give it only "
                    'ranks that hold the same ones, as in fully_shard(model, mesh=mesh["dp"])'
                )
            for members in info.mesh.get_all_groups():
                group.add_replicas(members)
        construct(record, tensor, place, info, *rest, **more)

    FSDPParam.__init__ = wrapped  # type: ignore[method-assign,assignment]
    flatten = FullyShardedDataParallel.__init__

    @functools.wraps(flatten)
    def refuse(wrapper: Any, module: nn.Module, *rest: Any, **more: Any) -> None:
        if groups_of(module.parameters()):
            raise ArgumentError(
                'FSDP1 would flatten tpo\'s parameters; use fully_shard(model, mesh=mesh["dp"])'
            )
        flatten(wrapper, module, *rest, **more)

    FullyShardedDataParallel.__init__ = refuse  # type: ignore[method-assign,assignment]
