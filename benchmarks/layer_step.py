#!/usr/bin/env python3
"""A layer that tpo compiles from its code, against torch.compile, forward and backward, on one GPU.

The model has two layers of full attention, where PyTorch needs no mask, and a vocabulary of 256.
The plan alone adds to f32 gradients, as in an engine. tpo.shard writes bfloat16 ones.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers

import tpo
from pytorch_step import measure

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


def plan_step(model: Any, ids: torch.Tensor) -> Callable[[], object]:
    """Of the model's latest plan, on weights of the same spread."""
    executable = tpo.Executable.of(model.current_plans()[0], model.group)
    batch, signature = tpo.Batch([ids.size(1)] * len(ids)), executable.signature
    weights = [each.normal_(0, 0.02) for each in executable.allocate(signature.weights)]
    sums = [torch.zeros_like(each, dtype=torch.float32) for each in weights]
    inputs = [ids.flatten().int().cuda()] * 2
    scales = [each.fill_(1) for each in executable.allocate(signature.output_gradients, batch)]

    def run() -> object:
        outputs, saved = executable.forward(batch, inputs, weights)
        return executable.backward(batch, inputs, weights, outputs, saved, scales, sums)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=SIZES)
    parser.add_argument("--length", type=int, default=4096, help="of a sequence")
    parser.add_argument("--sequences", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--rounds", type=int, default=15)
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
    model = tpo.shard(original, group, max_tokens=max(arguments.sequences) * arguments.length)
    for layer in original.model.layers:
        layer.compile(dynamic=False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; measured, ms a layer\n")
    print("| Family | Tokens | torch.compile | The plan alone | tpo.shard |\n|---|--:|--:|--:|--:|")
    is_slower = False
    for count in arguments.sequences:
        ids = torch.randint(256, (count, arguments.length))
        step(model, ids)
        steps: list[Any] = [functools.partial(step, original, ids.cuda())]
        steps += [plan_step(model, ids), functools.partial(step, model, ids)]
        times = [each[1] / LAYERS for each in measure(steps, arguments.rounds)]
        cells = " | ".join(f"{each:.2f}" for each in times)
        print(f"| {arguments.family} | {ids.numel():,} | {cells} |", flush=True)
        is_slower |= times[1] > times[0]
    if is_slower:
        raise SystemExit("\nmissed: the target is a plan that is no slower")


if __name__ == "__main__":
    main()
