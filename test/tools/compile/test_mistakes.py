"""Slips that would otherwise lose a file, waste minutes, or quietly compile something else."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from running import BIN_DIR, Json, call, refusal, tiny_config


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def succeed(command: str) -> str:
    result = call(*command.split())
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_config(config: Json) -> None:
    Path("config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_unknown_keys_are_ignored(family: str) -> None:
    required = {"model_type": family, "num_hidden_layers": 1, "num_attention_heads": 32}
    required |= {"hidden_size": 64, "intermediate_size": 64}
    write_config(required)
    plain = succeed("tpo-translate --import-hf-config config.json")
    others = """_attn_implementation _name_or_path attention_dropout attention_type auto_map bias
        hidden_activation hidden_dropout is_decoder layer_norm_eps mlp_only_layers mlp_type
        model_max_length n_head num_experts_per_tok num_labels pretraining_tp problem_type qkv_bias
        rope_interleaved rope_type sliding_window_pattern sliding_window_size torchscript type
        use_bfloat16 use_bias use_cache use_mrope v_head_dim num_kv_heads rope_thetta head_dmi"""
    write_config(required | dict.fromkeys(others.split(), 1))
    assert succeed("tpo-translate --import-hf-config config.json") == plain


@pytest.mark.parametrize(
    "command",
    [
        "tpo-translate --import-hf-config config.json -o ./config.json",
        "tpo-translate --import-hf-config . -o config.json",
        "tpo-translate --export-plan graph.mlir -o graph.mlir",
        "tpo-opt graph.mlir -o graph.mlir",
        "tpo compile . --tp 2 -o config.json",
    ],
)
def test_no_tool_overwrites_its_input(command: str) -> None:
    write_config(tiny_config())
    succeed("tpo-translate --import-hf-config config.json -o graph.mlir")
    assert refusal(command).startswith("-o would overwrite the input '")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tpo compile qwen3-0.6b --tp 2 -o -", "-o cannot be '-'; give a file's path"),
        ("tpo-run plan --lengths 1 --dump -", "--dump cannot be '-'; give a folder's path"),
        ("tpo compile qwen3-0.6b --tp 2 -o plan --max-tokens 0", "number from 1 to 16777216"),
        ("tpo compile qwen3-0.6b --tp 2 -o plan --layers 0", "give a whole number from 1"),
    ],
)
def test_refuses_bad_flags(command: str, message: str) -> None:
    assert refusal(command).endswith(message)


@pytest.mark.parametrize(
    "command", ["tpo-opt", "tpo-translate --export-plan", "tpo-translate --import-hf-config"]
)
def test_says_when_a_pipe_brought_nothing(command: str) -> None:
    program, *flags = command.split()
    result = subprocess.run(
        [BIN_DIR / program, *flags], input="", capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert re.fullmatch(r"error: \S+: the input is empty; .+\n", result.stderr)


def test_an_mlp_narrower_than_the_group_stays_whole() -> None:
    write_config(tiny_config(num_attention_heads=16, intermediate_size=7))
    succeed("tpo compile . --tp 16 --dtype f32 --max-tokens 32 -o plan")
    succeed("tpo-run plan --lengths 20 --check")


def write_chain(path: str, ops: int) -> None:
    rows = "tensor<?x8xf32>"
    body = '%w = tpo.parameter "w" : tensor<8xf32>\n' + "".join(
        f"%x{op + 1} = tpo.rms_norm %x{op}, %w epsilon = 1.0e-05 : {rows}, tensor<8xf32>\n"
        for op in range(ops)
    )
    Path(path).write_text(
        f"func.func @main(%x0: {rows}) -> {rows} {{\n{body}return %x{ops} : {rows}\n}}\n"
    )


def test_limits_the_ops_in_a_region() -> None:
    write_chain("chain.mlir", 512)
    succeed("tpo-opt chain.mlir --tpo-shard=tp=2 --tpo-form-regions")
    write_chain("chain.mlir", 513)
    assert refusal("tpo compile chain.mlir --tp 2 -o plan") == (
        "chain.mlir:3:7: the region that starts here has 513 ops, collectives included, over the "
        "limit of 512; compile the graph in parts, and launch their plans in turn"
    )


def test_too_many_steps_come_with_a_remedy() -> None:
    rows, weight = "tensor<?x128xf32>", "tensor<128x128xf32>"
    lines = [f'func.func @main(%x0: {rows}) -> {rows} {{\n%w = tpo.parameter "w" : {weight}']
    lines += [
        f"%x{op + 1} = tpo.linear %x{op}, %w : {rows}, {weight} -> {rows}" for op in range(48)
    ]
    Path("chain.mlir").write_text("\n".join([*lines, f"return %x48 : {rows}\n}}"]))
    command = "tpo compile chain.mlir --tp 128 --max-tokens 1 -o plan --strategy"
    assert "steps, over the limit of 16384; use the serial" in refusal(f"{command} chunked")
    succeed(f"{command} serial")


def test_a_graph_is_named_after_its_file_in_any_case() -> None:
    write_chain("Chain.MLIR", 1)
    assert json.loads(succeed("tpo compile Chain.MLIR --tp 2 -o plan --json"))["model"] == "Chain"


def test_scheduled_ir_is_sent_to_the_exporter() -> None:
    write_chain("chain.mlir", 1)
    succeed("tpo-opt chain.mlir --tpo-pipeline=tp=2 -o sched.mlir")
    assert refusal("tpo compile sched.mlir --tp 2 -o plan").endswith(
        "the module is already scheduled; turn it into a plan with tpo-translate --export-plan"
    )


@pytest.mark.parametrize("command", ["tpo-run --lengths=1", "tpo simulate"])
def test_ir_in_place_of_a_plan_names_the_way_out(command: str) -> None:
    Path("edited.mlir").write_text("sched.plan {}")
    assert refusal(f"{command} edited.mlir") == (
        "edited.mlir is IR, not a plan; give a graph to tpo compile, and a schedule to "
        "tpo-translate --export-plan"
    )
