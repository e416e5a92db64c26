"""Recognizes the masks that `tpo.attention` has, in the tensors that a model has made."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tpo._import.attention import Mask
from tpo.models._packing import Packing

#: With no packing if each sample is one sequence.
Reading = tuple[Mask, Packing | None]


class Masks:
    """All blocks of a pass get the same masks, and reading one waits for the device."""

    def __init__(self, drops_padding: bool) -> None:
        self._drops_padding = drops_padding
        self._known: Any = WeakIdKeyDictionary()

    def read(self, given: torch.Tensor, batch: torch.Size) -> Reading | None:
        rows, tokens = batch[:-1].numel(), batch[-1]
        shapes = [(count, 1, queries, tokens) for count in (1, rows) for queries in (1, tokens)]
        if given.shape not in shapes or given.requires_grad or not batch.numel():
            return None
        state = batch, 0 if given.is_inference() else given._version
        if self._known.get(given, (None,))[0] != state:
            self._known[given] = state, self._recognize(given, batch)
        reading: Reading | None = self._known[given][1]
        return reading

    def _recognize(self, given: torch.Tensor, batch: torch.Size) -> Reading | None:
        rows, tokens = batch[:-1].numel(), batch[-1]
        allowed = given
        if given.dtype is not torch.bool:
            allowed = given == 0
            if not given.is_floating_point() or not (allowed | (given == _least(given))).all():
                return None
        allowed = allowed[:, 0].expand(rows, tokens, tokens)
        is_token = allowed.diagonal(0, 1, 2)
        if not is_token.all() and not (self._drops_padding and is_token.any()):
            return None
        starts = is_token & ~torch.nn.functional.pad(allowed.diagonal(-1, 1, 2), (1, 0))
        numbers = starts.flatten().cumsum(0).view(rows, tokens)
        lengths = numbers[is_token].bincount()[1:].tolist()
        allowed, positions = allowed & is_token[:, :, None], torch.arange(tokens).to(given.device)
        distances = (positions[:, None] - positions).where(allowed.any(0), 0)
        reach = int(distances.abs().max()) + 1
        mask = Mask(int(distances.min()) == 0, reach if reach < max(lengths, default=0) else 0)
        expected = (numbers[:, :, None] == numbers[:, None]) & is_token[:, :, None]
        expected &= is_token[:, None] & mask.allows(positions[:, None], positions)
        if sum(lengths) != is_token.sum() or not torch.equal(allowed, expected):
            return None
        if lengths == [tokens] * rows:
            # The block may rely on the shape of a mask that has one row for all queries.
            return (mask, None) if given.size(2) == tokens else None
        return mask, Packing(batch, None if is_token.all() else is_token.view(batch).cpu(), lengths)


def _least(tensor: torch.Tensor) -> float:
    return torch.finfo(tensor.dtype).min
