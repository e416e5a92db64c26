"""What `tpo compile` reports, and how it refuses bad input."""

import json
import re
from pathlib import Path

import pytest
from running import STRATEGIES, Json, call, refusal, tiny_config

MLP = """\
func.func @main(%x: tensor<?x64xbf16>) -> tensor<?x64xbf16> {
  %up = tpo.parameter "up" : tensor<256x64xbf16>
  %down = tpo.parameter "down" : tensor<64x256xbf16>
  %h = tpo.linear %x, %up : tensor<?x64xbf16>, tensor<256x64xbf16> -> tensor<?x256xbf16>
  %y = tpo.linear %h, %down : tensor<?x256xbf16>, tensor<64x256xbf16> -> tensor<?x64xbf16>
  return %y : tensor<?x64xbf16>
}
"""


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def report(arguments: str) -> Json:
    result = call("tpo", "compile", *arguments.split(), "-o", "plan.json", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def choices(compiled: Json) -> list[Json]:
    return [choice for region in compiled["regions"] for choice in region["choices"]]


def compile_refusal(arguments: str) -> str:
    Path("plan.json").write_text("an earlier plan")
    return refusal(f"tpo compile {arguments} -o plan.json")


def test_text_is_a_few_lines_by_default() -> None:
    text = call("tpo", "compile", "qwen3-32b", "--tp", 8, "--layers", 2, "-o", "plan.json").stdout
    starts = [line.split()[0] for line in text.splitlines()]
    assert starts == ["Predicted", "Wrote", "Memory", "--table"]


def test_short_text_says_that_a_strategy_was_replaced() -> None:
    flags = "qwen3-0.6b --tp 2 --layers 1 --cluster a100-sxm --strategy fused -o plan.json"
    text = call("tpo", "compile", *flags.split()).stdout
    assert "Not every region is fused. region0 is " in text
    assert ": the fused kernel needs a Hopper GPU" in text


def test_table_gives_the_answer_first_and_then_every_reason() -> None:
    compiled = report("qwen3-32b --tp 8")
    text = call("tpo", "compile", "qwen3-32b", "--tp", 8, "-o", "plan.json", "--table").stdout
    gain = compiled["predicted_gain"]
    assert text.startswith(f"Predicted gain: {gain:.1%} at 16,384 tokens (simulated: ")
    assert "between attentions (63 calls)" in text
    assert all(choice["reason"] in text for choice in choices(compiled))
    assert "(weights 7.63 GiB, " in text


def test_choices_cover_every_token_count_and_never_lose_to_serial() -> None:
    compiled = report("llama-3-70b --tp 8 --max-tokens 5003")
    assert [region["calls"] for region in compiled["regions"]] == [1, 79, 1, 1]
    for region in compiled["regions"]:
        starts = [choice["from_tokens"] for choice in region["choices"]]
        ends = [choice["up_to_tokens"] for choice in region["choices"]]
        assert [*starts, 5004] == [1, *(end + 1 for end in ends)]
    assert all(choice["predicted_us"] <= choice["serial_us"] for choice in choices(compiled))


def test_gain_is_against_the_plan_with_no_overlap() -> None:
    serial = report("qwen3-32b --tp 8 --strategy serial")
    auto = report("qwen3-32b --tp 8")
    assert serial["predicted_gain"] == pytest.approx(0)
    assert auto["predicted_gain"] > 0.1
    assert auto["predicted_gain"] == pytest.approx(
        serial["predicted_us"] / auto["predicted_us"] - 1
    )


def test_no_overlap_has_a_reason_too() -> None:
    reasons = {(c["strategy"], c["reason"]) for c in choices(report("llama-3-8b --tp 1"))}
    assert reasons == {("serial", "one rank has no communication to hide")}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategy_can_be_forced(strategy: str) -> None:
    compiled = report(f"llama-3-8b --tp 4 --layers 2 --strategy {strategy}")
    assert {choice["strategy"] for choice in choices(compiled)} == {strategy}


def test_fused_plan_is_priced_by_the_fused_kernel() -> None:
    compiled = report("qwen3-32b --tp 8 --layers 2 --max-tokens 4096 --strategy fused")
    assert {choice["strategy"] for choice in choices(compiled)} == {"fused"}
    Path("off.yaml").write_text("version: 1\nbase: h100-sxm\nfused: {available: false}\n")
    Path("on.yaml").write_text("version: 1\nbase: h100-sxm\nfused: {tflops: 2000}\n")
    off, on = (
        call("tpo", "simulate", "plan.json", "--tokens", 4096, "--cluster", cluster, "--json")
        for cluster in ["off.yaml", "on.yaml"]
    )
    assert (off.returncode, on.returncode) == (0, 0)
    (one_by_one,), (fused,) = (json.loads(result.stdout)["results"] for result in [off, on])
    assert fused["total_us"] < one_by_one["total_us"]


def test_fused_gives_way_to_the_next_best_strategy() -> None:
    model = "llama-3-8b --tp 4 --layers 2 --cluster b200"
    why = "the fused kernel needs a Hopper GPU; "
    auto = choices(report(model))
    asked = choices(report(f"{model} --strategy fused"))
    assert asked == [{**choice, "reason": why + choice["reason"]} for choice in auto]


def test_communication_workspace_is_small() -> None:
    assert report("qwen3-32b --tp 8")["memory_per_rank"]["communication_bytes"] < 0.6 * 2**30


def test_group_may_span_nodes() -> None:
    Path("big.yaml").write_text("version: 1\nbase: h100-sxm\ngpus_per_node: 16\n")
    one_node = report("llama-3-70b --tp 16 --layers 2 --cluster big.yaml")
    two_nodes = report("llama-3-70b --tp 16 --layers 2")
    assert two_nodes["predicted_us"] > 1.5 * one_node["predicted_us"]


def test_gives_the_same_plan_as_the_passes_run_in_steps() -> None:
    Path("model.json").write_text(json.dumps(tiny_config()))
    report("model.json --tp 4")
    for command in [
        "tpo-translate --import-hf-config model.json -o graph.mlir",
        "tpo-opt --tpo-pipeline=tp=4 graph.mlir -o scheduled.mlir",
        "tpo-translate --export-plan scheduled.mlir -o steps.json",
    ]:
        result = call(*command.split())
        assert result.returncode == 0, result.stderr
    in_steps, at_once = (json.loads(Path(name).read_text()) for name in ("steps.json", "plan.json"))
    # Only tpo compile adds the serial schedule, which may need more room.
    held = [function.pop("serial_variants", None) for function in at_once["functions"]]
    assert any(held)
    for arena in ("scratch_bytes", "shared_bytes"):
        assert at_once.pop(arena) >= in_steps.pop(arena)
    assert in_steps == at_once


@pytest.mark.parametrize(
    ("name", "text"), [("model.json", json.dumps(tiny_config(), indent=1)), ("mlp.mlir", MLP)]
)
def test_byte_order_mark_and_crlf_change_nothing(name: str, text: str) -> None:
    Path(name).write_text(text)
    clean = report(f"{name} --tp 2")
    Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert report(f"{name} --tp 2") == clean


def test_capacity_that_the_memory_refusal_names_does_fit() -> None:
    message = compile_refusal("qwen3-32b --tp 8 --max-tokens 2000000")
    match = re.search(r"has 78.0 GiB free; (--max-tokens \d+) would fit", message)
    assert match, message
    memory = report(f"qwen3-32b --tp 8 {match[1]}")["memory_per_rank"]
    assert memory["gpu_bytes"] / 2 < memory["total_bytes"] <= memory["gpu_bytes"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("qwen2.5-7b --tp 8", "28 attention heads cannot be split over tp=8; use tp=1, 2 or 4"),
        ("qwen3-32b --tp 1 --cluster l40s", "the weights take 61.0 GiB a rank at tp=1, and a GPU"),
        ("qwen4 --tp 8", "there is no file, folder or built-in model called 'qwen4'; did you"),
        ("--tp 8", "no model was given; name a config.json"),
        ("qwen3-32b", "--tp is missing; give the number of ranks, as in --tp 8"),
        ("qwen3-32b --tp 0", "--tp cannot be '0'; give a whole number from 1 to 128"),
        ("qwen3-32b --tp 8 --max-tokens 16x", "--max-tokens cannot be '16x'; give a whole number"),
        ("qwen3-32b --tp 8 --layers 65", "cannot take 65 of the model's 64 layers; use 1 to 64"),
        ("qwen3-32b --tp 8 --dtype fp8", "unknown dtype 'fp8'; use bf16, f16 or f32"),
        ("qwen3-32b --tp 8 --cluster h101", "unknown cluster 'h101'; give the path of a YAML"),
        ("qwen3-32b --tp 8 --mode serve", "--mode cannot be 'serve'; use one of infer, train"),
        ("qwen3-32b --tp 8 --regather", "regather is only for training; use mode train, or leave"),
        ("qwen3-32b --tp 8 --compare", "compare is only for training; use mode train, or leave it"),
        ("qwen3-32b --tp 8 --mode train --freeze=", "--freeze is empty; give a regular expression"),
        ("qwen3-32b --tp 8 --mode train --recompute all", "--recompute cannot be 'all'; use one"),
        ("qwen3-32b --tp 8 --mode train --sequence-parallel off", "training needs sequence paral"),
        ("qwen3-32b --tp 8 --strategy best", "--strategy cannot be 'best'; use one of auto,"),
        ("qwen3-32b --tp 8 --pp 2", "Unknown command line argument '--pp'; see tpo --help"),
        ("plan.json --tp 8", "-o would overwrite the input 'plan.json'; choose another path"),
        ("a.mlir --tp 8 --layers 2", "an .mlir graph states its own layers and types; leave out"),
    ],
)
def test_refuses_bad_arguments(arguments: str, message: str) -> None:
    assert compile_refusal(arguments).startswith(message)


def config_without(key: str) -> str:
    return json.dumps({name: value for name, value in tiny_config().items() if name != key})


BAD_FILES = {
    "unknown-architecture.json": (
        json.dumps(tiny_config(model_type="rwkv", architectures=["RwkvModel"])),
        "unknown architecture.*rwkv.*; use a model of type llama, .*qwen3, .*gpt2",
    ),
    "no-key.json": (config_without("hidden_size"), '"hidden_size" is missing'),
    "mistyped.json": (json.dumps(tiny_config(hidden_size="64")), '"hidden_size".*"64"'),
    "cut-off.json": (json.dumps(tiny_config())[:100], "JSON"),
    "deep.json": ("[" * 100_000, "nest"),
    "huge.json": (" " * (5 << 20), "limit"),
    "cut-off.mlir": (MLP[:150], r"^cut-off.mlir:3:\d+: "),
    "mismatch.mlir": (MLP.replace("256x64", "256x32"), r"^mismatch.mlir:4:8: 'tpo.linear' op "),
    "deep.mlir": (
        "module attributes {a = " + "[" * 100_000,
        "^graph 'deep.mlir' nests brackets more than 256 deep; flatten it$",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_refuses_bad_models(name: str) -> None:
    text, pattern = BAD_FILES[name]
    Path(name).write_text(text)
    assert re.search(pattern, compile_refusal(f"{name} --tp 2"))


def test_refuses_a_bad_profile() -> None:
    Path("mine.yaml").write_text("version: 2\n")
    assert compile_refusal("qwen3-32b --tp 8 --cluster mine.yaml") == (
        "cluster profile mine.yaml: line 1: version 2 is newer than this tpo, which reads "
        "version 1; upgrade tpo"
    )


def test_reports_nothing_if_the_plan_cannot_be_written() -> None:
    result = call("tpo", "compile", "qwen3-0.6b", "--tp", 2, "-o", "absent/plan.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert "absent/plan.json" in result.stderr
