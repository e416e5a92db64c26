"""An imported model: functions that run one after the other, and the graph of any run of them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tpo._import.lower.calls import Side
from tpo._import.lower.ir import Weight, activation_type, quote
from tpo._import.lower.lowering import Piece
from tpo.compiler import Graph


class Step(NamedTuple):
    piece: int
    #: The path of the block that it is, if any.
    block: str | None

    def locate(self, source: str) -> str:
        """The model's name for one of its piece's parameters."""
        return f"{self.block}{source}".lstrip(".") if source.startswith(".") else source


@dataclass(frozen=True)
class Program:
    pieces: tuple[Piece, ...]
    steps: tuple[Step, ...]
    #: As in `Trace`.
    dropout: str | None
    longest: int
    is_numbered: bool
    reads_grad_mode: bool
    #: How many of the last steps follow the model's last hidden state. 0 if that was not marked.
    head_steps: int
    #: What the importer's caller has concluded from the trace, as JSON.
    findings: Any

    def to_bytes(self) -> bytes:
        """Empty if it holds PyTorch code."""
        if any(each.calls or each.sides for each in self.pieces):
            return b""
        return json.dumps(dataclasses.astuple(self)).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Program:
        pieces, steps, *rest = json.loads(content)
        return cls(
            tuple(
                Piece(text, first, last, tuple(Weight(e[0], tuple(e[1]), *e[2:]) for e in weights))
                for text, first, last, weights, *_ in pieces
            ),
            tuple(Step(*each) for each in steps),
            *rest,
        )


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps as one graph."""

    graph: Graph
    #: For each of the graph's parameters: the model's name, and the shape that the plan takes.
    names: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    #: The graph's inputs after the first, each with the model's names for its parameters.
    sides: list[tuple[Side, tuple[str, ...]]]


def write_stretch(
    program: Program,
    steps: Sequence[Step],
    name: str,
    *,
    has_loss: bool = False,
    whole_ends: tuple[bool, bool] = (False, False),
    identify: Callable[[str], object] = str,
    renumbers: bool = True,
) -> Stretch:
    """With `whole_ends`, every rank passes or receives all rows. Names that `identify` maps to one
    value are a tied weight. With `renumbers`, blocks count from 0, so equal stretches share a plan.
    """
    pieces = {each.piece: program.pieces[each.piece] for each in steps}
    symbols = {number: f"@piece{index}" for index, number in enumerate(pieces)}
    first, last = pieces[steps[0].piece], pieces[steps[-1].piece]
    main = _Main(identify, renumbers)
    formals = ['%ids: !tpo.ids {tpo.name = "token_ids"}']
    x = "%ids"
    if first.input_width:
        formal, x = main.argument("hidden_states", first.input_width, whole_ends[0])
        formals = [formal]
    for step in steps:
        x = main.call(step, pieces[step.piece], symbols[step.piece], x)
    formals += [*main.side_formals, "%sequences: !tpo.sequences"]
    result = activation_type(last.output_width)
    declared = _whole(result) if whole_ends[1] else result
    if whole_ends[1]:
        main.lines.append(f"%whole = tpo.scale {x} by 1.0 : ({result}) -> {declared}")
        x = "%whole"
    results, returned = f'{declared} {{tpo.name = "output"}}', f"{x} : {declared}"
    if has_loss:
        formals.append('%labels: !tpo.ids {tpo.name = "labels"}')
        main.lines.append(f"%losses = tpo.cross_entropy {x}, %labels : {result}")
        main.lines.append("%loss = tpo.loss_sum %losses, %labels")
        results += ', !tpo.totals {tpo.name = "loss"}'
        returned = f"{x}, %loss : {result}, !tpo.totals"
    text = "".join(f"func.func private {symbols[e]}{pieces[e].text}\n\n" for e in pieces)
    text += f"func.func @main({', '.join(formals)}) -> ({results}) {{\n"
    text += "".join(f"  {line}\n" for line in [*main.lines, f"return {returned}"]) + "}\n"
    return Stretch(Graph(text, name), main.names, main.shapes, list(main.sides))


def _whole(plain: str) -> str:
    return f"{plain[:-1]}, #tpo.replicated>"


class _Main:
    def __init__(self, identify: Callable[[str], object], renumbers: bool) -> None:
        self.lines: list[str] = []
        self.names: dict[str, str] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.sides: dict[tuple[Side, tuple[str, ...]], str] = {}
        self.side_formals: list[str] = []
        self._identify, self._renumbers, self._blocks = identify, renumbers, 0
        self._tied: dict[object, str] = {}
        self._values: dict[str, str] = {}

    def argument(self, name: str, width: int, is_whole: bool) -> tuple[str, str]:
        """Its declaration, and the value that a function takes."""
        plain = activation_type(width)
        formal = f"%{name}: {_whole(plain) if is_whole else plain} {{tpo.name = {quote(name)}}}"
        if not is_whole:
            return formal, f"%{name}"
        self.lines.append(f"%{name}_any = tpo.scale %{name} by 1.0 : ({_whole(plain)}) -> {plain}")
        return formal, f"%{name}_any"

    def call(self, step: Step, piece: Piece, symbol: str, x: str) -> str:
        operands = ["%sequences", x, *(self._side(step, each) for each in piece.sides)]
        operands += [self._weight(step, each) for each in piece.weights]
        types = [activation_type(piece.input_width) if piece.input_width else "!tpo.ids"]
        types += [activation_type(each.width) for each in piece.sides]
        types = ["!tpo.sequences", *types, *(each.type for each in piece.weights)]
        result = f"%{len(self.lines)}"
        self.lines.append(
            f"{result} = func.call {symbol}({', '.join(operands)}) : ({', '.join(types)}) -> "
            + activation_type(piece.output_width)
        )
        self._blocks += step.block is not None
        return result

    def _side(self, step: Step, side: Side) -> str:
        key = side, tuple(map(step.locate, side.sources))
        if key not in self.sides:
            formal, self.sides[key] = self.argument(f"side{len(self.sides)}", side.width, True)
            self.side_formals.append(formal)
        return self.sides[key]

    def _weight(self, step: Step, weight: Weight) -> str:
        own = step.locate(weight.source)
        if weight.source.startswith(".") and self._renumbers:
            container = (step.block or "").rpartition(".")[0] or "blocks"
            name = f"{container}.{self._blocks}{weight.source}"
        else:
            name = own if step.block is None or not self._renumbers else f"shared.{own}"
            name = self._tied.setdefault((self._identify(own), weight.is_transposed), name)
        name += f"#{weight.use}" * (self._renumbers and weight.use > 0)
        stored = (weight.stored_rows, *weight.shape[1:])[:: -1 if weight.is_transposed else 1]
        if self.shapes.get(name, stored) != stored:
            name = f"{name}.{len(stored)}d"
        self.names.setdefault(name, own)
        self.shapes[name] = stored
        if (text := weight.declare(name)) not in self._values:
            self._values[text] = f"%{len(self.lines)}"
            self.lines.append(f"{self._values[text]} = {text}")
        return self._values[text]
