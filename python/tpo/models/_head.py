"""Runs a model's head on the scored tokens alone, a block at a time, so that no rank ever holds
more than one block's logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from tpo._operators.variant import Variant, holding_weights
from tpo._sharding.slices import like, locals_of
from tpo._sharding.whole import whole_of
from tpo.batch import even_shards
from tpo.errors import ArgumentError
from tpo.function import choose_trained
from tpo.group import Group, Tag
from tpo.models._calls import Call
from tpo.models._gathering import Split
from tpo.models._scores import Score, Scoring

Tensors = Sequence[torch.Tensor]


class Block(NamedTuple):
    shards: list[int]
    #: Its places among this rank's chosen rows, and among all ranks'.
    own: slice
    all: slice


@dataclass(frozen=True)
class Selection:
    """Some of a batch's tokens, in blocks that each take a piece of every rank's."""

    blocks: list[Block]
    #: Block by block, on the CPU: the tokens, and this rank's by their rows in its shard.
    tokens: torch.Tensor
    own_rows: torch.Tensor

    @classmethod
    def of(cls, is_chosen: torch.Tensor, group: Group, block_tokens: int) -> Selection:
        """It has at least one block. In a single one, tokens keep their order."""
        shards = even_shards(len(is_chosen), group.size)
        starts = [0, *accumulate(shards)]
        rows = [each.nonzero()[:, 0] for each in is_chosen.split(shards)]
        count = max(1, -(-sum(map(len, rows)) // block_tokens))
        pieces = list(zip(*(each.tensor_split(count) for each in rows), strict=True))
        blocks, own, total = [], 0, 0
        for piece in pieces:
            sizes = list(map(len, piece))
            ends = own + sizes[group.rank], total + sum(sizes)
            blocks.append(Block(sizes, slice(own, ends[0]), slice(total, ends[1])))
            own, total = ends
        tokens = [each + starts[rank] for piece in pieces for rank, each in enumerate(piece)]
        return cls(blocks, torch.cat(tokens), rows[group.rank])

    def take(self, shard: torch.Tensor) -> torch.Tensor:
        if len(self.own_rows) == len(shard):
            return shard
        return shard.index_select(0, self.own_rows.to(shard.device, non_blocking=True))


def run_head(
    call: Call,
    rows: torch.Tensor,
    labels: torch.Tensor,
    blocks: list[Block],
    scoring: Scoring | None,
    dtype: torch.dtype,
    tag: Tag,
) -> tuple[torch.Tensor, ...]:
    """Without `scoring`, the sum of the losses. With it, each token's log-probability, its entropy
    and all its scores."""
    function, parameters = call.bare(has_loss=scoring is None)
    trained = choose_trained([rows], parameters, always_trains=scoring is None)
    function.latest = dtype, trained is not None
    variant = function.variant(dtype, trained)
    learns = torch.is_grad_enabled() and any(e.requires_grad for e in (rows, *parameters))
    job = _Job(variant, labels, blocks, scoring, tag, learns)
    results: tuple[torch.Tensor, ...] = _Head.apply(job, rows.to(dtype), *parameters)  # type: ignore[no-untyped-call]
    return results


@dataclass(frozen=True)
class _Job:
    variant: Variant
    labels: torch.Tensor
    blocks: list[Block]
    scoring: Scoring | None
    tag: Tag
    learns: bool

    def inputs(self, block: Block, rows: torch.Tensor) -> list[torch.Tensor]:
        return [rows[block.own]] + ([] if self.scoring else [self.labels[block.all]])

    def forward(self, block: Block, rows: torch.Tensor, parameters: Tensors) -> list[torch.Tensor]:
        return self.variant.forward(
            block.shards, [], self.inputs(block, rows), parameters, self.tag
        )

    def columns(self, block: Block, logits: torch.Tensor) -> tuple[Split, torch.Tensor, int]:
        """The layout of a block's logits, all their rows, and where their columns start."""
        group, split = self.variant.group, Split.of(self.variant.plan, block.shards)
        if split.dimension == 1:
            return split, logits, sum(split.sizes[: group.rank])
        return split, split.gather(logits, group), 0

    def combine(self, scoring: Scoring, measures: torch.Tensor) -> torch.Tensor:
        """One exchange serves all blocks."""
        group, split = self.variant.group, Split.of(self.variant.plan, [])
        if split.dimension != 1:
            return scoring.combine(measures[None], self.variant.signature.outputs[0].columns)
        everyone = torch.stack(group.gather(measures, [measures.shape] * group.size))
        return scoring.combine(everyone, sum(split.sizes))


class _Gradients:
    """Those of the rows and of the head's parameters, as the blocks add to them."""

    def __init__(self, job: _Job, rows: torch.Tensor, parameters: Tensors) -> None:
        self._job, self._is_one_block = job, len(job.blocks) == 1
        self._sums = job.variant.start_sums(parameters, self._is_one_block)
        self._of_rows = None if self._is_one_block else torch.empty_like(rows)

    def add(
        self,
        block: Block,
        rows: torch.Tensor,
        parameters: Tensors,
        results: Tensors,
        gradient: torch.Tensor,
    ) -> None:
        variant = self._job.variant
        kept = variant.select_kept(self._job.inputs(block, rows), results)
        (found,) = variant.add_gradients(block.shards, [], kept, parameters, [gradient], self._sums)
        if self._of_rows is None:
            self._of_rows = found
        else:
            self._of_rows[block.own] = found

    def scale(self, factor: torch.Tensor) -> None:
        if self._of_rows is not None:
            self._of_rows.mul_(factor)
        if self._sums:  # `mul_` by a tensor is not vectorized.
            torch._foreach_mul_(list(self._sums.values()), factor)

    def finish(self, parameters: Tensors) -> list[torch.Tensor | None]:
        variant, local = self._job.variant, locals_of(parameters)
        results: list[Any] = [self._of_rows, *variant.finish_sums(self._sums, local, self._job.tag)]
        pairs = zip(parameters, variant.split_gradients(results, local)[1], strict=True)
        return [
            self._of_rows,
            *(None if grad is None else like(each, grad) for each, grad in pairs),
        ]


class _Head(torch.autograd.Function):
    """The backward pass computes each block's logits again, except the last one's.

    A summed loss has one gradient for all tokens. So there each block is differentiated at once,
    and the backward pass only scales the result. Not in float16, which needs its loss scale first.
    """

    @staticmethod
    def forward(ctx: Any, job: _Job, rows: torch.Tensor, *parameters: torch.Tensor) -> Any:
        local, parts, early, results = locals_of(parameters), [], None, None
        if job.learns and not job.scoring and len(job.blocks) > 1 and rows.dtype != torch.float16:
            early = _Gradients(job, rows, local)
        with holding_weights():
            for block in job.blocks:
                results = logits = None  # Before the next are allocated.
                results = job.forward(block, rows, local)
                if job.scoring:
                    _, logits, first = job.columns(block, results[0])
                    parts.append(job.scoring.measure(logits, job.labels[block.all], first))
                else:
                    parts.append(results[1][0, 0])
                if early:
                    early.add(block, rows, local, results, torch.ones_like(results[1]))
        ctx.job, ctx.early, ctx.last = job, early, None if early or not job.learns else results
        ctx.parameters, ctx.versions = parameters, [each._version for each in parameters]
        ctx.set_materialize_grads(False)
        if not job.scoring:
            ctx.save_for_backward(rows)
            return (torch.stack(parts).sum(),)
        scores = job.combine(job.scoring, torch.cat(parts, 1))
        ctx.save_for_backward(rows, scores)
        ctx.mark_non_differentiable(scores)
        return scores[:, Score.LOG_PROBS].clone(), scores[:, Score.ENTROPY].clone(), scores

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        job, parameters = ctx.job, ctx.parameters
        if torch.is_grad_enabled():
            raise ArgumentError("tpo has no second derivatives; leave out create_graph")
        if ctx.versions != [each._version for each in parameters]:
            raise ArgumentError(
                "a parameter was changed in place between a call and its backward pass"
            )
        rows, *scores = ctx.saved_tensors
        first, *others = map(whole_of, given)
        if first is None:
            first = rows.new_zeros(len(job.labels) if scores else (), dtype=torch.float32)
        # Both are used up, so a second backward pass computes everything again.
        gradients, results, ctx.early, ctx.last = ctx.early, ctx.last, None, None
        if gradients:
            gradients.scale(first)
            return None, *gradients.finish(parameters)
        local = locals_of(parameters)
        gradients = _Gradients(job, rows, local)
        with holding_weights():
            for block in reversed(job.blocks):
                results = results or job.forward(block, rows, local)
                if job.scoring:
                    gradient = _of_logits(job, block, results[0], scores[0], first, others[0])
                else:
                    gradient = first.expand(1, 2)
                gradients.add(block, rows, local, results, gradient)
                results = None  # Before the next are allocated.
                del gradient
        return None, *gradients.finish(parameters)


def _of_logits(
    job: Any,
    block: Block,
    local: torch.Tensor,
    scores: torch.Tensor,
    of_log_probs: torch.Tensor,
    of_entropy: torch.Tensor | None,
) -> torch.Tensor:
    split, logits, first = job.columns(block, local)
    is_needed = job.variant.signature.outputs[0].is_read_by_backward
    out = torch.empty_like(logits) if is_needed else logits
    gradients = of_log_probs[block.all], None if of_entropy is None else of_entropy[block.all]
    job.scoring.differentiate(
        logits, job.labels[block.all], first, scores[block.all], gradients, out
    )
    result: torch.Tensor = out if split.dimension == 1 else split.own(out, job.variant.group.rank)
    return result
