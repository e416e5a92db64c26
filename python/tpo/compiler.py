"""Runs `tpo compile`, and keeps its plans on disk."""

import json
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpo import _cache, _files
from tpo.errors import ArgumentError, CompileError
from tpo.plan import Plan

_LONGEST_DEADLINE_S = 1e9
#: Longer than a compilation usually takes.
_PATIENCE_S = 60


@dataclass(frozen=True)
class Graph:
    """The text of a graph in the `tpo` dialect."""

    text: str
    name: str = "graph"


Model = str | os.PathLike[str] | Mapping[str, Any] | Graph
Option = str | int | bool | os.PathLike[str] | None


def compile(model: Model, *, tp: int, deadline_s: float = 600, **options: Option) -> Plan:
    """Compiles `model` for `tp` ranks, or finds its plan in the cache.

    `model` is what `tpo compile` takes, the content of a `config.json`, or a `Graph`. `options`
    are that command's flags, as in `max_tokens=4096, mode="train", regather=True`. A caller
    waits well under `deadline_s` for another that is compiling the same plan, and then compiles it
    itself.
    """
    check_deadline(deadline_s)
    flags = _flags({"tp": tp, **options})
    key = fingerprint(model, {"tp": tp, **options})
    # Peers that have their plan are waiting too, so half of the time is left for compiling.
    content = _cache.cached(key, lambda: _run(model, flags), min(deadline_s / 2, _PATIENCE_S))
    header, _, text = content.partition(b"\n")
    summary, messages = json.loads(header)
    for message in messages:
        warnings.warn(f"tpo: {message.removeprefix('warning: ')}", stacklevel=2)
    return Plan(text, summary)


def check_deadline(deadline_s: float) -> None:
    if not 0 < deadline_s <= _LONGEST_DEADLINE_S:
        raise ArgumentError(f"deadline_s is {deadline_s}; give seconds, above 0 and up to 1e9")


def fingerprint(model: Model, options: Mapping[str, Option]) -> bytes:
    """All that a plan depends on."""
    if not isinstance(model, str | os.PathLike | Mapping | Graph):
        raise CompileError(
            f"cannot compile a {type(model).__name__}; give a name, a path, a config's dictionary "
            "or a Graph, or use tpo.shard"
        )
    compiler = _files.program("tpo").stat()
    source = _identify(model) if isinstance(model, str | os.PathLike) else model
    cluster = _identify(options.get("cluster"))
    return repr([compiler.st_size, compiler.st_mtime_ns, _flags(options), cluster, source]).encode()


def _run_tool(folder: str, *arguments: str | os.PathLike[str]) -> tuple[Any, list[str]]:
    """What `tpo ARGUMENTS --json` prints, and its warnings. Its files lie in `folder`."""
    command = [_files.program("tpo"), *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    messages = result.stderr.decode(errors="replace").strip()
    if result.returncode != 0:
        if unknown := re.search(r"Unknown command line argument '--([^=']*)", messages):
            name = unknown[1].replace("-", "_")
            raise CompileError(f"there is no option {name}; see the flags in tpo compile --help")
        message = re.sub(
            r"(?<!\w)--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_"), messages
        )
        message = re.sub("(?m)^error: |\n.*; see the errors above$", "", message)
        # The user has never seen the folder, and line 0 stands for the whole graph.
        message = re.sub(r"\.mlir:0:0:", ":", message.replace(f"{folder}/", ""))
        raise CompileError(message or f"the compiler ended with {result.returncode}")
    return json.loads(result.stdout), messages.splitlines()


def _flags(options: Mapping[str, Option]) -> list[str]:
    flags = []
    for name, value in sorted(options.items()):
        flag = "--" + name.replace("_", "-")
        if name == "sequence_parallel" and isinstance(value, bool):
            flags.append(f"{flag}={'on' if value else 'off'}")
        elif value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags.append(f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}")
    return flags


def _as_argument(model: Model, folder: Path) -> str:
    if isinstance(model, Graph):
        path, text = folder / f"{Path(model.name).name}.mlir", model.text
    elif isinstance(model, Mapping):
        path = folder / re.sub(r"\W", "_", str(model.get("model_type", "model"))) / "config.json"
        text = json.dumps(dict(model))
    else:
        name = os.fspath(model)
        return f"./{name}" if name.startswith("-") else name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return str(path)


def _identify(name: Option) -> object:
    """A built-in name stands for itself, and a file for its place and its content."""
    if not isinstance(name, str | os.PathLike):
        return None
    path = Path(name)
    try:
        path = path / "config.json" if path.is_dir() else path
        return str(path.absolute()), path.read_bytes()
    except OSError:
        return os.fspath(name)


def _run(model: Model, flags: list[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tpo-") as folder:
        source, output = _as_argument(model, Path(folder)), Path(folder) / "plan.json"
        summary, messages = _run_tool(folder, "compile", source, *flags, "-o", output)
        del summary["plan"]
        return json.dumps([summary, messages]).encode() + b"\n" + output.read_bytes()
