"""How a parameter is stored over a group: as a DTensor, whichever slices its plans take."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from tpo._sharding.mesh import mesh_of
from tpo._sharding.slices import (
    is_fully_sharded,
)
from tpo.errors import ArgumentError
from tpo.group import Group
from tpo.plan import Part, Plan


class Box(NamedTuple):
    """A part of a whole tensor. A vector has one column."""

    rows: range
    columns: range

    @classmethod
    def of(cls, part: Part) -> Box:
        first = part.source_first_row + part.first_row
        rows = range(first, first + part.rows)
        columns = range(part.first_column, part.first_column + part.columns)
        return cls(columns, rows) if part.source_is_transposed else cls(rows, columns)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    def __and__(self, other: Box) -> Box:
        pairs = zip(self, other, strict=True)
        return Box(*(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs))

    def within(self, outer: Box) -> tuple[slice, ...]:
        pairs = zip(self, outer, strict=True)
        return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    #: The dimension that is split as `torch.chunk` does, or None if every rank holds all.
    dimension: int | None
    #: The plans' names for it: several, if a checkpoint fuses them in one tensor.
    parts: tuple[str, ...]

    @property
    def placement(self) -> Placement:
        return Replicate() if self.dimension is None else Shard(self.dimension)

    def describe(self) -> str:
        return f"a DTensor of {list(self.shape)} with {self.placement!r} on the group's mesh"

    def box(self, rank: int, ranks: int) -> Box:
        """Of the matrix that plans take, in which experts lie one above the other."""
        spans = self._spans(rank, ranks)
        if len(spans) == 3:
            rows = self.shape[1]
            return Box(range(spans[0].start * rows, spans[0].stop * rows), spans[2])
        return Box(*(*spans, range(1))[:2])

    def local_shape(self, rank: int, ranks: int) -> tuple[int, ...]:
        return tuple(map(len, self._spans(rank, ranks)))

    def _spans(self, rank: int, ranks: int) -> list[range]:
        spans = [range(size) for size in self.shape]
        if self.dimension is not None:
            width = -(-self.shape[self.dimension] // ranks)
            spans[self.dimension] = spans[self.dimension][rank * width : (rank + 1) * width]
        return spans


def choose_layouts(plan: Plan, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Layout]:
    """By `Part.source_name`, in the plan's order.

    A tensor is split along the dimension that the plan splits, even if not in the same places, so
    that it takes no more memory. One that ranks hold copies of, such as a KV head, is kept whole.
    """
    boxes: dict[str, dict[str, list[Box]]] = {}
    for rank in range(plan.tp):
        for weight in plan.signature(rank).weights:
            for part in weight.parts:
                boxes.setdefault(part.source_name, {}).setdefault(part.name, []).append(
                    Box.of(part)
                )
    layouts = {}
    for name, parts in boxes.items():
        held = next(iter(parts.values()))
        is_split = plan.tp > 1 and len(set(held)) == plan.tp
        dimension = int(held[0].rows == held[1].rows) if is_split else None
        layouts[name] = Layout(shapes[name], dimension, tuple(parts))
    return layouts


def make_parameter(layout: Layout, group: Group, dtype: torch.dtype) -> torch.nn.Parameter:
    """Filled with NaN."""
    shape = layout.local_shape(group.rank, group.size)
    local = torch.full(shape, math.nan, dtype=dtype, device=group.device)
    whole, mesh = torch.empty(layout.shape, device="meta"), mesh_of(group)
    return torch.nn.Parameter(
        DTensor.from_local(
            local, mesh, [layout.placement], shape=whole.shape, stride=whole.stride()
        )
    )


def require_layout(name: str, tensor: object, layout: Layout, group: Group) -> None:
    if not isinstance(tensor, DTensor):
        raise ArgumentError(
            f"{name} must be {layout.describe()}; make it with distribute_tensor, and add no "
            "adapter to it"
        )
    if is_fully_sharded(tensor):
        raise ArgumentError(f"{name} is still sharded by FSDP; call the module, not its forward")
    found = tuple(tensor.shape), tensor.placements, tensor.device_mesh
    if found != (layout.shape, (layout.placement,), mesh_of(group)):
        raise ArgumentError(
            f"{name} must be {layout.describe()}, not of {list(tensor.shape)} with "
            f"{tensor.placements[0]!r} on {tensor.device_mesh}"
        )
