"""tpo-profile, as a user runs it. test/tools/profile tests the fit."""

import json
import subprocess
from pathlib import Path

import pytest
from running import BIN_DIR

PROGRAM = BIN_DIR / "tpo-profile"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="tpo-profile is built only with CUDA")


def profile(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("missing/mine.yaml", [], "give -o a file in a folder that exists"),
        (".", [], "give -o a file in a folder that exists"),
        ("old.yaml", ["--cluster", "h1000"], "'h1000' is not a built-in profile"),
        ("old.yaml", ["--plan", "old.yaml"], "-o would replace the plan 'old.yaml'"),
        ("old.yaml", ["--fast"], "see tpo-profile --help"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_timed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, output: str, flags: list[str], message: str
) -> None:
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.yaml").write_text("kept")
    done = profile("-o", tmp_path / output, *flags)
    assert done.returncode == 1
    assert done.stderr.startswith("error: ")
    assert done.stderr.count("\n") == 1
    assert message in done.stderr
    assert (tmp_path / "old.yaml").read_text() == "kept"


@pytest.mark.gpu
def test_the_compiler_takes_the_profile(tmp_path: Path) -> None:
    path = tmp_path / "mine.yaml"
    done = profile("-o", path, "--cluster", "h100-sxm", "--json")
    assert done.returncode == 0, done.stderr
    assert all(row["fitted_us"] > 0 for row in json.loads(done.stdout)["gemms"])
    plan = tmp_path / "plan.json"
    flags = ["--tp", "2", "--layers", "1", "--cluster", path, "-o", plan]
    subprocess.run([BIN_DIR / "tpo", "compile", "qwen3-0.6b", *flags], check=True)
    assert json.loads(plan.read_text())["cluster"] == str(path)
