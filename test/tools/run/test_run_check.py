"""`tpo-run --check` where rounding alone passes the fixed tolerance."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import pytest
from running import TOLERANCE, Device, Json, call, compile_model, report_of, tiny_config

LAYERS = 64
BATCHES = ["--lengths", "25,15", "--lengths", "9"]


@pytest.fixture(scope="module")
def deep_plan(tmp_path_factory: pytest.TempPathFactory) -> Path:
    config = tiny_config(num_hidden_layers=LAYERS)
    flags = "--tp 2 --mode train --dtype bf16 --strategy serial --max-tokens 64"
    return compile_model(tmp_path_factory.mktemp("deep"), config, flags)


def test_a_deep_plan_is_correct(deep_plan: Path, device: Device) -> None:
    report = report_of(device.run(deep_plan, *BATCHES, "--check", "--json"))
    assert TOLERANCE["bf16"] < report["max_relative_error"] <= report["worst_tensor_tolerance"]
    assert (report["passed"], report["unchecked_tensors"]) == (True, [])


def test_cancelling_gradients_of_a_narrow_model_are_correct(tmp_path: Path) -> None:
    config = {
        "model_type": "qwen2",
        "num_hidden_layers": 4,
        "hidden_size": 33,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 6,
        "vocab_size": 257,
        "tie_word_embeddings": True,
        "hidden_act": "gelu",
    }
    flags = "--tp 2 --max-tokens 33 --mode train --layer-range 1:3 --cluster h100-sxm"
    plan = compile_model(tmp_path, config, flags)
    result = call("tpo-run", plan, "--check", "--seed", 256, "--lengths", "7,9,3,6,5,3")
    assert (result.returncode, result.stdout.split(":")[0]) == (0, "Correct")
    assert "Rounding to one bit less than bf16 changes that tensor of the " in result.stdout


def test_says_which_tensors_are_all_rounding(tmp_path: Path) -> None:
    # With so few columns, a deep model is chaotic.
    config = tiny_config("llama", num_hidden_layers=256, hidden_size=2, head_dim=2)
    plan = compile_model(tmp_path, config, "--tp 1 --mode train --layers 256 --max-tokens 8")
    result = call("tpo-run", plan, "--lengths", 8, "--check")
    assert re.search(r"even zeros would pass in \d+ tensors, starting with '", result.stdout)


def skip_a_row_of_the_embedding(steps: list[Json]) -> None:
    for step in steps:
        if step["op"] == "embed_grad":
            step["padding"] = 7


def differentiate_another_function(steps: list[Json]) -> None:
    for step in steps:
        if step["op"] == "map" and "y1" in step:
            step["body"] = step["body"].replace("sigmoid", "tanh")


def shorten_attention(steps: list[Json]) -> None:
    for step in steps:
        if step["op"] in {"attention", "attention_grad"}:
            step["window"] = 8


@pytest.mark.parametrize(
    ("plant", "blamed"),
    [
        (skip_a_row_of_the_embedding, r"(row 7 of )?'grad\.model\.embed_tokens\.weight'"),
        (differentiate_another_function, r"(row \d+ of )?'grad\..+'"),
        (shorten_attention, r"(row \d+ of )?'.+'"),
    ],
)
def test_a_deep_plan_with_a_planted_fault_is_wrong(
    tmp_path: Path, deep_plan: Path, plant: Callable[[list[Json]], None], blamed: str
) -> None:
    plan = json.loads(deep_plan.read_text())
    for function in plan["functions"]:
        for variant in function["variants"]:
            plant(variant["steps"])
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    ids = ",".join(map(str, range(32)))
    result = call("tpo-run", tmp_path / "plan.json", "--token-ids", ids, "--check")
    assert (result.returncode, result.stdout.split(":")[0]) == (1, "WRONG")
    assert re.match(
        rf"error: batch 1 differs from the unsharded model by \S+ in {blamed}, over ", result.stderr
    )
