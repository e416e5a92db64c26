"""Code that stays PyTorch's: a custom call inside the plan, or a side input computed before it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from tpo._import.lower import carried, probing
from tpo._import.lower.ir import slots
from tpo._import.lower.rows import CASTS, SPLITS, VIEWS
from tpo._import.nodes import Node, Place, Reads, Run
from tpo.custom_call import CustomCall

#: Costs are counted for a sequence of this many tokens.
COSTED_TOKENS = 64


def to_rows(value: torch.Tensor, node: Node, tokens: int) -> torch.Tensor:
    """A value with no tokens is each token's row."""
    if node.token_dimension is None:
        return value.reshape(1, -1).expand(tokens, -1)
    return value.movedim(node.token_dimension, 0).reshape(tokens, -1)


def _from_rows(rows: torch.Tensor, node: Node, share: int) -> torch.Tensor:
    """`rows` has one of `share` parts of the node's columns."""
    sizes = list(node.row_shape)
    if share > 1:
        sizes[next(index for index, size in enumerate(sizes) if size > 1)] //= share
    if node.token_dimension is None:
        return rows[0].reshape(sizes)
    return rows.reshape(len(rows), *sizes).movedim(0, node.token_dimension)


@dataclass(frozen=True, eq=False)
class Call:
    """The target of a `tpo.custom_call`."""

    target: str
    code: probing.Code
    mixes_tokens: bool
    split: probing.Split | None
    flops_per_row: int
    bytes_per_row: int

    @classmethod
    def of(cls, target: str, code: probing.Code, ranks: int) -> Call:
        run = Run(COSTED_TOKENS)
        with FlopCounterMode(display=False) as counter:
            values = run.evaluate(code.nodes, code.sample(run))
        # Each result is written, and read again.
        elements = sum(
            each.numel()
            for node in _working(code)
            for each in tree_leaves(values[node])
            if isinstance(each, torch.Tensor)
        )
        size = (code.output.dtype or torch.float32).itemsize
        mixes = probing.mixes_tokens(code)
        activations = [each for each in code.inputs if Reads.ROWS in each.reads]
        split = None
        if ranks > 1 and not (mixes and len(activations) < len(code.inputs)):
            split = probing.find_split(code, activations, ranks)
        costs = counter.get_total_flops() // run.tokens, 2 * size * elements // run.tokens
        return cls(target, code, mixes, split, *costs)

    @property
    def place(self) -> Place:
        return (_working(self.code) or [self.code.output])[-1].place

    @property
    def operators(self) -> tuple[str, ...]:
        ops = [each for each in _working(self.code) if each.op is not operator.getitem]
        names = [e.name or getattr(e.op, "__name__", type(e.op).__name__.lower()) for e in ops]
        return tuple(dict.fromkeys(names)) or ("copy",)

    @property
    def form(self) -> str:
        """For a `Value`, whose operands are the inputs and then the parameters."""
        inputs, weights = self.code.inputs, ["replicated"] * len(self.code.parameters)
        wholes = ["replicated"] if self.mixes_tokens else ["split<0>", "replicated"]
        signatures = [([each] * len(inputs), each) for each in wholes]
        extras = ["mixes_tokens"] * self.mixes_tokens
        if self.split:
            layouts = ["split<1>" if each in self.split.inputs else "replicated" for each in inputs]
            signatures.insert(0, (layouts, "split<1>"))
        rule = [f"({', '.join(ins + weights)}) -> {out}" for ins, out in signatures] + extras
        count = len(inputs) + len(weights)
        return (
            f'tpo.custom_call "{self.target}"({slots(count)}) {{{{rule = #tpo.sharding_rule<'
            f"{', '.join(rule)}>, flops_per_row = {self.flops_per_row}, bytes_per_row = "
            f"{self.bytes_per_row}}}}} : ({slots(count, 't[{}]')}) -> {{r}}"
        )

    def __call__(self, call: CustomCall, *operands: torch.Tensor) -> torch.Tensor:
        inputs, first = operands[: len(self.code.inputs)], operands[0]
        rank = self._find_rank(call, inputs)
        lengths = call.batch.lengths if call.batch else [len(first)]
        if self.mixes_tokens and first.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(f"{self.place} runs on each sequence, so no CUDA graph can hold it")
        sequences = zip(*(each.split(list(lengths)) for each in inputs), strict=True)
        samples = carried.current() if self.code.carried else itertools.repeat({})
        results = [
            self._run(sequence, operands[len(inputs) :], sample, rank)
            for sequence, sample in zip(sequences, samples, strict=False)
            if len(sequence[0])
        ]
        if not results:
            width = math.prod(self.code.output.row_shape)
            results = [first.new_zeros(0, width // self._share(rank))]
        result = torch.cat(results) if len(results) > 1 else results[0]
        if first.requires_grad and not result.requires_grad:  # Its gradient is zero.
            return result + first[:0].sum()
        return result

    def _share(self, rank: int | None) -> int:
        return self.split.ranks if self.split and rank is not None else 1

    def _find_rank(self, call: CustomCall, inputs: Sequence[torch.Tensor]) -> int | None:
        """None if the plan has chosen whole features."""
        for node, rows, (_, column) in zip(self.code.inputs, inputs, call.offsets, strict=False):
            if (width := math.prod(node.row_shape)) != rows.size(1):
                if width != rows.size(1) * self._share(0):
                    raise RuntimeError(f"{self.place} was given an uneven share of its heads")
                return column // rows.size(1)
        return None

    def _run(
        self,
        inputs: Sequence[torch.Tensor],
        weights: Sequence[torch.Tensor],
        sample: Mapping[str, torch.Tensor],
        rank: int | None,
    ) -> torch.Tensor:
        first, code = inputs[0], self.code
        run = Run(len(first), first.device, widens=first.dtype is torch.float32)
        given = {
            node: _from_rows(rows, node, math.prod(node.row_shape) // rows.size(1))
            for node, rows in zip(code.inputs, inputs, strict=True)
        }
        given |= {e: w.reshape(e.row_shape) for e, w in zip(code.parameters, weights, strict=True)}
        given |= {each: sample[each.op.name] for each in code.carried}
        given = {node: e.to(run.device, run.type_for(node.dtype)) for node, e in given.items()}
        if self.split and rank is not None:
            result = self.split.evaluate(code, run, given, rank)
        else:
            result = run.evaluate(code.nodes, given)[code.output]
        return to_rows(result, code.output, run.tokens).to(first.dtype)


def _working(code: probing.Code) -> list[Node]:
    idle = CASTS | VIEWS | SPLITS
    return [
        each
        for each in code.nodes
        if Reads.ROWS in each.reads and each not in code.inputs and each.name not in idle
    ]


@dataclass(frozen=True, eq=False)
class Side:
    """An input of the plan that follows from a call's other arguments, such as its positions."""

    #: Its inputs are those arguments.
    code: probing.Code
    #: For each parameter, as in `Weight.source`.
    sources: tuple[str, ...]

    @property
    def width(self) -> int:
        return math.prod(self.code.output.row_shape)

    def rows(
        self, run: Run, arguments: Mapping[str, Any], parameters: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """For one sequence."""
        code = self.code
        given = {each: arguments[each.op.name] for each in code.inputs}
        given |= dict(zip(code.parameters, parameters, strict=True))
        given = {node: e.to(run.device, run.type_for(node.dtype)) for node, e in given.items()}
        with torch.autocast(run.device.type, enabled=False):
            return to_rows(run.evaluate(code.nodes, given)[code.output], code.output, run.tokens)
