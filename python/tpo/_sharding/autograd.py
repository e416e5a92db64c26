"""Reads autograd's graph."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def leaves_under(result: object) -> Iterator[torch.Tensor]:
    """The tensors that a backward pass from those in `result` would give a gradient."""
    nodes: list[Any] = [e.grad_fn for e in tree_leaves(result) if isinstance(e, torch.Tensor)]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes += [each for each, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
