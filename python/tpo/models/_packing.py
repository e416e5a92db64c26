"""Turns a batch as transformers takes it, padded or flattened, into packed sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch.nn.functional import pad

from tpo.batch import as_counts
from tpo.errors import ArgumentError

IGNORED_LABEL = -100
#: What transformers' collators add, to say again where packed sequences start.
BOUNDARY_ARGUMENTS = ("cu_seq_lens_q", "cu_seq_lens_k", "seq_idx")
#: Positions with this many axes have the text's first, and then time, height and width.
_TEXT_AND_IMAGE_AXES = 4


@dataclass(frozen=True)
class Packing:
    """All on the CPU, where the runtime needs the lengths."""

    shape: torch.Size
    #: Which places of the batch hold a token. None if all do.
    is_token: torch.Tensor | None
    lengths: list[int]
    #: Each token's, along the last dimension. None if each sequence counts up from 0.
    positions: torch.Tensor | None = None

    def pack(self, rows: torch.Tensor) -> torch.Tensor:
        """Undoes `pad`."""
        if self.is_token is None:
            return rows.flatten(0, len(self.shape) - 1)
        return rows[self.is_token.to(rows.device)]

    def pack_integers(self, name: str, values: Any) -> torch.Tensor:
        return self.pack(_integers(name, values, self.shape))

    def pack_ids(self, input_ids: Any, vocabulary: int) -> torch.Tensor:
        ids = self.pack_integers("input_ids", input_ids)
        _require_range("input_ids", ids, vocabulary)
        return ids.int()

    def pack_targets(self, labels: torch.Tensor, vocabulary: int, shifts: bool) -> torch.Tensor:
        """With `shifts`, a token's target is the next label, unless that starts a sequence."""
        labels = _integers("labels", labels, self.shape)
        targets = _select(labels, self.is_token)
        ends = torch.tensor(self.lengths, dtype=torch.int64, device="cpu").cumsum(0) - 1
        if shifts:
            targets = targets.roll(-1)
            targets[ends] = IGNORED_LABEL
        if self.is_token is not None:
            following = pad(labels[..., 1:], (0, 1), value=IGNORED_LABEL) if shifts else labels
            of_padding = following.masked_fill(pad(self.is_token[..., 1:], (0, 1)), IGNORED_LABEL)
            if (of_padding[~self.is_token] != IGNORED_LABEL).any():
                raise ArgumentError(
                    "a label would be predicted from padding, which is never computed; set the "
                    f"labels of padding to {IGNORED_LABEL}"
                )
            if shifts:  # Such as that of an end-of-text token which is also the padding token.
                targets[ends] = of_padding[self.is_token][ends]
        _require_range("labels", targets.masked_fill(targets == IGNORED_LABEL, 0), vocabulary)
        return targets.int()

    def places(self) -> torch.Tensor:
        """Each token's index in the flattened batch."""
        return self.pack(torch.arange(self.shape.numel(), device="cpu").view(self.shape))

    def pad(self, rows: torch.Tensor) -> torch.Tensor:
        """A row for each token, in the batch's shape, with zeros for padding."""
        shape = *self.shape, rows.shape[1]
        if self.is_token is None:
            return rows.view(shape)
        return rows.new_zeros(shape).index_put((self.is_token.to(rows.device),), rows)


def find_packing(
    shape: torch.Size,
    attention_mask: torch.Tensor | None,
    position_ids: torch.Tensor | None,
    lengths: Sequence[int] | torch.Tensor | None,
    others: Mapping[str, Any],
) -> Packing:
    """Each row is a sequence, unless arguments say where sequences start. Those must agree."""
    is_token = None if attention_mask is None else _find_tokens(attention_mask, shape)
    rows = [shape[-1]] * shape[:-1].numel()
    if is_token is not None:
        rows = torch.atleast_2d(is_token).sum(1).tolist()

    said: dict[str, Sequence[int]] = {}
    positions = None if position_ids is None else _find_positions(position_ids, shape, is_token)
    if positions is not None and (positions.dim() == 1 or len(positions) == _TEXT_AND_IMAGE_AXES):
        counted = torch.atleast_2d(positions)[0]
        starts = _with_rows(counted != counted.roll(1) + 1, rows)
        is_told = any(e is not None for e in (lengths, *map(others.get, BOUNDARY_ARGUMENTS)))
        if not (is_told and counted[starts].any()):
            # As in transformers, a jump starts a sequence unless there is a mask.
            starts = starts if attention_mask is None else _with_rows(counted == 0, rows)
            said["position_ids"] = _lengths_from(starts)
    if lengths is not None:
        said["lengths"] = as_counts("lengths", lengths)
    for name in ("cu_seq_lens_q", "cu_seq_lens_k"):
        if others.get(name) is not None:
            said[name] = [end - start for start, end in pairwise(as_counts(name, others[name]))]
    if others.get("seq_idx") is not None:
        numbers = _select(_integers("seq_idx", others["seq_idx"], shape), is_token)
        said["seq_idx"] = _lengths_from(_with_rows(numbers != numbers.roll(1), rows))

    first, agreed = next(iter(said.items()), ("", rows))
    agreed = [count for count in agreed if count]
    for name, counts in said.items():
        if sum(counts) != sum(rows) or min(counts, default=0) < 0:
            raise ArgumentError(
                f"{name} must add up to the {sum(rows)} tokens, not to {sum(counts)}"
            )
        if [count for count in counts if count] != agreed:
            raise ArgumentError(f"{first} and {name} disagree on where sequences start; pass one")
    if positions is not None and agreed:
        sizes = torch.tensor(agreed, device="cpu")
        firsts = (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
        if not torch.equal(positions, torch.arange(sum(agreed), device="cpu") - firsts):
            return Packing(shape, is_token, agreed, positions)
    return Packing(shape, is_token, agreed)


def _find_positions(given: Any, shape: torch.Size, is_token: torch.Tensor | None) -> torch.Tensor:
    """A vision-language model's have a first dimension of axes."""
    if isinstance(given, torch.Tensor) and given.dim() == 3:
        return torch.stack([_find_positions(each, shape, is_token) for each in given])
    if isinstance(given, torch.Tensor) and given.shape == (1, shape[-1]):
        given = given[0].expand(shape)
    return _select(_integers("position_ids", given, shape), is_token)


def _find_tokens(attention_mask: torch.Tensor, shape: torch.Size) -> torch.Tensor | None:
    mask = _on_cpu("attention_mask", attention_mask, shape)
    if (mask == 1).all():
        return None
    is_token = mask != 0
    if (mask[is_token] != 1).any():
        raise ArgumentError("attention_mask must hold only 0 and 1; pack with position_ids")
    rows = torch.atleast_2d(is_token)
    if ((rows[:, 1:] & ~rows[:, :-1]).sum(1) + rows[:, :1].sum(1) > 1).any():
        raise ArgumentError("attention_mask has padding between tokens; pad only a row's ends")
    return is_token


def _select(values: torch.Tensor, is_token: torch.Tensor | None) -> torch.Tensor:
    return values.flatten() if is_token is None else values[is_token]


def _with_rows(starts: torch.Tensor, rows: list[int]) -> torch.Tensor:
    """Each row starts a sequence too."""
    counts = torch.tensor([count for count in rows if count], dtype=torch.int64, device="cpu")
    return starts.index_fill(0, counts.cumsum(0) - counts, True)


def _lengths_from(starts: torch.Tensor) -> list[int]:
    return [end - start for start, end in pairwise([*starts.nonzero()[:, 0].tolist(), len(starts)])]


def _on_cpu(name: str, tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor) or tensor.shape != shape:
        found = list(tensor.shape) if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise ArgumentError(f"{name} must be a tensor of {list(shape)}, not {found}")
    return tensor.cpu()


def _integers(name: str, tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    tensor = _on_cpu(name, tensor, shape)
    if tensor.is_floating_point() and tensor.numel():
        raise ArgumentError(f"{name} must hold integers, not {tensor.dtype}")
    return tensor.long()


def _require_range(name: str, ids: torch.Tensor, vocabulary: int) -> None:
    for extreme in map(int, ids.aminmax() if len(ids) else ()):
        if not 0 <= extreme < vocabulary:
            raise ArgumentError(f"{name} holds {extreme}, but the vocabulary has {vocabulary} ids")
