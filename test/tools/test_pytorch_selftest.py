"""tpo-selftest under the real torchrun."""

import subprocess
import sys

from running import BIN_DIR


def test_under_torchrun():
    launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    program = ["--no-python", BIN_DIR / "tpo-selftest", "--device=cpu", "--tokens=48", "--rounds=1"]
    printed = subprocess.check_output([sys.executable, *launcher.split(), *program], timeout=300)
    assert printed.startswith(b"Passed: every strategy matches the unsharded model on 2 ranks")
