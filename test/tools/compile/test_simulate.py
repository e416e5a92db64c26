"""What `tpo simulate` predicts for a compiled plan, and how it refuses bad input."""

import json
import re
from pathlib import Path

import pytest
from running import Json, call


@pytest.fixture(scope="module")
def compiled(tmp_path_factory: pytest.TempPathFactory) -> Json:
    plan = tmp_path_factory.mktemp("simulate") / "plan.json"
    flags = "--tp 4 --layers 3 --max-tokens 8192 --cluster h200 --flow never --json"
    return json.loads(call("tpo", "compile", "llama-3-70b", *flags.split(), "-o", plan).stdout)


def simulate(compiled: Json, *flags: object) -> list[Json]:
    result = call("tpo", "simulate", compiled["plan"], *flags, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["results"]


def function(result: Json, name: str = "region1") -> Json:
    return next(each for each in result["functions"] if each["name"] == name)


def refusal(plan: object, *flags: object) -> str:
    result = call("tpo", "simulate", plan, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def test_agrees_with_what_the_compiler_chose(compiled: Json) -> None:
    for region in compiled["regions"]:
        counts = ",".join(str(choice["up_to_tokens"]) for choice in region["choices"])
        results = simulate(compiled, "--tokens", counts)
        for choice, result in zip(region["choices"], results, strict=True):
            simulated = function(result, region["name"])
            assert simulated["strategy"] == choice["strategy"]
            assert simulated["blocks"] == choice["blocks"]
            assert simulated["predicted_us"] == pytest.approx(choice["predicted_us"])


def test_total_adds_up_the_calls(compiled: Json) -> None:
    empty, full = simulate(compiled, "--tokens", "0,8192")
    assert empty["total_us"] == 0
    assert [each["calls"] for each in full["functions"]] == [1, 3, 2, 1]
    total = sum(each["calls"] * each["predicted_us"] for each in full["functions"])
    assert full["total_us"] == pytest.approx(total)


def test_attention_follows_the_lengths(compiled: Json, tmp_path: Path) -> None:
    def attention_us(lengths: list[int], *flags: object) -> float:
        (result,) = simulate(compiled, "--lengths", ",".join(map(str, lengths)), *flags)
        return float(function(result, "attention0")["predicted_us"])

    typical = function(*simulate(compiled, "--tokens", 8192), "attention0")["predicted_us"]
    assert attention_us([4096, 4096]) == pytest.approx(typical)
    assert attention_us([8192]) == pytest.approx(2 * typical, rel=0.05)
    assert attention_us([128] * 64) < typical / 3

    profile = tmp_path / "staged.yaml"
    profile.write_text("version: 1\nbase: h200\nattention: {packed: false}\n")
    assert attention_us([128] * 64, "--cluster", profile) > 10 * attention_us([128] * 64)
    assert "--lengths add up to 3, but --tokens is 4" in refusal(
        compiled["plan"], "--lengths", "1,2", "--tokens", 4
    )


def test_slower_link_lengthens_only_transfers(compiled: Json, tmp_path: Path) -> None:
    profile = tmp_path / "slow.yaml"
    profile.write_text("version: 1\nbase: h200\nlink_scale: 0.1\n")
    fast = function(*simulate(compiled, "--tokens", 8192))
    slow = function(*simulate(compiled, "--tokens", 8192, "--cluster", profile))
    assert slow["compute_us"] == fast["compute_us"]
    assert slow["transfer_us"] == pytest.approx(10 * fast["transfer_us"], rel=0.1)
    assert slow["predicted_us"] >= slow["transfer_us"]


@pytest.mark.parametrize("model", ["qwen3-32b", "llama-3-70b"])
def test_auto_does_not_lose_to_serial_on_a_slow_host(tmp_path: Path, model: str) -> None:
    base = (Path(__file__).parents[3] / "clusters" / "h100-sxm.yaml").read_text()
    section = base[base.index("\nhost:") : base.index("\npeer_copy:")]
    doubled = {key: 2 * float(us) for key, us in re.findall(r"(\w+_us): ([\d.]+)", section)}
    profile = tmp_path / "slow.yaml"
    profile.write_text(json.dumps({"version": 1, "base": "h200", "host": doubled}))

    def times(strategy: str) -> list[float]:
        flags = f"--tp 8 --layers 2 --max-tokens 2048 --cluster h200 --strategy {strategy}"
        plan = tmp_path / "plan.json"
        assert call("tpo", "compile", model, *flags.split(), "-o", plan).returncode == 0
        counts = ",".join(map(str, range(64, 2049, 64)))
        results = simulate({"plan": plan}, "--tokens", counts, "--cluster", profile)
        return [function(result)["predicted_us"] for result in results]

    shares = [auto / serial for auto, serial in zip(times("auto"), times("serial"), strict=True)]
    assert max(shares) <= 1
    assert min(shares) < 0.9


def test_uneven_shards_are_slower(compiled: Json) -> None:
    (even,) = simulate(compiled, "--tokens", 8192)
    (uneven,) = simulate(compiled, "--shards", "0,8000,192,0")
    assert uneven["tokens"] == 8192
    assert uneven["total_us"] > even["total_us"]


def test_text_gives_the_answer_first(compiled: Json) -> None:
    text = call("tpo", "simulate", compiled["plan"], "--tokens", 8192).stdout
    milliseconds = compiled["predicted_us"] / 1000
    assert text.startswith(f"8,192 tokens take {milliseconds:.2f} ms on h200 (simulated).\n")


def test_trace_shows_a_send_under_a_gemm(compiled: Json, tmp_path: Path) -> None:
    trace = tmp_path / "trace.json"
    simulate(compiled, "--tokens", 8192, "--trace", trace)
    events = json.loads(trace.read_text())["traceEvents"]
    sends = [event for event in events if event["name"] == "send"]
    gemms = [event for event in events if event["name"] == "gemm"]
    assert any(g["ts"] < s["ts"] < g["ts"] + g["dur"] for s in sends for g in gemms)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "no batch was given; use --tokens, --lengths or --shards"),
        (
            "--tokens 8193",
            "a batch of 8193 tokens is over the plan's capacity of 8192; "
            "compile with --max-tokens 8193",
        ),
        ("--tokens 1,,2", "--tokens cannot be ''; give a whole number from 0"),
        ("--shards 1,2", "--shards has 2 entries, but the plan has tp=4; give one for each rank"),
        (
            "--tokens 9 --shards 1,2,3,4",
            "--shards add up to 10, but --tokens is 9; make them equal, or leave out --tokens",
        ),
        ("--tokens 1,2", "--trace shows one batch; give one token count"),
    ],
)
def test_refuses_bad_batches(compiled: Json, tmp_path: Path, flags: str, message: str) -> None:
    trace = tmp_path / "trace.json"
    trace.write_text("an earlier trace")
    assert refusal(compiled["plan"], *flags.split(), "--trace", trace) == f"error: {message}"
    assert trace.read_text() == "an earlier trace"


@pytest.mark.parametrize(
    ("changes", "cause"), [({"version": 99}, "version 99"), ({"shared_bytes": 256}, "shared")]
)
def test_refuses_an_edited_plan(compiled: Json, tmp_path: Path, changes: Json, cause: str) -> None:
    plan = tmp_path / "edited.json"
    plan.write_text(json.dumps(json.loads(Path(compiled["plan"]).read_text()) | changes))
    assert cause in refusal(plan, "--tokens", 1)
