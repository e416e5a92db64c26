"""How `tpo advise` reads what people type, and how it refuses the rest."""

from pathlib import Path

import pytest
from advising import ask, refusal

USUAL = {"cluster": "h100-sxm", "gpus": 8, "seq": 4096, "mbs": 1, "gbs": 64}


def advise(flags: str = "", model: str = "qwen3-32b") -> str:
    """The usual job, with `flags` in place of its own."""
    kept = [f"--{flag} {value}" for flag, value in USUAL.items() if f"--{flag} " not in flags]
    return " ".join(["advise", model, *kept, flags])


def test_sizes_and_names_are_read_as_people_type_them() -> None:
    plain = ask(advise("--seq 16384 --gbs 1024 --total-tokens 25000000000"))
    for flags in (
        "--seq 16k --gbs 1K --total-tokens 25B --cluster H100",
        "--seq 16,384 --gbs 1.024e3 --total-tokens 25e9 --precision BF16 --sharding ZeRO-1",
        "--seq 16_384 --gbs 1024 --total-tokens 0.025T",
    ):
        assert ask(advise(flags)) | {"assumptions": plain["assumptions"]} == plain


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tp 3", "64 attention heads and 8 KV heads cannot be split over tp=3; use --tp 2 or 4"),
        (
            "--gpus 12 --tp 8",
            "12 GPUs cannot be divided by tp x pp x cp = 8 x 1 x 1; use --tp 4, or use --gpus "
            "8 or 16",
        ),
        (
            "--mbs 3",
            "a global batch of 64 cannot be divided by mbs x dp = 3 x 8; use --gbs 48 or 72, or "
            "use --mbs 2 or 4",
        ),
        ("--ep 2", "the model has no experts to split over ep=2; use --ep 1"),
        (
            "--cp 2 --seq 4098",
            "a sequence of 4098 tokens cannot be divided by 2 x cp = 4; use --seq 4096 or 4100",
        ),
        ("--pp 8 --vpp 9", "64 layers cannot fill pp x vpp = 8 x 9 chunks; use --vpp 8 or less"),
        (
            "--pp 8 --vpp 2 --gbs 12",
            "interleaving needs pp=8 to divide the 12 micro-batches; use --vpp 1, or use "
            "--gbs 8 or 16",
        ),
        (
            "--pp 2 --first-stage-layers 30 --last-stage-layers 30",
            "the first and last stages leave 4 of 64 layers for the other 0 stages; change "
            "--first-stage-layers or --last-stage-layers",
        ),
        ("--cluster a100 --precision fp8", "a100-sxm has no FP8 GEMMs; use --precision bf16"),
        ("--recompute some", "--recompute cannot be 'some'; use one of none, selective, full"),
        (
            "--mode decode --recompute full",
            "--recompute is only for training; leave it out, or use --mode train",
        ),
        ("--total-tokens 0", "--total-tokens cannot be '0'; give a number from 1 to 1e+16"),
    ],
)
def test_a_job_that_cannot_run_gets_the_nearest_that_can(flags: str, message: str) -> None:
    assert refusal(advise(flags)) == f"error: {message}"


def test_a_search_that_its_flags_rule_out_is_refused() -> None:
    assert refusal("search qwen3-32b --cluster h20 --gpus 8 --seq 4096 --gbs 8 --tp 3") == (
        "error: 64 attention heads and 8 KV heads cannot be split over tp=3; use --tp 2 or 4"
    )


def test_experts_that_do_not_divide() -> None:
    assert refusal(advise("--ep 3", "gpt-oss-20b")) == (
        "error: ep=3 must divide both the 32 experts and the 8 ranks that a stage has for them; "
        "use --ep 2 or 4"
    )


@pytest.mark.parametrize("value", ["0", "-8", "1.5", "1e30", "nan", "8x", "1,5", "0x10"])
def test_zero_negative_and_absurd_sizes(value: str) -> None:
    assert refusal(advise(f"--gpus {value}")) == (
        f"error: --gpus cannot be '{value}'; give a whole number from 1 to 1048576"
    )


@pytest.mark.parametrize(
    ("command", "closest"),
    [
        (advise("--cluster h100-smx"), "h100-sxm"),
        (advise("--stack megatrn"), "megatron"),
        (advise(model="qwen3-33b"), "qwen3-32b"),
    ],
)
def test_an_unknown_name_gets_the_closest(command: str, closest: str) -> None:
    assert closest in refusal(command).split("closest")[-1].split("did you mean")[-1][:30]


def test_an_unknown_key_of_a_stack_gets_the_closest(tmp_path: Path) -> None:
    stack = tmp_path / "mine.yaml"
    stack.write_text("version: 1\nbase: megatron\ntime: {row_trafic: 2}\n")
    message = refusal(advise(), "--stack", stack)
    assert message.startswith(f"error: stack {stack}: line 3: unknown key 'time.row_trafic'; use")
    assert message.endswith("(the closest is row_traffic)")


@pytest.mark.parametrize("key", ["memroy_gib", "memory_gib"])
def test_a_key_outside_its_section_gets_its_path(tmp_path: Path, key: str) -> None:
    profile = tmp_path / "mine.yaml"
    profile.write_text(f"version: 1\nbase: h100-sxm\n{key}: 40\n")
    assert refusal(advise(f"--cluster {profile}")).endswith("(the closest is gpu.memory_gib)")


def test_packing_without_lengths_is_noted() -> None:
    assert ask(advise("--packing padded"))["notes"] == [
        "--packing changes nothing without --lengths-file: each document fills its sequence."
    ]


def test_a_sequence_beyond_the_models_positions_is_noted(tmp_path: Path) -> None:
    assert ask(advise("--seq 1k", "gpt2"))["notes"] == []
    assert ask(advise("--seq 8k", "gpt2"))["notes"] == [
        "A sequence of 8,192 tokens is longer than the model's 1,024 learned positions; it runs "
        "only with a larger table of them."
    ]
    assert "the model's 8,192 positions" in ask(advise("--seq 16k", "llama-3-8b"))["notes"][0]
    lengths = tmp_path / "lengths.txt"
    lengths.write_text("1000\n24\n")
    assert ask(advise("--seq 8k", "gpt2"), "--lengths-file", lengths)["notes"] == []


def test_a_missing_flag_is_named() -> None:
    assert refusal("advise qwen3-32b --cluster h20 --gpus 8 --mbs 1 --gbs 8") == (
        "error: --seq is missing; give it, as in --seq 4096"
    )


def test_one_bad_output_leaves_the_others_unwritten(tmp_path: Path) -> None:
    trace, missing = tmp_path / "trace.json", tmp_path / "missing" / "report.html"
    assert "in a folder that exists" in refusal(advise(), "--trace", trace, "--html", missing)
    assert "give each its own path" in refusal(advise(), "--trace", trace, "--html", trace)
    assert not trace.exists()
