"""What tpo writes, under Megatron-LM's own validation and Transformer Engine's own set-up.

scripts/test unpacks the releases that docs/megatron.md names into TPO_VALIDATORS.
"""

import ast
import json
import os
import random
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml
from advising import ask
from running import BIN_DIR, call

RELEASES = Path(os.environ.get("TPO_VALIDATORS", BIN_DIR.parent / "validators"))
MODERN = (
    "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear "
    "--untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0"
)
SIZES = (
    "--hidden-size 1024 --num-attention-heads 16 --vocab-size 4096 --max-position-embeddings 4096"
)
EXPERTS = "--num-experts 16 --moe-ffn-hidden-size 512"
MODELS = [
    f"--num-layers 16 {SIZES}",
    f"--num-layers 16 {SIZES} {MODERN} --group-query-attention --num-query-groups 4",
    f"--num-layers 14 {SIZES} {MODERN}",
    f"--num-layers 16 {SIZES} {MODERN} {EXPERTS}",
    f"--num-layers 16 {SIZES} {EXPERTS}",
    f"--num-layers 13 {SIZES} {MODERN} {EXPERTS} --multi-latent-attention --q-lora-rank 256 "
    "--moe-shared-expert-intermediate-size 512",
]
# A layout takes one choice from some of these. Every choice is also tried alone.
CHOICES = [
    ["--tp 2", "--tp 8", "--tp 2 --sequence-parallel off", "--tp 4 --overlap userbuffers"],
    [
        *(f"--pp {pp} --vpp {vpp}" for pp in (2, 4) for vpp in (1, 2, 3, 4)),
        "--pp 2 --first-stage-layers 3",
        "--pp 4 --first-stage-layers 0",
        "--pp 4 --vpp 2 --last-stage-layers 2",
        "--pp 2 --vpp 2 --micro-batch-group 4",
        "--pp 2 --chunk-layers 5,4,4,3",
    ],
    ["--pp-overlap off", "--dp-overlap off"],
    ["--cp 2", "--cp 2 --cp-exchange all-to-all"],
    ["--ep 4", "--ep 4 --expert-tp 1", "--ep 4 --ep-overlap on"],
    ["--sharding none", "--sharding fsdp"],
    [
        "--recompute full",
        "--recompute selective",
        "--recompute-layers 1",
        "--recompute-modules layernorm,mlp",
        "--recompute-modules mla_up_proj,moe_act,shared_experts",
        "--recompute-modules moe",
    ],
    [
        "--precision fp16",
        "--precision fp4",
        "--precision fp8 --fp8-parameters off",
        *(f"--fp8-recipe {name}" for name in ["delayed", "tensorwise", "blockwise", "mxfp8"]),
    ],
    ["--gradients bf16", "--moments bf16", "--optimizer-offload", "--optimizer-offload=0.5"],
    ["--attention unfused", "--cuda-graphs on", "--mtp-layers 1", "--mtp-layers 2"],
    [
        "--offload-layers 2",
        "--offload-modules attn_norm,qkv_linear,core_attn,attn_proj,mlp_norm",
        "--offload-modules expert_fc1,moe_act",
    ],
]
USUAL = (
    "--bf16 --sequence-parallel --use-distributed-optimizer --overlap-grad-reduce "
    "--overlap-param-gather"
)
JOB = "--cluster b200 --gpus 64 --seq 4096 --gbs 256 --megatron-args"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdicts_on(jobs):
    (engine,) = RELEASES.glob("transformer-engine/*.dist-info")
    result = subprocess.run(
        [
            sys.executable,
            Path(__file__).with_name("megatron_validation.py"),
            engine.stem.split("-")[1],
        ],
        input=json.dumps(jobs),
        env={**os.environ, "PYTHONPATH": str(RELEASES / "megatron-core")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def emit(folder, model, command):
    """The job as its flags and their comments say to launch it, or None if tpo refuses it."""
    (folder / "model").write_text(f"{model} {USUAL}")
    result = call(
        "tpo", *command.split(), *JOB.split(), folder / "model", "--emit-megatron", folder / "flags"
    )
    if result.returncode != 0:
        assert result.returncode == 1, result.stderr
        return None
    text = (folder / "flags").read_text()
    return {
        "command": command,
        "answer": result.stdout,
        "flags": model.split() + shlex.split(text.replace("\\\n", ""), comments=True),
        "gpus": 64,
        "environment": {
            "CUDA_DEVICE_MAX_CONNECTIONS": "1" if "CONNECTIONS=1" in text else "8",
            "NVTE_CPU_OFFLOAD_V1": "1" if "OFFLOAD_V1=1" in text else "0",
        },
    }


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    """The jobs that tpo writes for a seeded grid of layouts, each with Megatron's verdict."""
    folder = tmp_path_factory.mktemp("grid")
    draw = random.Random(0)
    alone = [choice for group in CHOICES for choice in group]
    layouts = [(model, choice) for choice in alone for model in (MODELS[1], MODELS[-1])]
    for _ in range(int(os.environ.get("TPO_LAYOUTS", "400"))):
        model = draw.choice(MODELS)
        groups = [group for group in CHOICES if EXPERTS in model or "--ep" not in group[0]]
        layouts.append(
            (model, " ".join(draw.choice(each) for each in groups if draw.random() < 0.5))
        )
    jobs = [
        emit(folder, model, f"advise --step-only --mbs 1 {layout}") for model, layout in layouts
    ]
    jobs += [emit(folder, model, "search") for model in MODELS[1::4]]
    jobs = [job for job in jobs if job]
    assert [each for each in alone if not any(each in job["command"] for job in jobs)] == []
    assert len(jobs) > len(layouts) / 2

    # The checks do run: FSDP without its checkpoint format fails them.
    fsdp = next(job for job in jobs if "fsdp_dtensor" in job["flags"])
    broken = {**fsdp, "flags": [*fsdp["flags"], "--ckpt-format", "torch_dist"]}
    *verdicts, control = verdicts_on([*jobs, broken])
    assert "fsdp_dtensor" in control["complaint"]
    return [job | verdict for job, verdict in zip(jobs, verdicts, strict=True)]


def test_megatron_accepts_every_layout_that_is_written(validated):
    failures = [f"{job['command']}\n{job['complaint']}" for job in validated if "complaint" in job]
    assert not failures, "\n".join(failures)
    print(f"{len(validated)} layouts")


def test_the_table_that_megatron_prints_reads_as_the_job_that_was_written(validated):
    for job in validated:
        if "search" in job["command"] or "complaint" in job:
            continue
        Path("log").write_text(job["log"])
        read = ask("advise --step-only --cluster b200 --megatron-args log")
        written = json.loads(job["answer"])
        assert read["cannot_tell"] == {}, job["command"]
        if not any(note.startswith("Megatron") for note in written["notes"]):
            for key in ["parameters", "step_ms", "peak_memory_gib"]:
                assert read[key] == written[key], job["command"]


@pytest.mark.parametrize(
    ("model", "layout", "cause"),
    [
        (MODELS[1], "--pp 2 --vpp 2 --pp-overlap off", "interleaves two stages only if"),
        (MODELS[3], "--tp 2 --sequence-parallel off", "only with sequence parallelism"),
        (MODELS[-1], "--tp 2 --overlap-cfg ub.yaml", "latent attention"),
    ],
)
def test_what_megatron_would_refuse_is_not_written(model, layout, cause):
    Path("model").write_text(f"{model} --bf16 --sequence-parallel")
    result = call("tpo", *f"advise {JOB} model --mbs 1 {layout} --emit-megatron flags".split())
    assert result.returncode == 1
    assert cause in result.stderr
    assert not Path("flags").exists()


def set_up_userbuffers(config):
    """Runs `initialize_ub` with no GPU behind it, and returns its stand-in for the C++ library."""
    source = ast.parse(
        (RELEASES / "transformer-engine/transformer_engine/pytorch/module/base.py").read_text()
    )
    source.body = [node for node in source.body if getattr(node, "name", "") == "initialize_ub"]
    library = mock.MagicMock()
    scope = dict.fromkeys(
        ["torch", "warnings", "UserBufferQuantizationMode", "List", "Optional", "Union"],
        mock.MagicMock(),
    )
    scope |= dict.fromkeys(
        ["_MIN_STREAM_PRIORITY", "_MAX_STREAM_PRIORITY", "_NUM_MAX_UB_STREAMS"], 0
    )
    scope |= {"tex": library, "_ub_communicators": None}
    exec(compile(source, "base.py", "exec"), scope)
    scope["initialize_ub"]([4096, 8192], 8, ub_cfgs=config)
    return library


@pytest.mark.parametrize("batch", ["--seq 8192 --mbs 4", "--seq 512 --mbs 1"])
def test_a_ring_takes_no_multiprocessors_from_its_gemms(batch):
    job = f"advise llama-3-70b --cluster h100-sxm --gpus 8 --tp 8 --gbs 8 {batch} --step-only"
    assert call("tpo", *job.split(), "--overlap-cfg", "ub.yaml").returncode == 0
    config = yaml.safe_load(Path("ub.yaml").read_text())
    rings = set_up_userbuffers(config).CommOverlapP2P.call_args_list
    assert len(rings) == sum(layer["method"] == "ring_exchange" for layer in config.values())
    assert len(rings) > 4 or "512" in batch
    for ring in rings:
        options = [ring.kwargs[name] for name in ["num_comm_sm", "comm_cga_size", "set_sm_margin"]]
        assert options == [1, 1, False]
