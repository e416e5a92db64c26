#!/usr/bin/env python3
"""How long Llama-3-70B takes from its code to a training plan for 8 ranks, with no weights loaded.

It runs in two processes, which share a cache that starts empty. Neither counts Python's imports.
"""

import multiprocessing
import os
import tempfile
import time

import torch
import transformers

from tpo import compile as compile_graph
from tpo import export

TARGETS_S = {"cold": 20, "from the cache": 2}
#: From the model's config.json.
LLAMA_3_70B = {
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "rope_theta": 500000.0,
}


def measure() -> tuple[float, float]:
    """Seconds to import, and to compile."""
    config = transformers.LlamaConfig(**LLAMA_3_70B)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    start = time.perf_counter()
    graph = export(model, tp=8, loss=True)
    imported = time.perf_counter()
    compile_graph(graph, tp=8, mode="train", max_tokens=16384, recompute="full")
    return imported - start, time.perf_counter() - imported


def main() -> None:
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TPO_CACHE_DIR"] = folder
        for name, target in TARGETS_S.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                importing, compiling = pool.apply(measure)
            print(f"{name}: {importing:.2f} s to import, {compiling:.2f} s to compile (measured)")
            missed += [f"under {target} s {name}"] * (importing + compiling >= target)
    if missed:
        raise SystemExit(f"missed: the target is {' and '.join(missed)}")


if __name__ == "__main__":
    main()
