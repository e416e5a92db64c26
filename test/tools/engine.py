"""A small engine on tpo's Python package: every rank is a thread, and tensors are given whole."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import tpo

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Call:
    """What one rank keeps from a forward for its backward."""

    batch: tpo.Batch
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    saved: torch.Tensor


class Rank:
    def __init__(self, plan: tpo.Plan, ranks: tpo.Ranks, device: str) -> None:
        self.group = tpo.Group(ranks, device=device, deadline_s=60)
        self.stream = torch.cuda.Stream() if device == "cuda" else None
        self.executable = tpo.Executable(plan, self.group)
        self.signature = self.executable.signature
        self.weights = self.executable.allocate(self.signature.weights)
        self.gradients = [
            torch.zeros_like(weight, dtype=torch.float32) if info.has_gradient else None
            for weight, info in zip(self.weights, self.signature.weights, strict=True)
        ]

    def parts_of(self, weights: Sequence[Any]) -> Iterator[tuple[tpo.Part, torch.Tensor]]:
        for weight, info in zip(weights, self.signature.weights, strict=True):
            if weight is not None:
                pieces = weight.split([part.rows for part in info.parts])
                yield from zip(info.parts, pieces, strict=True)

    def place_of(self, info: tpo.TensorInfo, batch: tpo.Batch) -> tuple[slice, slice]:
        """This rank's rows and columns of a whole tensor that is no weight."""
        rows = {
            tpo.Rows.SHARD: batch.rows_of(self.group.rank, self.group.size),
            tpo.Rows.BATCH: slice(0, batch.tokens),
            tpo.Rows.LOGITS: slice(0, batch.tokens),
            tpo.Rows.LOGITS: slice(0, batch.tokens),
            tpo.Rows.SINGLE: slice(0, 1),
        }
        (part,) = info.parts
        return rows[info.rows], slice(part.first_column, part.first_column + part.columns)

    def share_of(
        self, whole: Tensors, infos: Sequence[tpo.TensorInfo], batch: tpo.Batch
    ) -> list[torch.Tensor]:
        return [
            local.copy_(whole[info.name][self.place_of(info, batch)])
            for local, info in zip(self.executable.allocate(infos, batch), infos, strict=True)
        ]


class Engine:
    """All ranks of one plan. It takes and gives whole tensors, by name."""

    def __init__(self, path: Path, device: str) -> None:
        plan = tpo.Plan.load(path)
        barrier, offered = threading.Barrier(plan.tp, timeout=60), [b""] * plan.tp

        def join(index: int) -> Rank:
            def all_gather(mine: bytes) -> list[bytes]:
                offered[index] = mine
                barrier.wait()
                everyone = list(offered)
                barrier.wait()
                return everyone

            return Rank(plan, tpo.Ranks(index, plan.tp, all_gather), device)

        self.device = device
        self.threads = ThreadPoolExecutor(plan.tp)
        self.ranks = list(self.threads.map(join, range(plan.tp)))

    def close(self) -> None:
        for rank in self.ranks:
            rank.group.close()
        self.threads.shutdown()

    def on_every_rank(self, action: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Calls `action` with each rank and its item of every list, on the rank's own stream."""

        def run(rank: Rank, *own: Any) -> Any:
            if not rank.stream:
                return action(rank, *own)
            with torch.cuda.stream(rank.stream):
                result = action(rank, *own)
                rank.group.synchronize()
            return result

        if self.ranks[0].stream:
            torch.cuda.synchronize()
        return list(self.threads.map(run, self.ranks, *arguments))

    def load(self, state: Mapping[str, torch.Tensor]) -> None:
        for rank in self.ranks:
            for part, local in rank.parts_of(rank.weights):
                local.copy_(part.view_of(state[part.source_name]))

    def launch(self, batch: tpo.Batch, inputs: Tensors) -> Tensors:
        def launch(rank: Rank, own: list[torch.Tensor]) -> list[torch.Tensor]:
            return rank.executable.launch(batch, own, rank.weights)

        results = self.on_every_rank(launch, self.scatter("inputs", batch, inputs))
        return self.gather("outputs", batch, results)

    def forward(self, batch: tpo.Batch, inputs: Tensors) -> tuple[Tensors, list[Call]]:
        def forward(rank: Rank, own: list[torch.Tensor]) -> Call:
            return Call(batch, own, *rank.executable.forward(batch, own, rank.weights))

        calls = self.on_every_rank(forward, self.scatter("inputs", batch, inputs))
        return self.gather("outputs", batch, [call.outputs for call in calls]), calls

    def backward(self, calls: list[Call], output_gradients: Tensors) -> Tensors:
        def backward(rank: Rank, call: Call, own: list[torch.Tensor]) -> list[torch.Tensor]:
            return rank.executable.backward(
                batch, call.inputs, rank.weights, call.outputs, call.saved, own, rank.gradients
            )

        batch = calls[0].batch
        shares = self.scatter("output_gradients", batch, output_gradients)
        return self.gather("input_gradients", batch, self.on_every_rank(backward, calls, shares))

    def scatter(self, kind: str, batch: tpo.Batch, whole: Tensors) -> list[list[torch.Tensor]]:
        names = [info.name for info in getattr(self.ranks[0].signature, kind)]
        whole = {name: whole[name].to(self.device) for name in names}
        return [rank.share_of(whole, getattr(rank.signature, kind), batch) for rank in self.ranks]

    def gather(self, kind: str, batch: tpo.Batch, shares: list[list[torch.Tensor]]) -> Tensors:
        whole: Tensors = {}
        # The last rank's slice reaches the end of both dimensions.
        for rank, share in zip(reversed(self.ranks), reversed(shares), strict=True):
            for info, local in zip(getattr(rank.signature, kind), share, strict=True):
                rows, columns = rank.place_of(info, batch)
                whole.setdefault(
                    info.name, torch.empty(rows.stop, columns.stop, device=self.device)
                )
                whole[info.name][rows, columns] = local
        return {name: tensor.cpu() for name, tensor in whole.items()}

    def take_gradients(self, state: Mapping[str, torch.Tensor]) -> Tensors:
        """The gradients so far, shaped as in `state`. Later ones start from zero."""
        whole: Tensors = {}
        for rank in self.ranks:
            for part, local in rank.parts_of(rank.gradients):
                name = part.source_name
                if name not in whole:
                    whole[name] = torch.full_like(state[name], torch.nan)
                part.view_of(whole[name]).copy_(local)
                local.zero_()
        return whole
