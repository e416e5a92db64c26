"""How the scripts reach conda-forge. The clients here are stand-ins, which download nothing."""

import shutil
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[2] / "scripts" / "lib" / "setup.sh"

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
