"""tpo-selftest, started as each launcher starts it."""

import json
import os
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from running import BIN_DIR, call, message_of, report_of

STRATEGIES = ["serial", "chunked", "pipelined", "fused", "direct", "auto"]
BRIEFLY = ["--device=cpu", "--tokens=48", "--rounds=1"]
TORCHRUN = ["RANK", "WORLD_SIZE", "LOCAL_RANK"]
SRUN = ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"]


def variables(names, *values):
    return dict(zip(names, map(str, values), strict=True))


def start(names, ranks, *flags, program="tpo-selftest"):
    def run(rank):
        return call(program, *flags, env=variables(names, rank, ranks, rank))

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(run, range(ranks)))


def test_three_ranks_report_every_strategy_and_both_bandwidths(tmp_path):
    first, *others = start(SRUN, 3, *BRIEFLY, "--json", "--cluster=l20", f"-o={tmp_path}/here")
    assert [(other.returncode, other.stdout, other.stderr) for other in others] == [(0, "", "")] * 2
    report = report_of(first)
    assert (report["passed"], report["ranks"], report["cluster"]) == (True, 3, "l20")
    assert [row["strategy"] for row in report["layers"]] == STRATEGIES
    for row in report["layers"]:
        assert 0 < row["max_relative_error"] < 2e-2
        assert row["measured_us"] > 0 < row["predicted_us"]
    (gather,) = report["all_gathers"]
    assert gather["bytes"] == 48 * 256 * 2
    algbw = gather["bytes"] / gather["measured_us"] / 1e3
    assert gather["measured_algbw_gb_per_s"] == pytest.approx(algbw)
    assert gather["measured_busbw_gb_per_s"] == pytest.approx(algbw * 2 / 3)

    assert json.loads((tmp_path / "here.json").read_text()) == report
    assert [row["nccl_us"] for row in report["sweep"]] == [None] * 3
    profile = tmp_path / "here.yaml"
    rate = float(re.search(r"  gb_per_s: (.*)", profile.read_text())[1])
    largest = report["sweep"][-1]
    assert 0.99 <= rate / (largest["bytes"] * 2 / 3 / largest["peer_us"] / 1e3) <= 2.01
    compiling = ["compile", "qwen3-0.6b", "--tp=2", "--layers=1", "--strategy=serial", "--json"]
    compiled = call("tpo", *compiling, f"--cluster={profile}", f"-o={tmp_path}/plan.json")
    assert report_of(compiled)["cluster"] == str(profile)


def test_a_bad_output_folder_and_an_empty_secret_are_refused_at_once(tmp_path):
    first, second = start(SRUN, 2, *BRIEFLY, f"-o={tmp_path}/absent/here")
    assert message_of(second) == "rank 1 has lost another rank; see that one's message"
    assert "give -o a name in a writable folder" in message_of(first)

    (tmp_path / "selftest-secret").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--address=127.0.0.1:{free.getsockname()[1]}"
    place = variables(TORCHRUN, 0, 2, 0) | {"TPO_CACHE_DIR": str(tmp_path)}
    assert "is empty" in message_of(call("tpo-selftest", *BRIEFLY, address, env=place))


def test_ranks_of_several_hosts_meet_at_an_address_that_admits_no_other(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--address=127.0.0.1:{free.getsockname()[1]}"

    def run(rank, **more):
        place = variables(TORCHRUN, rank, 2, 0) | {"TPO_CACHE_DIR": str(tmp_path)}
        return call("tpo-selftest", *BRIEFLY, address, env=place | more)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run, 0)
        for other in [{"TPO_SELFTEST_SECRET": "another"}, {"MASTER_PORT": "1"}]:
            assert "is not of rank 1's job, or has another secret" in message_of(run(1, **other))
        assert "there is no secret at" in message_of(run(1, TPO_CACHE_DIR=str(tmp_path / "apart")))
        assert run(1).returncode == 0
        first = waiting.result()
    assert (tmp_path / "selftest-secret").stat().st_mode & 0o777 == 0o600
    assert first.stdout.startswith("Passed: every strategy matches the unsharded model on 2 ranks")
    for label in ["measured", "predicted", "algorithm bandwidth", "bus bandwidth"]:
        assert f"  {label}" in first.stdout


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_under_mpirun(device, tmp_path):
    launcher = [
        "mpirun",
        "-n",
        "2",
        "--oversubscribe",
        "--allow-run-as-root",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ]
    flags = (
        BRIEFLY if device.name == "cpu" else ["--model=qwen3-0.6b", "--tokens=1500", "--rounds=1"]
    )
    command = [*launcher, BIN_DIR / "tpo-selftest", *flags, "--json", f"-o={tmp_path}/report"]
    report = json.loads(subprocess.check_output(command, timeout=300))
    assert report["passed"]
    assert ("shared memory" in report["transport"]) == (device.name == "cpu")


def test_a_wrong_result_fails_it(tmp_path):
    program = shutil.copy(BIN_DIR / "tpo-selftest", tmp_path)
    compiler = tmp_path / "tpo"
    compiler.write_text(f"""#!/bin/sh
'{BIN_DIR / "tpo"}' "$@" || exit
for word; do case $word in -o=*chunked*) sed -i s/sigmoid/tanh/ "${{word#-o=}}";; esac; done
""")
    compiler.chmod(0o755)
    first, _ = start(TORCHRUN, 2, *BRIEFLY, program=program)
    assert first.returncode == 1
    assert first.stdout.startswith("FAILED")
    assert re.findall(r"(\w+)  .* WRONG", first.stdout.replace("48  ", "")) == ["chunked"]
    assert first.stderr.splitlines()[-1].startswith("error: chunked has a relative error of 0.")


def test_ranks_with_other_options_are_refused_at_once():
    def run(rank):
        flags = ["--device=cpu", "--tokens=8", f"--rounds={rank + 1}"]
        return call("tpo-selftest", *flags, env=variables(TORCHRUN, rank, 2, rank))

    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(run, range(2)):
            assert message_of(result).startswith("rank 1 has other options than rank 0; give")


def test_a_death_leaves_a_report_of_what_was_found(tmp_path):
    flags = ["--device=cpu", "--tokens=64", "--rounds=1000", f"-o={tmp_path}/dead"]
    first, second = (
        subprocess.Popen(
            [BIN_DIR / "tpo-selftest", *flags],
            env=os.environ | variables(TORCHRUN, rank, 2, rank) | {"NCCL_ALGO": "Ring"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    )
    with first, second:
        assert "tpo-selftest: running serial\n" in iter(first.stderr)
        second.kill()
        assert first.stderr.read().endswith("dead.json has what was found so far\n")
    report = json.loads((tmp_path / "dead.json").read_text())
    assert (first.returncode, report["passed"]) == (1, False)
    assert re.match("while running .*(rank 1, which has died|lost another rank)", report["error"])
    assert "shared memory" in report["transport"]
    assert (report["setting"]["NCCL_ALGO"], len(report["sweep"])) == ("Ring", 3)


def test_every_rank_hears_why_the_model_does_not_compile():
    first, second = start(TORCHRUN, 2, "--device=cpu", "--model=no-such-model", "--json")
    assert message_of(first).startswith("tpo compile failed for serial: ")
    assert "no-such-model" in message_of(first)
    assert message_of(second).startswith("on rank 0, tpo compile failed for serial: ")


@pytest.mark.parametrize(
    ("place", "flag", "cause"),
    [
        (None, "--json", "no launcher has set this process's rank; run torchrun"),
        ((0, 1, 0), "--json", "WORLD_SIZE is '1'; start the job so that it is from 2 to 128"),
        ((2, 2, 0), "--json", "RANK is '2'; start the job so that it is from 0 to 1"),
        ((1, 2, 0), "--json", "rank 1 is in a job on several hosts; give every rank --address"),
        ((1, 2, 0), "--address=127.0.0.1", "--address cannot be '127.0.0.1'; give rank 0's host"),
        ((0, 2, 0), "--address=127.0.0.1:95260", "--address cannot be '127.0.0.1:95260'"),
        ((0, 2, 0), "--address=127.0.0.1:0", "--address cannot be '127.0.0.1:0'"),
    ],
)
def test_a_bad_start_is_named(place, flag, cause):
    result = call("tpo-selftest", flag, env=place and variables(TORCHRUN, *place))
    assert message_of(result).startswith(cause)
