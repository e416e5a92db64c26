"""Checks that includes under runtime/ point one way, and that no folder has grown too large.

Usage: check_layout.py FOLDER..., from the root of the repository
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder includes only itself and those before it.
LAYERS = ["support", "plan", "device", "kernels", "transport", "executor", "api", "harness"]
MOST_FILES = 25
INCLUDE = re.compile(r'\s*#\s*include\s*["<](?:\.\./)*(\w+)/')


def upward_includes(runtime: Path) -> Iterator[str]:
    for path in sorted(runtime.glob("*/**/*")):
        layer = path.relative_to(runtime).parts[0]
        if layer == "include" or path.suffix not in {".c", ".cpp", ".cu", ".cuh", ".h"}:
            continue
        if layer not in LAYERS:
            yield f"{path}: {layer}/ is not a layer; move the file, or add it to LAYERS"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if (found := INCLUDE.match(line)) and found[1] in LAYERS[LAYERS.index(layer) + 1 :]:
                yield f"{path}:{number}: {layer}/ includes {found[1]}/, which is a layer above it"


def large_folders(root: Path) -> Iterator[str]:
    for folder in [root, *sorted(root.rglob("*/"))]:
        count = sum(path.is_file() for path in folder.glob("*"))
        if count > MOST_FILES and folder.name != "__pycache__":
            yield f"{folder}: {count} files are over the limit of {MOST_FILES}; split the folder"


if __name__ == "__main__":
    faults = list(upward_includes(Path("runtime")))
    faults += [fault for root in sys.argv[1:] for fault in large_folders(Path(root))]
    sys.exit("\n".join(faults) or None)
