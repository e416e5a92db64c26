"""Whole models and training plans against the unsharded reference, which needs no PyTorch."""

import json
from pathlib import Path

import pytest
from running import (
    ALL_STRATEGIES,
    TINY_GPT2,
    Device,
    Json,
    call,
    compile_model,
    expect_strategy,
    ragged,
    repeated,
    report_of,
    tiny_config,
)

TRAIN = "--mode train --deterministic"


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
@pytest.mark.parametrize(
    ("config", "tp"),
    [(TINY_GPT2, 3), (tiny_config(num_key_value_heads=2, vocab_size=101), 4)],
    ids=["gpt2", "qwen3"],
)
def test_gradients_for_any_batch(
    tmp_path: Path, device: Device, config: Json, tp: int, strategy: str
) -> None:
    flags = f"{TRAIN} --tp {tp} --dtype {device.dtype} --strategy {strategy} --max-tokens 768"
    plan = compile_model(tmp_path, config, flags)
    expect_strategy(plan, strategy, 768)
    rest = [0] * (tp - 2)
    shards = [[768 // tp] * tp, [0, 0, *rest], [0, 1, *rest], [*rest, 37, 430], [31, 2, *rest]]
    batches = [ragged(sum(rows)) for rows in shards]
    report = device.expect_correct(plan, batches, *repeated("--shards", shards))
    assert report["mode"] == "train"
    assert 0 < report["labelled_tokens"] < report["tokens"]


@pytest.mark.parametrize("sequence_parallel", ["on", "off"])
@pytest.mark.parametrize("config", [TINY_GPT2, tiny_config(vocab_size=101)], ids=["gpt2", "qwen3"])
def test_whole_model_for_inference(
    tmp_path: Path, device: Device, config: Json, sequence_parallel: str
) -> None:
    flags = f"--tp 4 --dtype {device.dtype} --max-tokens 768"
    plan = compile_model(tmp_path, config, f"{flags} --sequence-parallel {sequence_parallel}")
    assert device.expect_correct(plan, [ragged(768), [1], [0], [7, 30]])["loss"] is None


@pytest.mark.parametrize("extent", ["--layers 2", "--layer-range 0:1", "--layer-range 1:2"])
def test_part_of_a_model(tmp_path: Path, device: Device, extent: str) -> None:
    flags = f"--mode train {extent} --tp 2 --dtype {device.dtype} --max-tokens 512"
    device.expect_correct(compile_model(tmp_path, tiny_config("llama"), flags), [ragged(511), [3]])


@pytest.mark.parametrize("options", ["", "--recompute full", "--freeze mlp --regather"])
def test_the_compiler_predicts_the_allocation(tmp_path: Path, device: Device, options: str) -> None:
    (tmp_path / "config.json").write_text(json.dumps(tiny_config(vocab_size=1001, head_dim=64)))
    plan = tmp_path / "plan.json"
    flags = f"--mode train --tp 4 --dtype bf16 --max-tokens 4096 {options} --json"
    memory = report_of(call("tpo", "compile", tmp_path, *flags.split(), "-o", plan))
    predicted = memory["memory_per_rank"]["total_bytes"]
    if device.name == "cpu":
        predicted -= memory["memory_per_rank"]["kernel_workspace_bytes"]
    report = report_of(device.run(plan, *repeated("--lengths", [ragged(4096)]), "--json"))
    assert report["predicted_bytes"] == predicted
    print(f"allocated {report['allocated_bytes']} bytes, predicted {predicted}")
    assert report["allocated_bytes"] == pytest.approx(predicted, rel=0.02)


def test_the_check_names_a_gradient_that_lacks_a_share(tmp_path: Path) -> None:
    config = tiny_config(tie_word_embeddings=True)
    path = compile_model(tmp_path, config, f"{TRAIN} --tp 2 --dtype f32 --max-tokens 64")
    plan = json.loads(path.read_text())
    # The tied table then keeps only what the head gives it, and every output stays right.
    for function in plan["functions"]:
        for variant in function["variants"]:
            if any(step["op"] == "embed_grad" for step in variant["steps"]):
                assert variant["steps"].pop()["op"] == "embed_grad"
    path.write_text(json.dumps(plan))

    result = call("tpo-run", path, "--lengths", "7,30", "--check")
    assert (result.returncode, result.stdout.split(":")[0]) == (1, "WRONG")
    assert " in 'grad.model.embed_tokens.weight', over the tolerance" in result.stderr
