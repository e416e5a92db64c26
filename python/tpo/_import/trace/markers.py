"""An operator that stands in a trace for what is not traced: a parameter, a block, a function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Result = tuple[Sequence[Any], torch.dtype]


@dataclass(frozen=True)
class Marker:
    #: Becomes the `op` of a node. With a list of them, each result is a node of its own.
    op: Any
    #: What such a node takes after the marked tensors.
    extras: tuple[Any, ...]
    ranks: list[int]
    dtypes: list[torch.dtype]


#: Those of the trace in progress. An operator takes no Python object, so it is given an index.
table: list[Marker] = []


@torch.library.custom_op("tpo::marker", mutates_args=())
def _marker(tensors: list[torch.Tensor], sizes: list[int], number: int) -> list[torch.Tensor]:
    raise RuntimeError("tpo::marker exists only in traces")


@_marker.register_fake
def _fake_marker(_: list[torch.Tensor], sizes: list[int], number: int) -> list[torch.Tensor]:
    remaining, marker = iter(sizes), table[number]
    return [
        torch.empty([next(remaining) for _ in range(rank)], dtype=dtype, device="cpu")
        for rank, dtype in zip(marker.ranks, marker.dtypes, strict=True)
    ]


@contextlib.contextmanager
def fresh_table() -> Iterator[None]:
    try:
        yield
    finally:
        table.clear()


def mark(
    op: Any, tensors: Sequence[torch.Tensor], results: Sequence[Result], *extras: Any
) -> list[torch.Tensor]:
    shapes, dtypes = [shape for shape, _ in results], [dtype for _, dtype in results]
    table.append(Marker(op, extras, list(map(len, shapes)), dtypes))
    sizes = [size for shape in shapes for size in shape]
    return list(torch.ops.tpo.marker(list(tensors), sizes, len(table) - 1))


def like(tensor: torch.Tensor) -> Result:
    return tensor.shape, tensor.dtype
