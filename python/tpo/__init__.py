"""Tensor parallelism that hides its communication, for any number of tokens.

What needs PyTorch imports it on first use, so the compiler works without it.
"""

import importlib
from typing import TYPE_CHECKING

from tpo._cache import cache_folder
from tpo.batch import Batch, even_shards
from tpo.compiler import Graph, compile
from tpo.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    Error,
    GroupError,
    MismatchError,
    OutOfMemoryError,
    PeerError,
    PlanError,
    UnsupportedError,
)
from tpo.plan import Part, Plan, Rows, Signature, TensorInfo

__version__ = "0.1.0"

_NEEDS_TORCH = {
    "executable": ("Attention", "Executable", "Weights"),
    "group": ("Group", "Link", "Ranks"),
}

if TYPE_CHECKING:
    from tpo.executable import Attention, Executable, Weights
    from tpo.group import Group, Link, Ranks
else:

    def __getattr__(name: str) -> object:
        for module, names in _NEEDS_TORCH.items():
            if name in names:
                return getattr(importlib.import_module(f"tpo.{module}"), name)
        raise AttributeError(f"module 'tpo' has no attribute {name!r}")


__all__ = [
    "ArgumentError",
    "Attention",
    "Batch",
    "CompileError",
    "DeviceError",
    "Error",
    "Executable",
    "Graph",
    "Group",
    "GroupError",
    "Link",
    "MismatchError",
    "OutOfMemoryError",
    "Part",
    "PeerError",
    "Plan",
    "PlanError",
    "Ranks",
    "Rows",
    "Signature",
    "TensorInfo",
    "UnsupportedError",
    "Weights",
    "cache_folder",
    "compile",
    "even_shards",
]
