"""Each of scripts/lint's own checks objects to a tree that breaks its rule."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from building import ROOT, cached


def check(folder: Path, script: str, *arguments: str) -> tuple[int, str]:
    command = [sys.executable, ROOT / "scripts" / "lib" / script, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return result.returncode, result.stderr


def write(path: Path, text: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(("low", "high"), [("plan", "kernels"), ("api", "harness")])
def test_an_include_may_point_only_down(tmp_path: Path, low: str, high: str) -> None:
    write(tmp_path / f"runtime/{high}/B.h", f'#include "{low}/A.h"')
    assert check(tmp_path, "check_layout.py") == (0, "")
    write(tmp_path / f"runtime/{low}/json/A.h", f'\n#include "{high}/B.h"')
    assert check(tmp_path, "check_layout.py") == (
        1,
        f"runtime/{low}/json/A.h:2: {low}/ includes {high}/, which is a layer above it\n",
    )


def test_a_folder_may_hold_25_files(tmp_path: Path) -> None:
    for number in range(25):
        write(tmp_path / f"lib/Big/{number}.cpp")
    write(tmp_path / "lib/Big/Inner/A.cpp")
    assert check(tmp_path, "check_layout.py", "lib") == (0, "")
    write(tmp_path / "lib/Big/25.cpp")
    assert check(tmp_path, "check_layout.py", "lib") == (
        1,
        "lib/Big: 26 files are over the limit of 25; split the folder\n",
    )


def test_a_source_must_include_what_it_uses(tmp_path: Path) -> None:
    first, second = tmp_path / "First.cpp", tmp_path / "Second.cpp"
    write(first, "#include <cstddef>")
    file = tmp_path / "Unity/unity_0_cxx.cxx"
    write(file, f'#include "{first}"\n#include "{second}"\n')
    command = f"{cached('CMAKE_CXX_COMPILER')} -o out.o -c {file}"
    write(tmp_path / "compile_commands.json", json.dumps([{"file": str(file), "command": command}]))

    write(second, "std::size_t count;")
    status, message = check(tmp_path, "compile_alone.py", ".", "1")
    assert status == 1
    assert f"{second}:1:" in message
    write(second, "#include <cstddef>\nstd::size_t count;")
    assert check(tmp_path, "compile_alone.py", ".", "1")[0] == 0
