"""Reads what a model passes to one of its blocks: the activation, masks, and the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import TreeSpec, tree_flatten

from tpo._import.attention import Mask
from tpo._import.nodes import TOKENS, Input, Shape
from tpo.errors import ArgumentError
from tpo.models._masks import Masks
from tpo.models._packing import Packing

_PLAIN = (bool, int, float, str, type(None), torch.dtype)


class Role(NamedTuple):
    """Which of a tensor's dimensions count samples and tokens."""

    samples: int | None
    tokens: tuple[int, ...]

    def fits(self, tensor: torch.Tensor, batch: torch.Size) -> bool:
        has_samples = self.samples is None or tensor.size(self.samples) in (1, batch[0])
        return has_samples and all(tensor.size(each) == batch[-1] for each in self.tokens)

    def of_one(self, tensor: torch.Tensor, sample: int) -> torch.Tensor:
        is_shared = self.samples is None or tensor.size(self.samples) == 1
        return tensor if is_shared else tensor.narrow(self.samples or 0, sample, 1)

    def shape_of_one(self, tensor: torch.Tensor) -> Shape:
        return tuple(
            1 if at == self.samples else TOKENS if at in self.tokens else size
            for at, size in enumerate(tensor.shape)
        )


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
    #: By place in `flat`, for each tensor but the masks that tpo has. The first is the activation.
    roles: dict[int, Role]
    #: For each of `flat`: all that a trace depends on.
    pattern: tuple[Any, ...]
    packing: Packing

    @property
    def x(self) -> torch.Tensor:
        activation: torch.Tensor = self.flat[next(iter(self.roles))]
        return activation

    @property
    def is_packed(self) -> bool:
        """Whether its sequences are other than its samples."""
        return any(each != self.packing.shape[-1] for each in self.packing.lengths) or (
            self.packing.is_token is not None
        )

    def inputs(self) -> dict[Input, Traced]:
        return {
            Input(str(place), is_activation=not index): self.pattern[place]
            for index, place in enumerate(self.roles)
        }

    def samples(self) -> list[dict[str, torch.Tensor]]:
        """Each one's tensors but the activation, by the names of `inputs`."""
        return [
            {str(at): role.of_one(self.flat[at], sample) for at, role in [*self.roles.items()][1:]}
            for sample in range(self.packing.shape[:-1].numel())
        ]


class Reader:
    """Keeps the roles that it has found, since a later batch may have as many samples as tokens."""

    def __init__(self, drops_padding: bool = False) -> None:
        self._roles: dict[object, Role] = {}
        self._masks = Masks(drops_padding)

    def read(self, block: str, args: Any, kwargs: Any, packs: bool = True) -> Arguments:
        """With `packs`, a mask may cut the samples into other sequences."""
        flat, structure = tree_flatten((args, dict(sorted(kwargs.items(), key=_is_no_activation))))
        first = next((at for at, each in enumerate(flat) if isinstance(each, torch.Tensor)), None)
        if first is None or flat[first].dim() not in (2, 3) or not flat[first].is_floating_point():
            raise ArgumentError(f"{block} must take a tensor of [batch, tokens, features] first")
        batch = flat[first].shape[:-1]
        packing = plain = Packing(batch, None, [batch[-1]] * batch[:-1].numel())
        roles = {first: Role(0 if len(batch) == 2 else None, (len(batch) - 1,))}
        pattern: list[Any] = []
        for place, each in enumerate(flat):
            if not isinstance(each, torch.Tensor):
                pattern.append(_require_plain(block, each))
                continue
            found = self._masks.read(each, batch)
            # Of several masks, only one may pack.
            if found and (found[1] is None or (packs and packing is plain)):
                pattern.append(Masked(found[0], each.dtype))
                packing = found[1] or packing
                continue
            key = structure, place, each.dim(), *(size == 1 for size in each.shape[1:])
            role = roles.setdefault(place, self._role_of(key, each, batch))
            pattern.append(Traced(role.shape_of_one(each), each.dtype))
        return Arguments(flat, structure, roles, tuple(pattern), packing)

    def _role_of(self, key: object, tensor: torch.Tensor, batch: torch.Size) -> Role:
        """Samples come first, or just before the tokens, as after a rotary embedding's axes."""
        if key in self._roles and self._roles[key].fits(tensor, batch):
            return self._roles[key]
        tokens = [at for at, size in enumerate(tensor.shape) if size == batch[-1]]
        places = [0, *(each - 1 for each in tokens[:1] if each)] * (len(batch) - 1)
        samples = next((at for at in places[: tensor.dim()] if tensor.size(at) == batch[0]), None)
        if samples is None and places and tensor.dim() and len(tensor) == 1:
            samples = 0
        role = Role(samples, tuple(each for each in tokens if each != samples and batch[-1] > 1))
        if len({1, *batch}) == len(batch) + 1 or key not in self._roles:
            self._roles[key] = role
        return role


def _is_no_activation(keyword: tuple[str, Any]) -> bool:
    return keyword[0] not in ("hidden_states", "x")


def _require_plain(block: str, value: object) -> object:
    if not isinstance(value, _PLAIN):
        raise ArgumentError(
            f"{block} is given a {type(value).__name__}, which a plan cannot take; pass "
            "use_cache=False, and only tensors and numbers"
        )
    return value
