"""Keeps a view of one of tpo's DTensors and that tensor alike.

Across a split dimension, DTensor's view is a gathered copy. Autograd still knows its base, and how
to take it again. Every method and function that takes a view ends in DTensor's dispatcher, so that
is where such a copy gets a class of its own. It is then gathered again when it is read after its
base has changed, and a write to it is passed on.
"""

from __future__ import annotations

import copy
import functools
import types
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dispatch import OpDispatcher
from torch.utils._pytree import tree_leaves

from tpo._patches import dtensor
from tpo._patches.optimizers import count_steps
from tpo._sharding.slices import count_writes, fill, local_of, note_write, slice_of, storage_of
from tpo._sharding.whole import is_ours, whole_of

_ASSIGNMENTS = (
    *("__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__"),
    *("__ifloordiv__", "__imod__", "__ipow__", "__iand__", "__ior__", "__ixor__"),
)
#: These end in an underscore too, but change no value.
_NO_WRITES = ("detach_", "rename_", "requires_grad_", "share_memory_")
#: These read no value. The first is any property, and what it returns checks for itself.
_NO_READS = ("__get__", "__hash__", "__len__", "dim", "numel", "size", "stride")

#: The memory that was gathered for views, with the revision that it was gathered at.
_gathered: weakref.WeakKeyDictionary[torch.UntypedStorage, list[int]] = weakref.WeakKeyDictionary()


@functools.cache
def install() -> None:
    dtensor.install()
    # These reach the slice without a call of `__torch_function__`.
    for name in (*dtensor.METHODS, "redistribute", "to_local"):
        setattr(_Copy, name, _through_torch_function(getattr(DTensor, name)))
    _intercept(OpDispatcher._dispatch_get_local_results_slow_path, _note_gather)


@functools.cache
def _watch_all_operators() -> None:
    """It slows each a little, so it waits for the first gathered view."""
    _intercept(OpDispatcher.wrap, _mark_copies)
    _intercept(OpDispatcher._dispatch_fast_path_python_tail, _note_writes)


def _intercept(function: Any, wrapper: Any) -> None:
    """`wrapper` gets the original first.

    The dispatcher's C++ half keeps each function from its first call on, and so would not see a
    replacement. The function itself must change.
    """
    stock = types.FunctionType(function.__code__, function.__globals__)
    function.__kwdefaults__ = {"to": torch.compiler.disable(functools.partial(wrapper, stock))}
    function.__code__ = _forward.__code__
    skip_code(_forward.__code__)


def _forward(*arguments: Any, to: Any) -> Any:
    return to(*arguments)


def _note_gather(stock: Any, dispatcher: Any, operator: Any, arguments: Any, *rest: Any) -> Any:
    """Any operator that redistributes an argument comes here."""
    results = stock(dispatcher, operator, arguments, *rest)
    if operator.is_view and is_ours(base := arguments[0]) and not base.is_inference():
        for result in tree_leaves(results):
            if not _shares_memory(result, base):
                _gathered[result.untyped_storage()] = _revision_of([base])
                _watch_all_operators()
    return results


def _mark_copies(stock: Any, local: Any, spec: Any) -> Any:
    """Every new result comes here, and so does each of a list."""
    result = stock(local, spec)
    storage = storage_of(result) if isinstance(result, DTensor) else None
    if storage is not None and storage in _gathered:
        marked: Any = result
        marked.__class__, marked.revision = _Copy, _gathered[storage]
    return result


def _note_writes(
    stock: Any, dispatcher: Any, operator: Any, arguments: Any, keywords: Any, *rest: Any
) -> Any:
    """Any operator that works in place, or has an `out`, comes here."""
    if operator._schema.is_mutable:
        for tensor in tree_leaves(keywords.get("out", arguments[0])):
            note_write(tensor)
    return stock(dispatcher, operator, arguments, keywords, *rest)


def _through_torch_function(stock: Any) -> Any:
    @functools.wraps(stock)
    def method(*arguments: Any, **keywords: Any) -> Any:
        if torch._C._is_torch_function_enabled():
            return _Copy.__torch_function__(stock, (), arguments, keywords)
        return stock(*arguments, **keywords)

    return method


def _is_write(name: str) -> bool:
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in _NO_WRITES
    return is_in_place or name in _ASSIGNMENTS


def _is_gathered(tensor: DTensor) -> bool:
    base = tensor._base
    return isinstance(base, DTensor) and is_ours(base) and not _shares_memory(tensor, base)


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


def _revision_of(bases: Sequence[Any]) -> list[int]:
    """It changes on all ranks alike, so that they gather together."""
    return [count_steps(bases[0]), *(base._version for base in bases), *map(count_writes, bases)]


def _copies_in(tree: object) -> list[_Copy]:
    return [each for each in tree_leaves(tree) if isinstance(each, _Copy)]


class _Copy(DTensor):
    """A gathered view, or what shares its memory, such as its `data`."""

    #: The gathered views that lie between it and the tensor that it shows.
    through: tuple[DTensor, ...] = ()
    #: Whether it has the memory of the last of those.
    is_alias = False
    #: That of the bases along its path, when its values were last right.
    revision: list[int]

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "").partition(".")[0]
        first = next(iter(args or kwargs.values()), None)
        changed = first if _is_write(name) or kwargs.get("inplace") else kwargs.get("out")
        with torch._C.DisableTorchFunctionSubclass():
            if name not in _NO_READS:
                for each in _copies_in((args, kwargs)):
                    each._read()
            views = [view for each in _copies_in(changed) for view in each._path()]
            for view in views:
                _refresh(view)
            result = function(*args, **kwargs)
            for view in reversed(views):
                _write_back(view)
            if isinstance(first, cls) and changed is None:
                for each in _copies_in(result):
                    first._hand_down(each)
        return result

    def __deepcopy__(self, memo: dict[int, object]) -> DTensor:
        return copy.deepcopy(self._plain(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def _plain(self) -> DTensor:
        local = self.to_local().detach().clone()
        return DTensor.__new__(DTensor, local, self._spec, requires_grad=self.requires_grad)

    def _path(self) -> tuple[DTensor, ...]:
        """The gathered views that a write passes through. The last has this tensor's memory."""
        if self.is_alias:
            return self.through
        return (*self.through, self) if _is_gathered(self) else ()

    def _read(self) -> None:
        path = self._path()
        if path and (revision := _revision_of([view._base for view in path])) != self.revision:
            for view in path:
                _refresh(view)
            self.revision = revision

    def _hand_down(self, result: _Copy) -> None:
        path, base = self._path(), result._base
        if not path or any(result is each for each in (self, self._base, *path)):
            return
        if _shares_memory(result, self):
            result.through, result.is_alias, result.revision = path, True, self.revision
        elif base is not None and _is_gathered(result):
            result.through = path if _shares_memory(base, self) else path[:-1]
            result.revision = _revision_of([view._base for view in result._path()])
