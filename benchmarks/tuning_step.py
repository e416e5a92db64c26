#!/usr/bin/env python3
"""A training step of Qwen3-8B, cut to 8 layers, on one GPU: tpo.shard against transformers.

The peer has compiled layers, and a loss that takes a block of rows at a time. A second peer also
compiles that loss. Times are medians of a forward and a backward pass in bfloat16. Memory is the
peak of PyTorch's allocator, weights and gradients included, plus what tpo's executables allocate.
"""

import argparse
import functools
import gc
import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint

import tpo
from pytorch_step import measure

#: From the model's config.json.
QWEN3_8B = {
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": False,
}
LAYERS = 8
#: Sequences, and the tokens of each.
BATCHES = ((1, 2048), (4, 4096))
PEER_BLOCK_TOKENS = 2048


def block_loss(hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy((hidden @ weight.T).float(), labels, reduction="sum")


def chunked_loss(block_loss: Any, model: Any, ids: torch.Tensor) -> torch.Tensor:
    hidden = model.model(ids, use_cache=False).last_hidden_state.flatten(0, 1)
    labels = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=-100).flatten()
    blocks = list(
        zip(hidden.split(PEER_BLOCK_TOKENS), labels.split(PEER_BLOCK_TOKENS), strict=True)
    )
    # The last block's logits are needed first, so they are kept.
    again = functools.partial(checkpoint, block_loss, use_reentrant=False)
    losses = [again(rows, model.lm_head.weight, targets) for rows, targets in blocks[:-1]]
    losses.append(block_loss(blocks[-1][0], model.lm_head.weight, blocks[-1][1]))
    return torch.stack(losses).sum() / ids[:, 1:].numel()


peer_loss = functools.partial(chunked_loss, block_loss)
compiled_peer_loss = functools.partial(chunked_loss, torch.compile(block_loss, dynamic=False))


def loss_of(model: Any, ids: torch.Tensor) -> Any:
    return model(ids, labels=ids).loss


def policy_loss(model: Any, ids: torch.Tensor) -> Any:
    output = model(ids, labels=ids, return_log_probs=True)
    return -(output.log_probs + 0.01 * output.entropy).mean()


def step(loss: Callable[..., torch.Tensor], model: Any, ids: torch.Tensor) -> None:
    loss(model, ids).backward()
    model.zero_grad()


def peak_gib(run: functools.partial[None]) -> float:
    """As if the step's model were alone on the GPU."""
    model = run.args[1]
    run()
    gc.collect()
    others = torch.cuda.memory_allocated() - sum(each.nbytes for each in model.parameters())
    torch.cuda.reset_peak_memory_stats()
    run()
    own = 0
    if isinstance(model, tpo.ShardedModel):
        own = sum(
            tpo.Executable.of(each, model.group).device_bytes for each in model.current_plans()
        )
    return float(torch.cuda.max_memory_allocated() - others + own) / 2**30


def make_model(layers: int) -> Any:
    config = transformers.AutoConfig.for_model("qwen3", **QWEN3_8B, num_hidden_layers=layers)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()


def compile_layers(model: Any) -> Any:
    for layer in model.model.layers:
        layer.compile(dynamic=False)
    return model


def fill_compiler_cache(index: int) -> None:
    """For the layers at one of the batches, or after those, for the loss."""
    model = make_model(1)
    if index < len(BATCHES):
        ids = torch.zeros(BATCHES[index], dtype=torch.long, device="cuda")
        compile_layers(model).model(ids, use_cache=False).last_hidden_state.sum().backward()
    else:
        step(compiled_peer_loss, model, torch.zeros(BATCHES[-1], dtype=torch.long, device="cuda"))


def measure_rows(rounds: int) -> list[dict[str, Any]]:
    # torch.compile would take most of the time, one graph after the other.
    command = [sys.executable, __file__, "--compile"]
    helpers = [subprocess.Popen([*command, str(index)]) for index in range(len(BATCHES) + 1)]
    original, group = make_model(LAYERS), tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]))
    model = tpo.shard(original, group, max_tokens=max(a * b for a, b in BATCHES))
    compile_layers(original)
    batches = [torch.randint(original.config.vocab_size, shape) for shape in BATCHES]
    for loss in (loss_of, policy_loss):
        step(loss, model, batches[0])
    for helper in helpers:
        helper.wait()
    rows = []
    for ids in batches:
        steps: dict[str, Any] = {
            "tpo": functools.partial(step, loss_of, model, ids),
            "log_probs": functools.partial(step, policy_loss, model, ids),
            "pytorch": functools.partial(step, peer_loss, original, ids.cuda()),
            "compiled_loss": functools.partial(step, compiled_peer_loss, original, ids.cuda()),
        }
        row = {"model": f"qwen3-8b, {LAYERS} layers", "tokens": ids.numel(), "sequences": len(ids)}
        row |= {f"{name}_gib": peak_gib(each) for name, each in steps.items()}
        times = measure(list(steps.values()), rounds)
        rows.append(row | {f"{name}_ms": each[1] for name, each in zip(steps, times, strict=True)})
        print(rows[-1], file=sys.stderr, flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--compile", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("error: this benchmark needs a GPU")
    if arguments.compile is None:
        print(json.dumps(measure_rows(arguments.rounds)))
    else:
        fill_compiler_cache(arguments.compile)


if __name__ == "__main__":
    main()
