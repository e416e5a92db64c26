"""Every schedule that benchmarks/gpu times gives the right results on real rows."""

import subprocess
import sys
from pathlib import Path

import pytest

from suite import Suite

COMMAND = Path(__file__).parents[2] / "benchmarks" / "gpu"
CASES = [name for name, _ in Suite(Path(), None, []).cases()]


@pytest.mark.gpu
@pytest.mark.parametrize("case", [name for name in CASES if name.startswith("replay/")])
def test_passes_over_pcie_and_under_random_delays(case, tmp_path):
    lengths = tmp_path / "lengths.txt"
    lengths.write_text("374\n91\n1500\n1\n879\n")
    done = subprocess.run(
        [sys.executable, COMMAND, "--filter", f"^{case}$", "--lengths-file", lengths],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "runs passed on PCIe and under random delays" in done.stdout


def test_every_case_on_a_paced_link_has_such_a_check():
    for name in CASES:
        if name.startswith(("whole-layers/", "decode/", "lora/")):
            assert f"replay/{name}" in CASES
