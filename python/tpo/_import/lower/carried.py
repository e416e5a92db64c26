"""Hands a custom call the arguments that no plan can take, such as a mask of tokens by tokens.

A call's functions run on the thread that launches the plan, forward and backward.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tpo.errors import ArgumentError

#: For each sequence, its tensors by the names of a trace's inputs.
Samples = Sequence[Mapping[str, torch.Tensor]]

_launch = threading.local()


def current() -> Samples:
    if (samples := getattr(_launch, "samples", None)) is None:
        raise ArgumentError("this graph reads a mask or positions; run its model with tpo.shard")
    return samples  # type: ignore[no-any-return]


def carry(samples: Samples, launch: Callable[[], list[torch.Tensor]]) -> list[torch.Tensor]:
    """Autograd's graph keeps `samples` for the backward pass."""

    def begin(*_: Any) -> None:
        _launch.samples = samples

    def end(*_: Any) -> None:
        _launch.samples = None

    # A checkpoint runs the forward pass again from within the backward pass.
    outer = getattr(_launch, "samples", None)
    begin()
    try:
        results = launch()
    finally:
        _launch.samples = outer
    if node := next(filter(None, (each.grad_fn for each in results)), None):
        node.register_prehook(begin)
        node.register_hook(end)
    return results
