"""A user's own model, whose forward pass runs as plans that are compiled from its code."""

from tpo.models._causal_lm import ShardedCausalLM
from tpo.models._export import export
from tpo.models._shard import shard
from tpo.models._sharded import ShardedModel

__all__ = ["ShardedCausalLM", "ShardedModel", "export", "shard"]
