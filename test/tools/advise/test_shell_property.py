"""tpo reads a generated script as the job that bash starts, or asks. It never reads another."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from running import call
from shell_scripts import SETTINGS, SWITCHES, Script

FIRST_SEED = int(os.environ.get("TPO_SEED", "0"))
SCRIPTS = 500
STUB = '#!/bin/sh\ncase "$*" in *train.py*) echo "$*" >>passed ;; esac\n'
FILES = {
    "two": "2\n",
    "word": "export\n",
    "flags": "--tensor-model-parallel-size 4 --sequence-parallel\n",
    "sets.sh": "TP=4 MBS=2\nconfigure() { PP=2 A=4; }\n",
}
ADVISE = "advise --cluster h100-sxm --gpus 64 --step-only --emit-megatron read --megatron-args job"


def job_of(arguments):
    """The sizes that the last use of each flag gives, and the switches."""
    sizes = dict(re.findall(r"--([a-z-]+)[ =](\d+)", arguments))
    job = {flag: sizes.get(flag, "1") for flag in SETTINGS}
    job |= {switch: switch in arguments for switch in SWITCHES}
    job["--recompute-activations"] |= "--recompute-granularity selective" in arguments
    job["--sequence-parallel"] &= job["tensor-model-parallel-size"] != "1"
    return job


def run_in_bash(folder):
    Path("passed").write_text("")
    environment = {"PATH": f"{folder}:/usr/bin:/bin"}
    subprocess.run(["bash", "job"], env=environment, capture_output=True, timeout=60, check=False)
    (arguments,) = Path("passed").read_text().splitlines()
    return job_of(arguments)


@pytest.mark.parametrize("wild", [False, True], ids=["understood", "with-the-rest"])
def test_a_script_is_never_misread(wild, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name in ["python", "torchrun"]:
        Path(name).write_text(STUB)
        Path(name).chmod(0o755)

    questions = 0
    for seed in range(FIRST_SEED, FIRST_SEED + SCRIPTS):
        text = Script(seed + wild * 10**6, wild).text()
        Path("job").write_text(text)
        started = run_in_bash(tmp_path)
        result = call("tpo", *ADVISE.split())
        context = f"seed {seed}:\n{text}\n{result.stderr}"
        if result.returncode == 0:
            assert job_of(Path("read").read_text()) == started, context
            continue
        assert wild, context
        assert result.returncode == 1, context
        assert re.search(r"; give --[a-z]", result.stderr), context
        questions += 1
    # Asking about everything would pass the rest of this test.
    assert questions <= 0.7 * SCRIPTS
    print(f"{questions} questions in {SCRIPTS} scripts")
