"""PyTorch's element-wise operators in `arith` and `math`, on whole activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tpo._import.lower.ir import UnfitError, Value, real
from tpo._import.nodes import Node

_UNARY = {name: f"math.{name}" for name in ("sqrt", "rsqrt", "exp", "expm1", "log", "log1p")}
_UNARY |= {name: f"math.{name}" for name in ("tanh", "erf", "sin", "cos", "floor")}
_UNARY |= {"abs": "math.absf", "neg": "arith.negf"}
_UNARY |= {name: f"tpo.activate {name}" for name in ("silu", "relu", "sigmoid")}
_BINARY = {"mul": "arith.mulf", "multiply": "arith.mulf", "true_divide": "arith.divf"}
_BINARY |= {"maximum": "arith.maximumf", "minimum": "arith.minimumf"}
_PREDICATES = {"gt": "ogt", "ge": "oge", "lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def splat(number: float, user: Node) -> Value:
    return Value(math.prod(user.row_shape), f"tpo.splat {real(number)} : {{r}}", (), user.place)


class Builder:
    """Makes the ops for one node."""

    def __init__(self, user: Node, operand: Callable[[Node], Value]) -> None:
        """`operand` gives a node's value in the shape of `user`."""
        self._user, self._operand = user, operand
        self._width, self._place = math.prod(user.row_shape), user.place

    def value(self, operand: object) -> Value:
        if isinstance(operand, int | float):
            return splat(operand, self._user)
        if isinstance(operand, Node):
            return self._operand(operand)
        if isinstance(operand, Value):
            return operand
        raise UnfitError

    def op(self, name: str, *operands: object) -> Value:
        form = f"{name} {{0}}{', {1}' * (len(operands) > 1)} : {{r}}"
        return Value(self._width, form, tuple(map(self.value, operands)), self._place)

    def mul(self, left: object, right: object) -> Value:
        return self.value(left) if right == 1 else self.op("arith.mulf", left, right)

    def select(self, test: tuple[str, object, object], chosen: object, other: object) -> Value:
        operands = self.value(test[1]), self.value(test[2])
        form = f"arith.cmpf {_PREDICATES[test[0]]}, {{0}}, {{1}} : {{t[0]}}"
        predicate = Value(self._width, form, operands, self._place, is_predicate=True)
        form = "arith.select {0}, {1}, {2} : {t[0]}, {r}"
        operands = self.value(chosen), self.value(other)
        return Value(self._width, form, (predicate, *operands), self._place)

    def lower(self, node: Node) -> Value:
        named = node.named
        if node.name in _UNARY:
            return self.op(_UNARY[node.name], named["self"])
        if node.name in _BINARY:
            return self.op(_BINARY[node.name], named["self"], named["other"])
        return _COMPOSITES[node.name](self, named)


def is_elementwise(node: Node) -> bool:
    return node.name in _UNARY or node.name in _BINARY or node.name in _COMPOSITES


def _divide(ops: Builder, named: dict[str, Any]) -> Value:
    if named.get("rounding_mode"):
        raise UnfitError
    return ops.op("arith.divf", named["self"], named["other"])


def _clamp(ops: Builder, x: object, least: object, most: object) -> Value:
    """As in PyTorch, a value at a bound takes the gradient."""
    value = ops.value(x)
    if least is not None:
        value = ops.select(("lt", value, least), least, value)
    return value if most is None else ops.select(("gt", value, most), most, value)


def _where(ops: Builder, condition: Node, chosen: object, other: object) -> Value:
    if condition.name not in _PREDICATES:
        raise UnfitError
    return ops.select((condition.name, condition.args[0], condition.args[1]), chosen, other)


def _softplus(ops: Builder, x: object, beta: float, threshold: float) -> Value:
    scaled = ops.mul(x := ops.value(x), beta)
    smooth = ops.mul(ops.op("math.log1p", ops.op("math.exp", scaled)), 1 / beta)
    return ops.select(("gt", scaled, threshold), x, smooth)


def _leaky_relu(ops: Builder, named: dict[str, Any]) -> Value:
    x = ops.value(named["self"])
    return ops.select(("gt", x, 0), x, ops.mul(x, named["negative_slope"]))


def _power(ops: Builder, x: object, exponent: object) -> Value:
    if not isinstance(exponent, int | float):
        raise UnfitError
    x = ops.value(x)
    return ops.mul(x, x) if exponent == 2 else ops.op("math.powf", x, exponent)


_COMPOSITES: dict[str, Callable[[Builder, dict[str, Any]], Value]] = {
    "add": lambda ops, a: ops.op("arith.addf", a["self"], ops.mul(a["other"], a["alpha"])),
    "sub": lambda ops, a: ops.op("arith.subf", a["self"], ops.mul(a["other"], a["alpha"])),
    "rsub": lambda ops, a: ops.op("arith.subf", a["other"], ops.mul(a["self"], a["alpha"])),
    "div": _divide,
    "reciprocal": lambda ops, a: ops.op("arith.divf", 1, a["self"]),
    "pow": lambda ops, a: _power(ops, a["self"], a["exponent"]),
    "square": lambda ops, a: _power(ops, a["self"], 2),
    "gelu": lambda ops, a: ops.op(
        "tpo.activate gelu" + "_tanh" * (a["approximate"] == "tanh"), a["self"]
    ),
    "softplus": lambda ops, a: _softplus(ops, a["self"], a["beta"], a["threshold"]),
    "leaky_relu": _leaky_relu,
    "clamp": lambda ops, a: _clamp(ops, a["self"], a["min"], a["max"]),
    "clamp_min": lambda ops, a: _clamp(ops, a["self"], a["min"], None),
    "clamp_max": lambda ops, a: _clamp(ops, a["self"], None, a["max"]),
    "where": lambda ops, a: _where(ops, a["condition"], a["self"], a["other"]),
}
