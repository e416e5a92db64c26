"""Keeps a view of one of tpo's DTensors and that tensor alike.

Across a split dimension, DTensor's view is a gathered copy. Autograd still knows its base, and how
to take it again. A write is caught in the methods that work in place, and where the view came from
a method, in every function too. Such a view is also gathered again when it is read after its base
has changed.
"""

from __future__ import annotations

import functools
from operator import attrgetter
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tpo._patches import dtensor
from tpo._patches.dtensor import replace
from tpo._patches.optimizers import count_steps
from tpo._sharding.slices import fill, local_of, slice_of
from tpo._sharding.whole import is_ours, whole_of

_VIEWS = (
    *("__getitem__", "chunk", "diagonal", "flatten", "hsplit", "narrow", "ravel", "reshape"),
    *("reshape_as", "select", "split", "split_with_sizes", "squeeze", "tensor_split", "unbind"),
    *("unflatten", "view", "view_as", "vsplit"),
)
_ASSIGNMENTS = (
    *("__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__"),
    *("__ifloordiv__", "__imod__", "__ipow__", "__iand__", "__ior__", "__ixor__"),
)
#: These end in an underscore too, but change no value.
_NO_WRITES = ("detach_", "rename_", "requires_grad_", "share_memory_")
#: These read no value. The first is any property, and what it returns checks for itself.
_NO_READS = ("__get__", "__hash__", "__len__", "dim", "numel", "size", "stride")


@functools.cache
def install() -> None:
    dtensor.install()  # Its methods write too, so they are wrapped.
    writes = [name for name in dir(torch.Tensor) if _is_write(name) and not name.startswith("_")]
    replace([*writes, *_ASSIGNMENTS], _write, _is_gathered)
    replace(_VIEWS, _view)
    for name in (*_VIEWS, *dtensor.METHODS):  # Through `__torch_function__`, like all others.
        setattr(_Copy, name, getattr(torch.Tensor, name))


def _is_write(name: str) -> bool:
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in _NO_WRITES
    return is_in_place or name in _ASSIGNMENTS


def _is_gathered(tensor: Any) -> bool:
    if type(tensor) is not DTensor or not isinstance(base := tensor._base, DTensor):
        return False
    return is_ours(base) and not _shares_memory(tensor, base)


def _shares_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(local_of(first), local_of(second)))  # type: ignore[attr-defined]


@torch.no_grad()
def _refresh(view: Any) -> None:
    """Its base may have changed since it was gathered. The two share a version, which must stay."""
    local_of(view).copy_(slice_of(view._view_func_unsafe(whole_of(view._base)), view))


@torch.no_grad()
def _write_back(view: Any) -> None:
    whole = whole_of(view._base)
    view._view_func_unsafe(whole).copy_(whole_of(view))
    fill(view._base, whole)


def _revision_of(path: tuple[DTensor, ...]) -> list[int]:
    """It changes on all ranks alike, so that they gather together."""
    return [count_steps(path[0]), *(view._version for view in path)]


def _write(stock: Any, view: DTensor, *arguments: Any, **keywords: Any) -> Any:
    _refresh(view)
    result = stock(view, *arguments, **keywords)
    _write_back(view)
    return result


def _view(stock: Any, tensor: DTensor, *arguments: Any, **keywords: Any) -> Any:
    result = stock(tensor, *arguments, **keywords)
    return tree_map_only(_is_gathered, lambda each: _Copy.of(each, (each,)), result)


class _Copy(DTensor):
    """Stands for a gathered view, or for what shares its memory, such as its `data`."""

    wrapped: DTensor
    #: The gathered views that a write passes through. The last has the memory of `wrapped`.
    path: tuple[DTensor, ...]
    #: `_revision_of(path)` when its values were last right.
    revision: list[int]

    @classmethod
    def of(cls, inner: Any, path: tuple[DTensor, ...], revision: list[int] | None = None) -> _Copy:
        copy: Any = DTensor.__new__(
            cls, inner._local_tensor.detach(), inner._spec, requires_grad=False
        )
        copy.wrapped, copy.path, copy.revision = inner, path, revision or _revision_of(path)
        return copy  # type: ignore[no-any-return]

    def to_local(self, **options: Any) -> torch.Tensor:
        return self._read().to_local(**options)

    def redistribute(self, *arguments: Any, **options: Any) -> DTensor:
        return self._read().redistribute(*arguments, **options)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        unwrap = attrgetter("wrapped") if name in _NO_READS else cls._read
        inner, keywords = tree_map_only(cls, unwrap, (args, kwargs))
        if function is getattr(torch.Tensor, name, None) and name in dtensor.METHODS:
            function = getattr(DTensor, name)
        first = next(iter(args or kwargs.values()), None)
        changed: Any = first if _is_write(name) or kwargs.get("inplace") else kwargs.get("out")
        views = [view for each in tree_leaves(changed) if type(each) is cls for view in each.path]
        for view in views:
            _refresh(view)
        result = function(*inner, **keywords)
        for view in reversed(views):
            _write_back(view)
        if isinstance(changed, cls):
            return changed
        return tree_map_only(DTensor, first._derive, result) if isinstance(first, cls) else result

    def _read(self) -> DTensor:
        if (revision := _revision_of(self.path)) != self.revision:
            for view in self.path:
                _refresh(view)
            self.revision = revision
        return self.wrapped

    def _derive(self, result: DTensor) -> DTensor:
        if _shares_memory(result, self.wrapped):
            return self.of(result, self.path, self.revision)
        if not _is_gathered(result):
            return result
        base: Any = result._base
        before = self.path if _shares_memory(base, self.wrapped) else self.path[:-1]
        return self.of(result, (*before, result))
