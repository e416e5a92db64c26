"""Megatron's batches, `[s, b, h]` or packed, as a plan takes them: sequence after sequence."""

import itertools
from typing import Any

import torch
import torch.distributed as dist

from tpo.batch import Batch
from tpo.errors import ArgumentError
from tpo.megatron._settings import SettingError


def batch_of(hidden: torch.Tensor, tp: int, packed: Any) -> Batch:
    """`hidden` is this rank's `[s / tp, b, h]`. Offsets on the GPU are waited for."""
    length, count = len(hidden) * tp, hidden.shape[1]
    if packed is None:
        return Batch([length] * count)
    if packed.qkv_format != "thd":
        raise SettingError(f"tpo cannot honour qkv_format={packed.qkv_format!r}; use 'thd'")
    if count != 1:
        raise ArgumentError(f"a packed batch has b = 1, not {count}; join the sequences along s")

    # Padding follows its sequence, so under a causal mask no real token sees it.
    name = "cu_seqlens_q" if packed.cu_seqlens_q_padded is None else "cu_seqlens_q_padded"
    queries = getattr(packed, name)
    if queries is None:
        raise ArgumentError("PackedSeqParams has no cu_seqlens_q; give each sequence's offset")
    keys = getattr(packed, name.replace("_q", "_kv"))
    offsets = queries.tolist()
    if keys is not None and keys is not queries and keys.tolist() != offsets:
        raise ArgumentError(f"{name} differs from the keys' offsets; self-attention needs the same")
    is_list = queries.dim() == 1 and offsets[:1] == [0]
    if not is_list or offsets != sorted(offsets) or offsets[-1] > length:
        raise ArgumentError(f"{name} is {offsets}, but must rise from 0 to at most {length}")
    # Rows after the last sequence are padding too.
    return Batch(end - begin for begin, end in itertools.pairwise([*offsets, length]))


def check_causal(mask: torch.Tensor | None) -> None:
    """Megatron's masks are True where a token must not look."""
    if mask is None:
        return
    if not torch.equal(mask.bool(), torch.ones_like(mask, dtype=torch.bool).triu(1)):
        raise SettingError(
            "tpo cannot honour an attention_mask that is not causal; pass None, and mark where "
            "documents end with PackedSeqParams"
        )


def to_sequence_order(hidden: torch.Tensor, group: dist.ProcessGroup) -> torch.Tensor:
    """Trades this rank's positions of every sequence for its stretch of them all, end to end."""
    if hidden.shape[1] == 1:
        return hidden
    pieces: torch.Tensor = _Exchange.apply(hidden.transpose(0, 1), group, False)  # type: ignore[no-untyped-call]
    return pieces.view(hidden.shape)


def to_position_order(hidden: torch.Tensor, group: dist.ProcessGroup) -> torch.Tensor:
    """Undoes `to_sequence_order`."""
    rows, count, width = hidden.shape
    if count == 1:
        return hidden
    pieces: torch.Tensor = _Exchange.apply(hidden.view(count, rows, width), group, True)  # type: ignore[no-untyped-call]
    # Megatron's pipeline schedules refuse a view.
    return pieces.transpose(0, 1).clone(memory_format=torch.contiguous_format)


class _Exchange(torch.autograd.Function):
    """Piece `sequence * tp + rank` goes to rank `piece // b`, or with `is_back` comes back."""

    @staticmethod
    def forward(
        ctx: Any, pieces: torch.Tensor, group: dist.ProcessGroup, is_back: bool
    ) -> torch.Tensor:
        ctx.group, ctx.is_back = group, is_back
        return _exchange(pieces, group, is_back)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _exchange(gradient, ctx.group, not ctx.is_back), None, None


def _exchange(pieces: torch.Tensor, group: dist.ProcessGroup, is_back: bool) -> torch.Tensor:
    count, rank, tp = len(pieces), group.rank(), group.size()
    by_position = [(sequence * tp + rank) // count for sequence in range(count)]
    by_sequence = [(rank * count + index) % tp for index in range(count)]
    receivers, senders = (by_sequence, by_position) if is_back else (by_position, by_sequence)

    sent = torch.stack([pieces[index] for index in _sorted_by(receivers)])
    arrived = torch.empty_like(sent)
    incoming, outgoing = ([each.count(peer) for peer in range(tp)] for each in (senders, receivers))
    dist.all_to_all_single(arrived, sent, incoming, outgoing, group)
    return torch.stack([arrived[index] for index in _sorted_by(_sorted_by(senders))])


def _sorted_by(keys: list[int]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)
