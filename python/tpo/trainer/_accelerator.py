"""An `accelerate.Accelerator` to which each tensor-parallel group is one process."""

from __future__ import annotations

import functools
from typing import Any

import accelerate
import torch
import torch.distributed as dist
from accelerate.utils import recursively_apply
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel

from tpo.clipping import clip
from tpo.errors import ArgumentError
from tpo.group import Group
from tpo.models._sharded import find_sharded


class GroupAccelerator(accelerate.Accelerator):  # type: ignore[misc]
    """A group's ranks get the same batches. Those that hold the same slices average gradients."""

    #: The ranks that hold this rank's slices. None if it is the only one.
    replicas: dist.ProcessGroup | None
    #: The job's rank of each group's first rank, in the order of the groups.
    leaders: list[int]

    @classmethod
    def take_over(cls, accelerator: Any, group: Group) -> None:
        """All ranks of the job call this together."""
        if accelerator.dataloader_config.dispatch_batches:
            raise ArgumentError("dispatch_batches would give a group's ranks different batches")
        accelerator.dataloader_config.dispatch_batches = False
        accelerator.__class__ = cls
        accelerator.replicas, accelerator.leaders = _find_replicas(group)

    @property
    def num_processes(self) -> int:
        return 1 if self.replicas is None else self.replicas.size()

    @property
    def process_index(self) -> int:
        return 0 if self.replicas is None else self.replicas.rank()

    def prepare_model(
        self, model: Any, device_placement: bool | None = None, evaluation_mode: bool = False
    ) -> nn.Module:
        vars(model).setdefault("_is_accelerate_prepared", False)
        moves = False if find_sharded(model) else device_placement
        # In that mode, accelerate adds autocast and torch.compile, and no wrapper of its own.
        prepared: nn.Module = super().prepare_model(model, moves, evaluation_mode=True)
        if evaluation_mode or self.replicas is None or isinstance(model, FSDPModule):
            return prepared
        if not any(each.requires_grad for each in model.parameters()):
            return prepared
        options = self.ddp_handler.to_kwargs() if self.ddp_handler else {}
        return DistributedDataParallel(prepared, process_group=self.replicas, **options)

    def prepare_data_loader(self, loader: Any, *arguments: Any, **keywords: Any) -> Any:
        seeding = loader.worker_init_fn  # A random collator must draw alike within a group.
        if isinstance(seeding, functools.partial) and "rank" in seeding.keywords:
            loader.worker_init_fn = functools.partial(seeding, rank=self.process_index)
        return super().prepare_data_loader(loader, *arguments, **keywords)

    def gather(self, tensor: Any) -> Any:
        return recursively_apply(
            lambda each: self._stack(torch.atleast_1d(each)).flatten(0, 1),
            tensor,
            error_on_other_type=True,
        )

    def reduce(self, tensor: Any, reduction: str = "sum", scale: float = 1.0) -> Any:
        def add(each: torch.Tensor) -> torch.Tensor:
            total = self._stack(each).sum(0)
            return total / self.num_processes if reduction == "mean" else total

        return recursively_apply(add, tensor, error_on_other_type=True)

    def clip_grad_norm_(self, parameters: Any, max_norm: float, norm_type: float = 2) -> Any:
        """With one all-reduce, where PyTorch's has one for each parameter."""
        if norm_type != 2:
            return super().clip_grad_norm_(parameters, max_norm, norm_type)
        self.unscale_gradients()
        return clip(list(parameters), max_norm)

    def _stack(self, mine: torch.Tensor) -> torch.Tensor:
        if self.replicas is None:
            return mine[None]
        everyone = [mine.new_empty(mine.shape) for _ in range(self.num_processes)]
        dist.all_gather(everyone, mine.contiguous(), self.replicas)
        return torch.stack(everyone)


def _find_replicas(group: Group) -> tuple[dist.ProcessGroup | None, list[int]]:
    world = dist.get_world_size() if dist.is_initialized() else 1
    if group.process_group is None and group.size > 1:
        raise ArgumentError("tpo.Trainer needs a group made from a process group or a mesh")
    if world == group.size:
        return None, [0]
    places: list[Any] = [None] * world
    dist.all_gather_object(places, (group.rank, group.size))
    holders = [
        [rank for rank, place in enumerate(places) if place == (own, group.size)]
        for own in range(group.size)
    ]
    if sum(map(len, holders)) != world:
        raise ArgumentError("tpo.Trainer needs tensor-parallel groups of one size")
    replicas: dist.ProcessGroup = dist.new_subgroups_by_enumeration(holders)[0]
    return replicas, holders[0]
