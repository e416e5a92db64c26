"""Joins the ranks' parts of a plan's result."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from tpo.group import Group
from tpo.plan import Plan, Rows


class Split(NamedTuple):
    #: None if every rank has all of it.
    dimension: int | None
    #: Each rank's, along that dimension.
    sizes: list[int]

    @classmethod
    def of(cls, plan: Plan, shards: list[int]) -> Split:
        """Of its first output."""
        outputs = [plan.signature(rank).outputs[0] for rank in range(plan.tp)]
        if plan.tp > 1 and outputs[0].rows == Rows.SHARD:
            return cls(0, shards)
        if len({each.parts[0].first_column for each in outputs}) > 1:
            return cls(1, [each.columns for each in outputs])
        return cls(None, [])

    def own(self, whole: torch.Tensor, rank: int) -> torch.Tensor:
        if self.dimension is None:
            return whole
        return whole.narrow(self.dimension, sum(self.sizes[:rank]), self.sizes[rank])

    def gather(self, local: torch.Tensor, group: Group) -> torch.Tensor:
        """Differentiable, provided that every rank goes on to compute the same loss."""
        if self.dimension is None:
            return local
        whole: torch.Tensor = _Gather.apply(local, self, group)  # type: ignore[no-untyped-call]
        return whole


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, split: Any, group: Group) -> torch.Tensor:
        ctx.split, ctx.rank, at = split, group.rank, split.dimension
        shapes = [(*local.shape[:at], size, *local.shape[at + 1 :]) for size in split.sizes]
        return torch.cat(group.gather(local, shapes), dim=at)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.split.own(gradients[0], ctx.rank), None, None
