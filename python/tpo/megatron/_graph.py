"""Writes a run of Megatron's layers in the `tpo` dialect.

A parameter is named `LAYER.KEY`, where LAYER counts within the run and KEY is its name in
a layer of the local spec. One that Megatron stores merged with others adds `:PART`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from megatron.core.transformer.utils import is_layer_window_attention

from tpo.compiler import Graph
from tpo.megatron._rotary import Rotary
from tpo.megatron._settings import activation_of
from tpo.plan import TensorInfo


def graph_of(config: Any, rotary: Rotary | None, layer_numbers: Sequence[int]) -> Graph:
    """From hidden states to hidden states. Runs of layers that look alike get the same text."""
    writer = _Writer(config, rotary)
    hidden = _Value("%hidden", writer.tensor("?", config.hidden_size), config.hidden_size)
    result = hidden
    for index, number in enumerate(layer_numbers):
        result = writer.layer(result, f"{index}.", number)
    lines = [
        "module attributes {tpo.interleaved_qkv} {",
        f"func.func @main(%hidden: {hidden.type}, %sequences: !tpo.sequences) -> {hidden.type} {{",
        *writer.lines,
        f"  return {result.name} : {result.type}",
        "}",
        "}",
    ]
    return Graph("\n".join(lines), name="megatron")


def graph_between(config: Any, ends_layer: bool, begins_layer: bool) -> Graph:
    """From the heads of layer 0, if it `ends_layer`, to the merged Q, K and V of layer 1.

    The hidden states come first, among both the arguments and the results. Rows do not mix, so they
    may be in any order.
    """
    writer, head = _Writer(config, None), config.kv_channels
    hidden = _Value("%hidden", writer.split(config.hidden_size, 0), config.hidden_size)
    arguments, results = [hidden], []
    if ends_layer:
        width = config.num_attention_heads * head
        arguments.append(_Value("%heads", writer.split(width, 1), width))
        hidden = writer.end_layer(hidden, arguments[1], "0.")
        results.append(hidden)
    if begins_layer:
        results.append(writer.begin_layer(hidden, "1."))
    signature = ", ".join(f"{each.name}: {each.type}" for each in arguments)
    types = ", ".join(each.type for each in results)
    lines = [
        f"func.func @main({signature}) -> ({types}) {{",
        *writer.lines,
        f"  return {', '.join(each.name for each in results)} : {types}",
        "}",
    ]
    return Graph("\n".join(lines), name="megatron")


def is_before_attention(key: str) -> bool:
    return key.startswith(("input_layernorm.", "self_attention.linear_qkv."))


def name_of(weight: TensorInfo) -> str:
    """`LAYER.KEY` for a weight of the plan, which is one parameter of Megatron's."""
    return weight.parts[0].name.partition(":")[0]


def pattern_of(names: Sequence[str]) -> str:
    """Matches every part of these parameters."""
    return f"^({'|'.join(map(re.escape, names))})(:.*)?$"


@dataclass(frozen=True)
class _Value:
    name: str
    type: str
    width: int


def _literal(number: float) -> str:
    return f"{number:.17e}" if isinstance(number, float) else str(number)


class _Writer:
    def __init__(self, config: Any, rotary: Rotary | None) -> None:
        self.config, self.rotary = config, rotary
        self.lines: list[str] = []

    def tensor(self, *sizes: int | str) -> str:
        return f"tensor<{'x'.join(map(str, sizes))}x!element>"

    def split(self, width: int, dimension: int) -> str:
        return f"tensor<?x{width}x!element, #tpo.split<{dimension}>>"

    def layer(self, x: _Value, prefix: str, number: int) -> _Value:
        normed = self._norm(x, f"{prefix}input_layernorm", x.width)
        return self.end_layer(x, self._heads(normed, f"{prefix}self_attention.", number), prefix)

    def begin_layer(self, x: _Value, prefix: str) -> _Value:
        """Megatron splits the merged rows evenly, even through a head, and regroups them."""
        config = self.config
        queries = config.num_attention_heads * (2 if config.attention_output_gate else 1)
        width = (queries + 2 * config.num_query_groups) * config.kv_channels
        normed = self._norm(x, f"{prefix}input_layernorm", x.width)
        has_bias = config.add_bias_linear or config.add_qkv_bias
        name = f"{prefix}self_attention.linear_qkv"
        return self._linear(normed, name, width, has_bias, result=self.split(width, 1))

    def end_layer(self, x: _Value, heads: _Value, prefix: str) -> _Value:
        name = f"{prefix}self_attention.linear_proj"
        x = self._add(x, self._linear(heads, name, x.width, self.config.add_bias_linear))
        normed = self._norm(x, f"{prefix}pre_mlp_layernorm", x.width)
        return self._add(x, self._mlp(normed, f"{prefix}mlp."))

    def _heads(self, x: _Value, prefix: str, number: int) -> _Value:
        config, head = self.config, self.config.kv_channels
        has_bias = config.add_bias_linear or config.add_qkv_bias
        groups = config.num_query_groups
        q, k, v = (
            self._linear(x, f"{prefix}linear_qkv", heads * head, has_bias, part)
            for part, heads in ((":q", config.num_attention_heads), (":k", groups), (":v", groups))
        )
        if config.qk_layernorm:
            q = self._norm(q, f"{prefix}q_layernorm", head)
            k = self._norm(k, f"{prefix}k_layernorm", head)
        if self.rotary and not (config.no_rope_freq and config.no_rope_freq[number - 1]):
            q, k = self._rotate(q, self.rotary), self._rotate(k, self.rotary)
        window = ""
        if is_layer_window_attention(config.window_size, config.window_attn_skip_freq, number):
            window = (
                f" window = {config.window_size[0] + 1}"  # Megatron leaves out the token itself.
            )
        return self._op(
            f"attention {q.name}, {k.name}, {v.name}, %sequences head_dim = {head}{window} "
            f": {q.type}, {k.type}",
            q.width,
        )

    def _mlp(self, x: _Value, prefix: str) -> _Value:
        config = self.config
        width, has_bias = config.ffn_hidden_size, config.add_bias_linear
        branches = [
            self._linear(x, f"{prefix}linear_fc1", width, has_bias, part)
            for part in ((":gate", ":up") if config.gated_linear_unit else ("",))
        ]
        operands = ", ".join(branch.name for branch in branches)
        active = self._op(
            f"activate {activation_of(config)} {operands} : {branches[0].type}", width
        )
        return self._linear(active, f"{prefix}linear_fc2", x.width, has_bias)

    def _linear(
        self, x: _Value, name: str, width: int, has_bias: bool, part: str = "", result: str = ""
    ) -> _Value:
        weight = self._parameter(f"{name}.weight{part}", width, x.width)
        result = result or self.tensor("?", width)
        types = f"{x.type}, {weight.type} -> {result}"
        y = self._op(f"linear {x.name}, {weight.name} : {types}", width, result)
        if not has_bias:
            return y
        bias = self._parameter(f"{name}.bias{part}", width)
        return self._op(f"bias {y.name}, {bias.name} : {result}, {bias.type}", width, result)

    def _norm(self, x: _Value, name: str, length: int) -> _Value:
        weight = self._parameter(f"{name}.weight", length)
        op = f"rms_norm {x.name}, {weight.name}"
        if self.config.normalization == "LayerNorm":
            bias = self._parameter(f"{name}.bias", length)
            op = f"layer_norm {x.name}, {weight.name}, {bias.name}"
        epsilon = _literal(float(self.config.layernorm_epsilon))
        return self._op(f"{op} epsilon = {epsilon} : {x.type}, {weight.type}", x.width, x.type)

    def _rotate(self, x: _Value, rotary: Rotary) -> _Value:
        op = f"rotary {x.name}, %sequences head_dim = {self.config.kv_channels}"
        op += f" base = {_literal(rotary.base)}"
        if rotary.width < self.config.kv_channels:
            op += f" rotary_dim = {rotary.width}"
        op += f"{' interleaved' * self.config.rotary_interleaved} : {x.type}"
        if rotary.scaling:
            kind, numbers = rotary.scaling
            fields = "".join(f", {key} = {_literal(value)}" for key, value in numbers.items())
            op += f" scaling #tpo.rotary_scaling<{kind}{fields}>"
        return self._op(op, x.width)

    def _add(self, x: _Value, y: _Value) -> _Value:
        return self._op(f"add {x.name}, {y.name} : {x.type}, {y.type} -> {y.type}", x.width)

    def _parameter(self, name: str, *sizes: int) -> _Value:
        shape = self.tensor(*sizes)
        return _Value(self._op(f'parameter "{name}" : {shape}', 0).name, shape, sizes[-1])

    def _op(self, text: str, width: int, result: str = "") -> _Value:
        name = f"%{len(self.lines)}"
        self.lines.append(f"  {name} = tpo.{text}")
        return _Value(name, result or self.tensor("?", width), width)
