"""What `tpo compile` and `tpo simulate` report about training, and without sequence parallelism."""

import json
from pathlib import Path

import pytest
from running import Json, call

TRAIN = "qwen3-32b --tp 8 --layers 3 --mode train --max-tokens 4096"


def report(folder: Path, arguments: str) -> Json:
    result = call("tpo", "compile", *arguments.split(), "-o", folder / "plan.json", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def compared(tmp_path_factory: pytest.TempPathFactory) -> Json:
    return report(tmp_path_factory.mktemp("training"), f"{TRAIN} --compare")


def hidden_share_between_attentions(compiled: Json) -> float:
    """Of the forward and the backward region together, at the plan's capacity."""
    tops = [each["choices"][-1] for each in compiled["regions"] if "between" in each["label"]]
    assert len(tops) == 2
    serial, predicted, compute = (
        sum(top[key] for top in tops) for key in ["serial_us", "predicted_us", "compute_us"]
    )
    return float((serial - predicted) / (serial - compute))


def test_weight_gradients_cover_transfers_even_for_a_small_gain(tmp_path: Path) -> None:
    profile = tmp_path / "copies.yaml"
    profile.write_text(
        "version: 1\nbase: h20\ndirect: {available: false}\nfused: {in_auto: false}\n"
    )
    compiled = report(tmp_path, f"qwen3-32b --tp 2 --layers 2 --mode train --cluster {profile}")
    forward, backward = (
        each["choices"][-1] for each in compiled["regions"] if "between" in each["label"]
    )
    assert (forward["strategy"], backward["strategy"]) == ("serial", "pipelined")
    assert backward["blocks"] == [1]
    assert 0.97 < backward["predicted_us"] / backward["serial_us"] < 1


@pytest.mark.parametrize("model", ["qwen3-32b", "llama-3-70b"])
@pytest.mark.parametrize(("tokens", "share"), [(4096, 0.75), (16384, 0.90)])
def test_simulated_overlap_hides_most_communication(
    tmp_path: Path, model: str, tokens: int, share: float
) -> None:
    compiled = report(tmp_path, f"{model} --tp 8 --layers 2 --mode train --max-tokens {tokens}")
    assert hidden_share_between_attentions(compiled) >= share


def test_frozen_weights_keep_their_overlap(tmp_path: Path, compared: Json) -> None:
    frozen = report(tmp_path, f"{TRAIN} --freeze proj")
    assert frozen["backward"]["compute_us"] < 0.7 * compared["backward"]["compute_us"]
    assert frozen["memory_per_rank"]["gradients_bytes"] < 1 << 20
    assert hidden_share_between_attentions(frozen) > 0.65


def test_times_and_bytes_add_up(compared: Json) -> None:
    for key in ["predicted_us", "serial_us", "compute_us"]:
        assert compared[key] == pytest.approx(compared["forward"][key] + compared["backward"][key])
    memory = compared["memory_per_rank"]
    parts = ["weights", "gradients", "saved", "tensors", "scratch", "communication"]
    assert memory["total_bytes"] == sum(memory[f"{p}_bytes"] for p in [*parts, "kernel_workspace"])
    assert memory["gradients_bytes"] == 2 * memory["weights_bytes"]


def test_each_way_to_save_less_costs_backward_time(compared: Json) -> None:
    ways = {(way["recompute"], way["regather"]): way for way in compared["alternatives"]}
    assert ways["none", False]["memory_per_rank"] == compared["memory_per_rank"]
    order = [("none", False), ("none", True), ("selective", True), ("full", False)]
    saved = [ways[way]["memory_per_rank"]["saved_bytes"] for way in order]
    backward = [ways[way]["backward"]["serial_us"] for way in order]
    assert saved == sorted(set(saved), reverse=True)
    assert backward == sorted(set(backward))


def test_an_alternative_is_what_its_flags_compile(tmp_path: Path, compared: Json) -> None:
    direct = report(tmp_path, f"{TRAIN} --recompute selective --regather")
    assert {key: direct[key] for key in compared["alternatives"][0]} in compared["alternatives"]


def test_text_names_both_passes_and_every_kind_of_memory(tmp_path: Path) -> None:
    arguments = "qwen3-0.6b --tp 2 --layers 1 --mode train --strategy serial --compare --table"
    text = call("tpo", "compile", *arguments.split(), "-o", tmp_path / "plan.json").stdout
    assert text.splitlines()[1].startswith("Forward ")
    for words in ["cut like backward_region", ", gradients ", ", saved activations ", "regathered"]:
        assert words in text


def test_simulate_agrees_with_the_report(compared: Json) -> None:
    simulated = call("tpo", "simulate", compared["plan"], "--tokens", 4096, "--json")
    (result,) = json.loads(simulated.stdout)["results"]
    assert result["forward_us"] == pytest.approx(compared["forward"]["predicted_us"])
    assert result["backward_us"] == pytest.approx(compared["backward"]["predicted_us"])
    assert result["total_us"] == pytest.approx(compared["predicted_us"])


def test_layer_range_has_the_ends_that_it_reaches(tmp_path: Path) -> None:
    def tensors(flags: str) -> set[str]:
        report(tmp_path, f"qwen3-0.6b --tp 2 --mode train --strategy serial {flags}")
        plan = json.loads((tmp_path / "plan.json").read_text())
        return {t["name"] for t in plan["tensors"] if t["role"] not in {"saved", "temporary"}}

    first = {"token_ids", "output", "grad.output"}
    last = {"hidden_states", "labels", "logits", "loss", "grad.loss", "grad.hidden_states"}
    assert tensors("--layer-range 0:2") == first
    assert tensors("--layer-range 26:28") == last
    assert tensors("--layer-range 0:2 --ends head") == last


def test_all_reduce_takes_one_shot_only_for_few_tokens(tmp_path: Path) -> None:
    compiled = report(tmp_path, "qwen3-32b --tp 8 --layers 2 --sequence-parallel off")
    middle = compiled["regions"][1]["choices"]
    assert (middle[0]["all_reduce"], middle[-1]["all_reduce"]) == ("one-shot", "rs+ag")
    assert middle[-1]["hidden_share"] > 0.75


def test_refusal_for_memory_names_what_would_help(tmp_path: Path) -> None:
    arguments = ["llama-3-70b", "--tp", 8, "--mode", "train", "--strategy", "serial"]
    refused = call("tpo", "compile", *arguments, "-o", tmp_path / "plan.json")
    assert refused.returncode == 1
    assert "of weights and gradients and " in refused.stderr
    assert refused.stderr.endswith("would fit, and --regather or --recompute may\n")
    fitting = call(
        "tpo", "compile", *arguments, "--recompute", "full", "-o", tmp_path / "plan.json"
    )
    assert fitting.returncode == 0
