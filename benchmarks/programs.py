"""Runs the programs that the benchmarks drive."""

import os
import subprocess
from pathlib import Path

PROGRAMS = Path(os.environ.get("TPO_BIN_DIR", Path(__file__).parent.parent / "build" / "bin"))
# Several times what the longest case takes, so that a hang costs only its own case.
TIME_LIMIT_SECONDS = 90


class CaseError(Exception):
    """Ends one case. The others still run."""


def find(program: str) -> Path:
    path = PROGRAMS / program
    if not path.exists():
        raise CaseError(f"{path} is missing; build with the CUDA toolkit, as scripts/demo does")
    return path


def run(program: Path, *arguments: object, limit_s: int = TIME_LIMIT_SECONDS) -> str:
    command = [str(program), *map(str, arguments)]
    try:
        finished = subprocess.run(
            command, capture_output=True, text=True, check=False, timeout=limit_s
        )
    except subprocess.TimeoutExpired:
        raise CaseError(f"{program.name} did not end in {limit_s} s") from None
    if finished.returncode != 0:
        message = finished.stderr.strip().removeprefix("error: ")
        raise CaseError(message or f"{program.name} ended with {finished.returncode}")
    return finished.stdout
