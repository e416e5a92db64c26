"""Wraps the parts of PyTorch's optimizers that are wrong or slow on DTensors.

Each passes tensors that are not tpo's through unchanged.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial

from tpo._sharding.mesh import groups_of
from tpo._sharding.slices import as_slice, locals_of
from tpo._sharding.whole import barrier_over

_UNSCALE = torch.ops.aten._amp_foreach_non_finite_check_and_unscale_.default


@functools.cache
def install() -> None:
    handlers: Any = DTensor._op_dispatcher._custom_op_handlers
    adam, muon = (
        vars(importlib.import_module(f"torch.optim.{name}")) for name in ("adam", "_muon")
    )
    wrappers: list[tuple[Any, object, Any]] = [
        (handlers, _UNSCALE, _unscale),
        (adam, "adam", _update_slices),
        (muon, "_zeropower_via_newtonschulz", _orthogonalize),
    ]
    for table, key, wrapper in wrappers:
        table[key] = functools.partial(wrapper, table[key])


def _unscale(stock: Callable[..., object], operator: Any, arguments: Any, keywords: Any) -> object:
    """All ranks must learn of an overflow.

    DTensor tells them only if the first gradient is a slice, and refuses plain ones.
    """
    gradients, found, inverse = arguments
    if not groups_of(gradients):
        return stock(operator, arguments, keywords)
    operator(locals_of(gradients), found, inverse)
    barrier_over(gradients)
    for mesh in dict.fromkeys(each.device_mesh for each in gradients if isinstance(each, DTensor)):
        found.copy_(DTensor.from_local(found, mesh, [Partial("max")] * mesh.ndim).full_tensor())
    return None


def _update_slices(stock: Callable[..., None], *arguments: Any, **options: Any) -> None:
    """Adam works element by element, and DTensor's dispatch would take longer than its kernels."""
    if len(arguments) < 2 or torch.compiler.is_compiling() or options.get("differentiable"):
        return stock(*arguments, **options)
    pairs = [pair for pair in zip(*arguments[:2], strict=True) if isinstance(pair[0], DTensor)]
    is_ours = bool(pairs) and bool(groups_of(pairs[0]))
    others = [(own, gradient) for own, gradient in pairs if own._spec is not gradient._spec]
    if not is_ours or any(own.placements != gradient.placements for own, gradient in others):
        return stock(*arguments, **options)
    stock(*(locals_of(each) for each in arguments[:5]), *arguments[5:], **options)
    torch.autograd.graph.increment_version(arguments[0])
    return None


def _orthogonalize(stock: Callable[..., Any], update: Any, *rest: Any, **more: Any) -> Any:
    """Muon's iteration, on the whole matrix. On slices it would round partial sums to bfloat16."""
    if not groups_of([update]):
        return stock(update, *rest, **more)
    return as_slice("the update", stock(update.bfloat16().full_tensor(), *rest, **more), update)
