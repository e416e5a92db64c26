"""Finds by running it whether code mixes tokens, and how it runs on one rank's heads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from tpo._import.nodes import Node, Reads, Run, Size, is_close, random_like

#: By an argument's place among all of a node's: the dimension of which a rank takes its share. For
#: an integer, any number says that it is divided.
Edits = Mapping[int, int]
_MOST_TRIALS = 400


@dataclass(frozen=True)
class Code:
    """Operators that compute `nodes[-1]` from `inputs` and `parameters`."""

    nodes: Sequence[Node]
    inputs: Sequence[Node]
    parameters: Sequence[Node]
    #: The trace's inputs that it reads as they were given.
    carried: Sequence[Node] = ()

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    def sample(self, run: Run) -> dict[Node, Any]:
        generator = torch.Generator().manual_seed(0)
        operands = *self.inputs, *self.parameters, *self.carried
        return {each: random_like(each, run, generator) for each in operands}


@dataclass(frozen=True)
class Split:
    ranks: int
    #: The inputs of which a rank has only its share.
    inputs: frozenset[Node]
    edits: Mapping[Node, Edits]

    def evaluate(self, code: Code, run: Run, given: Mapping[Node, Any], rank: int) -> torch.Tensor:
        values = dict(given)
        for node in code.nodes:
            if node not in values:
                arguments = run.arguments(node, values)
                if edits := self.edits.get(node):
                    arguments = _edit(arguments, edits, rank, self.ranks)
                values[node] = run.call(node, *arguments)
        result: torch.Tensor = values[code.output]
        return result


def leading_dimension(node: Node) -> int:
    """The one that a split of its columns cuts."""
    sizes = enumerate(node.shape or ())
    return next((index for index, size in sizes if isinstance(size, int) and size > 1), -1)


def mixes_tokens(code: Code) -> bool:
    """Sizes such as `tokens - 128` may hide from a short probe, so any of them counts."""
    if code.carried or any(each.token_dimension is None for each in code.inputs):
        return True
    for node in code.nodes:
        if node.reads & (Reads.ROWS | Reads.LENGTH) and not _has_rows(node):
            return True
    return not _holds_in_blocks(code)


def _has_rows(node: Node) -> bool:
    """A leaf never does, since nothing is known of its code."""
    if node.shape is None:
        return bool(node.name)
    free = [size for size in node.shape if not isinstance(size, int)]
    is_rowlike = len(free) == 1 and isinstance(free[0], Size) and free[0].is_proportional
    return is_rowlike and bool(node.reads & (Reads.ROWS | Reads.GIVEN))


@torch.enable_grad()
def _holds_in_blocks(code: Code) -> bool:
    given, parts = code.sample(Run(7)), []
    leaves = [each.requires_grad_() for each in given.values() if each.is_floating_point()]
    for start, count in ((0, 3), (3, 4)):
        rows = {e: given[e].narrow(e.token_dimension or 0, start, count) for e in code.inputs}
        parts.append(Run(count).evaluate(code.nodes, given | rows)[code.output])
    whole = Run(7).evaluate(code.nodes, given)[code.output]
    return _agree(torch.cat(parts, code.output.token_dimension or 0), whole, leaves)


def find_split(code: Code, inputs: Sequence[Node], ranks: int) -> Split | None:
    """Edits each operator's sizes and whole operands until it gives a share of its whole result."""
    ends = [(each, leading_dimension(each)) for each in (*inputs, code.output)]
    if not inputs or any(at < 0 or Run(1).sizes(e.shape)[at] % ranks for e, at in ends):
        return None
    first, second = [Run(each) for each in (7, 11, 13, 17) if ranks % each][:2]
    tried = sorted({0, 1, ranks - 1})
    whole = first.evaluate(code.nodes, code.sample(first))
    local = [whole | _shares(whole, inputs, rank, ranks) for rank in tried]
    edits: dict[Node, Edits] = {each: {} for each in inputs}
    for node in code.nodes:
        if node in code.inputs or not any(each in edits for each in node.inputs):
            continue
        if getattr(node.op, "branches", False):  # Each rank would decide by its own heads.
            return None
        arguments = [first.arguments(node, each) for each in local]
        for trial in itertools.islice(_trials(node, whole, edits, first, ranks), _MOST_TRIALS):
            if results := _try(node, first, whole[node], arguments, trial, tried, ranks):
                break
        else:
            return None
        edits[node] = trial
        for values, result in zip(local, results, strict=True):
            values[node] = result
    split = Split(ranks, frozenset(inputs), edits)
    try:
        return split if _holds_with_gradients(code, split, second) else None
    except Exception:
        return None


@torch.enable_grad()
def _holds_with_gradients(code: Code, split: Split, run: Run) -> bool:
    """At another length, and on all ranks. Equal values may yet have other gradients."""
    given, ranks = code.sample(run), split.ranks
    leaves = [each.requires_grad_() for each in given.values() if each.is_floating_point()]
    whole = run.evaluate(code.nodes, given)[code.output]
    parts = [
        split.evaluate(code, run, given | _shares(given, list(split.inputs), rank, ranks), rank)
        for rank in range(ranks)
    ]
    return _agree(torch.cat(parts, leading_dimension(code.output)), whole, leaves)


def _agree(actual: torch.Tensor, expected: torch.Tensor, leaves: list[torch.Tensor]) -> bool:
    if not is_close(actual.detach(), expected.detach()):
        return False
    if not expected.requires_grad:
        return True
    weights = torch.randn(expected.shape, generator=torch.Generator().manual_seed(1))
    ours, theirs = (
        torch.autograd.grad(each, leaves, weights.to(each), materialize_grads=True)
        for each in (actual, expected)
    )
    return all((a - b).norm() <= 1e-3 * b.norm() + 1e-5 for a, b in zip(ours, theirs, strict=True))


def _shares(whole: Mapping[Node, Any], nodes: Sequence[Node], rank: int, ranks: int) -> Any:
    return {each: whole[each].chunk(ranks, leading_dimension(each))[rank] for each in nodes}


def _trials(
    node: Node, whole: Mapping[Node, Any], split: Mapping[Node, Edits], run: Run, ranks: int
) -> Iterator[Edits]:
    """At most one integer is divided."""
    flat: list[Any] = []
    map_aggregate((node.args, node.kwargs), flat.append)
    numbers: list[Any] = [None]
    tensors = []
    for place, each in enumerate(flat):
        value = each.at(run.tokens) if isinstance(each, Size) else each
        if type(value) is int and value > 1 and value % ranks == 0:
            numbers.append((place, 0))
        elif isinstance(each, Node) and each not in split and torch.is_tensor(whole[each]):
            sizes = enumerate(whole[each].shape)
            tensors.append([None, *((place, at) for at, size in sizes if size % ranks == 0)])
    for choice in itertools.product(*tensors, numbers):
        yield dict(filter(None, choice))


def _edit(arguments: Any, edits: Edits, rank: int, ranks: int) -> Any:
    places = itertools.count()

    def edit(value: Any) -> Any:
        if (dimension := edits.get(next(places))) is None:
            return value
        return value // ranks if isinstance(value, int) else value.chunk(ranks, dimension)[rank]

    return map_aggregate(arguments, edit)


def _try(
    node: Node, run: Run, whole: Any, arguments: Any, edits: Edits, tried: list[int], ranks: int
) -> list[Any] | None:
    """Each tried rank's result, if it is that rank's share."""
    results = []
    for rank, each in zip(tried, arguments, strict=True):
        try:
            results.append(run.call(node, *_edit(each, edits, rank, ranks)))
        except Exception:
            return None
        parts, wholes = tree_leaves(results[-1]), tree_leaves(whole)
        if len(parts) != len(wholes):
            return None
        if not all(_is_share(*pair, rank, ranks, run) for pair in zip(parts, wholes, strict=True)):
            return None
    return results


def _is_share(part: object, whole: object, rank: int, ranks: int, run: Run) -> bool:
    """Heads may be merged with the tokens, as after `reshape(-1, head_size)`."""
    if not isinstance(part, torch.Tensor) or not isinstance(whole, torch.Tensor):
        return False
    if part.dim() != whole.dim() or part.numel() * ranks != whole.numel():
        return False
    return any(
        is_close(
            part, whole.unflatten(at, (outer, ranks, -1)).select(at + 1, rank).flatten(at, at + 1)
        )
        for at, size in enumerate(whole.shape)
        for outer in (1, run.tokens)
        if size == part.size(at) * ranks and size % (outer * ranks) == 0
    )
