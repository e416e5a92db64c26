"""Graphs whose tensors have several element types."""

import json
from pathlib import Path

import pytest
from running import ALL_STRATEGIES, TOLERANCE, Device, compile_model

GRAPH = Path(__file__).parents[1] / "Inputs" / "mixed-types.mlir"
BATCHES = [[1], [150, 7, 99], [37]]


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--mode train --strategy {strategy}" for strategy in ALL_STRATEGIES),
        "--mode train --recompute full",
        "--sequence-parallel off",
    ],
)
def test_f32_tensors_in_a_bf16_plan(tmp_path: Path, device: Device, flags: str) -> None:
    plan = compile_model(tmp_path, GRAPH, f"--tp 2 --max-tokens 256 {flags}")
    contents = json.loads(plan.read_text())
    assert contents["dtype"] == "bf16"
    assert {each["names"][0]: each.get("element") for each in contents["weights"]} == {
        **dict.fromkeys(["norm", "up", "down"]),
        **dict.fromkeys(["shift", "gamma"], "f32"),
    }
    tensors = {each["name"]: each.get("element") for each in contents["tensors"]}
    assert [tensors[name] for name in ("x", "y", "scaled")] == ["f32"] * 3
    if "--strategy" in flags:
        assert "f32" in [element for name, element in tensors.items() if name.startswith("saved.")]
    device.expect_correct(plan, BATCHES)


def test_the_narrowest_type_sets_the_tolerance(tmp_path: Path) -> None:
    graph = tmp_path / "graph.mlir"
    graph.write_text("""
        func.func @main(%x: tensor<?x64xf32>) -> tensor<?x64xbf16> {
          %w = tpo.parameter "w" : tensor<64x64xf32>
          %0 = tpo.linear %x, %w : tensor<?x64xf32>, tensor<64x64xf32> -> tensor<?x64xf32>
          %1 = tpo.scale %0 by 2.0 : (tensor<?x64xf32>) -> tensor<?x64xbf16>
          return %1 : tensor<?x64xbf16>
        }""")
    plan = compile_model(tmp_path, graph, "--tp 2 --max-tokens 64")
    result = Device("cpu").run(plan, "--lengths=9", "--check", "--json")
    report = json.loads(result.stdout)
    assert (report["dtype"], report["tolerance"]) == ("f32", TOLERANCE["bf16"])
    assert report["passed"]
    assert report["max_relative_error"] > TOLERANCE["f32"]
