"""Parses each C++ source by itself, so that no unity file hides a missing include.

The precompiled headers stay. They hold only MLIR and GoogleTest, which would take most of the time.

Usage: compile_alone.py BUILD JOBS
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def commands_of(build: Path) -> dict[str, list[str]]:
    """By source. Those that the build itself compiles alone are left out."""
    commands: dict[str, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if file.match("Unity/*.cxx"):
            sources = re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE)
            words = shlex.split(entry["command"])
            flags = words[: words.index("-o")]
            commands |= {source: [*flags, "-fsyntax-only", "-c", source] for source in sources}
    return commands


def main(build: Path, jobs: int) -> int:
    launcher = ["ccache"] if shutil.which("ccache") else []

    def passes(command: list[str]) -> bool:
        # The build has shown the warnings.
        result = subprocess.run([*launcher, *command, "-w"], cwd=build, capture_output=True)
        sys.stderr.buffer.write(result.stderr)
        sys.stderr.flush()
        return result.returncode == 0

    commands = commands_of(build)
    with ThreadPoolExecutor(jobs) as pool:
        failures = list(pool.map(passes, commands.values())).count(False)
    print(f"{failures} of {len(commands)} sources do not compile alone", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
