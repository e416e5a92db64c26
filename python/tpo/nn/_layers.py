"""The column-parallel and row-parallel linear layers, and the MLP that joins them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tpo.compiler import Option
from tpo.errors import ArgumentError
from tpo.group import Group, GroupLike
from tpo.nn._base import (
    Activation,
    ParallelLayer,
    Shards,
    require_count,
)
from tpo.nn._graphs import Projection

_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu")
#: Tensor cores need rows of whole 16-byte packets.
_PACKET_FEATURES = 8


class ColumnParallelLinear(ParallelLayer):
    """An all-gather and a linear map: from this rank's rows to all rows of its features.

    Features are dealt out in whole `unit`s, such as heads, and the first ranks take the remainder.
    A list of `out_features`, as for Q, K and V, gives a tuple of results from one all-gather; the
    parameters are then `0.weight`, `1.weight` and so on.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int | Sequence[int],
        bias: bool = True,
        *,
        group: GroupLike = None,
        unit: int | None = None,
        dtype: torch.dtype | None = None,
        **options: Option,
    ) -> None:
        group = Group.of(group)
        widths = {"": out_features}
        if isinstance(out_features, Sequence) and out_features:
            widths = {f"{index}.": width for index, width in enumerate(out_features)}
        columns = [
            _project(prefix, in_features, width, bias, width, unit, group)
            for prefix, width in widths.items()
        ]
        super().__init__(group, columns, None, None, dtype, options)
        self.in_features, self.out_features = in_features, out_features

    @classmethod
    def from_linear(
        cls, linear: torch.nn.Linear | Sequence[torch.nn.Linear], **keywords: Any
    ) -> ColumnParallelLinear:
        """This rank's slices of one linear, or of several with one input."""
        linears = list(linear) if isinstance(linear, Sequence) else [linear]
        first, widths = linears[0], [each.out_features for each in linears]
        outputs = widths if isinstance(linear, Sequence) else widths[0]
        keywords.setdefault("dtype", first.weight.dtype)
        layer = cls(first.in_features, outputs, first.bias is not None, **keywords)
        return layer._copy_from(linears)

    def forward(self, x: torch.Tensor, shards: Shards = None) -> Any:
        """`shards` gives each rank's rows. Without it, every rank must have as many as this one."""
        results = self._run(x, shards)
        return tuple(results) if self._columns[0].prefix else results[0]


class RowParallelLinear(ParallelLayer):
    """A linear map and a reduce-scatter: from all rows of this rank's features to its own rows."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        group: GroupLike = None,
        unit: int | None = None,
        dtype: torch.dtype | None = None,
        **options: Option,
    ) -> None:
        group = Group.of(group)
        row = _project("", in_features, out_features, bias, in_features, unit, group)
        super().__init__(group, [], None, row, dtype, options)
        self.in_features, self.out_features = in_features, out_features

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, **keywords: Any) -> RowParallelLinear:
        keywords.setdefault("dtype", linear.weight.dtype)
        layer = cls(linear.in_features, linear.out_features, linear.bias is not None, **keywords)
        return layer._copy_from([linear])

    def forward(self, x: torch.Tensor, shards: Shards = None) -> torch.Tensor:
        """`shards` gives the rows that each rank gets. Without it they are `tpo.even_shards`."""
        return self._run(x, shards)[0]


class ParallelMLP(ParallelLayer):
    """`down_proj(activation(gate_proj(x)) * up_proj(x))`, from this rank's rows to the same rows.

    If it is not `gated`, the activation takes `up_proj(x)`. It is one plan, so each collective can
    hide under either product, and more is hidden than by two layers.
    """

    def __init__(
        self,
        hidden_features: int,
        inner_features: int,
        bias: bool = False,
        *,
        activation: Activation = "silu",
        gated: bool = True,
        group: GroupLike = None,
        unit: int | None = None,
        dtype: torch.dtype | None = None,
        **options: Option,
    ) -> None:
        if activation not in _ACTIVATIONS:
            raise ArgumentError(f"activation is {activation!r}; use one of {_ACTIVATIONS}")
        group = Group.of(group)
        hidden, inner = hidden_features, inner_features
        columns = [
            _project(prefix, hidden, inner, bias, inner, unit, group)
            for prefix in (["gate_proj.", "up_proj."] if gated else ["up_proj."])
        ]
        row = _project("down_proj.", inner, hidden, bias, inner, unit, group)
        super().__init__(group, columns, activation, row, dtype, options)

    @classmethod
    def from_linears(
        cls,
        up: torch.nn.Linear,
        down: torch.nn.Linear,
        gate: torch.nn.Linear | None = None,
        **keywords: Any,
    ) -> ParallelMLP:
        keywords.setdefault("dtype", up.weight.dtype)
        sizes = up.in_features, up.out_features, up.bias is not None
        layer = cls(*sizes, gated=gate is not None, **keywords)
        return layer._copy_from([each for each in (gate, up, down) if each is not None])

    def forward(self, x: torch.Tensor, shards: Shards = None) -> torch.Tensor:
        """`shards` gives each rank's rows. Without it, every rank must have as many as this one."""
        return self._run(x, shards)[0]


def _project(
    prefix: str,
    inputs: object,
    outputs: object,
    bias: bool,
    split: object,
    unit: int | None,
    group: Group,
) -> Projection:
    inputs, outputs, split = (require_count("a width", each) for each in (inputs, outputs, split))
    if unit is None:
        fits_packets = split % _PACKET_FEATURES == 0 and split >= _PACKET_FEATURES * group.size
        unit = _PACKET_FEATURES if split % group.size and fits_packets else 1
    if split % require_count("unit", unit) or split // unit < group.size:
        raise ArgumentError(
            f"{split} features cannot be split over {group.size} ranks in units of {unit}; "
            "each rank needs a whole unit or more"
        )
    return Projection(prefix, inputs, outputs, bool(bias), unit)
