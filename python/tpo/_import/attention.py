"""The attention and the masks that `tpo.attention` computes, as operators of a trace."""

from __future__ import annotations

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Mask:
    """Which tokens of its sequence a token sees."""

    is_causal: bool
    #: It sees only those that are fewer than this many positions away. 0 is no limit.
    window: int = 0

    def allows(self, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        distance = queries - keys
        is_near = distance.abs() < (self.window or 2**31 - 1)
        return is_near & (distance >= 0) if self.is_causal else is_near

    def __call__(self, tokens: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """As transformers passes it: boolean, or to be added to the scores."""
        positions = torch.arange(tokens, device=device)
        allowed = self.allows(positions[:, None], positions)[None, None]
        if dtype is torch.bool:
            return allowed
        return torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, torch.finfo(dtype).min)


@dataclass(frozen=True)
class Attention:
    mask: Mask
    scale: float
    soft_cap: float = 0.0

    def __call__(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """All are [1, heads, tokens, head size]."""
        key, value = (e.repeat_interleave(query.size(1) // e.size(1), 1) for e in (key, value))
        allowed = None
        if self.mask.window or self.soft_cap:
            allowed = self.mask(query.size(2), torch.bool, query.device)
        if not self.soft_cap or allowed is None:
            is_causal = self.mask.is_causal and allowed is None
            return torch.nn.functional.scaled_dot_product_attention(
                query, key, value, allowed, is_causal=is_causal, scale=self.scale
            )
        scores = self.soft_cap * torch.tanh(query @ key.mT * (self.scale / self.soft_cap))
        weights = scores.masked_fill(~allowed, -torch.inf).softmax(-1, dtype=torch.float32)
        return weights.to(value.dtype) @ value
