"""Compares a small random model of every dense causal family in transformers with its sharded copy.

    PYTHONPATH=python:test/tools:test/python python test/python/models/sweep.py [FAMILY...]

It prints a line for each family, and fails if one is wrong or crashes.
"""

import copy
import re
import sys
import traceback
from collections import Counter

import torch
import transformers
from comparing import TOLERANCE, group_on
from families import errors_of, ragged_examples, run_alone, run_packed, small_config, small_model
from ranks import Pool, preload
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import tpo

preload("tpo.models", "transformers.modeling_utils")

MOST_WEIGHTS = 30_000_000
_LATENT = {"num_key_value_heads": 8, "head_dim": 4}
_HYBRID = {"layers_block_type": ["mamba", "hybrid"] * 2, "num_key_value_heads": 8}
_DECODER = {"decoder_layers": 4, "decoder_attention_heads": 8, "decoder_ffn_dim": 96}
#: What a family's config needs beyond the usual small sizes, for transformers to build it.
CHANGES = {
    **dict.fromkeys(["bart", "blenderbot", "marian", "plbart", "whisper"], _DECODER),
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 4}},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "mamba2": {"num_heads": 16},
    "minicpm3": _LATENT,
    "xmod": {"default_language": "en_XX"},
    "youtu": _LATENT,
    "zamba": _HYBRID | {"attention_hidden_size": 128, "attention_head_dim": 16},
    "zamba2": _HYBRID
    | {"n_mamba_heads": 8, "attention_head_dim": 16, "attention_hidden_size": 128},
}


def has_experts(model):
    return any(re.search("expert|moe", name, re.IGNORECASE) for name, _ in model.named_parameters())


def check_family(name):
    """A verdict, and its details."""
    transformers.logging.set_verbosity_error()
    examples = ragged_examples()
    try:
        config = small_config(name, **CHANGES.get(name, {}))
        with torch.device("meta"):
            empty = transformers.AutoModelForCausalLM.from_config(config)
        if has_experts(empty):
            return "experts", ""
        if empty.num_parameters() > MOST_WEIGHTS:
            return "not built", "the config does not shrink"
        original = small_model(config)
        expected = run_alone(original, examples)
    except Exception as error:
        return "not built", repr(error)
    try:
        model = tpo.shard(original, group_on("cpu"), max_tokens=128)
        if not isinstance(model, tpo.ShardedCausalLM):
            return "refused", "it has several towers, so only its blocks are sharded"
        errors = errors_of(run_packed(model, examples), expected)
        ids = torch.tensor([examples[0].input_ids])
        with torch.no_grad():
            losses = [
                each(input_ids=ids, labels=ids, use_cache=False).loss for each in (model, original)
            ]
    except (tpo.ArgumentError, tpo.CompileError) as error:
        return "refused", str(error)
    errors["the model's own loss"] = abs(float(losses[0] / losses[1]) - 1)
    worst = max(errors, key=lambda each: errors[each] if errors[each] >= 0 else torch.inf)
    calls = [each for each, _ in tpo.report(model).calls]
    details = f"{errors[worst]:.0e} in {worst}; {len(calls)} custom calls"
    details += f", {sum(not each.splits_by_heads for each in calls)} with whole features"
    if errors[worst] <= TOLERANCE[torch.float32]:
        return "matches", details
    noise = rounding_noise(original, examples, expected)
    details += f"; transformers moves by {noise:.0e} when its weights' last bits do"
    return "noisy" if errors[worst] <= 4 * noise else "WRONG", details


def rounding_noise(original, examples, expected):
    moved = copy.deepcopy(original)
    with torch.no_grad():
        for each in moved.parameters():
            each.mul_(1 + torch.finfo().eps / 2 * torch.randn_like(each))
    return max(errors_of(run_alone(moved, examples), expected).values())


def main(names):
    counts = Counter()
    with Pool(2) as pool:
        for name in names or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            try:
                verdict, details = pool.run(check_family, name)[0]
            except AssertionError:
                verdict, details = "CRASHES", ""
                traceback.print_exc(0)
            counts[verdict] += 1
            print(f"{name:28}{verdict:11}{' '.join(details.split())[:400]}", flush=True)
    print(dict(counts))
    return bool(counts["WRONG"] or counts["CRASHES"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
