"""Tensor parallelism that hides its communication, for any number of tokens.

A name is imported on first use, so the compiler works without PyTorch, and the programs start fast.
"""

import importlib
from typing import TYPE_CHECKING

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

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "_cache": ("cache_folder",),
    "batch": ("Batch", "even_shards"),
    "plan": ("AttentionInfo", "Part", "Plan", "Rows", "Signature", "TensorInfo"),
    "compiler": ("Graph", "compile"),
    "attention": ("Attention",),
    "custom_call": ("CustomCall", "register_target"),
    "executable": ("Executable", "Weights"),
    "group": ("Group", "Link", "Ranks"),
    "function": ("Function",),
    "module": ("CallReport", "ShardedModule"),
    "state": ("full_state_dict", "load_checkpoint", "load_full_state_dict"),
    "clipping": ("clip_grad_norm_",),
    "nn": (),
    "trainer": ("Trainer", "TrainerMixin"),
    "models": ("ShardedCausalLM", "ShardedModel", "export", "shard"),
    "reporting": ("Choice", "Report", "report"),
}

if TYPE_CHECKING:
    from tpo import nn
    from tpo._cache import cache_folder
    from tpo.attention import Attention
    from tpo.batch import Batch, even_shards
    from tpo.clipping import clip_grad_norm_
    from tpo.compiler import Graph, compile
    from tpo.custom_call import CustomCall, register_target
    from tpo.executable import Executable, Weights
    from tpo.function import Function
    from tpo.group import Group, Link, Ranks
    from tpo.models import ShardedCausalLM, ShardedModel, export, shard
    from tpo.module import CallReport, ShardedModule
    from tpo.plan import AttentionInfo, Part, Plan, Rows, Signature, TensorInfo
    from tpo.reporting import Choice, Report, report
    from tpo.state import full_state_dict, load_checkpoint, load_full_state_dict
    from tpo.trainer import Trainer, TrainerMixin
else:

    def __getattr__(name: str) -> object:
        if name in _NAMES_BY_MODULE:
            return importlib.import_module(f"tpo.{name}")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"tpo.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'tpo' has no attribute {name!r}")


__all__ = [
    "ArgumentError",
    "Attention",
    "AttentionInfo",
    "Batch",
    "CallReport",
    "Choice",
    "CompileError",
    "CustomCall",
    "DeviceError",
    "Error",
    "Executable",
    "Function",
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
    "Report",
    "Rows",
    "ShardedCausalLM",
    "ShardedModel",
    "ShardedModule",
    "Signature",
    "TensorInfo",
    "Trainer",
    "TrainerMixin",
    "UnsupportedError",
    "Weights",
    "cache_folder",
    "clip_grad_norm_",
    "compile",
    "even_shards",
    "export",
    "full_state_dict",
    "load_checkpoint",
    "load_full_state_dict",
    "nn",
    "register_target",
    "report",
    "shard",
]
