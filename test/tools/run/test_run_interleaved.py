"""Plans whose Q, K and V weights are stored KV head by KV head, against the unsharded reference."""

import json
from pathlib import Path

import pytest
from running import (
    TINY_GPT2,
    Device,
    Json,
    call,
    compile_model,
    expect_strategy,
    message_of,
    ragged,
    tiny_config,
)

QWEN3 = tiny_config(num_attention_heads=12, num_key_value_heads=6, hidden_size=96)


def interleaved_graph(folder: Path, config: Json) -> Path:
    source, graph = folder / "config.json", folder / "model.mlir"
    source.write_text(json.dumps(config))
    result = call("tpo-translate", "--import-hf-config", source, "--layers", 2)
    assert result.returncode == 0, result.stderr
    text = result.stdout.replace("module attributes {", "module attributes {tpo.interleaved_qkv, ")
    graph.write_text(text.replace("bf16", "f16"))
    return graph


@pytest.mark.parametrize(
    ("config", "tp", "groups", "strategy", "flags"),
    [
        (QWEN3, 2, 3, "pipelined", "--mode train"),
        (QWEN3, 3, 2, "chunked", "--mode train --recompute selective"),
        (QWEN3, 2, 3, "fused", ""),
        (TINY_GPT2, 2, 6, "pipelined", "--mode train --recompute full"),
        (tiny_config("llama"), 1, 4, "serial", "--mode train"),
        (tiny_config("llama"), 8, 1, "serial", "--mode train"),
    ],
    ids=["head norm", "recomputed heads", "fused", "no rotary", "one rank", "copied KV heads"],
)
def test_results_and_gradients(
    tmp_path: Path, device: Device, config: Json, tp: int, groups: int, strategy: str, flags: str
) -> None:
    flags += f" --tp {tp} --strategy {strategy} --max-tokens 512"
    flags += " --deterministic" * ("train" in flags)
    plan = compile_model(tmp_path, interleaved_graph(tmp_path, config), flags)
    expect_strategy(plan, strategy, 512)
    stacks = [each for each in json.loads(plan.read_text())["weights"] if len(each["parts"]) == 3]
    assert {weight.get("groups", 1) for weight in stacks} == {groups}
    device.expect_correct(plan, [ragged(512), [3]])


def test_q_k_and_v_must_be_one_weight(tmp_path: Path) -> None:
    graph = interleaved_graph(tmp_path, QWEN3)
    flags = ["--tp=2", "--mode=train", "--strategy=serial", "--freeze=k_proj"]
    result = call("tpo", "compile", graph, *flags, "-o", tmp_path / "plan.json")
    assert "tpo.interleaved_qkv needs Q, K and V in one weight" in result.stderr
    assert result.returncode == 1


def test_the_loader_refuses_groups_that_disagree(tmp_path: Path) -> None:
    flags = "--tp 2 --strategy serial --max-tokens 64"
    plan = compile_model(tmp_path, interleaved_graph(tmp_path, QWEN3), flags)
    text = plan.read_text()

    def refusal(edit) -> str:
        contents = json.loads(text)
        for function in contents["functions"]:
            edit(function["variants"][0])
        plan.write_text(json.dumps(contents))
        return message_of(call("tpo-run", plan, "--lengths", 5))

    def set_groups(count):
        return lambda variant: [b.update(groups=count) for b in variant["buffers"] if "groups" in b]

    def edit_heads(edit):
        return lambda variant: [
            edit(step, variant["buffers"]) for step in variant["steps"] if "input0" in step
        ]

    def take_whole(step, buffers):
        # The output is a copy of the input's buffer that is not interleaved.
        place = next(index for index, buffer in enumerate(buffers) if "groups" in buffer)
        step["input0"] = step["input0"]["buffer"]
        step["output0"] = step["input0"] + len(buffers) - place
        buffers.append(buffers[place] | {"groups": 1})

    def write_in_place(step, _buffers):
        step.update({f"output{section}": step[f"input{section}"] for section in range(3)})

    assert "'output' is not interleaved as 'weight' is" in refusal(set_groups(1))
    assert "a part of 192 cannot be dealt evenly to 4 groups on each of 2" in refusal(set_groups(4))
    assert "part by part" in refusal(edit_heads(take_whole))
    assert "whose parts are interleaved" in refusal(edit_heads(write_in_place))
