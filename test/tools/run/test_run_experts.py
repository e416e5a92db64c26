"""Mixtures of experts against the reference, under every strategy."""

import json
from pathlib import Path

import pytest
from running import (
    TINY_MIXTURES,
    Device,
    Json,
    call,
    compile_model,
    expect_strategy,
    message_of,
    ragged,
    report_of,
)

BATCHES = [ragged(300), [3], [0]]
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.5}

# No family that runs has biases. A random routing also names an expert twice for some tokens.
GRAPH = """
!x = tensor<?x{hidden}x{dtype}>
!logits = tensor<?x5x{dtype}>
!weights = tensor<?x3x{dtype}>
!router = tensor<5x{hidden}x{dtype}>
!gate_up = tensor<{gate_up_rows}x{hidden}x{dtype}>
!down = tensor<{down_rows}x{inner}x{dtype}>
!gate_up_bias = tensor<{gate_up_rows}x{dtype}>
!down_bias = tensor<{down_rows}x{dtype}>
func.func @main(%x: !x, %routing: !tpo.routing<3 of 5>) -> !x {{
  %router = tpo.parameter "router" : !router
  %gate_up = tpo.parameter "gate_up" : !gate_up
  %down = tpo.parameter "down" : !down
  %b = tpo.parameter "gate_up_bias" : !gate_up_bias
  %c = tpo.parameter "down_bias" : !down_bias
  %logits = tpo.linear %x, %router : !x, !router -> !logits
  %w = tpo.routing_weights %logits, %routing normalize : (!logits, !tpo.routing<3 of 5>) -> !weights
  %y = tpo.grouped_mlp {function} %x, %w, %gate_up, %down biases %b, %c by %routing
      : (!x, !weights, !gate_up, !down, !gate_up_bias, !down_bias, !tpo.routing<3 of 5>) -> !x
  return %y : !x
}}
"""


def flags_for(device: Device) -> str:
    """In 16 bits a near tie may choose another expert than the reference does."""
    return f"--dtype {device.dtype} --max-tokens 320" + " --routing input" * (device.name == "cuda")


@pytest.mark.parametrize(
    ("family", "strategy", "flags"),
    [
        ("qwen3_moe", "pipelined", "--tp 4 --mode train --flow always --recompute selective"),
        ("qwen2_moe", "pipelined", "--tp 2 --mode train --flow always --recompute full"),
        ("qwen2_moe", "direct", "--tp 2 --mode train"),
        ("qwen2_moe", "pipelined", "--tp 2 --layers 1"),
        ("mixtral", "fused", "--tp 2"),
        ("mixtral", "direct", "--tp 4 --sequence-parallel off"),
    ],
)
def test_model(tmp_path: Path, device: Device, family: str, strategy: str, flags: str) -> None:
    config = TINY_MIXTURES[family] | BALANCED
    flags += f" --strategy {strategy} {flags_for(device)}" + " --deterministic" * ("train" in flags)
    plan = compile_model(tmp_path, config, flags)
    if strategy == "pipelined":
        expect_strategy(plan, strategy, 300)
    device.expect_correct(plan, BATCHES)


def test_lora(tmp_path: Path) -> None:
    flags = "--tp 2 --mode train --lora-rank 8 --strategy direct --dtype f32 --max-tokens 64"
    plan = compile_model(tmp_path, TINY_MIXTURES["qwen2_moe"] | BALANCED, flags)
    Device("cpu").expect_correct(plan, [ragged(60)])


@pytest.mark.parametrize(
    ("function", "hidden", "inner", "tokens"),
    [("gelu", 37, 11, 1800), ("gelu_tanh", 264, 136, 70), ("relu", 8, 1, 70)],
)
def test_graph_with_biases(
    tmp_path: Path, device: Device, function: str, hidden: int, inner: int, tokens: int
) -> None:
    """The first has more tokens than a kernel takes in one turn, and the second is wider."""
    sizes = {"hidden": hidden, "inner": inner, "gate_up_rows": 10 * inner, "down_rows": 5 * hidden}
    graph = tmp_path / "graph.mlir"
    graph.write_text(GRAPH.format(function=function, dtype=device.dtype, **sizes))
    flags = f"--tp 3 --mode train --strategy serial --max-tokens {tokens}"
    device.expect_correct(compile_model(tmp_path, graph, flags), [[tokens], [1]])


def test_blocks_hide_dispatch_and_combine(tmp_path: Path) -> None:
    """In the simulator, forwards and backwards."""

    def simulate(strategy: str) -> Json:
        flags = "--tp 4 --layers 1 --mode train --max-tokens 16384 --cluster h100-sxm --flow never"
        plan = compile_model(tmp_path, Path("mixtral-8x7b"), f"{flags} --strategy {strategy}")
        (result,) = report_of(call("tpo", "simulate", plan, "--tokens=16384", "--json"))["results"]
        return dict(result)

    serial, pipelined = simulate("serial"), simulate("pipelined")
    # A rank has a quarter of each token's two experts, and an H100 peaks under 1e9 FLOPs a us.
    least_us = 16384 * 2 / 4 * 2 * 3 * 4096 * 14336 / 1e9
    for key, gemms in [("forward_us", 1), ("backward_us", 2)]:
        assert gemms * least_us < pipelined[key] < serial[key] < 3 * gemms * least_us
    functions = pipelined["functions"]
    with_experts = sorted(functions, key=lambda each: each["compute_us"])[-2:]
    for each in with_experts:
        assert each["predicted_us"] - each["compute_us"] < each["transfer_us"] / 2


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({}, "--tp 4 --ep 6", "--tp 4 does not divide --ep 6; use --ep 4"),
        (
            {},
            "--tp 2 --ep 4",
            "experts on more ranks than the TP group are not supported: --ep 4 with --tp 2; "
            "use --ep 2 or --tp 4",
        ),
        ({}, "--tp 8", "5 experts cannot be split over tp=8; use at most tp=5"),
        ({}, "--tp 2 --ends head --layer-range 2: --routing input", "leave out --routing"),
        (
            {"router_jitter_noise": 0.01},
            "--tp 2 --mode train",
            "router jitter is not supported, and the config asks for 0.01; give --no-dropout to "
            "train without it",
        ),
        (
            BALANCED,
            "--tp 2 --mode train --layers 1",
            "the balancing loss needs a plan with the head and its loss; compile those too, or set "
            '"output_router_logits" to false',
        ),
    ],
)
def test_refusals(tmp_path: Path, changes: Json, flags: str, message: str) -> None:
    (tmp_path / "config.json").write_text(json.dumps(TINY_MIXTURES["mixtral"] | changes))
    result = call("tpo", "compile", tmp_path, *flags.split(), "-o", tmp_path / "plan.json")
    assert message_of(result).endswith(message)
