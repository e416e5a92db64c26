"""The C example, against the shared library."""

import subprocess
from pathlib import Path

from running import BIN_DIR

MODEL = Path(__file__).parents[2] / "examples" / "tiny-qwen3"


def test_zero_weights_leave_the_input_as_it_was(tmp_path):
    plan = tmp_path / "tiny.json"
    options = ["--tp", "2", "--dtype", "f32", "--max-tokens", "512", "-o", plan]
    subprocess.run([BIN_DIR / "tpo", "compile", MODEL, *options], check=True, capture_output=True)
    printed = subprocess.check_output([BIN_DIR / "tpo-embed-example", plan], text=True)
    assert sorted(printed.splitlines()) == [
        "rank 0: 24 rows, 0 values changed",
        "rank 1: 24 rows, 0 values changed",
    ]
