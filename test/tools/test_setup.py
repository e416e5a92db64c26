"""How the scripts reach conda-forge, and run side by side. Stand-ins download and build nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SETUP = ROOT / "scripts" / "lib" / "setup.sh"

# Logs its arguments, and makes an environment that holds a copy of itself as micromamba.
CLIENT = """\
#!/bin/sh
echo "${0##*/} $*" >>"$HOME/calls"
mkdir -p "$4/bin" && cp "$0" "$4/bin/micromamba"
"""


def run_setup(home: Path, client: str | None, command: str) -> subprocess.CompletedProcess[str]:
    tools = home / "bin"
    tools.mkdir()
    for name in ["bash", "cmp", "cp", "dirname", "mkdir", "realpath", "rm", "tail"]:
        (tools / name).symlink_to(str(shutil.which(name)))
    if client:
        (tools / client).write_text(CLIENT)
        (tools / client).chmod(0o755)
    return subprocess.run(
        [tools / "bash", "-euc", f'source "$0"; {command}', SETUP],
        env={"PATH": str(tools), "HOME": str(home), "TPO_BUILD_DIR": str(home), "TPO_JOBS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("client", ["mamba", "conda"])
def test_another_client_fetches_micromamba_from_conda_forge(tmp_path: Path, client: str) -> None:
    result = run_setup(tmp_path, client, "has_conda_client; create_conda_environment toolchain")
    assert result.returncode == 0, result.stderr
    first, second = (tmp_path / "calls").read_text().splitlines()
    assert first.startswith(f"{client} create ")
    assert first.endswith(" --override-channels --channel conda-forge micromamba")
    assert second.startswith("micromamba create ")


def test_names_the_prerequisite_when_no_route_is_open(tmp_path: Path) -> None:
    result = run_setup(tmp_path, None, "choose_toolchain")
    assert result.returncode == 1
    assert "put micromamba, mamba or conda on PATH, or set MLIR_DIR" in result.stderr


@pytest.mark.parametrize("failing", ["nothing", "install", "build", "test", "lint"])
def test_ci_shows_every_part_and_fails_with_any(tmp_path: Path, failing: str) -> None:
    def part(name: str) -> str:
        return f"echo {name} ran; {'false' if name == failing else 'true'}; echo {name} passed"

    scripts = {
        ".ci/run": (ROOT / ".ci" / "run").read_text(),
        "scripts/test": f"#!/bin/sh -e\n{part('test')}\n",
        "scripts/lint": f"#!/bin/sh -e\n{part('lint')}\n",
        "bin/cmake": f"#!/bin/sh -e\n{part('build')}\n",
        "scripts/lib/setup.sh": SETUP.read_text()
        + f'configure() {{ mkdir "$build"; }}\ninstall_for_tests() {{ {part("install")}; }}\n',
    }
    for name, text in scripts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    result = subprocess.run(
        [tmp_path / ".ci" / "run"], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == (failing != "nothing")
    parts = ["install", "build"] + ([] if failing in ("install", "build") else ["test", "lint"])
    expected = {f"{name} ran" for name in parts}
    expected |= {f"{name} passed" for name in parts if name != failing}
    assert set((result.stdout + result.stderr).splitlines()) == {"==> Building", *expected}
