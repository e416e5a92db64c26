"""Custom calls in every layout, held by tpo-run --check to the same functions on whole tensors.

The targets are those of test/runtime/custom_call/Targets.cpp. On a GPU each waits for the whole
device, with all ranks as threads of one process, so a schedule that could deadlock does.
"""

import json
from pathlib import Path

import pytest
from running import BIN_DIR, Device, call, compile_model

LIBRARY = BIN_DIR.parent / "lib" / "libtpo-test-targets.so"

TYPES = """
!h = tensor<?x64xELEMENT>
!i = tensor<?x96xELEMENT>
!wide = tensor<?x192xELEMENT>
!up = tensor<96x64xELEMENT>
!down = tensor<64x96xELEMENT>
!short = tensor<8xELEMENT>
!hv = tensor<64xELEMENT>
!iv = tensor<96xELEMENT>
"""
MLP = """
func.func @main(%x: !h) -> !h {
  %n = tpo.parameter "norm" : !hv
  %s = tpo.parameter "custom.short" : !short
  %w = tpo.parameter "custom.vector" : !iv
  %w_gate = tpo.parameter "gate" : !up
  %w_up = tpo.parameter "up" : !up
  %w_down = tpo.parameter "down" : !down
  %normed = tpo.rms_norm %x, %n epsilon = 1.0e-5 : !h, !hv
  %gate = tpo.linear %normed, %w_gate : !h, !up -> !i
  %up = tpo.linear %normed, %w_up : !h, !up -> !i
  BODY
  %y = tpo.add %x, %out : !h
  return %y : !h
}
"""
DOWN = "%out = tpo.linear %inner, %w_down : !i, !down -> !h"
PLAIN = "%inner = tpo.activate silu %gate, %up : !i"
GATE = """%a, %b = tpo.custom_call "gate"(%gate, %up, %w, %s) {rule = #tpo.sharding_rule<
    (split<1>, split<1>, split<0>, replicated) -> split<1>, unit = 8>}
    : (!i, !i, !iv, !short) -> (!i, !i)
"""
FOLD = f"""%w_wide = tpo.parameter "wide" : tensor<192x64xELEMENT>
  %wide = tpo.linear %normed, %w_wide : !h, tensor<192x64xELEMENT> -> !wide
  %inner = tpo.custom_call "fold"(%wide, %w) {{opaque = "", rule = #tpo.sharding_rule<
      (split<1>, replicated) -> split<1>, (replicated, replicated) -> replicated, unit = 8>}}
      : (!wide, !iv) -> !i
  {DOWN}
"""
CONV = """%taps = tpo.parameter "custom.taps" : tensor<96x3xELEMENT>
  %mixed = tpo.custom_call "conv"(%gate, %taps)
      {rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, mixes_tokens>}
      : (!i, tensor<96x3xELEMENT>) -> !i
  %inner = tpo.activate silu %mixed, %up : !i
"""
BODIES = {
    "two results": f"{GATE} %inner = tpo.add %a, %b : !i {DOWN}",
    "first result unused": f"{GATE} %inner = tpo.activate gelu %b : !i {DOWN}",
    "last result unused": f"{GATE} %inner = tpo.activate gelu %a : !i {DOWN}",
    "narrower result": FOLD,
    "own rows": f"""{PLAIN} %down = tpo.linear %inner, %w_down : !i, !down -> !h
        %v = tpo.parameter "custom.row" : !hv
        %a, %b = tpo.custom_call "gate"(%down, %x, %v, %s) : (!h, !h, !hv, !short) -> (!h, !h)
        %out = tpo.add %a, %b : !h""",
    "two linears": """%w_in = tpo.parameter "custom.in" : !up
        %inner = tpo.custom_call "linear"(%normed, %w_in, %s)
            {rule = #tpo.sharding_rule<(replicated, split<0>, replicated) -> split<1>>}
            : (!h, !up, !short) -> !i
        %out = tpo.custom_call "linear"(%inner, %w_down, %s)
            {rule = #tpo.sharding_rule<(split<1>, split<1>, replicated) -> partial>}
            : (!i, !down, !short) -> !h""",
    "mixes split": CONV + DOWN,
    "mixes replicated": f"""{PLAIN} %down = tpo.linear %inner, %w_down : !i, !down -> !h
        %taps = tpo.parameter "custom.taps" : tensor<64x3xELEMENT>
        %out = tpo.custom_call "conv"(%down, %taps) {{rule = #tpo.sharding_rule<mixes_tokens>}}
            : (!h, tensor<64x3xELEMENT>) -> !h""",
}
#: The second batch has an empty shard and an empty sequence, and takes several windows.
BATCHES = [
    "--lengths",
    "70,1,130",
    "--shards",
    "67,67,67",
    "--lengths",
    "9,0,240",
    "--shards",
    "0,230,19",
]


def compile_body(folder: Path, body: str, flags: str, dtype: str = "f32") -> Path:
    graph = folder / "graph.mlir"
    graph.write_text((TYPES + MLP.replace("BODY", body)).replace("ELEMENT", dtype))
    return compile_model(folder, graph, f"--max-tokens 256 {flags}")


def check(plan: Path, device: Device, *batches: str) -> None:
    flags = "--check", "--device", device.name, "--deadline-ms", 20000, "--targets", LIBRARY
    result = call("tpo-run", plan, *flags, *(batches or BATCHES))
    assert result.returncode == 0, result.stdout + result.stderr


def variants_of(plan: Path) -> list[tuple[str, set[str]]]:
    """The strategy and the kinds of step of each function's largest variant."""
    variants = [each["variants"][-1] for each in json.loads(plan.read_text())["functions"]]
    return [(each["strategy"], {step["op"] for step in each["steps"]}) for each in variants]


@pytest.mark.parametrize("body", BODIES)
def test_trains_in_a_pipeline(tmp_path: Path, device: Device, body: str) -> None:
    flags = "--tp 3 --mode train --strategy pipelined"
    check(compile_body(tmp_path, BODIES[body], flags, device.dtype), device)


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(
    "flags",
    [
        "--strategy chunked",
        "--strategy pipelined --sequence-parallel off",
        "--mode train --strategy pipelined --recompute full --regather",
        "--mode train --strategy pipelined --recompute selective --freeze custom",
    ],
)
def test_takes_every_option(tmp_path: Path, body: str, flags: str) -> None:
    check(compile_body(tmp_path, BODIES[body], f"--tp 3 {flags}"), Device("cpu"))


@pytest.mark.parametrize("body", ["two results", "narrower result", "mixes replicated"])
@pytest.mark.parametrize("tp", [1, 5])
def test_takes_one_rank_and_uneven_widths(tmp_path: Path, body: str, tp: int) -> None:
    plan = compile_body(tmp_path, BODIES[body], f"--tp {tp} --mode train")
    check(plan, Device("cpu"), "--lengths", "70,1,130")


def test_a_parameter_may_have_a_type_of_its_own(tmp_path: Path, device: Device) -> None:
    body = (CONV + DOWN).replace("3xELEMENT", "3xf32")
    check(compile_body(tmp_path, body, "--tp 3 --mode train", "bf16"), device)


AROUND_ATTENTION = """
func.func @main(%x: !h, %sequences: !tpo.sequences) -> (!h, !h) {
  %s = tpo.parameter "short" : !short
  %taps = tpo.parameter "taps" : tensor<64x3xELEMENT>
  %w_q = tpo.parameter "q" : !up
  %w_k = tpo.parameter "k" : tensor<16x64xELEMENT>
  %w_v = tpo.parameter "v" : tensor<16x64xELEMENT>
  %w = tpo.parameter "w" : tensor<16xELEMENT>
  %w_o = tpo.parameter "o" : !down
  %mixed = tpo.custom_call "conv"(%x, %taps) {rule = #tpo.sharding_rule<mixes_tokens>}
      : (!h, tensor<64x3xELEMENT>) -> !h
  %q = tpo.custom_call "linear"(%mixed, %w_q, %s)
      {rule = #tpo.sharding_rule<(replicated, split<0>, replicated) -> split<1>>}
      : (!h, !up, !short) -> !i
  %k = tpo.linear %mixed, %w_k : !h, tensor<16x64xELEMENT> -> !kv
  %v = tpo.linear %mixed, %w_v : !h, tensor<16x64xELEMENT> -> !kv
  %a, %b = tpo.custom_call "gate"(%k, %v, %w, %s)
      {rule = #tpo.sharding_rule<(split<1>, split<1>, split<0>, replicated) -> split<1>>}
      : (!kv, !kv, tensor<16xELEMENT>, !short) -> (!kv, !kv)
  %attended = tpo.attention %q, %a, %b, %sequences head_dim = 16 : !i, !kv
  %o = tpo.linear %attended, %w_o : !i, !down -> !h
  %y = tpo.add %mixed, %o : !h
  return %y, %mixed : !h, !h
}
"""


@pytest.mark.parametrize("flags", ["", "--recompute full --regather"])
def test_trains_around_attention_on_copies_of_a_head(tmp_path: Path, flags: str) -> None:
    graph = tmp_path / "graph.mlir"
    graph.write_text(f"{TYPES} !kv = tensor<?x16xf32> {AROUND_ATTENTION}".replace("ELEMENT", "f32"))
    flags += " --max-tokens 256 --tp 3 --mode train --strategy pipelined"
    check(compile_model(tmp_path, graph, flags), Device("cpu"))


def test_a_call_that_mixes_tokens_cannot_flow(tmp_path: Path) -> None:
    graph = tmp_path / "graph.mlir"
    graph.write_text(f"{TYPES} !kv = tensor<?x16xf32> {AROUND_ATTENTION}".replace("ELEMENT", "f32"))
    result = call("tpo", "compile", graph, "--tp=3", "--flow=always", "-o", tmp_path / "plan.json")
    assert "no block can flow through this graph" in result.stderr


def test_the_out_of_tree_kernel_trains(tmp_path: Path, device: Device) -> None:
    body = f"""%inner = tpo.custom_call "example.swish"(%gate, %w)
        {{rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>>}} : (!i, !iv) -> !i {DOWN}"""
    dtype = "f32" if device.name == "cpu" else "bf16"
    plan = compile_body(tmp_path, body, "--tp 3 --mode train --strategy pipelined", dtype)
    library = LIBRARY.with_name("libtpo-example-targets.so")
    result = device.run(plan, "--targets", library, "--check", *BATCHES)
    assert result.returncode == 0, result.stdout + result.stderr


def test_only_the_regions_without_a_call_are_fused(tmp_path: Path, device: Device) -> None:
    second = """%down = tpo.linear %inner, %w_down : !i, !down -> !h
        %w2 = tpo.parameter "up2" : !up
        %w3 = tpo.parameter "down2" : !down
        %again = tpo.linear %down, %w2 : !h, !up -> !i
        %out = tpo.linear %again, %w3 : !i, !down -> !h"""
    first = f"{GATE} %sum = tpo.add %a, %b : !i {CONV.replace('%gate', '%sum')}"
    plan = compile_body(tmp_path, first + second, "--tp 3 --strategy fused", "f16")
    (before, kinds), (_, mixing), (after, _) = variants_of(plan)
    assert "custom_call" in kinds
    assert before != "fused"
    assert (mixing, after) == ({"batch_custom_call"}, "fused")
    check(plan, device)


def test_a_failure_on_some_ranks_ends_all(tmp_path: Path, device: Device) -> None:
    body = FOLD.replace('opaque = ""', 'opaque = "fail"')
    plan = compile_body(tmp_path, body, "--tp 3 --strategy pipelined", device.dtype)
    result = call("tpo-run", plan, "--targets", LIBRARY, "--device", device.name, *BATCHES)
    assert result.returncode == 1
    assert "the forward function of the target 'fold' returned 7" in result.stderr


def test_a_missing_function_is_named(tmp_path: Path) -> None:
    def refusal(target: str, *flags: object) -> str:
        plan = compile_body(tmp_path, FOLD.replace("fold", target), "--tp 3 --mode train")
        result = call("tpo-run", plan, "--lengths", 9, *flags)
        assert result.returncode == 1
        return result.stderr.removeprefix("error: ").strip()

    assert refusal("fold") == "the plan calls the target 'fold'; give its library with --targets"
    for target, function in [("other", "forward"), ("forward_fold", "backward")]:
        assert refusal(target, "--targets", LIBRARY) == (
            f"'{LIBRARY}' has no {function} function of the target '{target}' for the CPU; have "
            "tpo_find_target return it"
        )
    assert refusal("fold", "--targets", tmp_path / "no.so").startswith("cannot load the targets: ")
    other = LIBRARY.with_name("libtpo-runtime.so")
    assert refusal("fold", "--targets", other) == (
        f"'{other}' does not export tpo_find_target; define it with C linkage"
    )
