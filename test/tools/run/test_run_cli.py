"""What tpo-run reads, prints and refuses."""

import re
from pathlib import Path

import pytest
import running
from running import Json, call, compile_plan, message_of, tiny_config


@pytest.fixture(scope="module")
def plan(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("plan")
    return compile_plan(folder, tiny_config(), tp=4, dtype="f32", capacity=512)


def report_of(*arguments: object) -> Json:
    return running.report_of(call("tpo-run", *arguments, "--json"))


def test_prints_the_answer_then_a_table(plan: Path) -> None:
    result = call("tpo-run", "--lengths", "7,300,41", plan, "--check")
    lines = result.stdout.splitlines()
    assert re.fullmatch(r"Correct: 348 tokens in 1 batch of .+ \(tp=4, f32\) on the CPU.", lines[0])
    assert re.fullmatch(r" +1 +3 +348 +\S+e-0\d +\S+e-0\d +identical", lines[-1])


def test_claims_no_error_without_a_check(plan: Path) -> None:
    report = report_of(plan, "--lengths", "5")
    assert (report["tokens"], report["max_relative_error"], report["passed"]) == (5, None, None)


def test_runs_an_empty_batch(plan: Path) -> None:
    report = report_of(plan, "--lengths", "0", "--check")
    assert (report["tokens"], report["max_relative_error"], report["passed"]) == (0, 0, True)


@pytest.mark.parametrize(
    "contents",
    [b"300\n200\n13\n499\n1\n", b"\xef\xbb\xbftokens\r\n300\r\n\r\n200\r\n13\r\n 499 \r\n1"],
    ids=["clean", "untidy"],
)
def test_packs_a_file_into_batches(tmp_path: Path, plan: Path, contents: bytes) -> None:
    file = tmp_path / "lengths.txt"
    file.write_bytes(contents)
    report = report_of(plan, "--lengths-file", file, "--check")
    assert [batch["tokens"] for batch in report["per_batch"]] == [500, 512, 1]
    assert report_of(plan, "--lengths-file", file, "--batches", 2)["tokens"] == 1012


def test_truncates_on_request(tmp_path: Path, plan: Path) -> None:
    file = tmp_path / "lengths.txt"
    file.write_text("5\n9000\n")
    assert report_of(plan, "--lengths-file", file, "--truncate")["tokens"] == 517
    assert report_of(plan, "--lengths", 9000, "--truncate")["tokens"] == 512


def test_the_seed_decides_the_result(tmp_path: Path, plan: Path) -> None:
    def dumped(seed: int) -> bytes:
        report_of(plan, "--lengths", "9,4", "--seed", seed, "--dump", tmp_path)
        (output,) = (tmp_path / "outputs").iterdir()
        return output.read_bytes()

    first = dumped(1)
    assert first.startswith(b"\x93NUMPY")
    assert b"'shape': (13, 64)" in first
    assert dumped(2) != first
    assert dumped(1) == first


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--lengths 500,13",
            "the batch has 513 tokens, over the plan's capacity of 512; "
            "split the batch, or compile with --max-tokens 513",
        ),
        (
            "--lengths 4 --lengths 9 --shards 1,1,1,1",
            "batch 2: the shards add up to 4 rows, but the batch has 9 tokens; "
            "make them equal, or leave the shards out for an even split",
        ),
        (
            "--lengths 9 --shards 4,5",
            "the plan has 4 ranks, but the shards name 2; give one row count for each rank",
        ),
        (
            "--lengths 1 --shards 1,0,0,0 --shards 0,1,0,0",
            "--shards is given 2 times, but the batch count is 1; "
            "give it once, or once for each batch",
        ),
        (
            "--lengths 9 --shards 10,-1,0,0",
            "--shards: '-1' is negative; give counts separated by commas, such as 7,300,41",
        ),
        (
            "--lengths 7,x",
            "--lengths: 'x' is not a whole number; "
            "give counts separated by commas, such as 7,300,41",
        ),
        (
            "--check",
            "the batches need exactly one source; give --lengths 7,300,41, --lengths-file FILE, "
            "--token-ids 464,2068,7586 or --token-ids-file FILE",
        ),
        ("--lengths 1 --batches 0", "--batches cannot be '0'; give a whole number from 1"),
        ("--lengths 1 --device tpu", "there is no device 'tpu'; use cpu or cuda"),
        (
            "--lengths 1 --device cuda",
            "the CUDA executor does not run f32 plans; "
            "compile with --dtype bf16 or f16, or use --device cpu",
        ),
        (
            "--token-ids 1,2",
            "this plan takes no token ids; give --lengths instead, or compile the whole model",
        ),
        (
            "--lengths 1 --weights=model",
            "checkpoint folder 'model': No such file or directory; "
            "give the path of a downloaded model",
        ),
    ],
)
def test_refuses_bad_flags(plan: Path, flags: str, message: str) -> None:
    assert message_of(call("tpo-run", plan, *flags.split())) == message


@pytest.mark.parametrize(
    ("contents", "ending"),
    [
        (b"", " holds no lengths; write one token count on each line"),
        (b"5\n\n-2\n", ", line 3: '-2' is negative; write one token count on each line"),
        (b"5\n1.5\n", ", line 2: '1.5' is not a whole number; write one token count on each line"),
        ("5\n".encode("utf-16"), ": it is encoded as UTF-16; save it as UTF-8"),
        (
            b"5\n513\n",
            ", line 2: a sequence of 513 tokens is over the plan's capacity of 512; "
            "pass --truncate, or compile with a larger --max-tokens",
        ),
    ],
)
def test_refuses_bad_files(tmp_path: Path, plan: Path, contents: bytes, ending: str) -> None:
    file = tmp_path / "lengths.txt"
    file.write_bytes(contents)
    message = message_of(call("tpo-run", plan, "--lengths-file", file))
    assert message.endswith(f"lengths file '{file}'{ending}")


def test_refuses_a_file_over_the_size_limit(tmp_path: Path, plan: Path) -> None:
    file = tmp_path / "lengths.txt"
    with file.open("wb") as sparse:
        sparse.truncate(64 * 2**20 + 1)
    message = message_of(call("tpo-run", plan, "--lengths-file", file))
    assert "larger than the limit of 67108864 bytes" in message


def test_bad_input_leaves_an_earlier_dump_alone(tmp_path: Path, plan: Path) -> None:
    earlier = tmp_path / "lengths.npy"
    earlier.write_text("earlier")
    message_of(call("tpo-run", plan, "--lengths", 513, "--dump", tmp_path))
    assert earlier.read_text() == "earlier"


def test_says_when_there_is_no_gpu(tmp_path: Path) -> None:
    plan = compile_plan(tmp_path, tiny_config(), tp=2, dtype="bf16")
    flags = ["--lengths", "5", "--device", "cuda"]
    message = message_of(call("tpo-run", plan, *flags, env={"CUDA_VISIBLE_DEVICES": ""}))
    assert re.match(r"(there is no usable GPU|this build has no CUDA executor).*; \w+", message)


def test_the_cpu_takes_memory_by_the_batch_and_not_by_the_capacity(tmp_path: Path) -> None:
    config = tiny_config(intermediate_size=2**16, num_hidden_layers=1, num_key_value_heads=8)
    plan = compile_plan(tmp_path, config, tp=8, dtype="f32", strategy="serial", capacity=2**19)
    report = report_of(plan, "--lengths", 5, "--check")
    assert report["passed"]
    assert 8 * report["allocated_bytes"] > 2**38
