"""The example inputs of `tpo.shard` and `tpo.export`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from tpo.errors import ArgumentError

#: A tensor, a tuple of arguments, or a dictionary of keywords.
Examples = torch.Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any]


def split_examples(model: nn.Module, examples: Examples | None, device: torch.device) -> Any:
    """As arguments and keywords."""
    if examples is None:
        if getattr(model, "main_input_name", None) != "input_ids":
            raise ArgumentError(
                f"tpo must see what {type(model).__name__} passes to its blocks; give "
                "example_inputs, a tuple of arguments or a dictionary of keywords"
            )
        examples = {"input_ids": torch.full((2, 7), 3, device="cpu")}
    if isinstance(examples, Mapping):
        both: Any = (), dict(examples)
    else:
        both = tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}
    return tree_map_only(torch.Tensor, lambda each: each.to(device), both)
