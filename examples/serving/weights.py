"""The engine's own weights, named and laid out as vLLM has them, and how it lends them to tpo."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

import tpo

Parameters = dict[str, torch.Tensor]


def merged_name(name: str) -> str:
    """The engine's tensor that holds a checkpoint's tensor, or one of tpo's parts of it."""
    name = re.sub(r"\b[qkv]_proj\b", "qkv_proj", name)
    name = re.sub(r"\b(gate|up)_proj\b", "gate_up_proj", name)
    return re.sub(r"\.(query|key|value|gate|up)\.", ".", name)


def shard_model(model: Any, rank: int, ranks: int, device: torch.device) -> Parameters:
    """One rank's share of a transformers model. It asks tpo nothing, as vLLM's loader would not."""
    heads = model.config.num_attention_heads
    key_heads = getattr(model.config, "num_key_value_heads", heads)
    copies = max(1, ranks // key_heads)

    def share(tensor: torch.Tensor, dim: int = 0) -> torch.Tensor:
        return tensor.tensor_split(ranks, dim)[rank]

    def share_of_keys(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.tensor_split(ranks // copies)[rank // copies]

    # A module lists Q before K and V, and gate before up.
    stacks: dict[str, list[torch.Tensor]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        tensor, layer = parameter.detach(), name.split(".")[-2]
        if layer in ("c_attn", "c_fc", "c_proj"):  # GPT-2 stores these as [input, output].
            tensor = tensor.t()
        if layer in ("c_attn", "qkv_proj"):
            size = len(tensor) // (heads + 2 * key_heads)
            query, key, value = tensor.split([count * size for count in (heads, *[key_heads] * 2)])
            pieces = [share(query), share_of_keys(key), share_of_keys(value)]
        elif layer == "gate_up_proj":
            pieces = [share(half) for half in tensor.chunk(2)]
        elif layer in ("k_proj", "v_proj"):
            pieces = [share_of_keys(tensor)]
        elif layer in ("q_proj", "gate_proj", "up_proj", "c_fc", "embed_tokens", "wte", "lm_head"):
            pieces = [share(tensor)]
        elif layer in ("o_proj", "down_proj", "c_proj") and tensor.dim() == 2:
            pieces = [share(tensor, dim=1)]
        else:
            pieces = [tensor]
        stacks[merged_name(name)] += pieces
    return {name: torch.cat(pieces).contiguous().to(device) for name, pieces in stacks.items()}


def lend(executable: tpo.Executable, parameters: Mapping[str, torch.Tensor]) -> tpo.Weights:
    """Nothing is copied: tpo checks each shape, and keeps the address."""
    infos = executable.signature.weights
    return executable.bind([parameters[merged_name(info.parts[0].name)] for info in infos])
