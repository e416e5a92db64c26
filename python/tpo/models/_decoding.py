"""Attention over a KV cache of transformers', which holds this rank's heads."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tpo.attention import Attention
from tpo.batch import Batch
from tpo.errors import ArgumentError
from tpo.models._packing import Packing, find_packing
from tpo.models._state import Pipeline

#: cuDNN's would build a new graph for every length of the cache.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def can_cache(pipeline: Pipeline) -> bool:
    """Whether each block has one causal `tpo.attention`, and no other code sees the sequence."""
    calls = pipeline.calls
    attentions = [each for call in calls for each in call.attentions]
    is_plain = all(each.is_self_contained for each in calls) and pipeline.head.is_row_wise
    return (
        is_plain and 0 < len(attentions) == pipeline.blocks and all(e.is_causal for e in attentions)
    )


class Step:
    """One forward pass, which appends a padded batch to the cache."""

    def __init__(
        self,
        cache: Any,
        shape: torch.Size,
        mask: torch.Tensor | None,
        positions: torch.Tensor | None,
        device: torch.device,
    ) -> None:
        if not hasattr(cache, "get_seq_length") or any(
            getattr(each, "is_compileable", False) for each in cache.layers
        ):
            raise ArgumentError(
                f"a sharded model takes a DynamicCache, not a {type(cache).__name__}; leave out "
                "cache_implementation"
            )
        if len(shape) != 2:
            raise ArgumentError("with a KV cache, pass a batch of [sequences, tokens]")
        (rows, count), past = shape, cache.get_seq_length()
        mask = torch.ones(rows, past + count, device="cpu") if mask is None else mask.cpu()
        if mask.shape != (rows, past + count):
            raise ArgumentError(
                f"attention_mask must be a tensor of {[rows, past + count]}, for the cache and the "
                f"new tokens, not of {list(mask.shape)}"
            )
        self.packing: Packing = find_packing(shape, mask[:, past:], None, None, {})
        is_token = mask != 0
        is_new = is_token[:, past:]
        if positions is not None:
            counted = is_token.cumsum(1)[:, past:] - 1
            if positions.shape[-1:] != (count,) or ((positions.cpu() != counted) & is_new).any():
                raise ArgumentError(
                    "with a KV cache, position_ids must count each row's tokens from 0; pad "
                    "prompts on the left, and do not pack them"
                )
        self.batch = Batch(self.packing.lengths, None, is_token[:, :past].sum(1)[is_new.any(1)])
        #: Of each sequence, once this pass has run.
        self.lengths: list[int] = is_token.sum(1).tolist()
        #: The cache's index of the next attention.
        self._layer = 0
        self._cache, self._shape = cache, shape
        self._is_token = None if is_token.all() else is_token.to(device, non_blocking=True)
        self._places = None
        if self.packing.is_token is not None:
            self._places = is_new.flatten().nonzero()[:, 0].to(device, non_blocking=True)
        self._masks: dict[tuple[int, int], torch.Tensor | None] = {}

    def attend(self, call: Attention) -> None:
        query, key, value = map(self._pad, (call.query, call.key, call.value))
        key, value = self._cache.update(key, value, self._layer)
        self._layer += 1
        if (kind := (key.size(2), call.window)) not in self._masks:
            self._masks[kind] = self._make_mask(*kind, key.device)
        with torch.autocast(key.device.type, enabled=False):
            output = _attend(query, key, value, self._masks[kind], call)
        output = output.transpose(1, 2).flatten(0, 1)
        call.output.copy_(output if self._places is None else output[self._places])

    def _pad(self, rows: torch.Tensor) -> torch.Tensor:
        """To [sequences, heads, tokens, head_dim], in memory that is not the plan's."""
        if self._places is None:
            padded = rows.clone(memory_format=torch.contiguous_format)
        else:
            padded = rows.new_zeros(self._shape.numel(), *rows.shape[1:])
            padded.index_copy_(0, self._places, rows)
        return padded.view(*self._shape, *rows.shape[1:]).transpose(1, 2)

    def _make_mask(self, keys: int, window: int, device: torch.device) -> torch.Tensor | None:
        """Of a cache's last `keys`. None if each query sees them all."""
        count = self._shape[1]
        if count == 1 and self._is_token is None and not 0 < window < keys:
            return None
        columns = torch.arange(keys, device=device)
        distances = columns[-count:, None] - columns
        allowed = (distances >= 0) & (distances < (window or keys))
        if self._is_token is None:
            return allowed[None, None]
        # Padding sees itself, so that no row is empty.
        return allowed & (self._is_token[:, None, None, -keys:] | (distances == 0))


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    call: Attention,
) -> torch.Tensor:
    shape, groups = query.shape, query.size(1) // key.size(1)
    if query.size(2) == 1:  # The queries of one KV head pass for tokens, which copies no cache.
        query = query.reshape(len(query), -1, groups, query.size(3))
    elif groups > 1:
        key, value = (each.repeat_interleave(groups, 1) for each in (key, value))
    if not call.soft_cap:
        with sdpa_kernel(_BACKENDS):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(query, key, value, mask, scale=call.scale).reshape(shape)
    scores = ((query @ key.mT).float() * (call.scale / call.soft_cap)).tanh() * call.soft_cap
    scores = scores if mask is None else scores.where(mask, -torch.inf)
    return (scores.softmax(-1).to(value.dtype) @ value).reshape(shape)
