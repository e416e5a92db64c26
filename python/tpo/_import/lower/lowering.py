"""Lowers the operators between two boundaries to one function."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

import torch

from tpo._import.lower import rows as views
from tpo._import.lower.calls import Call, Side
from tpo._import.lower.elementwise import Builder, is_elementwise, splat
from tpo._import.lower.ir import UnfitError, Value, Weight, in_order, print_function
from tpo._import.lower.kernels import LINEARS, Kernels, part_of_linear
from tpo._import.lower.mixtures import Mixtures
from tpo._import.lower.positions import sinusoid
from tpo._import.lower.probing import Code
from tpo._import.lower.rows import Rows
from tpo._import.lower.splits import push_splits
from tpo._import.lower.weights import Weights, keeps_values
from tpo._import.nodes import (
    Boundary,
    Input,
    Node,
    Parameter,
    Place,
    Reads,
    Run,
    Unknown,
    ancestors,
)
from tpo.errors import CompileError

#: Of a custom call's activations, and of its parameters.
_MOST_OPERANDS = 8
#: A side input with no tokens is repeated for each. One that is wider is another sequence.
_MOST_SIDE_WIDTH = 1 << 16
#: What follows one of these is not put in its call, lest two calls both need it. The nameless are
#: leaves, and the parts of a split, after which a norm and a rotary embedding usually come.
_COSTLY = {"conv1d", "matmul", "bmm", "einsum", "linear", "scaled_dot_product_attention", ""}


@dataclass(frozen=True)
class Piece:
    """A function of the sequences, of token ids or one activation, of sides, and of weights."""

    #: All that follows its name.
    text: str
    #: 0 stands for token ids.
    input_width: int
    output_width: int
    weights: tuple[Weight, ...]
    sides: tuple[Side, ...] = ()
    calls: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Context:
    #: The start of each custom call's target.
    name: str
    ranks: int
    #: The type that the model was traced in.
    dtype: torch.dtype
    #: Lines of which the compiler has said that no kernel runs them.
    opaque: Collection[Place]
    #: By their places: the heads of the attentions that were lowered.
    attentions: dict[Place, int]
    #: Spares probing a call again when other lines have changed.
    calls: dict[tuple[Node, ...], Call]


def is_source(node: Node) -> bool:
    return isinstance(node.op, Boundary | Unknown | Input) and Reads.ROWS in node.reads


def lower_piece(result: Node, block: str | None, context: Context) -> Piece:
    result = push_splits(result, is_source)
    unparted: set[str] = set()
    while True:
        piece = _Lowering(block, context, unparted).run(result)
        if not (ragged := _find_ragged(piece.weights)):
            return piece
        unparted |= ragged


def _find_ragged(weights: Collection[Weight]) -> set[str]:
    """The parameters whose parts do not make up the whole, once."""
    parts = defaultdict(set)
    for each in weights:
        parts[each.source].add((each.first_row, each.shape[0], each.stored_rows))
    ragged = set()
    for source, found in parts.items():
        starts, counts, wholes = zip(*sorted(found), strict=True)
        ends = [start + count for start, count in zip(starts, counts, strict=True)]
        if [*starts, wholes[0]] != [0, *ends] and counts != wholes:
            ragged.add(source)
    return ragged


class _Lowering:
    def __init__(self, block: str | None, context: Context, unparted: set[str]) -> None:
        self._context, self._unparted = context, unparted
        self._weights = Weights(block, context.dtype)
        self._kernels = Kernels(self._weights, self._demand, context.attentions)
        self._mixtures = Mixtures(self._weights, self._demand)
        #: The nodes that the plan computes. Others that read rows wait for a call to take them.
        self._rows: dict[Node, Rows] = {}
        self._sides: dict[Value, Side] = {}
        self._calls: dict[Value, Call] = {}
        self._parts: dict[tuple[Value, range], Value | None] = {}

    def run(self, result: Node) -> Piece:
        inputs: list[Value] = []
        costly: set[Node] = set()
        nodes = ancestors(result, is_source)
        _require_repeatable(nodes)
        for node in nodes:
            if is_source(node):
                inputs.append(Value(math.prod(node.row_shape)))
                self._rows[node] = Rows.of(inputs[0], node)
            elif Reads.ROWS in node.reads:
                try:
                    self._rows[node] = self._lower(node)
                except UnfitError:
                    waiting = [each for each in node.inputs if each not in self._rows]
                    for each in waiting if node.name in _COSTLY - {""} else ():
                        # A call that mixes tokens could not split by heads with a side input.
                        if _is_activation(each) and Reads.ROWS | Reads.GIVEN in each.reads:
                            self._demand(each)
                    if node.name in _COSTLY or costly.intersection(waiting):
                        costly.add(node)
                    if node in costly and _is_activation(node):
                        self._demand(node)
        value = self._demand(result).value()
        used = in_order(value)
        weights = tuple(each for each in used if isinstance(each, Weight))
        sides = {each: side for each, side in self._sides.items() if each in used}
        text = print_function(value, [*inputs, *sides, *weights], takes_ids=not inputs)
        calls = tuple(call for each, call in self._calls.items() if each in used)
        width = inputs[0].width if inputs else 0
        return Piece(text, width, value.width, weights, tuple(sides.values()), calls)

    def _lower(self, node: Node) -> Rows:
        is_barred = node.place in self._context.opaque and node.name not in LINEARS
        if is_barred or node.is_detached or not _is_activation(node):
            raise UnfitError
        if keeps_values(node, self._context.dtype) and node.inputs[0] in self._rows:
            return self._rows[node.inputs[0]]
        if node.name in views.VIEWS or views.is_split_off(node):
            return self._as_part(node, views.view(node, self._rows))
        if (value := self._mixtures.lower(node)) is not None:
            return Rows.of(value, node)
        if is_elementwise(node) or node.name == "mean":
            # An operator on nothing but a call's result joins that call.
            operands = [each for each in node.inputs if each.reads & (Reads.ROWS | Reads.GIVEN)]
            if not any(each in self._rows or Reads.ROWS not in each.reads for each in operands):
                raise UnfitError
        if is_elementwise(node):
            return Rows.of(self._elementwise(node, node), node)
        return Rows.of(self._kernels.lower(node), node)

    def _as_part(self, node: Node, rows: Rows) -> Rows:
        """A stretch of a linear's result, such as Q of a fused Q, K and V, has its own linear."""
        step = node.args[0] if views.is_split_off(node) else node
        operand, columns = step.inputs[0], rows.stretch()
        if rows.is_whole or not columns or not self._rows[operand].is_whole:
            return rows
        if len(operand.shape or ()) > 3 and node.row_shape[-1] != operand.row_shape[-1]:
            return rows  # It cuts a head, of which there happens to be only one.
        key = rows.sources[0], columns
        part = self._parts.setdefault(key, part_of_linear(*key, self._unparted))
        return rows if part is None else Rows.of(part, node)

    def _elementwise(self, node: Node, user: Node) -> Value:
        """`node`, in the shape of `user`."""
        return Builder(user, lambda each: self._operand(each, user)).lower(node)

    def _operand(self, node: Node, user: Node) -> Value:
        if Reads.ROWS in node.reads:
            if node not in self._rows and node.shape != user.shape:
                raise UnfitError
            return views.broadcast(self._demand(node), node, user).value()
        if Reads.GIVEN in node.reads:
            return views.broadcast(self._side(node), node, user).value()
        if node.reads is Reads.LENGTH:
            return sinusoid(node, user)
        if node.reads is Reads.NOTHING:
            with torch.no_grad():
                run = Run(2, widens=False)
                values = torch.as_tensor(run.evaluate(ancestors(node), {})[node]).unique()
            if len(values) != 1:
                raise UnfitError
            return splat(float(values), user)
        if keeps_values(node, self._context.dtype):
            return self._operand(node.inputs[0], user)
        if node.name == "embedding" and node.token_dimension is not None:
            return views.broadcast(Rows.of(self._kernels.positions(node), node), node, user).value()
        if node.is_fixed and is_elementwise(node) and not node.is_detached:
            return self._elementwise(node, user)
        vector = self._weights.vector(node)
        if vector.shape != (user.shape or ())[-1:]:
            raise UnfitError
        return Value(
            math.prod(user.row_shape), "tpo.tile {0} : {t[0]} -> {r}", (vector,), user.place
        )

    def _side(self, node: Node) -> Rows:
        if node not in self._rows:
            if not _is_side(node):
                raise UnfitError
            nodes, width = ancestors(node), math.prod(node.row_shape)
            inputs, parameters = (
                [e for e in nodes if isinstance(e.op, k)] for k in (Input, Parameter)
            )
            sources = tuple(map(self._weights.source, parameters))
            self._rows[node] = Rows.of(value := Value(width), node)
            self._sides[value] = Side(Code(nodes, inputs, parameters), sources)
        return self._rows[node]

    def _demand(self, node: Node) -> Rows:
        """Its rows. If no op gives them, a custom call of all that has waited for one does."""
        if node in self._rows:
            return self._rows[node]
        if not _is_activation(node):
            raise UnfitError

        def is_input(each: Node) -> bool:
            return _is_side(each) or (each in self._rows and self._rows[each].is_whole)

        nodes = ancestors(node, is_input)
        inputs = sorted(filter(is_input, nodes), key=lambda each: Reads.ROWS not in each.reads)
        parameters = [each for each in nodes if isinstance(each.op, Parameter)]
        carried = [each for each in nodes if isinstance(each.op, Input) and each not in inputs]
        if not inputs or Reads.ROWS not in inputs[0].reads:
            _refuse(node, "its embedding is no plain lookup")
        if max(len(inputs), len(parameters)) > _MOST_OPERANDS:
            _refuse(node, f"a custom call takes at most {_MOST_OPERANDS} inputs and parameters")
        operands = [(self._rows.get(each) or self._side(each)).sources[0] for each in inputs]
        call = self._call(Code(nodes, inputs, parameters, carried))
        # If it runs on whole features, each rank gets all of their gradients, and not a share.
        use = (len(self._calls) + 1) * call.mixes_tokens
        weights = [dataclasses.replace(self._weights.whole(each), use=use) for each in parameters]
        value = Value(math.prod(node.row_shape), call.form, (*operands, *weights), call.place)
        self._rows[node], self._calls[value] = Rows.of(value, node), call
        return self._rows[node]

    def _call(self, code: Code) -> Call:
        calls, key = self._context.calls, tuple(code.nodes)
        if key not in calls:
            try:
                with torch.no_grad():
                    calls[key] = Call.of(
                        f"{self._context.name}.{len(calls)}", code, self._context.ranks
                    )
            except Exception as error:
                _refuse(code.output, f"it fails on random values: {error}")
        return calls[key]


def _is_activation(node: Node) -> bool:
    is_real = node.dtype is not None and node.dtype.is_floating_point and node.dtype.itemsize > 1
    return is_real and node.token_dimension is not None and math.prod(node.row_shape) > 0


def _is_side(node: Node) -> bool:
    """Whether a plan can take it as an input. Integers and masks are carried to a call instead."""
    if Reads.GIVEN not in node.reads or Reads.ROWS in node.reads:
        return False
    width = math.prod(node.row_shape)
    if node.is_fixed:
        return node.dtype is not None and node.dtype.is_floating_point and width <= _MOST_SIDE_WIDTH
    return _is_activation(node) and width > 1


def _require_repeatable(nodes: Collection[Node]) -> None:
    """Ranks, and the backward pass, would each draw numbers of their own."""
    for node in nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.op, "tags", ())
        if is_random and node.name != "scaled_dot_product_attention":
            _refuse(node, f"{node.name} draws random numbers", "call eval(), or set its rate to 0")


def _refuse(node: Node, reason: str, advice: str = "compute that outside the blocks") -> NoReturn:
    raise CompileError(f"{node.place} cannot be compiled: {reason}; {advice}")
