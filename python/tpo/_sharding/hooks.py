"""Finds the hooks on modules and parameters, which a plan would not run."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from tpo.errors import ArgumentError

#: The attributes in which a module keeps the hooks that a call runs.
HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
GLOBAL_HOOKS = [getattr(nn.modules.module, f"_global{name}") for name in HOOKS]


def hooks_of(module: nn.Module) -> list[dict[int, Any]]:
    return [getattr(module, name) for name in HOOKS]


def refuse_gradient_hooks(name: str, source: torch.Tensor) -> None:
    """They expect a whole, plain gradient, and a slice gets a DTensor."""
    if source._backward_hooks or source._post_accumulate_grad_hooks:
        raise ArgumentError(f"{name} has a hook; register it on the sharded parameter instead")


def is_fsdp_hook(hook: object) -> bool:
    owner = getattr(hook, "__self__", None) or getattr(hook, "__wrapped__", hook)
    return getattr(owner, "__module__", "").startswith("torch.distributed.fsdp")
