"""Megatron's arguments into `tpo advise`, and out of `advise` and `search`."""

import re
from pathlib import Path

import pytest
from advising import ask, refusal

SCRIPT = """\
#!/bin/bash
touch was-run
TP=${TP:-4}
MODEL=(
  --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --vocab-size 128256
  --num-attention-heads 32 --group-query-attention --num-query-groups 8
  --swiglu --normalization RMSNorm --position-embedding-type rope
  --disable-bias-linear --untie-embeddings-and-output-weights
  --attention-dropout 0.0 --hidden-dropout 0.0
)
torchrun --nproc_per_node 8 --nnodes 2 pretrain_gpt.py "${MODEL[@]}" \\
  --tensor-model-parallel-size $TP --sequence-parallel --tp-comm-overlap --bf16 \\
  --seq-length 8192 --micro-batch-size 1 --global-batch-size 64 --lr $(touch was-run) \\
  --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather \\
  --use-precision-aware-optimizer
"""
JOB = "llama-3-8b --cluster h100-sxm --gpus 16 --seq 8192 --gbs 64"
METHODS = {
    **dict.fromkeys(["qkv_fprop", "fc1_fprop", "proj_dgrad", "fc2_dgrad"], ("ring_exchange",)),
    **dict.fromkeys(["proj_fprop", "fc2_fprop"], ("ring_exchange", "pipeline")),
    **dict.fromkeys(["qkv_dgrad", "fc1_dgrad", "qkv_wgrad", "fc1_wgrad"], ("bulk",)),
}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def test_a_script_is_the_same_job_as_flags_and_is_not_run() -> None:
    Path("train.sh").write_text(SCRIPT)
    pasted = ask("advise --cluster h100-sxm --megatron-args train.sh")
    typed = ask(f"advise {JOB} --tp 4 --mbs 1 --overlap userbuffers")
    for key in ["parameters", "step_ms", "peak_memory_gib"]:
        assert pasted[key] == typed[key]
    assert pasted["not_modelled"] == ["--use-precision-aware-optimizer"]
    assert not Path("was-run").exists()


def test_a_wrong_value_is_refused_with_its_line() -> None:
    Path("args").write_text("--bf16\n--micro-batch-size $MBS\n")
    message = refusal(f"advise {JOB} --megatron-args args")
    assert message.startswith("error: args: line 2: --micro-batch-size $MBS has a value that")


def test_the_best_layout_reads_back() -> None:
    best = ask(f"search {JOB} --emit-megatron flags")["layouts"][0]
    again = ask("advise llama-3-8b --cluster h100-sxm --gpus 16 --megatron-args flags")
    assert again["step_ms"] == best["step_ms"]
    assert again["not_modelled"] == []


@pytest.mark.parametrize(
    "layout",
    [
        "--pp 8",
        "--pp 8 --pp-overlap off",
        "--pp 8 --vpp 2",
        "--pp 8 --vpp 2 --pp-overlap off",
        "--pp 4 --vpp 3",
        "--pp 4 --first-stage-layers 17 --dp-overlap off --precision fp16",
        "--cp 2 --sharding fsdp --recompute full --overlap userbuffers --precision fp8",
    ],
)
def test_written_flags_are_the_job_that_was_predicted(layout: str) -> None:
    job = "advise llama-3-70b --cluster h100-sxm --gpus 64 --link 25Gbit/s --step-only"
    first = ask(f"{job} --seq 8192 --gbs 64 --mbs 1 --tp 8 {layout} --emit-megatron flags")
    assert ask(f"{job} --megatron-args flags") | {"assumptions": first["assumptions"]} == first


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ("--overlap-cfg ub.yaml", "Megatron's flags leave TP overlap off and do not use the"),
        ("--overlap async-tp", "Megatron has no flag for async-tp"),
        ("--sharding fsdp --dp-overlap off", "Megatron's FSDP overlaps its collectives"),
        ("--stack torchtitan", "The prediction is for another stack"),
    ],
)
def test_what_the_flags_cannot_say_is_noted(flags: str, note: str) -> None:
    (given,) = ask(f"advise {JOB} --tp 8 --mbs 1 --step-only --emit-megatron f {flags}")["notes"]
    assert given.startswith(note)
    assert f"# {given}\n" in Path("f").read_text()


@pytest.mark.parametrize("command", ["advise", "search"])
@pytest.mark.parametrize("output", ["--emit-megatron", "--overlap-cfg"])
def test_a_job_that_megatron_cannot_run_is_not_written(command: str, output: str) -> None:
    job = f"{command} {JOB} --tp 8 --mbs 1 {output} out"
    assert refusal(job.replace("8192", "4095")) == (
        "error: Megatron's sequence parallelism cannot divide a sequence of 4095 tokens by "
        "tp x cp = 8 x 1; use --seq 4088 or 4096, or use --sequence-parallel off"
    )
    assert refusal(f"{job} --mode decode") == (
        "error: Megatron's settings are for training, and this is decode; leave out "
        "--emit-megatron and --overlap-cfg, or use --mode train"
    )
    assert not Path("out").exists()


def test_a_harmless_word_does_not_hide_a_flag_that_matters() -> None:
    named = ["--cpu-adam", "--use-8bit-adam", "--ckpt-activations", "--fp32-master-weights"]
    named += ["--cpu-offload-path", "--save-activations"]
    skipped = "--adam-beta1 0.9 --adam-eps 1e-8 --ckpt-format torch_dist --master_addr localhost"
    Path("args").write_text(f"--bf16 --fp8-amax-history-len 8 {skipped} {' '.join(named)}")
    assert ask(f"advise {JOB} --mbs 1 --megatron-args args")["not_modelled"] == named


def test_overlap_config_has_only_what_transformer_engine_takes() -> None:
    outputs = "--emit-megatron flags --overlap-cfg ub.yaml"
    ask(f"advise {JOB} --tp 8 --mbs 1 --overlap userbuffers {outputs}")
    assert (
        Path("flags").read_text().endswith("--tp-comm-overlap \\\n--tp-comm-overlap-cfg ub.yaml\n")
    )
    text = Path("ub.yaml").read_text()
    methods = dict(re.findall(r"^(\w+):\n  method: (\w+)$", text, re.MULTILINE))
    assert methods.keys() == METHODS.keys()
    assert all(method in METHODS[layer] for layer, method in methods.items())
    options = {"method", "aggregate", "num_splits", "num_sm", "cga_size", "set_sm_margin"}
    assert set(re.findall(r"^  (\w+):", text, re.MULTILINE)) <= options
