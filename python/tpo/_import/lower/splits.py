"""Moves a split of channels up to the linear that makes them, so that each part splits by heads.

Linear attention and state-space layers convolve Q, K and V as one tensor, and part them afterwards.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from typing import Any

import torch
from torch.fx.node import map_aggregate

from tpo._import.lower.elementwise import is_elementwise
from tpo._import.lower.rows import CASTS, is_split_off
from tpo._import.nodes import Node, Run, ancestors


def push_splits(result: Node, stops: Any) -> Node:
    nodes = ancestors(result, stops)
    uses = Counter(each for node in nodes for each in node.inputs)
    new: dict[Node, Node] = {}
    for node in nodes:
        if stops(node):
            continue
        if is_split_off(node) and (chain := _chain_above(node.args[0], uses)):
            new[node] = _narrow_chain(node, chain, new)
        elif any(each in new for each in node.inputs):
            new[node] = _with_operands(node, new)
    return new.get(result, result)


def _chain_above(split: Node, uses: Counter[Node]) -> list[tuple[Node, int]]:
    """From a linear down to the split, each node with its dimension of channels. Empty unless there
    is a convolution of single channels among them."""
    node = split.inputs[0]
    if split.name not in ("split", "split_with_sizes", "chunk") or node.shape is None:
        return []
    chain, rank = [], len(node.shape)
    at = split.named["dim"] % rank
    while uses[node] == 1 and node.name and len(node.shape or ()) == rank:
        chain.append((node, at))
        named, size = node.named, (node.shape or ())[at]
        if node.name == "linear":
            has_convolution = any(each.name == "conv1d" for each, _ in chain)
            return chain[::-1] if at == rank - 1 and has_convolution else []
        if node.name == "transpose":
            first, second = named["dim0"] % rank, named["dim1"] % rank
            at = {first: second, second: first}.get(at, at)
        elif node.name == "conv1d":
            if at != 1 or named["groups"] != size or named["weight"].shape[1] != 1:
                return []
        elif node.name == "slice":
            if named["dim"] % rank == at:
                return []
        elif len(node.inputs) != 1 or not (node.name in CASTS or is_elementwise(node)):
            return []
        node = node.inputs[0]
    return []


def _narrow_chain(part: Node, chain: list[tuple[Node, int]], new: dict[Node, Node]) -> Node:
    split, (last, at) = part.args[0], chain[-1]
    run = Run(2)
    sizes = [e.size(at) for e in run.apply(split, {last: torch.empty(run.sizes(last.shape))})]
    start, stop = list(itertools.pairwise([0, *itertools.accumulate(sizes)]))[part.args[1]]

    def shaped(node: Node, at: int) -> Any:
        return tuple(stop - start if i == at else e for i, e in enumerate(node.shape or ()))

    def narrow(node: Node, at: int) -> Node:
        arguments = new.get(node, node), at, start, stop
        return Node(
            torch.ops.aten.slice.Tensor, arguments, {}, part.place, shaped(node, at), node.dtype
        )

    result = narrow(*chain[0])
    for node, at in chain[1:]:
        operands = {each: narrow(each, 0) for each in node.inputs[1:]} | {node.inputs[0]: result}
        result = dataclasses.replace(_with_operands(node, operands), shape=shaped(node, at))
        if node.name == "conv1d":
            named = result.named | {"groups": stop - start}
            result = dataclasses.replace(result, args=(), kwargs=named)
    return result


def _with_operands(node: Node, new: dict[Node, Node]) -> Node:
    def replace(each: Any) -> Any:
        return new.get(each, each) if isinstance(each, Node) else each

    args, kwargs = map_aggregate((node.args, node.kwargs), replace)
    return dataclasses.replace(node, args=tuple(args), kwargs=dict(kwargs))
