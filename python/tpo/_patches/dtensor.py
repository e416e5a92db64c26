"""Makes everyday code act on tpo's DTensors as on whole tensors, where it would silently not.

DTensor ignores an assignment to `data` or to an index, gives one rank's share for `item()`, and on
the CPU draws the same random numbers for every slice. FSDP and the dispatcher make plain DTensors,
so a subclass would not do. Those that are not tpo's pass through unchanged.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, _dispatch
from torch.nn.utils import clip_grad
from torch.utils._pytree import tree_map_only

from tpo._sharding.mesh import groups_of, groups_on
from tpo._sharding.slices import as_slice, fill, is_fully_sharded, local_of
from tpo._sharding.whole import barrier_over, is_ours, is_spread, whole_of
from tpo.errors import ArgumentError

#: On a GPU, DTensor keeps the ranks' streams apart for these, and for no others.
_TRACKED_DRAWS = ("bernoulli_", "normal_", "uniform_")
_DRAWS = (*_TRACKED_DRAWS, "cauchy_", "exponential_", "geometric_", "log_normal_", "random_")
_SUMS = ("__add__", "__radd__", "__sub__", "__rsub__")
_ACCUMULATIONS = ("__iadd__", "__isub__")
#: DTensor's methods that `install` replaces.
METHODS = (*_SUMS, *_ACCUMULATIONS, *_DRAWS, "__setitem__", "__format__", "tolist")
_DATA: Any = torch.Tensor.data


@functools.cache
def install() -> None:
    replace(_SUMS, _add)
    replace(_ACCUMULATIONS, _add_to_penalty)
    for name in _ACCUMULATIONS:
        setattr(torch.Tensor, name, _taking_penalties(getattr(torch.Tensor, name)))
    replace(_DRAWS, _draw)
    replace(["__setitem__"], _assign)
    replace(["__format__"], _format)
    replace(["tolist"], lambda _, tensor: whole_of(tensor.detach()).clone().tolist())
    DTensor.data = property(_DATA.__get__, _where(is_ours, _DATA.__set__, _set_data))  # type: ignore[assignment]
    handlers: Any = DTensor._op_dispatcher._custom_op_handlers
    handlers[torch.ops.aten._local_scalar_dense.default] = _item
    clip_grad._get_total_norm = functools.partial(_total_norm, clip_grad._get_total_norm)
    names = vars(_dispatch)
    names["is_rng_supported_mesh"] = functools.partial(_can_draw, names["is_rng_supported_mesh"])


def replace(
    names: Iterable[str], method: Any, applies: Callable[[Any], bool] | None = None
) -> None:
    """`method` gets DTensor's own first. By default it applies to all of tpo's tensors."""
    for name in names:
        stock = getattr(DTensor, name)
        setattr(DTensor, name, functools.wraps(stock)(_where(applies or is_ours, stock, method)))


def _where(applies: Callable[[Any], bool], stock: Any, method: Any) -> Any:
    def choose(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or not applies(tensor):
            return stock(tensor, *arguments, **keywords)
        return method(stock, tensor, *arguments, **keywords)

    return choose


def _item(operator: Any, arguments: Any, _keywords: Any) -> Any:
    (tensor,) = arguments
    with torch.no_grad():
        value = whole_of(tensor) if is_ours(tensor) else local_of(tensor)
        return operator(value.clone())  # The copy waits for an asynchronous collective.


def _format(stock: Any, tensor: DTensor, form: str) -> Any:
    """Without a form it shows this rank's share, as `print` does, which needs no other rank."""
    return format(tensor.item(), form) if form and not tensor.dim() else stock(tensor, form)


def _total_norm(stock: Any, tensors: Any, *arguments: Any, **keywords: Any) -> Any:
    """Added up at once, so that one rank alone can log it."""
    tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
    if not torch.compiler.is_compiling():
        barrier_over(filter(is_spread, tensors))
    norm = stock(tensors, *arguments, **keywords)
    if groups_of([norm]):
        return norm.redistribute(placements=[Replicate()] * norm.device_mesh.ndim)
    return norm


def _add(stock: Any, tensor: DTensor, other: Any) -> Any:
    """A penalty on weights is added to a plain loss, whose backward pass takes no DTensor."""
    return stock(whole_of(tensor) if _is_loss(other) else tensor, other)


def _is_loss(value: object) -> bool:
    return type(value) is torch.Tensor and value.requires_grad


def _add_to_penalty(stock: Any, tensor: DTensor, other: Any) -> Any:
    """`penalty += loss` gives a plain tensor, as their sum does."""
    is_penalty = not tensor.dim() and torch.is_grad_enabled() and _is_loss(other)
    return stock(whole_of(tensor).clone() if is_penalty else tensor, other)


def _taking_penalties(stock: Any) -> Any:
    """For `loss += penalty`, Python asks only the plain tensor."""

    @functools.wraps(stock)
    def accumulate(tensor: torch.Tensor, other: Any) -> Any:
        is_mixed = isinstance(other, DTensor) and not isinstance(tensor, DTensor)
        if is_mixed and not torch.compiler.is_compiling() and is_ours(other):
            other = whole_of(other)
        return stock(tensor, other)

    return accumulate


def _set_data(stock: Any, tensor: DTensor, value: Any) -> None:
    if is_fully_sharded(tensor):
        raise ArgumentError("FSDP would not follow an assignment to data; use copy_")
    if isinstance(value, DTensor):
        value = value.redistribute(tensor.device_mesh, tensor.placements)
    new: Any = as_slice("the new data", value, tensor)
    stock(tensor, new)
    tensor._local_tensor, tensor._spec = new._local_tensor, new._spec


def _assign(_stock: Any, tensor: DTensor, index: Any, value: Any) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError("assign to a part of a sharded tensor under torch.no_grad()")
    whole = whole_of(tensor)
    whole[tree_map_only(DTensor, whole_of, index)] = whole_of(value)
    fill(tensor, whole)


def _can_draw(stock: Any, mesh: DeviceMesh) -> Any:
    """DTensor asks this before any draw that `_draw` has not taken over."""
    if mesh.device_type == "cpu" and mesh.size() > 1 and groups_on([mesh]):
        raise ArgumentError(
            "on the CPU, DTensor would draw the same numbers for every slice; draw in place, as "
            "in torch.empty_like(weight).normal_()"
        )
    return stock(mesh)


def _draw(stock: Any, tensor: DTensor, *arguments: Any, **keywords: Any) -> DTensor:
    """The first rank draws the whole."""
    if tensor.is_meta or (not tensor.is_cpu and stock.__name__ in _TRACKED_DRAWS):
        return stock(tensor, *arguments, **keywords)  # type: ignore[no-any-return]
    whole = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    stock(whole, *map(whole_of, arguments), **keywords)
    for group in groups_of([tensor]):
        whole = group.gather(whole, [whole.shape] * group.size)[0]
    for dimension in range(tensor.device_mesh.ndim - 1):
        dist.broadcast(whole, group=tensor.device_mesh.get_group(dimension), group_src=0)
    fill(tensor, whole)
    return tensor
