"""Finds the programs and the runtime: inside the package, or where TPO_BIN_DIR says."""

import os
from pathlib import Path

from tpo.errors import UnsupportedError


def program(name: str) -> Path:
    return _find("bin", name)


def runtime_library() -> Path:
    return _find("lib", "libtpo-runtime.so.0")


def header() -> Path:
    """The C API. A checkout has its own, and a wheel has a copy."""
    package = Path(__file__).parent
    source = package.parents[1] / "runtime" / "include" / "tpo" / "tpo.h"
    return source if source.is_file() else package / "_native" / "include" / "tpo.h"


def _find(folder: str, name: str) -> Path:
    chosen = os.environ.get("TPO_BIN_DIR")
    if chosen:
        programs = Path(chosen).absolute()
        path = programs / name if folder == "bin" else programs.parent / folder / name
    else:
        path = Path(__file__).parent / "_native" / folder / name
    if not path.is_file():
        raise UnsupportedError(
            f"{path} is missing; install tpo with pip, or set TPO_BIN_DIR to a build's bin folder"
        )
    return path
