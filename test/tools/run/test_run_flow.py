"""Plans whose blocks flow through attention, against the unsharded reference."""

import json
from pathlib import Path

import pytest
import running
from running import (
    SLOW_CLUSTER,
    TINY_GEMMA2,
    TINY_GPT2,
    TINY_PHI,
    Device,
    Json,
    call,
    message_of,
    ragged,
    repeated,
    report_of,
    tiny_config,
)

TRAIN = "--mode train --deterministic"
# One sequence over all blocks, cuts inside sequences, and blocks with no rows.
BATCHES = [[384], ragged(383), [130, 250], [0], [1], [2, 5]]


def compile_model(folder: Path, model: Json | Path, flags: str, name: str = "plan") -> Path:
    """For a cluster on which only attention can cover the transfers, so that it runs by block."""
    cluster = folder / "cluster.yaml"
    cluster.write_text(SLOW_CLUSTER.replace("0.1}", "0.02}") + "attention: {efficiency: 0.02}\n")
    return running.compile_model(folder, model, f"{flags} --cluster {cluster}", name)


def graph_in_blocks(folder: Path, config: Json, flags: str, schedule: str, dtype: str) -> Path:
    """The model with one schedule for every batch, which the search would not give to few rows."""
    source, graph = folder / "config.json", folder / "model.mlir"
    source.write_text(json.dumps(config))
    result = call("tpo-translate", "--import-hf-config", source, "--dtype", dtype, *flags.split())
    assert result.returncode == 0, result.stderr
    head, entry = result.stdout.split("func.func @main", 1)
    schedules = f" attributes {{tpo.schedules = [#tpo.schedule<{schedule}>]}} {{\n"
    graph.write_text(f"{head}func.func @main" + entry.replace(" {\n", schedules, 1))
    return graph


def steps_of(plan: Path, calls: str = "calls") -> list[Json]:
    flow = json.loads(plan.read_text())["flow"]
    functions = [flow["functions"][each["function"]] for each in flow[calls]]
    return [step for function in functions for step in function["variants"][-1]["steps"]]


def blocks_of(plan: Path, kernel: str, calls: str = "calls") -> set[int | str]:
    return {step["block"] for step in steps_of(plan, calls) if step["op"] == kernel}


@pytest.mark.parametrize(
    ("config", "tp", "flags"),
    [
        (tiny_config(num_key_value_heads=2, num_hidden_layers=3, vocab_size=101), 8, ""),
        (tiny_config("qwen2"), 2, "--sequence-parallel off"),
        (TINY_GEMMA2, 2, ""),
        (TINY_GPT2, 3, ""),
        (TINY_PHI, 2, ""),
    ],
    ids=["copied KV heads", "all-reduces", "caps and windows", "no rotary", "parallel block"],
)
@pytest.mark.parametrize("strategy", ["pipelined", "fused"])
def test_whole_model_for_inference(
    tmp_path: Path, device: Device, config: Json, tp: int, flags: str, strategy: str
) -> None:
    schedule = f"{strategy}, up_to = 384, blocks = [1, 1, 1]"
    graph = graph_in_blocks(tmp_path, config, "", schedule, device.dtype)
    plan = compile_model(tmp_path, graph, f"--flow always --tp {tp} --max-tokens 384 {flags}")
    assert blocks_of(plan, "block_attention") >= {0, 1, 2}
    device.expect_correct(plan, BATCHES)


def skewed_shards(tp: int) -> list[list[int]]:
    rest = [0] * (tp - 2)
    return [[384 // tp] * tp, [0, 0, *rest], [0, 1, *rest], [*rest, 37, 330], [31, 2, *rest]]


@pytest.mark.parametrize(
    ("config", "tp", "extent", "options", "blocks"),
    [
        (tiny_config(num_key_value_heads=2, vocab_size=101), 8, "--mode train", "", [1, 1]),
        (TINY_GPT2, 3, "--mode train", "--recompute full", [2, 1, 1]),
        (TINY_GEMMA2, 2, "--layers 2", "--freeze proj", [1, 1, 1, 1]),
        (tiny_config("mistral"), 3, "--layers 2", "--recompute selective --regather", [1, 2, 1]),
        (tiny_config("llama"), 2, "--layers 1", "", [1]),
    ],
    ids=["copied KV heads", "recomputed", "no weight gradients", "windows", "one block"],
)
def test_gradients_for_any_shards(
    tmp_path: Path,
    device: Device,
    config: Json,
    tp: int,
    extent: str,
    options: str,
    blocks: list[int],
) -> None:
    if tp == 3 and config is not TINY_GPT2:
        config = config | {"num_attention_heads": 6, "num_key_value_heads": 3}
    schedule = f"pipelined, up_to = 384, blocks = {blocks}"
    graph = graph_in_blocks(tmp_path, config, extent, schedule, device.dtype)
    flags = f"{TRAIN} --flow always --tp {tp} --max-tokens 384 {options}"
    plan = compile_model(tmp_path, graph, flags)
    if len(blocks) > 1:
        assert blocks_of(plan, "block_attention_grad", "backward_calls") >= set(range(len(blocks)))
    shards = skewed_shards(tp)
    batches = [[384], *(ragged(sum(rows)) for rows in shards[1:])]
    device.expect_correct(plan, batches, *repeated("--shards", shards))


@pytest.mark.parametrize("mode", ["", TRAIN], ids=["infer", "train"])
def test_each_run_of_gemms_is_one_kernel(tmp_path: Path, device: Device, mode: str) -> None:
    flags = f"{mode} --layers 2 --tp 4 --dtype {device.dtype} --max-tokens 768"
    plan = compile_model(tmp_path, tiny_config(), f"{flags} --flow always --strategy fused")
    steps = steps_of(plan)
    assert sum(step.get("spare_sms", 0) > 0 for step in steps) > 2
    assert any(step["op"] == "map" and step.get("joins_previous") for step in steps)
    shards = [[192] * 4, [0, 767, 0, 0], [1, 0, 0, 0]]
    device.expect_correct(plan, [[768], ragged(767), [1]], *repeated("--shards", shards))


@pytest.mark.parametrize("mode", ["", TRAIN], ids=["infer", "train"])
def test_direct_exchanges(tmp_path: Path, device: Device, mode: str) -> None:
    flags = f"{mode} --layers 2 --tp 2 --dtype {device.dtype} --max-tokens 768"
    plan = compile_model(tmp_path, tiny_config(), f"{flags} --flow always --strategy direct")
    device.expect_correct(plan, [[768], ragged(767)], *repeated("--shards", [[384, 384], [0, 767]]))


def test_interleaved_heads(tmp_path: Path, device: Device) -> None:
    config = tiny_config(num_attention_heads=12, num_key_value_heads=6, hidden_size=96)
    schedule = "pipelined, up_to = 384, blocks = [1, 1]"
    graph = graph_in_blocks(tmp_path, config, "--layers 2", schedule, device.dtype)
    text = graph.read_text()
    graph.write_text(
        text.replace("module attributes {", "module attributes {tpo.interleaved_qkv, ")
    )
    for mode in ["", TRAIN]:
        plan = compile_model(tmp_path, graph, f"{mode} --flow always --tp 2 --max-tokens 384")
        device.expect_correct(plan, [ragged(383)])


def test_auto_gives_each_count_the_faster_program(tmp_path: Path) -> None:
    def simulate(mode: str) -> list[Json]:
        plan, cluster = tmp_path / "plan.json", "--cluster=b200"
        result = call(
            "tpo", "compile", "llama-3-70b", "--tp=8", cluster, "--flow", mode, "-o", plan
        )
        assert ("Blocks flow through attention at" in result.stdout) == (mode == "auto")
        report = report_of(call("tpo", "simulate", plan, cluster, "--tokens=1,4096", "--json"))
        return list(report["results"])

    (few, many), (_, without) = simulate("auto"), simulate("never")
    assert (few["program"], many["program"]) == ("regions", "flow")
    assert many["total_us"] < without["total_us"]


def test_batches_alternate_between_the_programs(tmp_path: Path, device: Device) -> None:
    schedule = "pipelined, up_to = 384, blocks = [1, 1]"
    graph = graph_in_blocks(tmp_path, tiny_config(), "--layers 2", schedule, device.dtype)
    plan = compile_model(tmp_path, graph, f"{TRAIN} --flow always --tp 2 --max-tokens 384")
    contents = json.loads(plan.read_text())
    contents["flow"]["serves"] = [{"from_tokens": 100, "up_to_tokens": 300}]
    plan.write_text(json.dumps(contents))
    device.expect_correct(plan, [[99], [100], ragged(383), ragged(299), [1]])


def test_a_forced_strategy_keeps_the_regions(tmp_path: Path) -> None:
    plan = compile_model(tmp_path, tiny_config(), "--tp 2 --strategy pipelined --max-tokens 512")
    assert "flow" not in json.loads(plan.read_text())


def test_a_graph_without_attention_needs_no_flow(tmp_path: Path) -> None:
    graph = Path(__file__).parents[3] / "examples" / "mlp.mlir"
    plan = compile_model(tmp_path, graph, "--tp 2 --flow always --max-tokens 512")
    assert "flow" not in json.loads(plan.read_text())


class TestEditedFlow:
    """The loader holds a flow to the same rules as the compiler does."""

    @pytest.fixture(scope="class")
    @classmethod
    def text(cls, tmp_path_factory: pytest.TempPathFactory) -> str:
        folder = tmp_path_factory.mktemp("flow")
        schedule = "pipelined, up_to = 384, blocks = [1, 1, 1]"
        graph = graph_in_blocks(folder, tiny_config(), "--layers 2", schedule, "f32")
        flags = "--mode train --freeze proj --flow always --tp 2 --max-tokens 384"
        return compile_model(folder, graph, flags).read_text()

    @staticmethod
    def refusal(folder: Path, contents: Json) -> str:
        (folder / "edited.json").write_text(json.dumps(contents))
        return message_of(call("tpo", "simulate", folder / "edited.json", "--tokens", 8))

    @staticmethod
    def find(contents: Json, kernel: str) -> list[Json]:
        """The steps of the first function that runs this kernel block by block."""
        lists = (each["variants"][0]["steps"] for each in contents["flow"]["functions"])
        return next(v for v in lists if any((s["op"], s.get("block")) == (kernel, 1) for s in v))

    def test_attention_needs_the_keys_of_earlier_blocks(self, tmp_path: Path, text: str) -> None:
        contents = json.loads(text)
        for step in self.find(contents, "block_attention"):
            if "block" in step:
                step["block"] = 2 - step["block"]
        message = self.refusal(tmp_path, contents)
        assert "flow, function flow0" in message
        assert "(block_attention): rank 0 reads rows 0-" in message

    def test_gradients_take_the_last_block_first(self, tmp_path: Path, text: str) -> None:
        contents = json.loads(text)
        for step in self.find(contents, "block_attention_grad"):
            if step["op"] == "block_attention_grad":
                step["block"] = 2 - step["block"]
        assert "it must start with block 2, not 0" in self.refusal(tmp_path, contents)

    def test_attention_is_causal(self, tmp_path: Path, text: str) -> None:
        contents = json.loads(text)
        for step in self.find(contents, "block_attention"):
            if step["op"] == "block_attention":
                step["causal"] = False
        assert "it cannot see later blocks, so it must be causal" in self.refusal(
            tmp_path, contents
        )

    def test_functions_cut_shards_alike(self, tmp_path: Path, text: str) -> None:
        contents = json.loads(text)
        contents["flow"]["functions"][1]["variants"][0]["blocks"] = [1, 2, 1]
        assert "which cuts 384 tokens differently" in self.refusal(tmp_path, contents)

    def test_has_the_callers_tensors(self, tmp_path: Path, text: str) -> None:
        contents = json.loads(text)
        for tensor in contents["flow"]["tensors"]:
            tensor["name"] = tensor["name"].replace("hidden_states", "other")
        assert "differs from the plan's input 'hidden_states'" in self.refusal(tmp_path, contents)

    def test_fits_the_plans_arenas(self, tmp_path: Path, text: str) -> None:
        contents = json.loads(text)
        contents["flow"]["scratch_bytes"] = contents["scratch_bytes"]
        assert "flow: the plan needs at least" in self.refusal(tmp_path, contents)

    def test_serves_counts_within_its_capacity(self, tmp_path: Path, text: str) -> None:
        contents = json.loads(text)
        contents["flow"]["serves"] = [{"from_tokens": 1, "up_to_tokens": 385}]
        assert "up_to_tokens is 385, but must be from 1 to 384" in self.refusal(tmp_path, contents)
