"""How the tokens of one call are packed into sequences, and spread over ranks."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from tpo._capi import ffi, struct
from tpo.errors import ArgumentError

_LARGEST_COUNT = 2**62
_COUNTS = ffi.typeof("int64_t[]")


def even_shards(count: int, ranks: int) -> list[int]:
    """The even split of `count` rows, in which the first ranks take the remainder."""
    return [(count + ranks - 1 - rank) // ranks for rank in range(ranks)]


class Batch:
    """Packed sequences. Every rank of a group passes the same batch.

    `shards` gives each rank's rows, and defaults to `even_shards`. `first_positions` gives the
    position of each sequence's first token, and defaults to 0. `logit_rows` lists the tokens to
    compute logits for, by their rising index in the batch, and defaults to all.
    """

    def __init__(
        self,
        lengths: Iterable[SupportsIndex],
        shards: Iterable[SupportsIndex] | None = None,
        first_positions: Iterable[SupportsIndex] | None = None,
        logit_rows: Iterable[SupportsIndex] | None = None,
    ) -> None:
        self.lengths = as_counts("lengths", lengths)
        self.tokens = sum(self.lengths)
        self.shards = None if shards is None else as_counts("shards", shards)
        self.first_positions = (
            None if first_positions is None else as_counts("first_positions", first_positions)
        )
        self.logit_rows = None if logit_rows is None else as_counts("logit_rows", logit_rows)
        if self.shards is not None and sum(self.shards) != self.tokens:
            raise ArgumentError(
                f"the shards add up to {sum(self.shards)} rows, but the batch has {self.tokens}"
            )
        if self.first_positions is not None and len(self.first_positions) != len(self.lengths):
            raise ArgumentError(
                f"there are {len(self.first_positions)} first positions for "
                f"{len(self.lengths)} sequences; give one for each"
            )
        lists = self.lengths, self.shards, self.first_positions, self.logit_rows
        self._arrays = [ffi.NULL if each is None else ffi.new(_COUNTS, each) for each in lists]
        self._struct = struct(
            "tpo_batch_t",
            sequence_lengths=self._arrays[0],
            sequence_count=len(self.lengths),
            shard_rows=self._arrays[1],
            first_positions=self._arrays[2],
            chooses_logits=self.logit_rows is not None,
            logit_rows=self._arrays[3],
            logit_row_count=len(self.logit_rows or ()),
        )

    def rows_of(self, rank: int, ranks: int) -> slice:
        """The rows that `rank` owns in a group of `ranks`."""
        shards = even_shards(self.tokens, ranks) if self.shards is None else self.shards
        if len(shards) != ranks:
            raise ArgumentError(f"there are {len(shards)} shards for {ranks} ranks; give one each")
        first = sum(itertools.islice(shards, rank))
        return slice(first, first + shards[rank])

    def __repr__(self) -> str:
        return f"Batch({self.lengths}, {self.shards}, {self.first_positions}, {self.logit_rows})"


def read_batch(batch: Any) -> Batch:
    """The sequences of a tpo_batch_t."""
    count, positions = batch.sequence_count, batch.first_positions
    lengths = batch.sequence_lengths[0:count] if count else []
    return Batch(lengths, None, positions[0:count] if positions else None)


def as_counts(name: str, values: Iterable[SupportsIndex]) -> tuple[int, ...]:
    try:
        # A tensor on a GPU is read in one piece.
        counts = tuple(
            map(operator.index, values.tolist() if hasattr(values, "tolist") else values)
        )
    except TypeError:
        raise ArgumentError(f"{name} must be a sequence of integers, not {values!r}") from None
    if counts and not 0 <= min(counts) <= max(counts) <= _LARGEST_COUNT:
        wrong = next(count for count in counts if not 0 <= count <= _LARGEST_COUNT)
        raise ArgumentError(f"{name} holds {wrong}, which is not a count")
    return counts
