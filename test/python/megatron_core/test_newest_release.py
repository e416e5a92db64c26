"""Most of these tests once more, on the newest megatron-core that scripts/test has unpacked."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from running import BIN_DIR

FOLDER = Path(__file__).parent
RELEASES = Path(os.environ.get("TPO_VALIDATORS", BIN_DIR.parent / "validators"))
#: Slow, and they use nothing of Megatron's that the others do not.
LEFT_OUT = ["benchmark", "bf16", "twenty_steps", "other_parallelism", "replicas", "frozen_weights"]


def version_of(metadata):
    return Version(metadata.stem.partition("-")[2])


def test_the_layers_run_on_the_newest_release():
    unpacked = list(RELEASES.glob("*/megatron_core-*.dist-info"))
    if not unpacked:
        pytest.skip(f"{RELEASES} holds no megatron-core; scripts/test unpacks it")
    newest = max(unpacked, key=version_of)
    paths = [newest.parent, FOLDER / "without_triton", os.environ.get("PYTHONPATH")]
    options = ["-v", "-x", "--show-capture=no", "--tb=short", "-p", "no:cacheprovider"]
    choice = ["-m", "not gpu", "-k", f"not ({' or '.join(LEFT_OUT)})"]
    files = sorted([*FOLDER.glob("test_megatron_*.py"), *FOLDER.glob("newest_*.py")])
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *choice, *files],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))},
        capture_output=True,
        text=True,
    )
    output = f"megatron-core {version_of(newest)}:\n{result.stdout[-8000:]}{result.stderr[-2000:]}"
    assert result.returncode == 0, output
    # A release that cannot be imported skips its tests.
    assert "test_the_spec_trains_as_stock_does_and_resumes PASSED" in result.stdout, output
