"""Clips gradients by the norm of the whole model's, with one all-reduce."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate

from tpo._sharding.mesh import groups_of
from tpo._sharding.slices import locals_of
from tpo._sharding.whole import is_spread
from tpo.errors import ArgumentError


def clip_grad_norm_(model: nn.Module, max_norm: float) -> torch.Tensor:
    """As PyTorch's, by the 2-norm of the whole model's gradient. All ranks call this together.

    Plain parameters beside tpo's count as the same on every rank.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentError("tpo.clip_grad_norm_ takes the model, not its parameters")
    return clip(list(model.parameters()), max_norm)


def clip(parameters: Sequence[torch.Tensor], max_norm: float) -> torch.Tensor:
    groups = groups_of(parameters)
    if not groups:
        raise ArgumentError("the model holds none of tpo's modules")
    device = groups[0].device
    gradients = [each.grad for each in parameters if each.grad is not None]
    kinds: dict[Any, list[torch.Tensor]] = {}
    for each in gradients:
        kind = (each.device_mesh, each.placements) if isinstance(each, DTensor) else None
        kinds.setdefault(kind, []).append(each)
    for group in groups:
        group.barrier((0, 0))
    squares = [_sum_squares(each).to(device) for each in kinds.values()]
    total = torch.stack([torch.zeros((), device=device), *squares]).sum().sqrt()
    scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for alike in kinds.values():
        torch._foreach_mul_(locals_of(alike), scale.to(alike[0].device))
    return total


def _sum_squares(gradients: list[torch.Tensor]) -> torch.Tensor:
    norms = torch._foreach_norm(locals_of(gradients), 2, torch.float32)
    total, first = torch.stack(norms).square().sum(), gradients[0]
    if isinstance(first, DTensor) and is_spread(first):
        sums = [Replicate() if each.is_replicate() else Partial() for each in first.placements]
        return DTensor.from_local(total, first.device_mesh, sums).full_tensor()
    return total
