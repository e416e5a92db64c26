"""What tests need of the build under test: its settings, and a way to run build tools."""

import os
import re
import subprocess
from pathlib import Path

from running import BIN_DIR

ROOT = Path(__file__).parents[2]
BUILD_DIR = BIN_DIR.parent


def output_of(*command: str | Path, **environment: str) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def cached(name: str) -> str:
    cache = (BUILD_DIR / "CMakeCache.txt").read_text()
    return str(re.findall(rf"^{name}:\w+=(.*)$", cache, re.MULTILINE)[0])
