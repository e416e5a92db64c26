"""A compiled plan, and the tensors that it takes on each rank."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpo._capi import ffi, library, name_of, string_at, struct
from tpo.batch import Batch
from tpo.errors import ArgumentError, PlanError

if TYPE_CHECKING:
    import torch

#: In the order of tpo_tensor_kind_t.
_KINDS = ("input", "output", "weight", "output_gradient", "input_gradient")


class Rows(enum.IntEnum):
    """The rows of a tensor that is no weight."""

    SHARD = -1  #: One for each token of this rank's shard.
    BATCH = -2  #: One for each token of the batch.
    SINGLE = -3  #: One, the same on every rank.
    LOGITS = -4  #: One for each token of the batch, or for each of its `logit_rows`.


@dataclass(frozen=True)
class Part:
    """Which slice of the whole model's tensor `name` a rank holds. See tpo_part_info_t."""

    name: str
    first_row: int
    rows: int
    first_column: int
    columns: int
    source_name: str
    source_first_row: int
    source_rows: int
    source_is_transposed: bool

    def view_of(self, source: torch.Tensor) -> torch.Tensor:
        """This part of a weight, as a matrix that views the checkpoint's tensor `source_name`."""
        # A layer's experts lie one above the other.
        matrix = source.unsqueeze(1) if source.dim() == 1 else source.flatten(0, -2)
        matrix = matrix.T if self.source_is_transposed else matrix
        rows = matrix.narrow(0, self.source_first_row + self.first_row, self.rows)
        return rows.narrow(1, self.first_column, self.columns)


@dataclass(frozen=True)
class TensorInfo:
    """A dense, row-major matrix on one rank. A weight stacks the rows of its parts.

    If it has several `groups`, each holds an equal share of every part in turn.
    """

    rows: int | Rows
    columns: int
    dtype: str
    has_gradient: bool
    parts: tuple[Part, ...]
    groups: int
    is_read_by_backward: bool
    #: For a weight: whether a backward pass can write its gradient in `dtype`.
    can_round_gradient: bool = False

    @property
    def name(self) -> str:
        return " + ".join(part.name for part in self.parts)


@dataclass(frozen=True)
class AttentionInfo:
    """One attention on one rank."""

    query_heads: int
    key_heads: int
    head_dim: int
    #: A token sees only tokens that are fewer than this many positions away. 0 is no limit.
    window: int
    #: Multiplies each product of a query and a key. None stands for 1 / sqrt(head_dim).
    scale: float | None = None
    #: Unless it is 0, each scaled score then becomes soft_cap * tanh(score / soft_cap).
    soft_cap: float = 0.0
    #: If not, a token also sees the later tokens of its sequence.
    is_causal: bool = True


@dataclass(frozen=True)
class Signature:
    """One rank's tensors, in the order in which an `Executable` takes them."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    weights: tuple[TensorInfo, ...]
    output_gradients: tuple[TensorInfo, ...]
    input_gradients: tuple[TensorInfo, ...]


class Plan:
    """What `tpo.compile` returns. `summary` is the JSON report of `tpo compile`, if it is known."""

    def __init__(self, text: bytes, summary: Mapping[str, Any] | None = None) -> None:
        handle, info = ffi.new("tpo_plan_t **"), struct("tpo_plan_info_t")
        library.tpo_plan_parse(text, len(text), handle)
        self._handle = ffi.gc(handle[0], library.tpo_plan_destroy)
        library.tpo_plan_get_info(self._handle, info)
        self.text, self.summary = text, summary
        self.tp: int = info.tp
        self.dtype = name_of("tpo_dtype_t", info.dtype)
        self.max_tokens: int = info.max_tokens
        self.shared_bytes: int = info.shared_bytes
        self.scratch_bytes: int = info.scratch_bytes
        self.is_training = bool(info.is_training)
        self.max_positions: int = info.max_positions
        #: The names of those that its custom calls have.
        self.targets = tuple(map(self._name_target, range(info.target_count)))
        self._attention_count: int = info.attention_count
        self._counts: list[int] = [getattr(info, f"{kind}_count") for kind in _KINDS]
        self._signatures: dict[int, Signature] = {}
        self._latest_scratch: tuple[int, int] = self.max_tokens, self.scratch_bytes

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Plan:
        try:
            text = Path(path).read_bytes()
        except OSError as error:
            raise PlanError(f"cannot read {path}: {error.strerror}") from None
        return cls(text)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.text, self.summary)

    def signature(self, rank: int) -> Signature:
        if not 0 <= rank < self.tp:
            raise ArgumentError(f"rank {rank} is not one of the plan's {self.tp}")
        if rank not in self._signatures:
            self._signatures[rank] = Signature(
                *(
                    tuple(self._describe(rank, kind, index) for index in range(count))
                    for kind, count in enumerate(self._counts)
                )
            )
        return self._signatures[rank]

    def attentions(self, rank: int) -> list[AttentionInfo]:
        """By layer: what an engine needs to lay out its KV cache."""
        infos, info = [], struct("tpo_attention_info_t")
        for layer in range(self._attention_count):
            library.tpo_plan_get_attention(self._handle, rank, layer, info)
            sizes = info.query_heads, info.key_heads, info.head_dim, info.window
            scale = None if math.isclose(info.scale, info.head_dim**-0.5) else info.scale
            infos.append(AttentionInfo(*sizes, scale, info.soft_cap, bool(info.is_causal)))
        return infos

    def check_batch(self, batch: Batch) -> None:
        """Checks what the library cannot see, and what must hold before any tensor is sized."""
        if not isinstance(batch, Batch):
            raise ArgumentError(f"the batch must be a tpo.Batch, not {type(batch).__name__}")
        if batch.tokens > self.max_tokens:
            raise ArgumentError(
                f"the batch has {batch.tokens} tokens, but the plan was compiled for "
                f"{self.max_tokens}; raise max_tokens"
            )
        batch.rows_of(0, self.tp)

    def saved_bytes(self, rank: int, batch: Batch) -> int:
        """What a forward pass of `batch` keeps for its backward pass."""
        self.check_batch(batch)
        count = ffi.new("int64_t *")
        library.tpo_plan_get_saved_bytes(self._handle, rank, batch._struct, count)
        return int(count[0])

    def scratch_bytes_for(self, tokens: int) -> int:
        """What a call of at most that many tokens needs. `scratch_bytes` serve any call."""
        latest = self._latest_scratch
        if latest[0] != tokens:
            count = ffi.new("int64_t *")
            library.tpo_plan_get_scratch_bytes(self._handle, tokens, count)
            latest = self._latest_scratch = tokens, int(count[0])
        return latest[1]

    def _name_target(self, index: int) -> str:
        info = struct("tpo_target_info_t")
        library.tpo_plan_get_target(self._handle, index, info)
        return string_at(info.name)

    def _describe(self, rank: int, kind: int, index: int) -> TensorInfo:
        tensor, part = struct("tpo_tensor_info_t"), struct("tpo_part_info_t")
        library.tpo_plan_get_tensor(self._handle, rank, kind, index, tensor)
        parts = []
        for number in range(tensor.part_count):
            library.tpo_plan_get_part(self._handle, rank, kind, index, number, part)
            parts.append(
                Part(
                    string_at(part.name),
                    part.first_row,
                    part.rows,
                    part.first_column,
                    part.columns,
                    string_at(part.source_name),
                    part.source_first_row,
                    part.source_rows,
                    bool(part.source_is_transposed),
                )
            )
        rows = Rows(tensor.rows) if tensor.rows < 0 else tensor.rows
        return TensorInfo(
            rows,
            tensor.columns,
            name_of("tpo_dtype_t", tensor.dtype),
            bool(tensor.has_gradient),
            tuple(parts),
            max(tensor.group_count, 1),
            bool(tensor.is_read_by_backward),
            bool(tensor.can_round_gradient),
        )
