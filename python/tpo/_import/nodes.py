"""The operators that a trace recorded for one sequence, and how to run them again."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx.node import map_aggregate

_HALVES = (torch.float16, torch.bfloat16)
TOKEN_SYMBOL = sympy.Symbol("tokens", integer=True, positive=True)


class Place(NamedTuple):
    module: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.module} ({self.file}:{self.line})"


@dataclass(frozen=True)
class Size:
    """An integer that depends on the sequence's length."""

    formula: Any

    def at(self, tokens: int) -> int:
        return _evaluate_formula(self.formula, tokens)

    @property
    def is_proportional(self) -> bool:
        return bool((self.formula / TOKEN_SYMBOL).is_Integer)


TOKENS = Size(TOKEN_SYMBOL)
#: None stands for a size that depends on values.
Shape = tuple[int | Size | None, ...]


def size_of(size: int | torch.SymInt, tokens: Any) -> int | Size | None:
    """`tokens` is a trace's symbol for the length."""
    if isinstance(size, int):
        return size
    formula = size.node.expr.xreplace({tokens: TOKEN_SYMBOL})
    if formula.free_symbols - {TOKEN_SYMBOL}:
        return None
    return int(formula) if formula.is_number else Size(formula)


@functools.lru_cache(maxsize=1 << 14)
def _evaluate_formula(formula: Any, tokens: int) -> int:
    return int(formula.xreplace({TOKEN_SYMBOL: sympy.Integer(tokens)}))


class Reads(enum.Flag):
    """What a value depends on."""

    NOTHING = 0
    LENGTH = enum.auto()
    WEIGHTS = enum.auto()
    #: An argument that is no activation: token ids, positions, a conditioning vector.
    GIVEN = enum.auto()
    ROWS = enum.auto()


@dataclass(frozen=True)
class Parameter:
    name: str


@dataclass(frozen=True)
class Input:
    name: str
    is_activation: bool


TOKEN_IDS = Input("input_ids", is_activation=False)


@dataclass(frozen=True)
class Boundary:
    """The activation that enters or leaves a block."""

    block: str
    is_entry: bool
    #: For a block that was not traced: the traced one that runs the same code.
    like: str | None = None


#: The name of a block that does nothing, and only marks a language model's last hidden state.
LAST_HIDDEN_STATE = "<last hidden state>"


@dataclass(frozen=True)
class Unknown:
    """A further result of a block that was not traced."""


@dataclass(eq=False)
class Node:
    #: One of the classes above, or something to call with the arguments.
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    place: Place
    #: Both are None unless it gives one tensor.
    shape: Shape | None = None
    dtype: torch.dtype | None = None
    is_detached: bool = False
    inputs: list[Node] = field(init=False, repr=False)
    reads: Reads = field(init=False)

    def __post_init__(self) -> None:
        leaves: list[Any] = []
        map_aggregate((self.args, self.kwargs), leaves.append)
        self.inputs = list(dict.fromkeys(each for each in leaves if isinstance(each, Node)))
        self.reads = Reads.LENGTH if any(isinstance(e, Size) for e in leaves) else Reads.NOTHING
        for each in self.inputs:
            self.reads |= each.reads
        if isinstance(self.op, Parameter):
            self.reads = Reads.WEIGHTS
        elif isinstance(self.op, Input):
            self.reads = Reads.ROWS if self.op.is_activation else Reads.GIVEN
        elif isinstance(self.op, Boundary | Unknown) or self.is_token_lookup:
            self.reads = Reads.ROWS

    @property
    def is_token_lookup(self) -> bool:
        """Whether it is an embedding of the token ids as they were given."""
        if self.name != "embedding":
            return False
        ids = self.named["indices"]
        while ids.name in ("reshape", "to", "contiguous", "clone"):
            ids = ids.inputs[0]
        return bool(ids.op == TOKEN_IDS)

    @property
    def name(self) -> str:
        """Of an ATen operator, without its overload. Empty for anything else."""
        is_aten = isinstance(self.op, torch._ops.OpOverload) and self.op.namespace == "aten"
        return str(self.op._opname) if is_aten else ""

    @functools.cached_property
    def named(self) -> dict[str, Any]:
        """An ATen operator's arguments, with the defaults."""
        formals = self.op._schema.arguments
        defaults = {each.name: each.default_value for each in formals}
        return defaults | dict(zip(defaults, self.args, strict=False)) | self.kwargs

    @property
    def token_dimension(self) -> int | None:
        """The one that counts tokens, if all others are fixed."""
        free = [i for i, size in enumerate(self.shape or ()) if not isinstance(size, int)]
        return free[0] if self.shape and len(free) == 1 and self.shape[free[0]] == TOKENS else None

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Its fixed sizes."""
        return tuple(size for size in self.shape or () if isinstance(size, int))


@dataclass(frozen=True)
class Run:
    """One evaluation of nodes."""

    tokens: int
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    #: Whether to compute in f32 what was traced in 16 bits.
    widens: bool = True

    def type_for(self, dtype: torch.dtype | None) -> Any:
        return torch.float32 if self.widens and dtype in _HALVES else dtype

    def sizes(self, shape: Shape | None) -> list[int]:
        return [int(self._resolve(size, {})) for size in shape or ()]

    def arguments(self, node: Node, values: Mapping[Node, Any]) -> Any:
        return map_aggregate((node.args, node.kwargs), lambda each: self._resolve(each, values))

    def apply(self, node: Node, values: Mapping[Node, Any]) -> Any:
        return self.call(node, *self.arguments(node, values))

    def call(self, node: Node, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Any:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not node.is_detached):
            return node.op(*args, **kwargs)

    def evaluate(self, nodes: Iterable[Node], given: Mapping[Node, Any]) -> dict[Node, Any]:
        values = dict(given)
        for node in nodes:
            if node not in values:
                values[node] = self.apply(node, values)
        return values

    def _resolve(self, value: Any, values: Mapping[Node, Any]) -> Any:
        if isinstance(value, Node):
            return values[value]
        if isinstance(value, Size):
            return value.at(self.tokens)
        if isinstance(value, torch.device):
            return self.device
        return self.type_for(value) if isinstance(value, torch.dtype) else value


def ancestors(last: Node, stops: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """`last` and what it is computed from, operands first. The search ends at `stops`."""
    ordered: dict[Node, None] = {}
    pending = [(last, iter(() if stops(last) else last.inputs))]
    while pending:
        node, remaining = pending[-1]
        if (operand := next((each for each in remaining if each not in ordered), None)) is None:
            ordered[node] = None
            pending.pop()
        else:
            pending.append((operand, iter(() if stops(operand) else operand.inputs)))
    return list(ordered)


def random_like(node: Node, run: Run, generator: torch.Generator) -> torch.Tensor:
    """A stand-in for its value. Weights are positive, since code takes their roots and logs."""
    sizes = run.sizes(node.shape)
    if node.dtype is not None and not node.dtype.is_floating_point:
        return torch.ones(sizes, dtype=node.dtype)
    if Reads.ROWS in node.reads or Reads.GIVEN in node.reads:
        values = torch.randn(sizes, generator=generator)
    else:
        values = torch.rand(sizes, generator=generator) + 0.25
    return values.to(run.type_for(node.dtype))


def is_close(actual: object, expected: torch.Tensor) -> bool:
    """As far as f32 tells. A NaN is close to nothing."""
    if not isinstance(actual, torch.Tensor) or actual.shape != expected.shape:
        return False
    if not expected.is_floating_point():
        return torch.equal(actual, expected)
    # Masks hold infinities and the type's extremes.
    scale = expected.abs().where(expected.abs() < 1e30, 0).mean() if expected.numel() else 0
    return torch.allclose(actual.to(expected.dtype), expected, rtol=1e-4, atol=1e-4 * float(scale))
