"""A Hugging Face causal language model whose forward pass runs as plans, sharded over a group."""

from tpo.causal_lm._model import ShardedCausalLM
from tpo.causal_lm._shard import shard

__all__ = ["ShardedCausalLM", "shard"]
