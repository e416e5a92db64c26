"""Functions that cannot be traced. Each stays one operator, which runs the Python code itself."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch._C import _FunctionBase
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tpo._import.modules import is_stock, join, layers_of
from tpo._import.nodes import TOKENS, Run, Shape, Size, size_of
from tpo._import.trace.markers import Result, mark
from tpo._import.trace.recorder import Frame, Recorder, RefusalError, UntraceableError, aside
from tpo._import.trace.twin import Twin, random_states, state_of

#: Two of them give each size's formula. The last checks it, beyond the usual chunk of 64 tokens.
_LENGTHS = (5, 6, 71)
_METADATA = ("__get__", "size", "dim", "is_floating_point")
_TO_PYTHON = {"__bool__", "__float__", "__int__", "__index__", "item", "tolist", "numpy"}
_TO_PYTHON |= {"equal", "allclose", "is_nonzero"}
_GET_DATA = vars(torch._C.TensorBase)["data"].__get__


@dataclass(frozen=True)
class Callee:
    """A method of a class of modules, or else a function of a Python module."""

    kind: type | None
    name: str
    origin: str
    namespace: dict[str, Any] = field(compare=False)

    @classmethod
    def of(cls, frame: Frame, twin: Twin) -> Callee | None:
        """None if callers do not find the frame's function by its name."""
        if frame.owner is not None:
            kind = type(twin.modules[frame.owner])
            name = _find_name(inspect.getmembers(kind, inspect.isfunction), frame.code)
            return cls(kind, name, "", {}) if name else None
        name = _find_name(
            [(frame.code.co_name, frame.namespace.get(frame.code.co_name))], frame.code
        )
        return cls(None, name, frame.namespace["__name__"], frame.namespace) if name else None


def _find_name(functions: Iterable[tuple[str, Any]], code: CodeType) -> str | None:
    """Of the one that has this code, or a decorator with it."""
    for name, function in functions:
        if any(getattr(each, "__code__", None) is code for each in layers_of(function)):
            return name
    return None


@dataclass(frozen=True, eq=False)
class Leaf:
    """Takes the tensors among the arguments, the module's parameters, the length and the device."""

    name: str
    #: Gives the function, for those parameters.
    bind: Callable[[list[torch.Tensor], torch.device], Callable[..., Any]]
    #: Flat. Each tensor is `...`, or a `Blank`.
    arguments: list[Any]
    structure: Any
    #: Whether it is a library's.
    is_stock: bool
    #: If so, random values show only some of what it does.
    branches: bool = False

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *operands: Any) -> list[torch.Tensor]:
        return [each for each in tree_leaves(self.run(*operands)) if isinstance(each, torch.Tensor)]

    def run(self, *operands: Any) -> Any:
        *tensors, tokens, device = operands
        remaining = iter(tensors)

        def fill(each: Any) -> Any:
            if isinstance(each, Blank):
                return each.make(tokens, device)
            if isinstance(each, torch.device):
                return device
            if each is Ellipsis:  # The function may write to it.
                return next(remaining).clone()
            return each.at(tokens) if isinstance(each, Size) else each

        args, kwargs = tree_unflatten(list(map(fill, self.arguments)), self.structure)
        return self.bind(list(remaining), device)(*args, **kwargs)


@dataclass(frozen=True)
class Blank:
    """A tensor of which the function reads only the shape, the type and the device."""

    shape: Shape
    dtype: torch.dtype

    def make(self, tokens: int, device: torch.device) -> torch.Tensor:
        sizes = Run(tokens).sizes(self.shape)
        return torch.full((), torch.nan, dtype=self.dtype, device=device).expand(sizes)


class _Reads(torch.overrides.TorchFunctionMode):
    def __init__(self, is_stock: bool) -> None:
        super().__init__()
        self.is_stock = is_stock
        self.read: set[int] = set()
        self.given: list[torch.Tensor] = []
        self.branches = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self.branches |= name in _TO_PYTHON
        if name not in _METADATA or func == _GET_DATA:
            self.read |= set(map(id, tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))


class Leaves:
    def __init__(self, twin: Twin, recorder: Recorder) -> None:
        self._twin, self._recorder, self._thread = twin, recorder, threading.get_ident()

    @contextlib.contextmanager
    def installed(self, callees: Collection[Callee]) -> Iterator[None]:
        # Export would drop an autograd function's backward. `apply` goes on to its base's.
        base, apply = torch.autograd.function._SingleLevelFunction, vars(_FunctionBase)["apply"]

        def apply_function(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread:
                return apply.__get__(None, kind)(*args, **kwargs)
            return self._mark(kind.__name__, kind, lambda *_: kind.apply, [], args, kwargs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(base, "apply", classmethod(apply_function)))
            for callee in callees:
                if callee.kind is None:
                    stub = functools.partial(self._call_function, callee.namespace[callee.name])
                    stack.enter_context(_replaced(callee.namespace, callee.name, stub))
                for path, module in self._twin.modules.items():
                    if type(module) is callee.kind:
                        stub = functools.partial(self._call_method, path, callee.name)
                        vars(module)[callee.name] = stub
            yield

    def _call_function(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return function(*args, **kwargs)
        return self._mark(function.__name__, function, lambda *_: function, [], args, kwargs)

    def _call_method(self, path: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
        slots = [
            (inner.removeprefix(path).lstrip("."), key, each)
            for inner, module in self._twin.under(path)
            for key, each in module._parameters.items()
            if each is not None
        ]
        # A plan keeps its leaves, and must not keep the model's weights alive.
        original = aside(lambda: Twin(self._twin.originals[path]).root)
        names, count = [slot[:2] for slot in slots], sum(slot[2].numel() for slot in slots)
        if 2 * count > aside(lambda: self._twin.count_weights_around(path)):
            raise RefusalError(
                f"{type(original).__name__} cannot be exported, and holds most of its block's "
                "weights, so little would be sharded; move what branches on values into a function"
            )
        self._twin.expose(path)
        bind = functools.partial(_bind_method, original, name, names)
        label = join(type(original).__name__, name)
        return self._mark(
            label, getattr(type(original), name), bind, [slot[2] for slot in slots], args, kwargs
        )

    def _mark(
        self, name: str, code: object, bind: Any, parameters: list[Any], args: Any, kwargs: Any
    ) -> Any:
        flat, structure = tree_flatten((args, kwargs))
        if any(isinstance(each, nn.Module) for each in flat):
            raise UntraceableError(f"{name} takes a module")
        tensors = [each for each in flat if isinstance(each, torch.Tensor)]
        blanks = [Blank(tuple(map(self._formula, e.shape)), e.dtype) for e in tensors + parameters]
        arguments = [Ellipsis if isinstance(e, torch.Tensor) else self._formula(e) for e in flat]
        leaf = Leaf(name, bind, arguments, structure, is_stock(code))
        try:
            outputs, unread, branches = aside(lambda: _try_out(leaf, blanks, len(tensors)))
        except RefusalError:
            raise
        except Exception as error:
            raise UntraceableError(f"{name} fails on random values: {error}") from error
        places = [index for index, each in enumerate(arguments) if each is Ellipsis]
        for index in unread:
            arguments[places[index]] = blanks[index]
        operands = [each for index, each in enumerate(tensors) if index not in unread] + parameters
        flats = [tree_flatten(each) for each in outputs]
        columns = list(zip(*(each[0] for each in flats), strict=True))
        results = [self._fit(name, each) for each in columns if isinstance(each[0], torch.Tensor)]
        if any(each[0] != each[-1] for each in columns if not isinstance(each[0], torch.Tensor)):
            raise UntraceableError(f"{name} returns a changing value that is no tensor")
        marked = iter(
            mark(replace(leaf, branches=branches), operands, results, TOKENS, torch.device("cpu"))
        )
        values = [next(marked) if isinstance(each, torch.Tensor) else each for each in flats[0][0]]
        return tree_unflatten(values, flats[0][1])

    def _formula(self, value: Any) -> Any:
        if not isinstance(value, torch.SymInt):
            return value
        if (size := size_of(value, self._recorder.tokens.node.expr)) is None:
            raise UntraceableError("it is given a size that depends on values")
        return size

    def _fit(self, name: str, samples: Any) -> Result:
        shape = []
        for first, second, last in zip(*(each.shape for each in samples), strict=True):
            slope, start = second - first, first - (second - first) * _LENGTHS[0]
            if last != slope * _LENGTHS[-1] + start:
                raise UntraceableError(f"a result of {name} does not grow evenly with the length")
            shape.append(slope * self._recorder.tokens + start if slope else start)
        return shape, samples[0].dtype


def _replaced(namespace: dict[str, Any], name: str, value: object) -> Any:
    """`mock.patch.dict` would empty the namespace for a moment, under other threads' feet."""
    holder = type("Namespace", (), {})()
    holder.__dict__ = namespace
    return mock.patch.object(holder, name, value)


def _bind_method(
    original: nn.Module,
    name: str,
    slots: list[tuple[str, str]],
    parameters: list[torch.Tensor],
    device: torch.device,
) -> Callable[..., Any]:
    """On a fresh copy, so that no call sees what another has cached."""
    twin = Twin(original, device=device)
    for (path, key), value in zip(slots, parameters, strict=True):
        twin.modules[path]._parameters[key] = value

    def call(*args: Any, **kwargs: Any) -> Any:
        before = [state_of(each) for each in twin.modules.values()]
        result = getattr(twin.root, name)(*args, **kwargs)
        if before != [state_of(each) for each in twin.modules.values()]:
            raise RefusalError(
                f"{type(original).__name__}.{name} changes its module, which a plan would not "
                "repeat; keep that state outside the blocks"
            )
        return result

    return call


def _try_out(leaf: Leaf, blanks: list[Blank], count: int) -> tuple[list[Any], set[int], bool]:
    """Its results for each of `_LENGTHS`, which of the first `count` operands it does not read, and
    whether it branches on values."""
    branches = False
    generator, cpu = torch.Generator().manual_seed(0), torch.device("cpu")
    outputs, unread = [], {i for i in range(count) if blanks[i].dtype.is_floating_point}
    for tokens in _LENGTHS:
        operands = [_sample(each, tokens, generator) for each in blanks]
        reads = _Reads(leaf.is_stock)

        def bind(parameters: Any, device: Any, reads: _Reads = reads) -> Callable[..., Any]:
            return functools.partial(_run_watched, leaf.bind(parameters, device), reads)

        watched = replace(leaf, bind=bind)
        state, others = torch.get_rng_state(), random_states()
        outputs.append(watched.run(*operands, tokens, cpu))
        if not torch.equal(state, torch.get_rng_state()) or others != random_states():
            torch.set_rng_state(state)
            raise RefusalError(f"{leaf.name} draws random numbers; call eval(), or remove that")
        if any(map(is_fake, tree_leaves(outputs[-1]))):
            raise UntraceableError("it reads a tensor that is none of its arguments")
        read = reads.read | set(map(id, tree_leaves(outputs[-1])))
        branches |= reads.branches
        unread -= {index for index, each in enumerate(reads.given) if id(each) in read}
    return outputs, unread, branches


def _run_watched(function: Callable[..., Any], reads: _Reads, /, *args: Any, **kwargs: Any) -> Any:
    reads.given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    versions = [each._version for each in reads.given]
    if not reads.is_stock:  # A branch that was not taken may read any of them.
        reads.read |= set(map(id, reads.given))
    with reads:
        result = function(*args, **kwargs)
    returned = set(map(id, tree_leaves(result)))
    for each, version in zip(reads.given, versions, strict=True):
        if each._version != version and id(each) not in returned:
            raise UntraceableError("it writes to an argument")
    return result


def _sample(blank: Blank, tokens: int, generator: torch.Generator) -> torch.Tensor:
    sizes = Run(tokens).sizes(blank.shape)
    if blank.dtype.is_floating_point:
        return (torch.rand(sizes, generator=generator) / 8).to(blank.dtype)
    return torch.ones(sizes, dtype=blank.dtype)
