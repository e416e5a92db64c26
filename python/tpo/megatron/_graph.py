"""Writes a run of Megatron's layers in the `tpo` dialect.

A parameter is named `LAYER.KEY`, where LAYER counts within the run and KEY is its name in
the layer. One that Megatron stores merged with others adds `:PART`.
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

    def layer(self, x: _Value, prefix: str, number: int) -> _Value:
        normed = self._norm(x, f"{prefix}input_layernorm", x.width)
        x = self._add(x, self._attention(normed, f"{prefix}self_attention.", number))
        normed = self._norm(x, f"{prefix}pre_mlp_layernorm", x.width)
        return self._add(x, self._mlp(normed, f"{prefix}mlp."))

    def _attention(self, x: _Value, prefix: str, number: int) -> _Value:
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
        heads = self._op(
            f"attention {q.name}, {k.name}, {v.name}, %sequences head_dim = {head}{window} "
            f": {q.type}, {k.type}",
            q.width,
        )
        return self._linear(heads, f"{prefix}linear_proj", x.width, config.add_bias_linear)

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

    def _linear(self, x: _Value, name: str, width: int, has_bias: bool, part: str = "") -> _Value:
        weight = self._parameter(f"{name}.weight{part}", width, x.width)
        types = f"{x.type}, {weight.type} -> {self.tensor('?', width)}"
        y = self._op(f"linear {x.name}, {weight.name} : {types}", width)
        if not has_bias:
            return y
        bias = self._parameter(f"{name}.bias{part}", width)
        return self._op(f"bias {y.name}, {bias.name} : {y.type}, {bias.type}", width)

    def _norm(self, x: _Value, name: str, length: int) -> _Value:
        weight = self._parameter(f"{name}.weight", length)
        op = f"rms_norm {x.name}, {weight.name}"
        if self.config.normalization == "LayerNorm":
            bias = self._parameter(f"{name}.bias", length)
            op = f"layer_norm {x.name}, {weight.name}, {bias.name}"
        epsilon = _literal(float(self.config.layernorm_epsilon))
        return self._op(f"{op} epsilon = {epsilon} : {x.type}, {weight.type}", x.width)

    def _rotate(self, x: _Value, rotary: Rotary) -> _Value:
        op = f"rotary {x.name}, %sequences head_dim = {self.config.kv_channels}"
        op += f" base = {_literal(rotary.base)} : {x.type}"
        if rotary.scaling:
            kind, numbers = rotary.scaling
            fields = "".join(f", {key} = {_literal(value)}" for key, value in numbers.items())
            op += f" scaling #tpo.rotary_scaling<{kind}{fields}>"
        return self._op(op, x.width)

    def _add(self, x: _Value, y: _Value) -> _Value:
        return self._op(f"add {x.name}, {y.name} : {x.type}", x.width)

    def _parameter(self, name: str, *sizes: int) -> _Value:
        shape = self.tensor(*sizes)
        return _Value(self._op(f'parameter "{name}" : {shape}', 0).name, shape, sizes[-1])

    def _op(self, text: str, width: int) -> _Value:
        name = f"%{len(self.lines)}"
        self.lines.append(f"  {name} = tpo.{text}")
        return _Value(name, self.tensor("?", width), width)
