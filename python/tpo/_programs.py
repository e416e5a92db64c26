"""The commands that pip installs. Each becomes the package's program of the same name."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

from tpo import _files
from tpo.errors import Error


def tpo() -> None:
    _become("tpo")


def profile() -> None:
    _become("tpo-profile")


def run() -> None:
    _become("tpo-run")


def selftest() -> None:
    _become("tpo-selftest")


def _become(name: str) -> None:
    try:
        path = _files.program(name)
    except Error as error:
        sys.exit(f"error: {error}")
    # PyTorch brings cuBLASLt, cuDNN, NVRTC and NCCL as wheels, which no loader looks in.
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    folders = [str(each) for root in roots for each in sorted(Path(root).glob("*/lib"))]
    if folders := list(filter(None, [os.environ.get("LD_LIBRARY_PATH", ""), *folders])):
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would the program.
    os.execv(path, [name, *sys.argv[1:]])
