"""Decisions that all ranks of a group must take alike."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from tpo.errors import ArgumentError, GroupError
from tpo.group import Group

_MESSAGE_BYTES = 1024
_SAMPLED_VALUES = 4096
_serials = itertools.count()


def digest(*pieces: bytes) -> int:
    """A signed 64-bit number."""
    hashed = hashlib.blake2b(digest_size=8)
    for piece in pieces:
        hashed.update(piece)
    return int.from_bytes(hashed.digest(), "little", signed=True)


class Identity:
    """Names one module alike on all ranks. Its copies get names of their own."""

    def __init__(self, number: int) -> None:
        self.number, self.tag, self._copies = number, make_tag(number), 0

    @classmethod
    def agree(cls, group: Group) -> Identity:
        """All ranks call this together."""
        return cls(digest(group.all_gather(next(_serials).to_bytes(8, "little"))[0]))

    def __deepcopy__(self, _: dict[int, Any]) -> Identity:
        self._copies += 1
        return Identity(digest(f"{self.number}.{self._copies}".encode()))


@contextlib.contextmanager
def all_or_none(groups: Iterable[Group]) -> Iterator[None]:
    """If the block raises on one rank, it raises on all. They all enter it together."""
    try:
        yield
    except GroupError:
        raise
    except Exception as error:
        _first_objection(groups, str(error) or type(error).__name__)
        raise
    if objection := _first_objection(groups, ""):
        raise ArgumentError(objection)


def _first_objection(groups: Iterable[Group], message: str) -> str:
    for group in groups:
        everyone = group.all_gather(message.encode()[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES))
        for rank, theirs in enumerate(everyone):
            if not message and theirs.strip():
                message = f"on rank {rank}, {theirs.decode(errors='replace').strip()}"
    return message


def require_same_values(group: Group, sources: Mapping[str, torch.Tensor]) -> None:
    """Compares a sample of each. Slices of different models would not make up either."""
    shapes = repr([(name, each.shape, each.dtype) for name, each in sources.items()])
    if stray := _find_stray(group, [digest(shapes.encode())]):
        raise ArgumentError(
            f"rank {stray[0]} holds a model of other shapes than rank 0; give all ranks the same "
            "config"
        )
    samples = [
        b"" if each.is_meta else each.detach().flatten()[::1021].double().cpu().numpy().tobytes()
        for each in sources.values()
    ]
    if stray := _find_stray(group, list(map(digest, samples))):
        raise ArgumentError(
            f"rank {stray[0]} holds another {list(sources)[stray[1]]} than rank 0; load one "
            "checkpoint on all ranks, or seed them alike"
        )


def _find_stray(group: Group, digests: list[int]) -> list[int]:
    """The first rank that departs from rank 0, and the place where it does."""
    mine = torch.tensor([*digests, 0], device="cpu")
    everyone = torch.stack(group.gather(mine, [mine.shape] * group.size))
    return next(iter((everyone != everyone[0]).nonzero().tolist()), [])


def digest_samples(tensors: Iterable[torch.Tensor]) -> int:
    """Of a sample of each, wherever it lies. It waits for a GPU."""
    samples = [e.detach().flatten()[:: e.numel() // _SAMPLED_VALUES | 1] for e in tensors]
    return digest(*(each.double().cpu().numpy().tobytes() for each in samples))


@contextlib.contextmanager
def drawing_alike(group: Group) -> Iterator[None]:
    """All ranks draw rank 0's random numbers. One that was seeded otherwise goes on afterwards
    from its own state."""
    generators = [torch.default_generator]
    if group.device.type == "cuda":
        generators.append(torch.cuda.default_generators[group.device.index])
    replaced = []
    for generator in generators if group.size > 1 else ():
        own = generator.get_state()
        first = group.gather(own, [own.shape] * group.size)[0].clone()
        if not torch.equal(own, first):
            generator.set_state(first)
            replaced.append((generator, own))
    try:
        yield
    finally:
        for generator, own in replaced:
            generator.set_state(own)


def make_tag(caller: int, content: int = 0) -> torch.Tensor:
    """Who calls, and with what. A tensor, so that equal layers share torch.compile's code."""
    return torch.tensor([caller, content], dtype=torch.int64, device="cpu")
