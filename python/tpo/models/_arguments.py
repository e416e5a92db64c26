"""Reads what a model passes to one of its blocks: the activation, a mask, and the rest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import TreeSpec, tree_flatten

from tpo._import.attention import Mask
from tpo._import.nodes import TOKENS, Input, Shape
from tpo.errors import ArgumentError
from tpo.models._packing import Packing

_PLAIN = (bool, int, float, str, type(None), torch.dtype)


class Role(NamedTuple):
    """Which of a tensor's dimensions count samples and tokens."""

    samples: int | None
    tokens: int | None

    def of_one(self, tensor: torch.Tensor, sample: int) -> torch.Tensor:
        is_shared = self.samples is None or tensor.size(self.samples) == 1
        return tensor if is_shared else tensor.narrow(self.samples or 0, sample, 1)


class Traced(NamedTuple):
    shape: Shape
    dtype: torch.dtype


class Masked(NamedTuple):
    mask: Mask
    dtype: torch.dtype


@dataclass(frozen=True)
class Arguments:
    flat: list[Any]
    structure: TreeSpec
    #: By place in `flat`, for each tensor but a mask. The first is the activation.
    roles: dict[int, Role]
    #: For each of `flat`: all that a trace depends on.
    pattern: tuple[Any, ...]
    packing: Packing

    @property
    def x(self) -> torch.Tensor:
        activation: torch.Tensor = self.flat[next(iter(self.roles))]
        return activation

    def inputs(self) -> dict[Input, Traced]:
        return {
            Input(str(place), is_activation=not index): self.pattern[place]
            for index, place in enumerate(self.roles)
        }

    def samples(self) -> Iterator[dict[str, torch.Tensor]]:
        """Each one's tensors, by the names of `inputs`."""
        for sample in range(self.packing.shape[:-1].numel()):
            yield {str(at): role.of_one(self.flat[at], sample) for at, role in self.roles.items()}


class Reader:
    """Keeps the roles that it has found, since a later batch may have as many samples as tokens."""

    def __init__(self) -> None:
        self._roles: dict[tuple[TreeSpec, int, int], Role] = {}
        #: All blocks of a pass get the same masks, which are read on the host.
        self._masks: dict[int, tuple[torch.Tensor, Mask, Packing]] = {}

    def end_pass(self) -> None:
        self._masks.clear()

    def read(self, block: str, args: Any, kwargs: Any) -> Arguments:
        flat, structure = tree_flatten((args, dict(sorted(kwargs.items(), key=_is_no_activation))))
        x = next((each for each in flat if isinstance(each, torch.Tensor)), None)
        if x is None or x.dim() not in (2, 3) or not x.is_floating_point():
            raise ArgumentError(f"{block} must take a tensor of [batch, tokens, features] first")
        shape, packings = x.shape[:-1], []
        pattern: list[Any] = []
        roles: dict[int, Role] = {}
        for place, each in enumerate(flat):
            if not isinstance(each, torch.Tensor):
                if not isinstance(each, _PLAIN):
                    raise ArgumentError(
                        f"{block} is given a {type(each).__name__}, which a plan cannot take; "
                        "pass use_cache=False, and only tensors and numbers"
                    )
                pattern.append(each)
            elif each.dim() == 4 and each.size(1) == 1 and each.size(3) == shape[-1] and roles:
                mask, packing = self._read_mask(block, each, shape)
                pattern.append(Masked(mask, each.dtype))
                packings.append(packing)
            else:
                key = structure, place, each.dim()
                role = self._roles.get(key) or _find_role(each, shape, each is x)
                if shape[-1] > 1 and (len(shape) == 1 or shape[0] != shape[1]):
                    self._roles[key] = role
                roles[place] = role
                pattern.append(Traced(_shape_of_one(block, each, role, shape), each.dtype))
        if len({tuple(each.lengths) for each in packings}) > 1:
            raise ArgumentError(f"the masks of {block} disagree on where sequences start")
        plain = Packing(shape, None, [shape[-1]] * shape[:-1].numel())
        return Arguments(flat, structure, roles, tuple(pattern), next(iter(packings), plain))

    def _read_mask(
        self, block: str, given: torch.Tensor, shape: torch.Size
    ) -> tuple[Mask, Packing]:
        if id(given) not in self._masks:
            if (found := _read_mask(given, shape)) is None:
                raise ArgumentError(
                    f"{block} is given a mask that tpo cannot follow. It takes causal and "
                    "two-way masks, with a window, with padding at a row's ends, or packed"
                )
            self._masks[id(given)] = given, *found
        return self._masks[id(given)][1:]


def _is_no_activation(keyword: tuple[str, Any]) -> bool:
    return keyword[0] not in ("hidden_states", "x")


def _find_role(tensor: torch.Tensor, shape: torch.Size, is_activation: bool) -> Role:
    """Samples come first, or second as in a rotary embedding's axes. Only integers have tokens
    along their last dimension."""
    if is_activation:
        return Role(0 if len(shape) == 2 else None, len(shape) - 1)
    sizes = list(tensor.shape[: -1 if tensor.is_floating_point() and tensor.dim() > 1 else None])
    later = [at for at, size in enumerate(sizes) if size == shape[-1]]
    is_batched = len(shape) == 2 and bool(sizes) and sizes[0] in (1, shape[0])
    tokens = next((at for at in reversed(later) if at or not is_batched), None)
    if tokens and not is_batched and len(shape) == 2 and sizes[tokens - 1] == shape[0]:
        return Role(tokens - 1, tokens)
    return Role(0 if is_batched else None, tokens)


def _shape_of_one(block: str, tensor: torch.Tensor, role: Role, shape: torch.Size) -> Shape:
    sizes: list[Any] = list(tensor.shape)
    fits = role.tokens is None or sizes[role.tokens] == shape[-1]
    if not fits or (role.samples is not None and sizes[role.samples] not in (1, shape[0])):
        raise ArgumentError(
            f"{block} is given a tensor of {sizes} for a batch of {list(shape)}, unlike in the "
            "example; give tpo.shard example_inputs whose sizes all differ"
        )
    if role.samples is not None:
        sizes[role.samples] = 1
    if role.tokens is not None:
        sizes[role.tokens] = TOKENS
    return tuple(sizes)


def _read_mask(given: torch.Tensor, shape: torch.Size) -> tuple[Mask, Packing] | None:
    rows, tokens = shape[:-1].numel(), shape[-1]
    if given.size(0) not in (1, rows) or given.size(2) not in (1, tokens) or given.requires_grad:
        return None
    allowed = given if given.dtype is torch.bool else given == 0
    if given.dtype is not torch.bool and not (allowed | (given <= -1e4)).all():
        return None
    allowed = allowed[:, 0].expand(rows, tokens, tokens)
    is_token = allowed.diagonal(0, 1, 2)
    goes_on = torch.nn.functional.pad(allowed.diagonal(-1, 1, 2), (1, 0))
    starts = is_token & ~goes_on
    numbers, positions = starts.cumsum(1), torch.arange(tokens, device=given.device)
    allowed = allowed & is_token[:, :, None]
    lengths = (starts.flatten().cumsum(0)[is_token.flatten()]).bincount()[1:].tolist()
    distances = (positions[:, None] - positions).where(allowed.any(0), 0)
    reach = int(distances.abs().max()) + 1
    mask = Mask(int(distances.min()) == 0, reach if reach < max(lengths, default=0) else 0)
    together = (numbers[:, :, None] == numbers[:, None]) & is_token[:, :, None] & is_token[:, None]
    if sum(lengths) != is_token.sum() or not torch.equal(
        allowed, together & mask.allows(positions[:, None], positions)
    ):
        return None
    return mask, Packing(shape, None if is_token.all() else is_token.view(shape).cpu(), lengths)
