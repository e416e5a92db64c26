"""Compiled plans give the unsharded model's results, on every device."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from running import (
    FAMILIES,
    STRATEGIES,
    Device,
    Json,
    call,
    compile_plan,
    ragged,
    repeated,
    tiny_config,
)

GPU = Device("cuda")


def matrix() -> Iterator[Any]:
    for tp in range(1, 9):
        for index, strategy in enumerate(STRATEGIES):
            yield pytest.param("cpu", "f32", strategy, tp)
            yield pytest.param("cpu", "bf16", strategy, tp)
            # GPU time is dear, so the types alternate. Each meets every strategy and every size.
            dtype = ["bf16", "f16"][(tp + index) % 2]
            yield pytest.param("cuda", dtype, strategy, tp, marks=pytest.mark.gpu)


@pytest.mark.parametrize(("device_name", "dtype", "strategy", "tp"), list(matrix()))
def test_one_plan_serves_any_token_count(
    tmp_path: Path, device_name: str, dtype: str, strategy: str, tp: int
) -> None:
    capacity = 5120
    config = tiny_config(num_attention_heads=2 * tp, num_key_value_heads=tp, head_dim=8)
    plan = compile_plan(tmp_path, config, tp=tp, dtype=dtype, strategy=strategy, capacity=capacity)
    if tp > 1:
        functions = json.loads(plan.read_text())["functions"]
        at_capacity = [function["variants"][-1] for function in functions]
        assert strategy in {variant["strategy"] for variant in at_capacity}
        assert strategy != "pipelined" or any(len(v["blocks"]) > 2 for v in at_capacity)
    counts = [1023, 0, capacity, 1, 5003, tp - 1]
    Device(device_name).expect_correct(plan, [ragged(tokens) for tokens in counts])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_uneven_and_empty_shards(tmp_path: Path, device: Device, strategy: str) -> None:
    plan = compile_plan(tmp_path, tiny_config(), tp=4, dtype=device.dtype, strategy=strategy)
    shards = [
        [0, 48, 300, 0],
        [1024, 0, 0, 0],
        [0, 0, 0, 1],
        [1, 1021, 1, 1],
        [0, 0, 0, 0],
        [511, 0, 2, 510],
        [0, 0, 0, 1023],
    ]
    batches = [ragged(sum(rows)) for rows in shards]
    device.expect_correct(plan, batches, *repeated("--shards", shards))


@pytest.mark.parametrize("family", FAMILIES)
def test_family(tmp_path: Path, device: Device, family: str) -> None:
    config = tiny_config(family, num_hidden_layers=3)
    plan = compile_plan(tmp_path, config, tp=4, dtype=device.dtype)
    device.expect_correct(plan, [[7, 300, 41], [1024], [23, 24, 25]])


@pytest.mark.parametrize(
    ("tp", "changes"),
    [
        pytest.param(8, {"num_key_value_heads": 2}, id="replicated-kv-heads"),
        pytest.param(
            3,
            {"num_attention_heads": 6, "num_key_value_heads": 3, "intermediate_size": 200},
            id="uneven-mlp",
        ),
        pytest.param(
            4,
            {"hidden_size": 77, "intermediate_size": 4 * 37},
            id="widths-that-8-does-not-divide",
        ),
    ],
)
def test_awkward_shape(tmp_path: Path, device: Device, tp: int, changes: Json) -> None:
    plan = compile_plan(tmp_path, tiny_config("llama", **changes), tp=tp, dtype=device.dtype)
    device.expect_correct(plan, [ragged(1023), [1], [7, 300, 41]])


def test_one_token_and_empty_sequences(tmp_path: Path, device: Device) -> None:
    plan = compile_plan(tmp_path, tiny_config(), tp=2, dtype=device.dtype, capacity=5120)
    batches = [[1] * 5120, [0, 0, 5, 0, 130, 0], [0] * 9, [1] * 2500 + [700] + [0, 1] * 600]
    device.expect_correct(plan, batches)


@pytest.mark.gpu
@pytest.mark.parametrize("connections", [1, 8, 32])
def test_streams_that_share_hardware_queues(tmp_path: Path, connections: int) -> None:
    plan = compile_plan(tmp_path, tiny_config(), tp=8, dtype="bf16", capacity=8192)
    batches = [ragged(tokens) for tokens in (8192, 3, 5003, 640)]
    GPU.expect_correct(plan, batches, env={"CUDA_DEVICE_MAX_CONNECTIONS": str(connections)})


@pytest.mark.gpu
def test_real_head_size_and_long_sequences(tmp_path: Path) -> None:
    config = tiny_config(
        hidden_size=2048, intermediate_size=8192, num_attention_heads=16, head_dim=128
    )
    plan = compile_plan(
        tmp_path, config, tp=8, dtype="bf16", strategy="auto", capacity=16384, cluster="h100-sxm"
    )
    GPU.expect_correct(plan, [[7000, 1, 7000, 2383], [64], [16384], ragged(5003)])


@pytest.mark.gpu
def test_tensor_of_over_two_billion_elements(tmp_path: Path) -> None:
    tokens, tp, width = 131072, 2, 17408
    # A rank holds its shares of the gate and up projections side by side.
    assert tokens * 2 * width // tp > 2**31
    config = tiny_config(hidden_size=128, intermediate_size=width, num_hidden_layers=1)
    plan = compile_plan(tmp_path, config, tp=tp, dtype="bf16", strategy="serial", capacity=tokens)
    GPU.expect_correct(plan, [ragged(tokens, pattern=(4096, 1, 777))])


# Two MLPs with biases, so that a reduce-scatter, a norm and an all-gather lie between fused GEMMs.
TWO_MLPS = """
!hidden = tensor<?x{hidden}x{dtype}>
!inner = tensor<?x{inner}x{dtype}>
!up = tensor<{inner}x{hidden}x{dtype}>
!down = tensor<{hidden}x{inner}x{dtype}>
!bias = tensor<{inner}x{dtype}>
!scale = tensor<{hidden}x{dtype}>

func.func @main(%x: !hidden) -> !hidden attributes {{tpo.schedules = [{schedule}]}} {{
  %w0 = tpo.parameter "up0" : !up
  %b0 = tpo.parameter "bias0" : !bias
  %w1 = tpo.parameter "down0" : !down
  %scale = tpo.parameter "norm" : !scale
  %w2 = tpo.parameter "up1" : !up
  %b2 = tpo.parameter "bias1" : !bias
  %w3 = tpo.parameter "down1" : !down
  %0 = tpo.linear %x, %w0 : !hidden, !up -> !inner
  %1 = tpo.bias %0, %b0 : !inner, !bias
  %2 = tpo.activate gelu %1 : !inner
  %3 = tpo.linear %2, %w1 : !inner, !down -> !hidden
  %4 = tpo.rms_norm %3, %scale epsilon = 1.0e-5 : !hidden, !scale
  %5 = tpo.linear %4, %w2 : !hidden, !up -> !inner
  %6 = tpo.bias %5, %b2 : !inner, !bias
  %7 = tpo.activate silu %6 : !inner
  %8 = tpo.linear %7, %w3 : !inner, !down -> !hidden
  return %8 : !hidden
}}
"""


def later_members(plan: Path) -> list[Json]:
    """The steps that join a fused group, in the variants that serve a full batch."""
    variants = [function["variants"][-1] for function in json.loads(plan.read_text())["functions"]]
    return [step for variant in variants for step in variant["steps"] if "joins_previous" in step]


@pytest.mark.parametrize(
    ("tp", "blocks", "dtype", "connections"),
    [
        (2, "1", "f16", 1),
        (3, "1", "bf16", 8),
        (8, "1", "f16", 32),
        (8, "1", "bf16", 1),
        (2, "1,1", "bf16", 32),
        (3, "1,3,3,2", "f16", 1),
        (4, "1,2,3,4,4,2", "f16", 8),
        (8, "1,2,1", "bf16", 1),
    ],
)
def test_fused_schedule_set_by_hand(
    tmp_path: Path, device: Device, tp: int, blocks: str, dtype: str, connections: int
) -> None:
    capacity = 512 * tp + 1024
    model, plan = tmp_path / "model.mlir", tmp_path / "plan.json"
    schedule = f"#tpo.schedule<fused, up_to = {capacity}, blocks = [{blocks}]>"

    def compile_and_check(hidden: int, inner: int) -> None:
        model.write_text(
            TWO_MLPS.format(hidden=hidden, inner=inner, dtype=dtype, schedule=schedule)
        )
        result = call("tpo", "compile", model, f"--tp={tp}", f"--max-tokens={capacity}", "-o", plan)
        assert result.returncode == 0, result.stderr
        members = later_members(plan)
        assert {step["shard"] == "all" for step in members} == {blocks != "1"}
        assert any("after" in step and "bias" in step for step in members)
        if blocks == "1" or blocks.count(",") > 3:  # With few blocks, every piece may have a wait.
            assert any("after" not in step for step in members)

    # On a GPU these take several tiles, and end within one.
    compile_and_check(328, 296 * tp)
    if device != GPU:  # The CPU has no tiles, so it runs a narrow plan instead.
        compile_and_check(40, 16 * tp)

    # Tiles have 256 rows.
    shards = [
        [capacity // tp] * tp,
        [256] * tp,
        [257 + 37 * rank for rank in range(tp)],
        [3] * tp,
        [0] * (tp - 1) + [1],
        [0] * tp,
        [700 * (rank % 2) for rank in range(tp)],
        [1] * (tp - 1) + [1001],
        [capacity] + [0] * (tp - 1),
    ]
    device.expect_correct(
        plan,
        [ragged(sum(rows)) for rows in shards],
        *repeated("--shards", shards),
        f"--trace={tmp_path / 'trace.json'}",  # Its marks must not block a hardware queue.
        env={"CUDA_DEVICE_MAX_CONNECTIONS": str(connections)},
    )


@pytest.mark.parametrize(
    ("device_name", "family", "dtype", "tp"),
    [
        *[("cpu", ["llama", "qwen3"][tp % 2], "bf16", tp) for tp in range(2, 9)],
        pytest.param("cuda", "llama", "f16", 4, marks=pytest.mark.gpu),
        pytest.param("cuda", "qwen3", "bf16", 7, marks=pytest.mark.gpu),
    ],
)
def test_fused_plan_serves_any_token_count(
    tmp_path: Path, device_name: str, family: str, dtype: str, tp: int
) -> None:
    config = tiny_config(
        family,
        hidden_size=264,
        intermediate_size=136 * tp,
        num_attention_heads=2 * tp,
        num_key_value_heads=tp,
    )
    plan = compile_plan(tmp_path, config, tp=tp, dtype=dtype, strategy="fused", capacity=3072)
    assert later_members(plan)
    counts = [1023, 0, 3072, 1, 2503, tp - 1, 300]
    Device(device_name).expect_correct(plan, [ragged(tokens) for tokens in counts])


@pytest.mark.gpu
def test_fused_tiles_in_many_waves(tmp_path: Path) -> None:
    config = tiny_config(
        hidden_size=2048, intermediate_size=8192, num_attention_heads=16, head_dim=128
    )
    plan = compile_plan(
        tmp_path, config, tp=4, dtype="bf16", strategy="fused", capacity=16384, cluster="h100-sxm"
    )
    assert later_members(plan)
    GPU.expect_correct(plan, [[7000, 1, 7000, 2383], [64], ragged(5003), [2048]])


def test_check_fails_when_two_weights_are_swapped(tmp_path: Path, device: Device) -> None:
    path = compile_plan(tmp_path, tiny_config(), tp=2, dtype="bf16")
    plan = json.loads(path.read_text())
    first, second = [
        weight for weight in plan["weights"] if weight["names"][0].endswith("down_proj.weight")
    ]
    first["names"], second["names"] = second["names"], first["names"]
    path.write_text(json.dumps(plan))

    result = device.run(path, "--lengths=7,300,41", "--check", "--json")
    assert result.returncode == 1
    assert result.stderr.startswith("error: batch 1 differs from the unsharded model by ")
    report = json.loads(result.stdout)
    assert report["max_relative_error"] > 0.1
    assert report["passed"] is False
