#!/usr/bin/env python3
"""What tpo.shard's import, checks and DTensors add to a training step of Qwen3-0.6B, on one GPU.

The baseline runs the plan of the model's config on plain tensors and prepared token ids, and checks
nothing.
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import tpo

TARGET = 0.02
#: From the model's config.json.
QWEN3_0_6B = {
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
Step = Callable[[], object]


def make_steps(family: str, tokens: int) -> dict[str, list[Step]]:
    """The baseline's and the sharded model's, without and with an optimizer."""
    config = transformers.AutoConfig.for_model(family, **QWEN3_0_6B)
    with torch.device("cuda"):
        original = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    group = tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]))
    model, ids = tpo.shard(original, group, max_tokens=tokens).train(), torch.arange(tokens)

    # They share the model's memory, in which the weights of one GEMM lie side by side.
    plain = {
        name: torch.nn.Parameter(each.to_local().detach())
        for name, each in model.named_parameters()
    }
    description = json.loads(config.to_json_string(use_diff=False))
    function = tpo.Function.of(description, group, list(plain), max_tokens=tokens)
    inputs, weights = [ids.int().cuda(), ids.roll(-1).int().cuda()], list(plain.values())

    def bare_loss() -> torch.Tensor:
        return function(inputs, weights, torch.bfloat16, [tokens])[-1][0, 0] / tokens

    def steps_of(loss: Callable[[], Any], parameters: list[Any]) -> tuple[Step, Step]:
        optimizer = torch.optim.AdamW(parameters, 1e-6, fused=True)
        return (
            lambda: (loss().backward(), optimizer.zero_grad()),
            lambda: (loss().backward(), optimizer.step(), optimizer.zero_grad()),
        )

    bare = steps_of(bare_loss, weights)
    ours = steps_of(lambda: model(ids, labels=ids).loss, list(model.parameters()))
    return {"forward and backward": [bare[0], ours[0]], "with fused AdamW": [bare[1], ours[1]]}


def measure(steps: list[Step], rounds: int) -> list[tuple[float, float]]:
    """For each, the median ms to enqueue it on an idle GPU, and until the GPU has finished it."""
    samples: list[list[tuple[float, float]]] = [[] for _ in steps]
    for _ in range(rounds):
        for index in random.sample(range(len(steps)), len(steps)):
            torch.cuda.synchronize()
            start = time.perf_counter()
            steps[index]()
            enqueued = time.perf_counter()
            torch.cuda.synchronize()
            samples[index].append((enqueued - start, time.perf_counter() - start))
    return [
        (1e3 * statistics.median(a for a, _ in each), 1e3 * statistics.median(b for _, b in each))
        for each in samples
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", default="qwen3", help="another model_type, at these sizes")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("error: this benchmark needs a GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; measured, in ms\n")
    print("| Step | Baseline: host | Baseline: done | tpo.shard: host | tpo.shard: done | Added |")
    print("|---|--:|--:|--:|--:|--:|")
    worst = 0.0
    for name, steps in make_steps(arguments.family, arguments.tokens).items():
        bare, ours = measure(steps, arguments.rounds)
        worst = max(worst, added := ours[1] / bare[1] - 1)
        print(f"| {name} | {' | '.join(f'{each:.2f}' for each in bare + ours)} | {added:.1%} |")
    if worst >= TARGET:
        raise SystemExit(f"\nmissed: the target is under {TARGET:.0%}")


if __name__ == "__main__":
    main()
