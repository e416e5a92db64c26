"""The router and the experts that tpo's ops compute, as operators of a trace."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional

#: By the dialect's names.
FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


class Routed(enum.IntEnum):
    """A router's results, in the order of transformers."""

    LOGITS = 0
    WEIGHTS = 1
    INDICES = 2


@dataclass(frozen=True)
class Router:
    """One result of a softmax over all experts, of which a token takes the likeliest."""

    result: Routed
    top_k: int
    normalizes: bool

    def __call__(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        logits = functional.linear(x, weight)
        weights, indices = logits.float().softmax(-1).topk(self.top_k)
        weights = weights / weights.sum(-1, keepdim=True) if self.normalizes else weights
        return (logits, weights.to(x.dtype), indices)[self.result]


@dataclass(frozen=True)
class Experts:
    """The weighted sum of the gated MLPs that each token is routed to."""

    function: str

    def __call__(
        self,
        x: torch.Tensor,
        indices: torch.Tensor,
        weights: torch.Tensor,
        gate_up: torch.Tensor,
        down: torch.Tensor,
    ) -> torch.Tensor:
        total = torch.zeros_like(x)
        for expert in indices.unique().tolist():
            tokens, slots = torch.where(indices == expert)
            gate, up = functional.linear(x[tokens], gate_up[expert]).chunk(2, -1)
            result = functional.linear(FUNCTIONS[self.function](gate) * up, down[expert])
            total = total.index_add(0, tokens, (result * weights[tokens, slots, None]).to(x.dtype))
        return total
