"""Gated activations, with a bias or without, in the epilogue of a multi-GEMM kernel."""

import itertools
import json
from pathlib import Path

import pytest
from running import Device, compile_model, ragged, tiny_config

SMOOTH = [("silu", True), ("gelu", True), ("gelu_pytorch_tanh", False)]


# In 16 bits, rounding across ReLU's kink alone moves its gradients by 2%, under any schedule.
@pytest.mark.parametrize(
    ("mode", "activation", "has_bias"),
    [*((mode, *each) for mode in ("infer", "train") for each in SMOOTH), ("infer", "relu", True)],
)
def test_runs_between_two_stages(
    tmp_path: Path, device: Device, mode: str, activation: str, has_bias: bool
) -> None:
    config = tiny_config("llama", hidden_act=activation, mlp_bias=has_bias)
    flags = f"--tp 2 --layers 2 --mode {mode} --dtype {device.dtype} --strategy fused"
    plan = compile_model(tmp_path, config, f"{flags} --max-tokens 1024")

    functions = json.loads(plan.read_text())["functions"]
    lanes = [
        [step for step in function["variants"][-1]["steps"] if "lane" not in step]
        for function in functions
    ]
    # Nothing but an epilogue's activation may lie between two stages.
    assert any(
        before["op"] != "gemm" and step.get("joins_previous")
        for lane in lanes
        for before, step in itertools.pairwise(lane)
    )
    device.expect_correct(plan, [ragged(1000)])
