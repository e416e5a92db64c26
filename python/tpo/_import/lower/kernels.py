"""PyTorch's operators that have an op of their own in the dialect."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection
from typing import Any

import torch

from tpo._import.attention import Attention, Mask
from tpo._import.lower.ir import UnfitError, Value, Weight, real
from tpo._import.lower.positions import counts_tokens
from tpo._import.lower.rows import Rows
from tpo._import.lower.weights import Weights
from tpo._import.nodes import Node, Place, Reads

_LINEAR = "tpo.linear {0}, {1} : {t[0]}, {t[1]} -> {r}"
_BIAS = "tpo.bias {0}, {1} : {t[0]}, {t[1]}"
#: For each: the names of its input, its weight and its bias, and whether the weight is transposed.
LINEARS = {
    "linear": ("input", "weight", "bias", False),
    "addmm": ("mat1", "mat2", "self", True),
    "matmul": ("self", "other", "", True),
    "mm": ("self", "mat2", "", True),
}


def linear(x: Value, weight: Weight, bias: Weight | None, place: Place) -> Value:
    product = Value(weight.shape[0], _LINEAR, (x, weight), place)
    return Value(product.width, _BIAS, (product, bias), place) if bias else product


def is_bare_linear(value: Value) -> bool:
    return value.form == _LINEAR


def part_of_linear(whole: Value, columns: range, unparted: Collection[str]) -> Value | None:
    """Those columns of a linear's result, from a linear of their own. It may have adapters."""
    if whole.form.startswith("tpo.splat "):
        return dataclasses.replace(whole, width=len(columns))
    if whole.form.startswith(("arith.addf ", "arith.mulf ")):
        terms: Any = whole.operands
        found: Any = tuple(part_of_linear(each, columns, unparted) for each in terms)
        if None in found:
            return None
        return dataclasses.replace(whole, width=len(columns), operands=found)
    product: Any = whole.operands[0] if whole.form == _BIAS else whole
    if product.form != _LINEAR or product.operands[1].shape[0] != product.operands[1].stored_rows:
        return None
    weights: list[Any] = [product.operands[1], *whole.operands[1:] * (product is not whole)]
    if any(each.source in unparted for each in weights):
        return None
    parts = [
        dataclasses.replace(each, shape=(len(columns), *each.shape[1:]), first_row=columns.start)
        for each in weights
    ]
    return linear(product.operands[0], parts[0], parts[1] if parts[1:] else None, product.place)


class Kernels:
    def __init__(
        self, weights: Weights, rows_of: Callable[[Node], Rows], heads: dict[Place, int]
    ) -> None:
        """Each attention adds its count to `heads`."""
        self._weights, self._rows_of, self._heads = weights, rows_of, heads

    def lower(self, node: Node) -> Value:
        if isinstance(node.op, Attention):
            return self._attention(node, node.op, *node.args)
        if node.name in LINEARS:
            return self._linear(node)
        method = {
            "embedding": self._embedding,
            "layer_norm": self._layer_norm,
            "rms_norm": self._rms_norm,
            "mean": self._mean,
            "scaled_dot_product_attention": self._stock_attention,
        }.get(node.name)
        if method is None:
            raise UnfitError
        return method(node)

    def positions(self, node: Node) -> Value:
        """An embedding of each token's position."""
        if not counts_tokens(node.named["indices"]) or node.named["padding_idx"] >= 0:
            raise UnfitError
        table = self._table(node)
        form = "tpo.positions {0}, %sequences : {t[0]} -> {r}"
        return Value(table.shape[1], form, (table,), node.place)

    def _table(self, node: Node) -> Weight:
        table = self._weights.matrix(node.named["weight"])
        if table.is_transposed or node.named["scale_grad_by_freq"] or node.is_detached:
            raise UnfitError
        return table

    def _embedding(self, node: Node) -> Value:
        table, padding = self._table(node), node.named["padding_idx"]
        if not node.is_token_lookup:
            raise UnfitError
        attributes = f" {{{{padding = {padding}}}}}" * (padding >= 0)
        form = f"tpo.embedding {{0}}, %ids{attributes} : {{t[0]}} -> {{r}}"
        return Value(table.shape[1], form, (table,), node.place)

    def _along_rows(self, x: Node, is_one_run: bool) -> Value:
        """`x`, whose last dimension an operator works along."""
        if Reads.ROWS not in x.reads or x.token_dimension in (None, len(x.shape or ()) - 1):
            raise UnfitError
        if is_one_run and math.prod(x.row_shape[:-1]) != 1:
            raise UnfitError
        return self._rows_of(x).value()

    def _linear(self, node: Node) -> Value:
        named, (x, matrix, vector, is_transposed) = node.named, LINEARS[node.name]
        if named.get("alpha", 1) != 1 or named.get("beta", 1) != 1:
            raise UnfitError
        weight = self._weights.matrix(named[matrix], is_transposed)
        bias = named.get(vector) and self._weights.vector(named[vector])
        if bias and bias.shape != weight.shape[:1]:
            raise UnfitError
        return linear(self._along_rows(named[x], True), weight, bias, node.place)

    def _layer_norm(self, node: Node) -> Value:
        named = node.named
        vectors = [named["weight"], *filter(None, [named["bias"]])]
        weights = tuple(map(self._weights.vector, vectors))
        if len(named["normalized_shape"]) != 1:
            raise UnfitError
        x, bias = self._along_rows(named["input"], True), ", {2}" * len(weights[1:])
        form = f"tpo.layer_norm {{0}}, {{1}}{bias} epsilon = {real(named['eps'])} : {{r}}, {{t[1]}}"
        return Value(x.width, form, (x, *weights), node.place)

    def _rms_norm(self, node: Node) -> Value:
        named, weight = node.named, self._weights.vector(node.named["weight"])
        if len(named["normalized_shape"]) != 1:
            raise UnfitError
        x = self._along_rows(named["input"], False)
        # PyTorch's default is that of the type which it sums in.
        epsilon = torch.finfo(torch.float32).eps if named["eps"] is None else named["eps"]
        form = f"tpo.rms_norm {{0}}, {{1}} epsilon = {real(epsilon)} : {{r}}, {{t[1]}}"
        return Value(x.width, form, (x, weight), node.place)

    def _mean(self, node: Node) -> Value:
        x, dimensions = node.named["self"], node.named.get("dim")
        if list(dimensions or ()) not in ([-1], [len(x.shape) - 1]):
            raise UnfitError
        operands = (self._along_rows(x, False),)
        return Value(
            math.prod(node.row_shape), "tpo.mean {0} : {t[0]} -> {r}", operands, node.place
        )

    def _stock_attention(self, node: Node) -> Value:
        named = node.named
        mask = Mask(named["is_causal"]) if named["attn_mask"] is None else named["attn_mask"].op
        if not isinstance(mask, Mask) or (named["attn_mask"] is not None and named["is_causal"]):
            raise UnfitError
        scale = node.row_shape[-1] ** -0.5 if named["scale"] is None else named["scale"]
        operands = named["query"], named["key"], named["value"]
        return self._attention(node, Attention(mask, scale), *operands)

    def _attention(self, node: Node, attention: Attention, *operands: Node) -> Value:
        size = node.row_shape[-1]
        for each in operands:
            shape = each.shape or ()
            is_plain = len(shape) == 4 and each.token_dimension == 2 and shape[::3] == (1, size)
            if not is_plain or Reads.ROWS not in each.reads:
                raise UnfitError
        query, key, value = map(self._rows_of, operands)
        if key.columns.shape != value.columns.shape or not isinstance(attention.scale, float | int):
            raise UnfitError
        repeats = math.gcd(_count_repeats(key), _count_repeats(value))
        key, value = (dataclasses.replace(e, columns=e.columns[:, ::repeats]) for e in (key, value))
        mask, form = (
            attention.mask,
            f"tpo.attention {{0}}, {{1}}, {{2}}, %sequences head_dim = {size}",
        )
        form += f" window = {mask.window}" * bool(mask.window)
        form += f" scale = {real(attention.scale)}" * (
            not math.isclose(attention.scale, size**-0.5)
        )
        form += f" soft_cap = {real(attention.soft_cap)}" * bool(attention.soft_cap)
        form += " {{causal = false}}" * (not mask.is_causal) + " : {t[0]}, {t[1]}"
        self._heads[node.place] = node.row_shape[1]
        values = query.value(), key.value(), value.value()
        return Value(values[0].width, form, values, node.place)


def _count_repeats(heads: Rows) -> int:
    """How often each is repeated in a row, as for grouped queries."""
    columns = heads.columns[0]
    count = int((columns == columns[0]).all(1).sum())
    return count if torch.equal(columns, columns[::count].repeat_interleave(count, 0)) else 1
