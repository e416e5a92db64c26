"""Answers prompts greedily, with a process for each rank:

torchrun --standalone --nproc-per-node 2 -m examples.serving openai-community/gpt2 "Once upon"
"""

import argparse
import json
import os
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers

import tpo

from .engine import DTYPES, Engine
from .scheduler import Limits, Request
from .weights import shard_model


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("examples.serving", description=__doc__)
    parser.add_argument("model", help="a checkpoint's folder, or its name on the Hugging Face Hub")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")
    parser.add_argument("--dtype", choices=DTYPES, help="default: f32 on the CPU, bf16 on a GPU")
    parser.add_argument("--eager", action="store_true", help="replay no CUDA graphs")
    parser.add_argument("--attention", type=Path, metavar="LIBRARY", help="attention.c, compiled")
    parser.add_argument("--json", action="store_true")
    for limit in fields(Limits):
        parser.add_argument(f"--{limit.name.replace('_', '-')}", type=int, default=limit.default)
    return parser.parse_args()


def join_ranks(device_name: str | None) -> tpo.Group:
    if device_name != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    if "RANK" not in os.environ:
        return tpo.Group(tpo.Ranks(0, 1, lambda mine: [mine]), device=device_name)
    dist.init_process_group("gloo")  # Only for start-up, and for the chosen tokens.
    return tpo.Group(device=device_name)


def serve(options: argparse.Namespace, group: tpo.Group) -> dict[str, Any]:
    limits = Limits(**{limit.name: getattr(options, limit.name) for limit in fields(Limits)})
    is_gpu = group.device.type == "cuda"
    dtype = DTYPES[options.dtype or ("bf16" if is_gpu else "f32")]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
    stops = model.generation_config.eos_token_id
    stops = frozenset([stops] if isinstance(stops, int) else stops or ())
    engine = Engine(
        model.config,
        shard_model(model, group.rank, group.size, group.device),
        group,
        limits,
        uses_graphs=is_gpu and not options.eager,
        attention_library=options.attention,
    )
    del model

    requests = [Request(tokenizer.encode(p), options.new_tokens, stops) for p in options.prompts]
    try:
        for request in requests:
            engine.add(request)
        while engine.step():
            pass
    finally:
        engine.close()
    answers = [{"tokens": r.answer, "text": tokenizer.decode(r.answer)} for r in requests]
    return {"answers": answers, "steps": engine.counts}


def main() -> None:
    options = parse_options()
    try:
        with join_ranks(options.device) as group:
            result = serve(options, group)
    except (tpo.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
    if group.rank == 0 and options.json:
        print(json.dumps(result))
    elif group.rank == 0:
        for prompt, answer in zip(options.prompts, result["answers"], strict=True):
            print(f"{prompt!r} -> {answer['text']!r}")
        print("steps:", ", ".join(f"{count} {kind}" for kind, count in result["steps"].items()))


if __name__ == "__main__":
    main()
