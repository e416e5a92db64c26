"""Notes where in the model's code each operator comes from, and stops at what cannot be traced."""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, TypeVar
from unittest import mock

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import Mod, PythonMod

from tpo._import.nodes import Place

T = TypeVar("T")
_PLUMBING = {"torch", "tpo", "sympy", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Frame:
    """A function of the model's that is running."""

    code: CodeType
    namespace: dict[str, Any]
    #: If it is a method of one of the model's modules: that module's path.
    owner: str | None


@dataclass(frozen=True)
class Site:
    place: Place
    #: Innermost first.
    frames: tuple[Frame, ...]
    is_detached: bool = False


class RefusalError(Exception):
    """No way of running the code that this is raised in would give the model's results."""

    def __init__(self, reason: str, site: Site | None = None) -> None:
        super().__init__(reason)
        self.site = site


class UntraceableError(Exception):
    """The function that this is raised in may still run as it is, in a custom call."""

    def __init__(self, reason: str, site: Site | None = None, is_bound: bool = False) -> None:
        super().__init__(reason)
        #: With `is_bound`, the trace may also go on, and then holds for some lengths only.
        self.site, self.is_bound = site, is_bound


def aside(work: Callable[[], T]) -> T:
    """Runs it in a thread, which has none of this one's modes: no trace, autocast or no_grad."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work).result()
    finally:
        pool.shutdown(wait=False)


def _is_plumbing(frame: FrameType) -> bool:
    origin = str(frame.f_globals.get("__name__"))
    if origin.startswith("torch.nn.modules."):
        return origin == "torch.nn.modules.module"
    return origin.partition(".")[0] in _PLUMBING


class Recorder(torch.overrides.TorchFunctionMode):
    def __init__(
        self, paths: dict[int, str], name: Callable[[str], str], bounds: set[Place]
    ) -> None:
        """`paths` has each module's by its id, and `name` turns one into the user's name for it. At
        `bounds`, code may test the length."""
        super().__init__()
        self.sites: list[Site] = []
        self.tokens: Any = None
        #: Where the first dropout was left out.
        self.dropout: str | None = None
        self.writes, self.reads_grad_mode = 0, False
        self._paths, self._name, self._bounds = paths, name, bounds
        self._draws: list[torch.Tensor] = []

    def site_of(self, frames: Iterable[tuple[FrameType, int]]) -> Site:
        """`frames` has each one's line, innermost first."""
        found, spot, module = [], None, None
        for frame, line in frames:
            code = frame.f_code
            is_method = code.co_argcount and code.co_varnames[0] == "self"
            owner = self._paths.get(id(frame.f_locals.get("self"))) if is_method else None
            module = owner if module is None else module
            if not _is_plumbing(frame):
                found.append(Frame(code, frame.f_globals, owner))
                spot = spot or (code.co_filename, line)
        place = Place(self._name(module or ""), *(spot or ("unknown", 0)))
        return Site(place, tuple(found), not torch.is_grad_enabled())

    def here(self) -> Site:
        return self.site_of((each, each.f_lineno) for each in _frames())

    def note_dropout(self, rate: float, site: Site | None = None) -> None:
        if rate and not self.dropout:
            self.dropout = f"{(site or self.here()).place.module} has a dropout of {rate}"

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func == torch.Tensor.requires_grad.__get__:  # type: ignore[attr-defined]
            self._check_gradient_test()
        if name in ("__get__", "size", "dim"):
            return func(*args, **kwargs)
        if name in ("lt", "__lt__") and any(args[0] is each for each in self._draws):
            self.note_dropout(args[1])  # LayerDrop
            return False
        self._check_operands(tree_leaves((args, kwargs)))
        self.sites.append(site := self.here())
        self.writes += name == "__setitem__" or (name.endswith("_") and name[0] != "_")
        result = func(*args, **kwargs)
        self._label_new_nodes()
        if name == "rand" and not result.dim():
            self._draws.append(result)
        if self.tokens is not None and self.tokens.node.expr.is_number:
            raise UntraceableError(f"{name} takes no symbolic size", site)
        return result

    def _label_new_nodes(self) -> None:
        """Export's passes carry `custom` along."""
        mode: Any = get_proxy_mode()
        for node in reversed(mode.tracer.graph.nodes) if mode else ():
            if "site" in node.meta.get("custom", ()):
                break
            node.meta["custom"] = {"site": len(self.sites) - 1}

    def _check_gradient_test(self) -> None:
        """No traced tensor requires a gradient, so a hook on one would be left out."""
        caller = next(each for each in _frames() if each.f_code.co_filename != __file__)
        if not _is_plumbing(caller) and "register_hook" in caller.f_code.co_names:
            raise UntraceableError("it hooks a gradient", self.here())

    def _check_operands(self, operands: list[Any]) -> None:
        for each in operands:
            if isinstance(each, nn.Parameter) or getattr(each, "requires_grad", False) is True:
                raise RefusalError(
                    "it reads a tensor that needs a gradient, but not as a parameter of a module; "
                    "register the tensor with the module, and read it from there"
                )
            # Code that pads to whole chunks goes on to loop over them, and is slow to trace.
            is_chunked = isinstance(each, torch.SymInt) and each.node.expr.has(Mod, PythonMod)
            if is_chunked and self.here().place not in self._bounds:
                raise UntraceableError("it cuts the tokens into chunks", self.here(), True)

    @contextlib.contextmanager
    def watching_sizes(self) -> Iterator[None]:
        """A branch on the length would be traced for the example's length only."""
        methods = [(torch.SymBool, "__bool__"), (torch.SymInt, "__bool__")]
        methods += [(torch.SymInt, "__index__"), (torch.SymInt, "__int__")]
        methods += [(torch.SymFloat, "__float__"), (torch.SymFloat, "__bool__")]
        with contextlib.ExitStack() as stack:
            for kind, name in methods:
                stack.enter_context(mock.patch.object(kind, name, self._guard(getattr(kind, name))))
            yield

    def telling_grad_mode(self, is_enabled: bool) -> contextlib.AbstractContextManager[object]:
        original, thread = torch.is_grad_enabled, threading.get_ident()

        def tell() -> bool:
            if threading.get_ident() != thread or _is_plumbing(sys._getframe(1)):
                return original()
            self.reads_grad_mode = True
            return is_enabled and original()

        return mock.patch.object(torch, "is_grad_enabled", tell)

    def _guard(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def guarded(value: Any) -> Any:
            caller, environment = sys._getframe(1), value.node.shape_env
            if self.tokens is None or environment is not self.tokens.node.shape_env:
                return method(value)
            formula = value.node.expr
            if not _is_plumbing(caller) and environment._maybe_evaluate_static(formula) is None:
                is_bound = getattr(formula, "rel_op", "") in ("<", "<=", ">", ">=")
                if (site := self.here()).place not in self._bounds:
                    raise UntraceableError("it branches on a size or a value", site, is_bound)
            return method(value)

        return guarded


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame
