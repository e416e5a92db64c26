#!/usr/bin/env python3
"""A layer that tpo compiles from its code, against torch.compile, forward and backward, on one GPU.

The model has two layers of full attention, where PyTorch needs no mask, and a vocabulary of 256.
"""

import argparse
import functools
from typing import Any

import torch
import transformers
from pytorch_step import measure

import tpo

LAYERS = 2
#: From the config.json of google/gemma-3-27b-it and of allenai/Olmo-3-1125-32B.
SIZES = {
    "gemma3_text": {
        "hidden_size": 5376,
        "intermediate_size": 21504,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
        "head_dim": 128,
        "query_pre_attn_scalar": 168,
    },
    "olmo3": {
        "hidden_size": 5120,
        "intermediate_size": 27648,
        "num_attention_heads": 40,
        "num_key_value_heads": 8,
    },
}


def step(model: Any, ids: torch.Tensor) -> None:
    model(ids, labels=ids, use_cache=False).loss.backward()
    model.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=SIZES)
    parser.add_argument("--tokens", type=int, nargs="+", default=[4096])
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("error: this benchmark needs a GPU")
    config = transformers.AutoConfig.for_model(
        arguments.family,
        **SIZES[arguments.family],
        num_hidden_layers=LAYERS,
        layer_types=["full_attention"] * LAYERS,
        vocab_size=256,
        eos_token_id=1,
    )
    with torch.device("cuda"):
        original = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    group = tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]))
    model = tpo.shard(original, group, max_tokens=max(arguments.tokens))
    for layer in original.model.layers:
        layer.compile(dynamic=False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; measured, ms a layer\n")
    print("| Family | Tokens | torch.compile | tpo.shard |\n|---|--:|--:|--:|")
    is_slower = False
    for tokens in arguments.tokens:
        ids = torch.randint(256, (1, tokens))
        steps: list[Any] = [functools.partial(step, original, ids.cuda())]
        steps.append(functools.partial(step, model, ids))
        theirs, ours = (each[1] / LAYERS for each in measure(steps, arguments.rounds))
        print(f"| {arguments.family} | {tokens:,} | {theirs:.2f} | {ours:.2f} |", flush=True)
        is_slower |= ours > theirs
    if is_slower:
        raise SystemExit("\nmissed: the target is to be no slower")


if __name__ == "__main__":
    main()
