"""How benchmarks/gpu treats failures, with scripts in place of the programs that it drives."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

COMMAND = Path(__file__).parents[2] / "benchmarks" / "gpu"
FAILING_BENCH = """#!/bin/sh
case $1 in
  overheads) echo '{"gpu": "a GPU", "pcie_gb_per_s": 50}' ;;
  fused) echo 'error: no kernel' >&2; exit 1 ;;
  batches) echo '{"capacity": 8, "capacity_us": 2,
                  "classes": [{"batches": 1, "tokens": 4, "us": 1}]}' ;;
esac
"""


def run(folder: Path, bench: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    for name, script in (("tpo", "#!/bin/sh\n"), ("tpo-bench", bench)):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return subprocess.run(
        [sys.executable, COMMAND, "--json", folder / "out.json", *map(str, arguments)],
        env={**os.environ, "TPO_BIN_DIR": str(folder)},
        capture_output=True,
        text=True,
        check=False,
        # A shell's background jobs ignore it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_a_failing_case_leaves_the_results_of_the_others(tmp_path: Path) -> None:
    lengths = tmp_path / "chat.txt"
    lengths.write_text("4\n")
    done = run(tmp_path, FAILING_BENCH, "--filter", "^(gemms|lengths)", "--lengths-file", lengths)
    assert done.returncode == 1
    assert "error: gemms: no kernel" in done.stderr
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["failures"] == ["gemms: no kernel"]
    assert [row["file"] for row in results["lengths"]] == ["chat.txt"]


def test_ctrl_c_keeps_the_results_so_far(tmp_path: Path) -> None:
    bench = FAILING_BENCH.replace(
        "\n", '\n[ "$1" = fused ] && kill -INT $PPID && exec sleep 9\n', 1
    )
    done = run(tmp_path, bench, "--filter", "^(gemms|lengths)")
    assert done.returncode == 1
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["failures"] == ["gemms: interrupted, and no later case was run"]
    assert (results["cluster"], results["notes"]) == ("h100-sxm", [])


def test_a_killed_run_keeps_the_finished_cases(tmp_path: Path) -> None:
    lengths = tmp_path / "chat.txt"
    lengths.write_text("4\n")
    bench = FAILING_BENCH.replace("\n", '\n[ "$1" = layer ] && kill -KILL $PPID && exit\n', 1)
    done = run(tmp_path, bench, "--filter", "^(lengths|layers)", "--lengths-file", lengths)
    assert done.returncode == -signal.SIGKILL
    results = json.loads((tmp_path / "out.json").read_text())
    assert [row["file"] for row in results["lengths"]] == ["chat.txt"]
    assert results["failures"] == ["layers: interrupted, and no later case was run"]


def test_real_lengths_are_skipped_with_a_note(tmp_path: Path) -> None:
    done = run(tmp_path, FAILING_BENCH, "--filter", "^lengths")
    assert done.returncode == 0
    assert "note: real lengths were not timed; pass --lengths-file" in done.stdout


def test_a_machine_with_no_gpu_gets_one_message(tmp_path: Path) -> None:
    done = run(tmp_path, "#!/bin/sh\necho 'error: there is no usable GPU' >&2; exit 1\n")
    assert (done.returncode, done.stderr) == (1, "error: there is no usable GPU\n")
    assert not (tmp_path / "out.json").exists()
