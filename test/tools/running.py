"""Compiles small models and runs them, through the programs as a user would."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BIN_DIR = Path(os.environ.get("TPO_BIN_DIR", Path(__file__).parents[2] / "build" / "bin")).resolve()
STRATEGIES = ["serial", "chunked", "pipelined"]
ALL_STRATEGIES = [*STRATEGIES, "fused"]
TOLERANCE = {"f32": 1e-4, "bf16": 2e-2, "f16": 2e-2}

Json = dict[str, Any]

# On real hardware a tiny model is not worth cutting into blocks, and no test would see a pipeline.
SLOW_CLUSTER = """\
version: 1
base: h100-sxm
gpu: {sms: 1, memory_gb_per_s: 1}
gemm: {tflops: 0.05}
peer_copy: {gb_per_s: 0.1}
"""

# What sets each family apart. Windows are shorter than the sequences that the tests use.
FAMILIES: dict[str, Json] = {
    "llama": {"architectures": ["LlamaForCausalLM"], "attention_bias": True, "mlp_bias": True},
    "mistral": {"architectures": ["MistralForCausalLM"], "sliding_window": 24},
    "qwen2": {
        "architectures": ["Qwen2ForCausalLM"],
        "use_sliding_window": True,
        "sliding_window": 24,
        "max_window_layers": 1,
    },
    "qwen3": {"architectures": ["Qwen3ForCausalLM"], "rope_theta": 1000000.0},
}


TINY_GPT2: Json = {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "n_embd": 96,
    "n_head": 12,
    "n_layer": 2,
    "n_positions": 512,
    "vocab_size": 101,
    "bos_token_id": 0,
    "eos_token_id": 0,
    **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0),
}


def tiny_config(family: str = "qwen3", **changes: Any) -> Json:
    return {
        "model_type": family,
        "hidden_size": 64,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 16,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "max_position_embeddings": 131072,
        "vocab_size": 32,
        **FAMILIES[family],
        **changes,
    }


def tiny_family(model_type: str, name: str, **changes: Any) -> Json:
    names = {"model_type": model_type, "architectures": [f"{name}ForCausalLM"]}
    return tiny_config(num_key_value_heads=2, pad_token_id=0, eos_token_id=0) | names | changes


# Their caps, scales and windows are small enough to matter. Only eager attention caps its scores.
_GEMMA = {"hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 24}
_GEMMA |= {"sliding_window": 17, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
_GEMMA |= {"attn_implementation": "eager", "tie_word_embeddings": True, "hidden_size": 48}
TINY_GEMMA2 = tiny_family("gemma2", "Gemma2", **_GEMMA)
TINY_GEMMA3 = tiny_family("gemma3_text", "Gemma3", **_GEMMA, sliding_window_pattern=2)
TINY_GEMMA3 |= {"rope_theta": 1e6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
TINY_PHI = tiny_family("phi", "Phi", hidden_act="gelu_new", hidden_size=128)
TINY_PHI |= {"partial_rotary_factor": 0.4, "tie_word_embeddings": False}

# Four ranks divide none of their counts of experts. Qwen2's second layer is dense.
_QWEN_MOE = {"moe_intermediate_size": 24, "num_experts_per_tok": 3}
TINY_MIXTURES: dict[str, Json] = {
    "mixtral": tiny_family("mixtral", "Mixtral", num_local_experts=5, intermediate_size=40),
    "qwen2_moe": tiny_family("qwen2_moe", "Qwen2Moe", num_experts=6, **_QWEN_MOE)
    | {"shared_expert_intermediate_size": 96, "num_hidden_layers": 3, "mlp_only_layers": [1]},
    "qwen3_moe": tiny_family(
        "qwen3_moe", "Qwen3Moe", num_experts=7, norm_topk_prob=True, **_QWEN_MOE
    ),
}


def ragged(tokens: int, pattern: Sequence[int] = (150, 1, 37, 64, 9)) -> list[int]:
    """Uneven sequence lengths that add up to `tokens`."""
    lengths: list[int] = []
    while tokens > 0:
        lengths.append(min(tokens, pattern[len(lengths) % len(pattern)]))
        tokens -= lengths[-1]
    return lengths or [0]


def call(
    program: str, *arguments: object, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [BIN_DIR / program, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def refusal(command: str) -> str:
    """The one line that a failed command prints. It must change no file."""
    before = {file: file.read_bytes() for file in Path().iterdir()}
    result = call(*command.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line.removeprefix("error: ")


def compile_model(folder: Path, model: Json | Path, flags: str, name: str = "plan") -> Path:
    """Compiles for the slow cluster, unless `flags` name another."""
    plan, cluster = folder / f"{name}.json", folder / "slow.yaml"
    if not isinstance(model, Path):
        (folder / "config.json").write_text(json.dumps(model))
        model = folder / "config.json"
    cluster.write_text(SLOW_CLUSTER)
    default = [] if "--cluster" in flags else ["--cluster", cluster]
    result = call("tpo", "compile", model, *flags.split(), *default, "-o", plan)
    assert result.returncode == 0, result.stderr
    return plan


def compile_plan(
    folder: Path,
    config: Json,
    *,
    tp: int,
    dtype: str,
    strategy: str = "pipelined",
    capacity: int = 1024,
    cluster: str | None = None,
) -> Path:
    """The bare decoder layers, for inference."""
    flags = f"--tp {tp} --dtype {dtype} --strategy {strategy} --max-tokens {capacity}"
    flags += f" --layers {config['num_hidden_layers']}"
    return compile_model(folder, config, f"{flags} --cluster {cluster}" if cluster else flags)


def expect_strategy(plan: Path, strategy: str, tokens: int) -> None:
    """Fails unless a batch of `tokens` really runs in that strategy. No backward is fused."""
    contents = json.loads(plan.read_text())
    backward = None if strategy == "fused" else contents.get("backward_calls")
    for calls in filter(None, [contents["calls"], backward]):
        functions = [contents["functions"][each["function"]] for each in calls]
        chosen = [next(v for v in f["variants"] if v["max_tokens"] >= tokens) for f in functions]
        cut = [variant for variant in chosen if variant["strategy"] == strategy]
        assert cut, {variant["strategy"] for variant in chosen}
        if strategy == "pipelined":
            assert any(len(variant["blocks"]) > 1 for variant in cut)
            assert all(tokens // contents["tp"] > v.get("row_alignment", 1) for v in cut)


def report_of(result: subprocess.CompletedProcess[str]) -> Json:
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    report: Json = json.loads(result.stdout)
    return report


def message_of(result: subprocess.CompletedProcess[str]) -> str:
    assert (result.returncode, result.stdout) == (1, "")
    match = re.fullmatch(r"error: (.+)\n", result.stderr)
    assert match, result.stderr
    return match[1]


def repeated(flag: str, lists: Iterable[Sequence[int]]) -> list[str]:
    return [f"{flag}={','.join(map(str, counts))}" for counts in lists]


@dataclass(frozen=True)
class Device:
    name: str

    @property
    def dtype(self) -> str:
        """The most exact type that the device runs."""
        return "f32" if self.name == "cpu" else "f16"

    def run(
        self, plan: Path, *flags: object, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        return call("tpo-run", plan, "--device", self.name, "--deadline-ms=60000", *flags, env=env)

    def expect_correct(
        self,
        plan: Path,
        batches: Sequence[Sequence[int]],
        *flags: object,
        env: Mapping[str, str] | None = None,
    ) -> Json:
        """Runs all `batches` in one process, since a process on a GPU is slow to start."""
        lengths = repeated("--lengths", batches)
        result = self.run(plan, *lengths, *flags, "--check", "--json", env=env)
        assert result.returncode == 0, result.stderr + result.stdout
        report = json.loads(result.stdout)
        assert [batch["tokens"] for batch in report["per_batch"]] == [sum(b) for b in batches]
        assert report["device"] == self.name
        assert report["rerun_identical"]
        # An error of exactly 0 would mean that something was compared with itself.
        assert 0 < report["max_relative_error"] <= TOLERANCE[report["dtype"]]
        return dict(report)
