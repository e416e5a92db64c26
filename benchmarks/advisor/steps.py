"""Predicts a row of training steps or memory peaks.

A row's cells say what ran, and where. Nothing here holds a time or a correction.
"""

import re
from dataclasses import replace

from .questions import (
    PRECISIONS,
    Ask,
    Keys,
    Question,
    Row,
    choose,
    cluster_of,
    look_up,
    noted,
    per_millisecond,
    says,
)

STACKS = {
    "torchtitan.*eager": "torchtitan-eager",
    "torchtitan": "torchtitan",
    "Composer|foundry|Mosaic": "composer",
    "Megatron.*202[0-2]": "megatron-2022",
    "Megatron|NeMo|MCore": "megatron",
}
# What a framework does where a row does not say.
STACK_FLAGS = {
    "composer": {"gradients": "bf16", "sharding": "fsdp"},
    "megatron-2022": {"pp-overlap": "off", "dp-overlap": "off"},
    "torchtitan": {"recompute": "selective", "sharding": "fsdp"},
    "torchtitan-eager": {"recompute": "selective", "sharding": "fsdp"},
}
NOTED_FLAGS = {
    "no DP/P2P overlap": {"dp-overlap": "off", "pp-overlap": "off"},
    "CP by all-to-all": {"cp-exchange": "all-to-all"},
    "bf16 grads": {"gradients": "bf16"},
    "fp32 grads": {"gradients": "f32"},
    "user.?buffers": {"overlap": "userbuffers"},
}
# For each column, the value of its flag. An empty one leaves the framework's default.
CHOICES = {
    ("sharding", "sharding"): {
        "|n/a|ddp-or-zero1": "",
        "none|ddp|zero-?0|no-shard": "none",
        "zero-?1|dist(ributed)?-opt(imizer)?": "zero1",
        "fsdp-?[12]?|zero-?3|full-shard": "fsdp",
    },
    ("recompute", "recompute"): {
        "|n/a": "",
        "none|no|off": "none",
        "selective(-op|-attn|-attention)?": "selective",
        "full(-uniform)?": "full",
    },
    ("sp", "sequence-parallel"): {"|n/a|1|true|yes|on": "", "0|false|no|off": "off"},
    ("overlap", "overlap"): {
        "|n/a": "",
        "off|none|no": "off",
        "user-?buffers": "userbuffers",
        "async-?tp": "async-tp",
        "tpo": "tpo",
    },
    ("precision", "precision"): PRECISIONS,
}
# The figures of tpo's answer that add up to each kind of memory.
MEMORY_KINDS = {
    "|peak|(peak-|max-)?allocated|peak-as-logged": ["peak"],
    "(peak-|max-)?reserved": ["reserved"],
    "params-grads-optimizer": ["weights", "gradients", "optimizer"],
    "weights|params|parameters": ["weights"],
    "gradients|grads": ["gradients"],
    "optimizer(-states?)?": ["optimizer"],
    "activations": ["activations"],
    "logits": ["logits"],
}
# The padded vocabulary of GPT-2's tokenizer in Megatron.
USUAL_VOCABULARY = 51200


def experts_of(row: Row) -> Keys:
    count = noted(row, r"(\d+) experts")
    if count is None:
        return {}
    width = noted(row, r"moe_ffn (\d+)") or int(row["ffn"])
    keys = {"num_experts_per_tok": noted(row, r"top.?(\d+)")}
    if not says(row, r"\bMLA\b"):
        return keys | {
            "model_type": "mixtral",
            "num_local_experts": count,
            "intermediate_size": width,
        }
    return keys | {
        "model_type": "deepseek_v3",
        "n_routed_experts": count,
        "moe_intermediate_size": width,
        "n_shared_experts": (noted(row, r"shared (\d+)") or 0) // width,
        "first_k_dense_replace": noted(row, r"(\d+) dense layer") or 0,
        "num_nextn_predict_layers": 0,
    }


def model_of(row: Row) -> str | Keys:
    """The row's own sizes. Only a row that has none is looked up by its model's name."""
    if not row["hidden"]:
        return re.sub(r"\(.*\)", "", row["model"]).strip()
    hidden, heads = int(row["hidden"]), int(row["heads"])
    width, kv_heads = int(row["ffn"] or 4 * hidden), int(row["kv_heads"] or heads)
    keys: Keys = {
        "num_hidden_layers": int(row["layers"]),
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_attention_heads": heads,
        "vocab_size": int(row["vocab"] or USUAL_VOCABULARY),
        "max_position_embeddings": int(row["seq"]),
    }
    experts = experts_of(row)
    # No column says whether the MLP is gated. GPT's is not, and is four times as wide.
    if width == 4 * hidden and kv_heads == heads and not experts:
        return keys | {"model_type": "gpt2"}
    keys |= {"model_type": "llama", "num_key_value_heads": kv_heads}
    if head_size := noted(row, r"head_dim (\d+)"):
        keys["head_dim"] = head_size
    return keys | experts


def flags_of(row: Row, stack: str) -> dict[str, str]:
    flags = dict(STACK_FLAGS.get(stack, {}))
    if "bridge" in row["framework"].lower():
        flags["gradients"] = "bf16"
    for words, implied in NOTED_FLAGS.items():
        flags |= implied if says(row, words) else {}
    flags |= {key: row[key] or "1" for key in ("tp", "pp", "cp", "ep")}
    flags |= {key: row[key] for key in ("gpus", "seq", "gbs", "mbs", "vpp") if row[key]}
    if stack.startswith("torchtitan"):
        # By default it cuts a batch into one micro-batch a stage, and interleaves two chunks.
        pieces = int(row["gpus"]) // int(flags["tp"]) // int(flags["cp"])
        flags.setdefault("mbs", str(max(1, int(row["gbs"]) // pieces)))
        flags.setdefault("vpp", "2" if says(row, "interleaved") else "1")
    for (column, flag), table in CHOICES.items():
        if value := choose(table, row, column):
            flags[flag] = value
    if rate := noted(row, r"(\d+) ?Gb/s per GPU"):
        flags["link"] = f"{rate}Gbit/s"
    elif rate := noted(row, r"(\d+) ?Gb/s \w* ?per node"):
        flags |= {"link": f"{rate / 8}Gbit/s", "nics": "8"}
    if "link" in flags:
        flags["transport"] = "roce" if says(row, "RoCE") else "infiniband"
    return flags


def fill_blanks(question: Question, ask: Ask) -> Question:
    """Whoever publishes a figure has tuned what the row leaves out, so it gets its best value."""
    flags = question.flags
    blanks = [key for key in ("mbs", "recompute", "vpp") if key not in flags]
    if not blanks or (blanks == ["vpp"] and flags["pp"] == "1"):
        return question
    search = replace(question, command="search").with_flags({"top": 1})
    layouts = ask(search.with_flags({"sharding": flags.get("sharding", "zero1")}))["layouts"]
    best = layouts[0] if layouts else {"mbs": 1, "recompute": "full", "vpp": 1}
    return question.with_flags({key: best[key] for key in blanks})


def megatron_flops_per_token(sizes: Keys, sequence: int) -> float:
    """Megatron's own count for a dense model, by which it turns a step time into TFLOP/s."""
    hidden, queries = sizes["hidden"], sizes["heads"] * sizes["head_dim"]
    projections = 2 * hidden * (queries + sizes["kv_heads"] * sizes["head_dim"])
    mlp = (3 if sizes["gated"] else 2) * hidden * sizes["intermediate"]
    layer = projections + mlp + sequence * queries
    return float(6 * (sizes["layers"] * layer + hidden * sizes["vocabulary"]))


def predict(row: Row, ask: Ask) -> float:
    """In the row's unit."""
    stack = look_up(STACKS, row["framework"], "stack")
    question = Question("advise", cluster_of(row), stack, flags_of(row, stack), model_of(row))
    answer = ask(fill_blanks(question, ask))
    unit, pace = row["unit"].lower(), float(answer["tokens_per_s_per_gpu"])
    if unit in ("gib", "gb"):
        memory = answer["memory_gib"]
        memory |= {whole: answer[f"{whole}_memory_gib"] for whole in ("peak", "reserved")}
        gibibytes = sum(memory[part] for part in choose(MEMORY_KINDS, row, "kind"))
        return float(gibibytes * (1 if unit == "gib" else 2**30 / 1e9))
    if unit in ("tokens/s/gpu", "tokens/s"):
        return pace * (1 if unit.endswith("/gpu") else int(answer["gpus"]))
    if unit == "tflops/gpu" and answer["active_parameters"] == answer["parameters"]:
        return pace * megatron_flops_per_token(answer["sizes"], answer["seq"]) / 1e12
    return float(answer["step_ms"] * per_millisecond(unit))
