"""Lowers a mixture of experts: its router, its experts, and the gate on a shared expert."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tpo._import.experts import Experts, Routed, Router
from tpo._import.lower.ir import UnfitError, Value
from tpo._import.lower.kernels import is_bare_linear
from tpo._import.lower.rows import Rows
from tpo._import.lower.weights import Weights
from tpo._import.nodes import Node, Reads

#: These linears are not split. In stacks of their own, they are the same GEMM on every rank.
_ROUTER = "tpo.linear {0}, {1} stack = 1 : {t[0]}, {t[1]} -> {r}"
_GATE_LOGIT = "tpo.linear {0}, {1} stack = 2 : {t[0]}, {t[1]} -> {r}"
_GATE = "tpo.gate {0}, {1} : ({t[0]}, {t[1]}) -> {r}"


class Mixtures:
    def __init__(self, weights: Weights, rows_of: Callable[[Node], Rows]) -> None:
        self._weights, self._rows_of = weights, rows_of
        #: By a router's operands: its logits and its routing.
        self._routed: dict[tuple[Node, ...], tuple[Value, Value]] = {}

    def lower(self, node: Node) -> Value | None:
        """None if the node is no part of one."""
        if isinstance(node.op, Experts):
            return self._experts(node, node.op)
        if not isinstance(node.op, Router):
            return self._gated(node) if node.name == "mul" else None
        logits, routing = self._route(node)
        if node.op.result is Routed.LOGITS:
            return logits
        form = "tpo.routing_weights {0}, {1}" + " normalize" * node.op.normalizes
        form += " : ({t[0]}, {t[1]}) -> {r}"
        return Value(routing.width, form, (logits, routing), node.place)

    def _route(self, node: Node) -> tuple[Value, Value]:
        if not isinstance(router := node.op, Router):
            raise UnfitError
        if node.args not in self._routed:
            x, weight = self._rows_of(node.args[0]).value(), self._weights.matrix(node.args[1])
            logits = Value(weight.shape[0], _ROUTER, (x, weight), node.place)
            form = "tpo.top_k {0} : {t[0]} -> {r}"
            routing = Value(router.top_k, form, (logits,), node.place, experts=logits.width)
            self._routed[node.args] = logits, routing
        return self._routed[node.args]

    def _experts(self, node: Node, experts: Experts) -> Value:
        x, indices, weights, *matrices = node.args
        rows = [self._rows_of(each).value() for each in (x, weights)]
        gate_up, down = map(self._weights.stacked, matrices)
        operands = rows[0], rows[1], gate_up, down, self._route(indices)[1]
        form = f"tpo.grouped_mlp {experts.function} {{0}}, {{1}}, {{2}}, {{3}} by {{4}}"
        form += " : ({t[0]}, {t[1]}, {t[2]}, {t[3]}, {t[4]}) -> {r}"
        return Value(rows[0].width, form, operands, node.place)

    def _gated(self, node: Node) -> Value | None:
        """An activation times the sigmoid of a linear with one output."""
        gate = next((each for each in node.inputs if _is_gate(each)), None)
        others = [each for each in node.inputs if each is not gate]
        if gate is None or len(others) != 1 or others[0].shape != node.shape:
            return None
        if Reads.ROWS not in others[0].reads or gate.token_dimension != node.token_dimension:
            return None
        logit, x = (self._rows_of(each).value() for each in (gate.inputs[0], others[0]))
        if not is_bare_linear(logit) or len(gate.row_shape) != len(node.row_shape):
            return None
        logit = dataclasses.replace(logit, form=_GATE_LOGIT)
        if not is_bare_linear(x):
            return Value(x.width, _GATE, (x, logit), node.place)
        # Before the linear, so that its partial sum can join the experts'.
        inner, weight = x.operands
        assert isinstance(inner, Value)
        gated = Value(inner.width, _GATE, (inner, logit), node.place)
        return dataclasses.replace(x, operands=(gated, weight))


def _is_gate(node: Node) -> bool:
    is_plain = node.name == "sigmoid" and not node.is_detached and Reads.ROWS in node.reads
    return is_plain and set(node.row_shape) == {1} and node.inputs[0].name == "linear"
