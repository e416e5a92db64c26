"""Ops of the `tpo` dialect as text. Only those that a result needs are printed."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from tpo._import.nodes import Place


class UnfitError(Exception):
    """No op of the dialect computes this, so it goes into a custom call."""


@dataclass(frozen=True)
class Weight:
    """A parameter of the model as a plan takes it: perhaps flattened, transposed or in part."""

    source: str
    shape: tuple[int, ...]
    #: Counted after transposing.
    stored_rows: int
    first_row: int = 0
    is_transposed: bool = False
    #: Tells apart the uses that a plan must take for different parameters. Autograd adds them up.
    use: int = 0

    @property
    def type(self) -> str:
        return f"tensor<{'x'.join(map(str, self.shape))}x!element>"

    def declare(self, name: str) -> str:
        """`name` is the plan's for the source."""
        is_part = self.shape[0] != self.stored_rows
        part = f"{name}[{self.first_row}:{self.first_row + self.shape[0]}]" if is_part else name
        text = f"tpo.parameter {quote(part)} : {self.type}"
        if is_part or self.is_transposed:
            text += (
                f" from #tpo.source<{quote(name)}, first_row = {self.first_row}, stored_rows = "
                f"{self.stored_rows}, transposed = {str(self.is_transposed).lower()}>"
            )
        return text


@dataclass(frozen=True, eq=False)
class Value:
    """An activation. In `form`, `{0}` is an operand, `{t[0]}` its type and `{r}` the result's.

    One with no form is an argument.
    """

    width: int
    form: str = ""
    operands: tuple[Value | Weight, ...] = ()
    place: Place | None = None
    is_predicate: bool = False
    #: Unless 0, it is a routing among this many.
    experts: int = 0

    @property
    def type(self) -> str:
        if self.experts:
            return f"!tpo.routing<{self.width} of {self.experts}>"
        return activation_type(self.width, "i1" if self.is_predicate else "!element")


def activation_type(width: int, element: str = "!element") -> str:
    return f"tensor<?x{width}x{element}>"


def quote(text: str) -> str:
    """A string literal. `!` is escaped too, so that no name holds the element type's alias."""
    escaped = re.sub(rb'[^ -~]|["\\!]', lambda found: b"\\%02X" % found[0][0], os.fsencode(text))
    return f'"{escaped.decode()}"'


def real(number: float) -> str:
    """MLIR needs a point in it, and takes an infinity only as its bits."""
    if number - number != 0:
        return "0x" + struct.pack(">d", number).hex().upper()
    digits, _, exponent = repr(float(number)).partition("e")
    return digits + ".0" * ("." not in digits) + f"e{exponent}" * bool(exponent)


def slots(count: int, pattern: str = "{}") -> str:
    """For a form: `{0}, {1}`, or with the pattern `t[{}]` the operands' types."""
    return ", ".join("{" + pattern.format(index) + "}" for index in range(count))


def in_order(result: Value) -> list[Value | Weight]:
    ordered: dict[Value | Weight, None] = {}
    pending: list[Value | Weight] = [result]
    while pending:
        operands = getattr(pending[-1], "operands", ())
        if lacking := [each for each in operands if each not in ordered]:
            pending.append(lacking[0])
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def print_function(result: Value, arguments: Sequence[Value | Weight], takes_ids: bool) -> str:
    """All that follows the function's name."""
    names = {each: f"%arg{index}" for index, each in enumerate(arguments)}
    formals = ["%sequences: !tpo.sequences", *["%ids: !tpo.ids"] * takes_ids]
    formals += [f"{name}: {each.type}" for each, name in names.items()]
    lines = [f"({', '.join(formals)}) -> {result.type} {{"]
    for value in in_order(result):
        if isinstance(value, Value) and value.place is not None:
            names[value] = f"%{len(names) - len(arguments)}"
            types = [each.type for each in value.operands]
            text = value.form.format(*map(names.get, value.operands), t=types, r=value.type)
            module, file, line = value.place
            lines.append(f"  {names[value]} = {text} loc({quote(module)}({quote(file)}:{line}:0))")
    return "\n".join([*lines, f"  return {names[result]} : {result.type}", "}"])
