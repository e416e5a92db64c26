"""Moves weights from the slices that ranks store to those that a plan takes, and gradients back.

DTensor splits a tensor evenly, in one piece for each rank. A plan splits by heads and by whole
packets, and takes a piece of each tensor that a checkpoint fuses. Most weights need none of this.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist

from tpo._runtime.memory import as_matrix
from tpo._sharding.layout import Box, Layout
from tpo.errors import PeerError
from tpo.group import Group
from tpo.plan import Plan

Tensors = Mapping[int, torch.Tensor] | Sequence[torch.Tensor]


@dataclass(frozen=True)
class _View:
    """A piece of one of several tensors, turned as the checkpoint has it."""

    index: int
    rows: slice
    is_transposed: bool
    spans: tuple[slice, ...]

    def of(self, tensors: Tensors) -> torch.Tensor:
        matrix = as_matrix(tensors[self.index])[self.rows]
        return (matrix.T if self.is_transposed else matrix)[self.spans]


class _Route:
    """One direction, as one rank sees it. Sender and receiver list their pieces in one order."""

    def __init__(self, group: Group, number: int) -> None:
        #: Ranks that disagree on the plan would exchange other sizes, so they compare `number`.
        self.group, self.number = group, number
        self.copies: list[tuple[_View, _View]] = []
        self.sent: list[list[_View]] = [[] for _ in range(group.size)]
        self.received: list[list[_View]] = [[] for _ in range(group.size)]
        #: Elements, by sender and receiver.
        self.counts = [[0] * group.size for _ in range(group.size)]
        self.is_local = True

    def add(self, sender: int, source: _View, receiver: int, target: _View, count: int) -> None:
        rank = self.group.rank
        if sender == receiver:
            self.copies += [(source, target)] * (sender == rank)
            return
        self.is_local = False
        self.counts[sender][receiver] += count
        self.sent[receiver] += [source] * (sender == rank)
        self.received[sender] += [target] * (receiver == rank)

    def run(
        self, sources: Tensors, targets: Tensors, dtype: torch.dtype, tag: tuple[int, int]
    ) -> None:
        for source, target in self.copies:
            target.of(targets).copy_(source.of(sources))
        if self.is_local:
            return
        outgoing = torch.empty(
            sum(self.counts[self.group.rank]), dtype=dtype, device=self.group.device
        )
        pieces = [view.of(sources) for views in self.sent for view in views]
        for piece, place in zip(pieces, _places(outgoing, pieces), strict=True):
            place.copy_(piece)
        self.group.barrier((tag[0] ^ self.number, tag[1]))
        incoming = self._all_to_all(outgoing)
        pieces = [view.of(targets) for views in self.received for view in views]
        for piece, place in zip(pieces, _places(incoming, pieces), strict=True):
            piece.copy_(place)

    def _all_to_all(self, outgoing: torch.Tensor) -> torch.Tensor:
        rank, members = self.group.rank, self.group.process_group
        if members is None:
            everyone = self.group.gather(outgoing, [[sum(each)] for each in self.counts])
            pairs = zip(everyone, self.counts, strict=True)
            return torch.cat([sent.split(counts)[rank] for sent, counts in pairs])
        if f"{outgoing.device.type}:nccl" not in dist.get_backend_config(members):
            outgoing = outgoing.cpu()
        arriving = [each[rank] for each in self.counts]
        incoming = outgoing.new_empty(sum(arriving))
        try:
            dist.all_to_all_single(incoming, outgoing, arriving, self.counts[rank], members)
        except RuntimeError as error:
            raise PeerError(f"the process group's all-to-all failed: {error}") from error
        return incoming


def _places(flat: torch.Tensor, pieces: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    places = flat.split_with_sizes([each.numel() for each in pieces])
    return [place.view(piece.shape) for place, piece in zip(places, pieces, strict=True)]


class Exchange:
    """`weights` lists the plan's weights that are not just whole local tensors, stacked."""

    def __init__(self, plan: Plan, group: Group, layouts: Mapping[str, Layout]) -> None:
        number = zlib.crc32(plan.text)
        self.to_plan, self.to_storage = _Route(group, number), _Route(group, ~number)
        self._places = {name: index for index, name in enumerate(layouts)}
        self._stored = {
            name: [layout.box(rank, plan.tp) for rank in range(plan.tp)]
            for name, layout in layouts.items()
        }
        self._signatures = [plan.signature(rank).weights for rank in range(plan.tp)]
        self.weights = [
            index for index in range(len(self._signatures[0])) if not self._is_stored(index)
        ]
        for index in self.weights:
            for number in range(len(self._signatures[0][index].parts)):
                self._add_part(index, number)

    def _is_stored(self, index: int) -> bool:
        return all(
            not part.source_is_transposed and Box.of(part) == self._stored[part.source_name][rank]
            for rank, weights in enumerate(self._signatures)
            for part in weights[index].parts
        )

    def _add_part(self, index: int, number: int) -> None:
        weights = [each[index] for each in self._signatures]
        part = weights[0].parts[number]
        taken = [Box.of(each.parts[number]) for each in weights]
        stored = self._stored[part.source_name]
        for user, wanted in enumerate(taken):
            first = sum(each.rows for each in weights[user].parts[:number])
            rows = slice(first, first + weights[user].parts[number].rows)
            for owner, held in enumerate(stored):
                if not (common := wanted & held).size:
                    continue
                in_plan = _View(index, rows, part.source_is_transposed, common.within(wanted))
                in_storage = _View(
                    self._places[part.source_name], slice(None), False, common.within(held)
                )
                # Of several ranks with one slice, each serves itself and the first the others.
                if owner == (user if stored[user] == held else stored.index(held)):
                    self.to_plan.add(owner, in_storage, user, in_plan, common.size)
                serves = user == (owner if taken[owner] == wanted else taken.index(wanted))
                if serves and weights[0].has_gradient:
                    self.to_storage.add(user, in_plan, owner, in_storage, common.size)
