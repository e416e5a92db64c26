"""The engine's paged KV cache, and the attention that tpo calls back for."""

from collections.abc import Sequence

import torch

import tpo

from .scheduler import Chunk, Limits

#: What the callbacks honour. A cache suits only causal attention, so tpo refuses them any other.
FEATURES = ("scale", "soft_cap")


class PagedCache:
    """One rank's keys and values, as [layer, page, token, head, element].

    A step's description lies in tensors that never move, since a graph has captured their
    addresses. Rows that pad a graph's batch all use one extra page, which no request gets.
    """

    def __init__(self, executable: tpo.Executable, limits: Limits, dtype: torch.dtype) -> None:
        layers, device = executable.plan.attentions(executable.group.rank), executable.group.device
        self.limits = limits
        heads, head_dim = layers[0].key_heads, layers[0].head_dim
        shape = (len(layers), limits.pages + 1, limits.page_tokens, heads, head_dim)
        self.keys, self.values = torch.zeros(2, *shape, dtype=dtype, device=device)
        #: For each sequence of the step, its pages.
        self.tables = torch.zeros(
            limits.sequences, limits.pages_for(limits.length), dtype=torch.int64, device=device
        )
        #: For each token of the step, its position and its place in a layer's pages.
        self.positions, self.slots = self.tables.new_zeros(2, limits.step_tokens)

    def describe(self, chunks: Sequence[Chunk]) -> None:
        """Comes before each launch or replay."""
        size, spare = self.limits.page_tokens, self.limits.pages
        tables = torch.full(self.tables.shape, spare)
        positions = torch.zeros(self.limits.step_tokens, dtype=torch.int64)
        slots = torch.full_like(positions, spare * size)
        row = 0
        for table, chunk in zip(tables, chunks, strict=False):
            table[: len(chunk.request.pages)] = torch.tensor(chunk.request.pages)
            own = torch.arange(len(chunk.tokens)) + chunk.first_position
            positions[row : row + len(own)] = own
            slots[row : row + len(own)] = table[own // size] * size + own % size
            row += len(own)
        self.tables.copy_(tables)
        self.positions.copy_(positions)
        self.slots.copy_(slots)

    def attend(self, call: tpo.Attention) -> None:
        """The callback. A real engine launches its paged kernel here, such as FlashInfer's."""
        slots = self.slots[: call.batch.tokens]
        self.keys[call.layer].flatten(0, 1).index_copy_(0, slots, call.key)
        self.values[call.layer].flatten(0, 1).index_copy_(0, slots, call.value)

        # No shape here depends on a decode's position, so a graph serves them all.
        lengths = call.batch.lengths
        row = decodes = lengths.count(1)
        if decodes:
            self._attend(call, slice(0, decodes), self.tables[:decodes])
        for sequence in range(decodes, len(lengths)):
            self._attend(call, slice(row, row + lengths[sequence]), self.tables[sequence, None])
            row += lengths[sequence]

    def _attend(self, call: tpo.Attention, rows: slice, tables: torch.Tensor) -> None:
        """For sequences that have equally many of `rows`."""
        query = call.query[rows].unflatten(0, (len(tables), -1)).transpose(1, 2)
        group = call.query.shape[1] // call.key.shape[1]
        keys, values = (
            pages[call.layer][tables].flatten(1, 2).transpose(1, 2).repeat_interleave(group, 1)
            for pages in (self.keys, self.values)
        )
        places = torch.arange(keys.shape[2], device=keys.device)
        ages = self.positions[rows].view(len(tables), 1, -1, 1) - places
        is_seen = (ages >= 0) & (ages < (call.window or self.limits.length))
        scores = query.float() @ keys.float().mT * call.scale
        if call.soft_cap:
            scores = call.soft_cap * torch.tanh(scores / call.soft_cap)
        result = scores.masked_fill(~is_seen, -torch.inf).softmax(-1) @ values.float()
        call.output[rows] = result.transpose(1, 2).flatten(0, 1)
