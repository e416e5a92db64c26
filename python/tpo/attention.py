"""The engine's own attention, which a launch calls in place of the built-in one."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from tpo._capi import ffi
from tpo._runtime.memory import view_memory
from tpo.batch import Batch, read_batch
from tpo.errors import ArgumentError


@dataclass(frozen=True)
class Attention:
    """One attention, for the engine to run on the current stream, into `output`.

    The tensors are [tokens, this rank's heads, head_dim] views of the runtime's memory, valid for
    work that the callback enqueues. Queries and keys are already rotated. The settings mean what
    those of `AttentionInfo` do, but `scale` is always given.
    """

    layer: int
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    output: torch.Tensor
    window: int
    batch: Batch
    scale: float
    soft_cap: float
    is_causal: bool


def feature_bits(features: Collection[str]) -> int:
    """The tpo_attention_feature_t values of these names, joined."""
    values = ffi.typeof("tpo_attention_feature_t").relements
    known = {name.removeprefix("TPO_ATTENTION_").lower(): bit for name, bit in values.items()}
    if not set(features) <= set(known):
        raise ArgumentError(f"features={features!r} must be a list of some of {sorted(known)}")
    return sum(known[name] for name in set(features))


def attend(
    attention: Callable[[Attention], None],
    dtype: torch.dtype,
    device: torch.device,
    _context: int,
    call: Any,
) -> None:
    """Gives `attention` the tensors of `call`, a tpo_attention_call_t."""
    batch = read_batch(call.batch)

    def view(name: str, heads: int) -> torch.Tensor:
        address, pitch = getattr(call, name), getattr(call, f"{name}_pitch")
        matrix = view_memory(address, batch.tokens, heads * call.head_dim, pitch, dtype, device)
        return matrix.view(batch.tokens, heads, call.head_dim)

    stream = None
    if device.type == "cuda" and call.stream != torch.cuda.current_stream(device).cuda_stream:
        stream = torch.cuda.ExternalStream(call.stream, device)
    query, output = view("query", call.query_heads), view("output", call.query_heads)
    key, value = view("key", call.key_heads), view("value", call.key_heads)
    scores = call.scale, call.soft_cap, bool(call.is_causal)
    with torch.cuda.stream(stream):
        attention(Attention(call.layer, query, key, value, output, call.window, batch, *scores))
