"""Tensors that hold a row for each token, in any shape, and the views between them.

A view is run on a tensor of column numbers. So none needs a rule of its own, and one that moves
values between tokens shows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from tpo._import.lower.ir import UnfitError, Value, slots
from tpo._import.nodes import Node, Place, Run

CASTS = {"to", "_to_copy", "contiguous", "clone", "alias", "lift_fresh_copy"}
RESHAPES = {"reshape", "unsqueeze", "squeeze", "flatten", "unflatten"}
VIEWS = RESHAPES | {"transpose", "permute", "t", "mT", "movedim", "swapaxes", "expand", "repeat"}
VIEWS |= {"slice", "select", "narrow", "cat", "concat", "stack", "repeat_interleave"}
SPLITS = {"split", "split_with_sizes", "chunk", "unbind", "tensor_split"}
_PROBE = Run(5)


def is_split_off(node: Node) -> bool:
    return node.op is operator.getitem and node.args[0].name in SPLITS


@dataclass(frozen=True, eq=False)
class Rows:
    sources: tuple[Value, ...]
    #: In the tensor's shape without its tokens: each element's column in the sources, side by side.
    columns: torch.Tensor
    #: Where the columns left their order.
    place: Place

    @classmethod
    def of(cls, value: Value, node: Node) -> Rows:
        return cls((value,), torch.arange(value.width).view(node.row_shape), node.place)

    @property
    def is_whole(self) -> bool:
        everything = torch.arange(self.sources[0].width)
        return len(self.sources) == 1 and torch.equal(self.columns.flatten(), everything)

    def stretch(self) -> range | None:
        """The consecutive columns that it is, if so."""
        first, count = int(self.columns.min()), self.columns.numel()
        is_run = torch.equal(self.columns.flatten(), torch.arange(first, first + count))
        return range(first, first + count) if is_run and len(self.sources) == 1 else None

    def value(self) -> Value:
        """One activation with these columns."""
        if self.is_whole:
            return self.sources[0]
        columns, width = self.columns.flatten(), self.columns.numel()
        widths = [each.width for each in self.sources]
        repeated = torch.arange(widths[0]).repeat_interleave(width // widths[0])
        if len(widths) == 1 and torch.equal(columns, repeated):
            return Value(width, "tpo.repeat {0} : {t[0]} -> {r}", self.sources, self.place)
        heads, taken = _by_heads(columns, widths)
        operands, types = slots(len(widths)), slots(len(widths), "t[{}]")
        form = f"tpo.columns {operands} take {taken} heads = {heads} : ({types}) -> {{r}}"
        return Value(width, form, self.sources, self.place)


def _by_heads(columns: torch.Tensor, widths: list[int]) -> tuple[int, list[int]]:
    """The most heads that each take the same columns of their own, and those columns."""
    sizes, common = torch.tensor(widths), math.gcd(len(columns), *widths)
    source = torch.bucketize(columns.contiguous(), sizes.cumsum(0), right=True)
    inner = columns - (sizes.cumsum(0) - sizes)[source]
    for heads in (each for each in range(common, 0, -1) if common % each == 0):
        own = sizes // heads
        is_home = (inner // own[source]).view(heads, -1) == torch.arange(heads)[:, None]
        taken = ((own.cumsum(0) - own)[source] + inner % own[source]).view(heads, -1)
        if is_home.all() and (taken == taken[0]).all():
            break
    return heads, taken[0].tolist()


def spread(columns: torch.Tensor, node: Node, stride: int) -> torch.Tensor:
    """With the node's tokens, whose columns are numbered `stride` apart."""
    if (dimension := node.token_dimension) is None:
        return columns
    return torch.stack([columns + token * stride for token in range(_PROBE.tokens)], dimension)


def gather(numbers: torch.Tensor, node: Node, stride: int) -> torch.Tensor:
    """Undoes `spread`, if each token has kept its own values."""
    columns = numbers.select(node.token_dimension or 0, 0)
    if not columns.numel() or not torch.equal(numbers, spread(columns, node, stride)):
        raise UnfitError
    return columns


def view(node: Node, known: Mapping[Node, Rows]) -> Rows:
    steps = [node.args[0], node] if is_split_off(node) else [node]
    empty = [each for each in steps[0].inputs if 0 in each.row_shape]
    operands = [each for each in steps[0].inputs if each not in empty]
    if not operands or not all(each in known for each in operands):
        raise UnfitError
    sources = tuple(dict.fromkeys(source for each in operands for source in known[each].sources))
    widths = [each.width for each in sources]
    numbers = dict(zip(sources, torch.arange(sum(widths)).split(widths), strict=True))
    given = {each: torch.empty(_PROBE.sizes(each.shape), dtype=torch.long) for each in empty}
    for each in operands:
        own = torch.cat([numbers[source] for source in known[each].sources])
        given[each] = spread(own[known[each].columns], each, sum(widths))
    columns = gather(_PROBE.evaluate(steps, given)[node], node, sum(widths))
    first = known[operands[0]]
    return Rows(sources, columns, node.place if first.is_whole else first.place)


def broadcast(rows: Rows, node: Node, user: Node) -> Rows:
    """`rows`, which are `node`'s, in the shape of `user`. A node with no tokens has like rows."""
    stride = sum(each.width for each in rows.sources) * (node.token_dimension is not None)
    numbers = spread(rows.columns, node, stride).expand(_PROBE.sizes(user.shape))
    columns = gather(numbers, user, stride)
    is_same = columns.numel() == rows.columns.numel()
    return Rows(rows.sources, columns, rows.place if is_same else user.place)
