"""Scripts, configs, logs and lengths as people have them, into `tpo advise` and `tpo network`."""

import json
from pathlib import Path

import numpy as np
import pytest
from advising import ask, refusal, say

INPUTS = Path(__file__).parent / "Inputs"
ADVISE = "advise --cluster h100-sxm --step-only"
BATCH = "--seq 4096 --mbs 1 --gbs 64"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, flags=""):
    """The answer, and the job that was understood, as Megatron's flags."""
    answer = ask(f"{ADVISE} {flags} --emit-megatron read --megatron-args", path)
    return answer, " ".join(Path("read").read_text().replace("\\", "").split())


def written(text):
    Path("job").write_text(text)
    return "job"


@pytest.mark.parametrize(
    ("name", "flags", "tp", "pp"),
    [
        ("conditional.sh", "llama-3-8b", 2, 1),
        ("uncalled-function.sh", "llama-3-8b", 2, 1),
        ("unused-variable.sh", "llama-3-8b", 2, 1),
        ("two-commands.sh", "", 2, 1),
        ("colon-default-silent.sh", "--gpus 8", 4, 1),
        ("arithmetic.sh", "--gpus 8", 1, 1),
        ("loop-built-moe-freq.sh", "--gpus 8", 1, 1),
        ("override-ignored.sh", "--gpus 8 --tp 4", 4, 1),
        ("argument-table.txt", "", 4, 1),
        ("arguments.yaml", "--gpus 8", 4, 2),
        ("hydra-layout.sh", f"llama-3-8b --gpus 8 {BATCH}", 2, 2),
        ("vpp-ends-as-layers.sh", "--gpus 8", 1, 4),
    ],
)
def test_the_layout_is_the_training_commands_own(name, flags, tp, pp):
    _, job = read(INPUTS / name, flags)
    assert f"--tensor-model-parallel-size {tp} " in job
    assert f"--pipeline-model-parallel-size {pp} " in job
    assert "--recompute" not in job


def test_sizes_that_the_shell_calculates_make_the_model():
    def parameters(name, flags=""):
        return read(INPUTS / name, f"--gpus 8 {flags}")[0]["parameters"]

    assert parameters("arithmetic.sh") == parameters("colon-default-silent.sh")
    text = (INPUTS / "arithmetic.sh").read_text().rstrip() + " --num-experts 8"
    assert parameters("loop-built-moe-freq.sh") == read(written(text), "--gpus 8")[0]["parameters"]


@pytest.mark.parametrize(
    ("name", "flags", "parts"),
    [
        ("legacy-recompute.sh", "--gpus 384", ["--recompute-granularity full"]),
        ("unfused-attention.sh", "--gpus 8", ["--attention-backend unfused"]),
        ("vpp-ends-as-layers.sh", "--gpus 8", ["'E|t*1|t*1|t*1|t*1|t*1|t*1|L'"]),
        (
            "swift-defaults.sh",
            "",
            ["--nproc_per_node 8", "--seq-length 4096", "--use-distributed-optimizer", "selective"],
        ),
        ("swift-lora.sh", "", ["--nproc_per_node 2", "LoRA", "--recompute-granularity full"]),
    ],
)
def test_settings_have_their_own_frameworks_meaning(name, flags, parts):
    _, job = read(INPUTS / name, flags)
    assert [part for part in parts if part not in job] == []


def test_ms_swifts_command_alone_gives_its_stack_and_its_memory():
    job = "advise --cluster a100-sxm --step-only --megatron-args"
    full, lora = ask(job, INPUTS / "swift-defaults.sh"), ask(job, INPUTS / "swift-lora.sh")
    assert "the job runs with --stack ms-swift" in full["assumptions"]
    # Without a distributed optimizer, or with every weight trained, they take 147 and 76 GiB.
    assert full["peak_memory_gib"] < 80
    assert lora["peak_memory_gib"] < 30


def test_a_vocabulary_that_only_the_tokenizer_knows_is_an_assumption():
    answer, _ = read(INPUTS / "tokenizer-vocabulary.sh", "--gpus 8 --tp 4")
    assert any("vocabulary has 32000 tokens" in each for each in answer["assumptions"])


def test_a_question_names_flags_that_answer_it():
    script = written(
        "source env.sh\npython pretrain_gpt.py --num-layers $DEPTH --hidden-size 64 \\\n"
        "  --num-attention-heads 4 --seq-length $1 --micro-batch-size $(cat size) --bf16"
    )
    job = f"{ADVISE} --gpus 8 --megatron-args {script}"
    assert refusal(job) == (
        "error: job: line 2: --num-layers $DEPTH has a value that only running the script would "
        "give (source env.sh on line 1 may set it); give --seq, --mbs, "
        "--megatron-flags '--num-layers VALUE', "
        "or the script's own arguments with --script-args"
    )
    assert ask(f"{job} --seq 64 --mbs 1 --megatron-flags", "--num-layers 2")["step_ms"] > 0
    assert ask(f"{job} --seq 64 --mbs 1 gpt2")["step_ms"] > 0


def test_a_script_can_be_given_its_arguments_and_its_environment():
    script = written(
        'case $1 in "8 B") TP=2 ;; *) TP=8 ;; esac; shift\n'
        'python train.py --tensor-model-parallel-size $TP --context-parallel-size ${CP:-1} "$@"'
    )
    job = f"{ADVISE} llama-3-8b --gpus 8 {BATCH}"
    given = ask(
        f"{job} --megatron-args {script} --script-args", "CP=2 '8 B' --bf16 --sequence-parallel"
    )
    assert (
        given["step_ms"]
        == ask(f"{job} --tp 2 --cp 2 --megatron-args", written("--bf16"))["step_ms"]
    )


def test_words_that_could_be_any_flags_are_not_passed_over():
    job = f"{ADVISE} gpt2 --gpus 8 --megatron-args {written('python train.py --bf16 $(cat flags)')}"
    assert refusal(job).endswith("may be set by $(cat flags); give --tp, --pp, --seq, --mbs, --gbs")
    answer = ask(f"{job} --tp 1 --pp 1 {BATCH}")
    assert answer["not_modelled"] == ["$(cat flags) (it may hold any flag)"]


NEMO = """\
defaults: [_self_]
trainer: {devices: 8, num_nodes: 2, precision: bf16-mixed}
sizes: &sizes
  micro_batch_size: 1
  global_batch_size: 64
model:
  <<: *sizes
  tensor_model_parallel_size: 4
  pipeline_model_parallel_size: 2
  virtual_pipeline_model_parallel_size: null
  sequence_parallel: True
  encoder_seq_length: 4096
  activations_checkpoint_granularity: selective
  optim: {name: distributed_fused_adam, lr: 1e-4}
  data:
    seq_length: ${model.encoder_seq_length}
"""
VERL = """\
TP=4
python3 -m verl.trainer.main_ppo --config-name=ppo_megatron_trainer.yaml \\
  data.max_prompt_length=1024 data.max_response_length=$((1024 * 3)) data.train_batch_size=512 \\
  actor_rollout_ref.actor.ppo_mini_batch_size=16 actor_rollout_ref.rollout.n=4 \\
  actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1 \\
  actor_rollout_ref.actor.megatron.tensor_model_parallel_size=$TP \\
  actor_rollout_ref.actor.megatron.pipeline_model_parallel_size=2 \\
  +actor_rollout_ref.actor.megatron.override_transformer_config.recompute_granularity=selective \\
  actor_rollout_ref.rollout.tensor_model_parallel_size=8 \\
  actor_rollout_ref.ref.megatron.pipeline_model_parallel_size=4 \\
  trainer.n_gpus_per_node=8 trainer.nnodes=2 "$@"
"""
SWIFT = """\
export NNODES=2
NPROC_PER_NODE=8 megatron sft --model /models/own --max_length 4096 --global_batch_size 64 \\
  --tensor_model_parallel_size 4 --pipeline_model_parallel_size 2 --sequence_parallel true \\
  --lora_rank 8 --overlap_grad_reduce false
"""
FLAGS = (
    "--tensor-model-parallel-size 4 --pipeline-model-parallel-size 2 --sequence-parallel --bf16 "
    "--seq-length 4096 --micro-batch-size 1 --global-batch-size 64 --use-distributed-optimizer "
    "--recompute-granularity selective"
)
SHORTER = "the samples' real length (counted as their limit; --seq sets it)"
COMMAND = f"torchrun --nnodes 2 --nproc_per_node 8 pretrain_gpt.py {FLAGS}"
ROWS = {
    "bf16": True,
    "fp8": None,
    "attention_backend": "AttnBackend.auto",
    "cp_comm_type": ["p2p"],
    "cpu_offloading_num_layers": 0,
    "global_batch_size": 64,
    "micro_batch_size": 1,
    "overlap_p2p_comm": False,
    "pipeline_model_parallel_size": 2,
    "recompute_granularity": "selective",
    "seq_length": 4096,
    "sequence_parallel": True,
    "tensor_model_parallel_size": 4,
    "use_distributed_optimizer": True,
    "world_size": 16,
}
LOG = "".join(
    f"[rank0]: {line}\r\n"
    for line in [
        "it's starting with seq_length ..... 1",
        "------ arguments ------",
        *(f"  {name} ......... {value}" for name, value in ROWS.items()),
        "--- end of arguments ---",
        "  micro_batch_size ..... 9",
    ]
)


@pytest.mark.parametrize(
    "text",
    [
        NEMO,
        VERL,
        SWIFT,
        LOG,
        json.dumps(ROWS | {"attention_backend": "auto"}),
        f"name: job\nrun: |\n  cd /code\n  {COMMAND}\n",
        f"#SBATCH --nodes=2\nsrun bash -c '{COMMAND.replace('s 2', 's $SLURM_NNODES')}'",
        f"[ $# -ge 1 ] || exit 1\n{COMMAND} --data-path $1",
        f"Run this:\n```bash\n{COMMAND}\n```\n",
        COMMAND.replace(" --", "\n  --"),
    ],
    ids=["nemo", "verl", "swift", "log", "json", "manifest", "slurm", "usage", "chat", "lines"],
)
def test_every_form_gives_the_same_job(text):
    flags = "llama-3-8b --stack megatron"
    expected, expected_job = read(written(COMMAND), flags)
    answer, job = read(written(text), flags)
    assert (job, answer["step_ms"]) == (expected_job, expected["step_ms"])
    assert answer["not_modelled"] == ([SHORTER] if text in (VERL, SWIFT) else [])


@pytest.mark.parametrize("text", [SWIFT, VERL], ids=["swift", "verl"])
def test_a_limit_on_the_length_bounds_the_memory_but_gives_no_time(text):
    job = f"{ADVISE} --megatron-args {written(text)}"
    small, large = ask(f"{job} llama-3-8b"), ask(f"{job} llama-3-8b --mbs 32")
    assert (small["fits"], small["cannot_tell"]) == (True, {"step_ms": [SHORTER]})
    assert (large["fits"], large["cannot_tell"]["fits"]) == (None, [SHORTER])
    assert ask(f"{job} llama-3-8b --seq 200")["cannot_tell"] == {}


def test_packed_samples_fill_their_limit():
    job = written(SWIFT.rstrip() + " --packing true")
    assert ask(f"{ADVISE} llama-3-8b --megatron-args {job}")["cannot_tell"] == {}


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        *(
            (COMMAND.replace("gpt", kind), f"pretrain_{kind}.py")
            for kind in ["bert", "t5", "mamba", "vlm"]
        ),
        *(
            (f"{COMMAND} {flag}", flag)
            for flag in [
                "--spec own.module layers",
                "--hybrid-attention-ratio 0.08",
                "--model-parallel-size 4",
                "--ds-sequence-parallel-size 2",
                "--num-key-value-heads 4",
                "--per-device-train-batch-size 4",
            ]
        ),
        (SWIFT.replace("sft", "rlhf"), "megatron rlhf"),
        (VERL.replace("ppo_megatron_trainer", "my_ppo_job"), "--config-name my_ppo_job.yaml"),
        (NEMO.replace("[_self_]", "../base.yaml"), "defaults ../base.yaml"),
        (NEMO.replace("[_self_]", "[_self_, {model: llama}]"), "defaults.model llama"),
    ],
    ids=lambda text: text[-30:],
)
def test_what_may_be_another_job_gets_no_verdict(text, setting):
    answer = ask(f"{ADVISE} llama-3-8b --seq 4096 --megatron-args {written(text)}")
    assert answer["fits"] is None
    assert [each.split(" (")[0] for each in answer["cannot_tell"]["step_ms"]] == [setting]


@pytest.mark.parametrize(
    "flags", ["--model-parallel-size 1", "--hybrid-attention-ratio 0.0", "--eval-batch-size 8"]
)
def test_a_size_that_changes_nothing_leaves_the_verdict(flags):
    answer = ask(f"{ADVISE} llama-3-8b --megatron-args", written(f"{COMMAND} {flags}"))
    assert (answer["fits"], answer["cannot_tell"]) == (True, {})


def test_a_configs_variables_come_from_the_script_arguments():
    job = f"{ADVISE} llama-3-8b --megatron-args"
    expected = ask(job, written(NEMO))
    text = NEMO.replace("size: 4", "size: ${TP}").replace("4096", "${oc.env:SEQ}")
    assert ask(job, written(text), "--script-args", "TP=4 SEQ=4096") == expected


def test_a_config_may_hold_pythons_infinity():
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
    config = {"model_type": "llama", "num_hidden_layers": 2, **sizes}
    job = f"{ADVISE} --gpus 8 {BATCH}"
    expected = ask(job, written(json.dumps(config)))
    limited = config | {"time_step_limit": [-np.inf, np.inf]}
    assert ask(job, written(json.dumps(limited))) == expected
    for key in ["hidden_size", "rope_theta"]:
        assert f'"{key}" is inf' in refusal(job, written(json.dumps(config | {key: np.inf})))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LOG[: LOG.index("  seq_length ......")], "line 2: this table of arguments is cut off"),
        (f"{COMMAND} \\\n# --fp16 \\\n--swiglu", "line 3: --swiglu starts a command of its own"),
        (f"for n in 2 4; do {COMMAND} --micro-batch-size $n; done", "its jobs; give --mbs"),
        (NEMO.replace("${model.encoder_seq_length}", "${oc.env:SEQ}"), "; give --seq"),
        (NEMO.replace("4096", "[4096"), "not valid YAML"),
        ("swift sft --model Qwen/Qwen3-8B --max_length 64", "trains with transformers"),
        ("f() { f; }; f", "loops or branches too much to follow"),
    ],
)
def test_what_cannot_be_read_is_named(text, cause):
    assert cause in refusal(f"{ADVISE} llama-3-8b --megatron-args {written(text)}")


def test_lengths_read_alike_in_every_form():
    lengths = np.array([7, 300, 4000, 41])
    np.savetxt("plain", lengths, fmt="%d")
    np.savetxt("floats", lengths)
    np.save("binary.npy", lengths)
    Path("json").write_text(json.dumps(lengths.tolist(), indent=1))
    Path("printed").write_text(repr(lengths))
    Path("csv").write_text(
        ",text,n_tokens\n" + "".join(f'{i},"a,\nb",{n}\n' for i, n in enumerate(lengths))
    )
    Path("two").write_text("input_tokens;output_tokens\n" + "".join(f"1;{n}\n" for n in lengths))
    job = f"{ADVISE} llama-3-8b --gpus 8 {BATCH} --lengths-file"
    expected = ask(f"{job} plain")
    for name in [
        "floats",
        "binary.npy",
        "json",
        "printed",
        "csv",
        "two --lengths-column output_tokens",
    ]:
        assert ask(f"{job} {name}") == expected, name
    assert refusal(f"{job} two") == (
        "error: lengths file 'two' has the columns 'input_tokens', 'output_tokens'; name the one "
        "with the token counts by --lengths-column"
    )


@pytest.mark.parametrize(
    ("name", "flags", "busbw"),
    [
        ("tag-inside-row.log", "--op all-reduce", 330),
        (
            "old-alltoall.log",
            "--op all-to-all --ranks 64 --nodes 8 --link 100Gbit/s --nics 1",
            0.51,
        ),
    ],
)
def test_an_untidy_log_gives_its_bandwidth(name, flags, busbw):
    answer = ask(f"network {flags} --log", INPUTS / name)
    assert answer["measured_busbw_gb_per_s"] == pytest.approx(busbw, rel=0.01)


def test_a_failed_in_place_check_counts_where_the_operation_can_run_in_place():
    log = written((INPUTS / "old-alltoall.log").read_text())
    assert "line 2: the run reports an error of 1" in refusal(
        f"network --op all-gather --ranks 64 --nodes 8 --log {log}"
    )


@pytest.mark.parametrize("log", ["nvl72.log", "last-rank-only.log --ranks 72 --nodes 18"])
def test_a_rack_whose_nvlink_spans_hosts_is_healthy(log):
    name, *flags = log.split()
    answer = ask("network --log", INPUTS / name, *flags)
    assert (answer["cluster"], answer["verdict"]) == ("gb200", "at-link-limit")
    assert answer["inter_node_bytes_per_rank"] == 0


def test_a_rack_keeps_its_hosts_through_calibration():
    say("calibrate -o rack.yaml", INPUTS / "nvl72.log")
    answer = ask("network --cluster rack.yaml --op all-reduce --ranks 72 --bytes 4GiB")
    assert answer["expected_us"] == pytest.approx(10094)
    assert ask("network --cluster rack.yaml --op all-reduce --ranks 128")["nodes"] == 2


def test_tensor_parallelism_over_a_racks_hosts_stays_on_nvlink():
    job = f"advise llama-3-70b --gpus 128 --tp 16 {BATCH} --step-only --cluster gb200"
    rack, hosts = ask(job), ask(f"{job} --gpus-per-node 4")
    assert rack["step_ms"] < 0.8 * hosts["step_ms"]


def test_an_unknown_gpu_is_not_judged_by_anothers_links():
    message = refusal("network --op all-reduce --log", INPUTS / "unknown-gpu.log")
    assert message.startswith(
        "error: NVIDIA GeForce RTX 5090 has no built-in profile, so its bus bandwidth of 20"
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cluster l40s --ranks 2 --measured-busbw 4GB/s", "PCIe access control (ACS)"),
        ("--ranks 16 --measured-busbw 60GB/s", "PCIe access control (ACS)"),
        ("--cluster gb200 --ranks 72 --measured-busbw 150GB/s", "NVLink between the hosts"),
    ],
)
def test_a_slow_link_lists_its_likely_cause(flags, cause):
    causes = ask(f"network --op all-reduce --bytes 4GiB {flags}")["causes"]
    assert any(each["cause"].startswith(cause) for each in causes[:4])
