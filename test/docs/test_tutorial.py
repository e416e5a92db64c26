"""Runs the commands of docs/tutorial.md, and holds its excerpts and its picture to their output."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from building import ROOT
from running import BIN_DIR

PAGE = ROOT / "docs" / "tutorial.md"
PICTURE = Path("docs") / "tutorial-timeline.svg"


def lines_of(text: str) -> list[str]:
    """Without comments, indentation and empty lines."""
    lines = (line.partition("//")[0].strip() for line in text.splitlines())
    return [line for line in lines if line]


def is_excerpt(excerpt: str, output: str) -> bool:
    """`...` stands for any text in a line, and alone for any lines. The rest must be exact."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else re.escape(line).replace(re.escape("..."), ".*") + r"\n"
        for line in lines_of(excerpt)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines_of(output))))


def test_the_tutorial_shows_what_its_commands_print(tmp_path: Path) -> None:
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "docs").mkdir()
    path = os.pathsep.join([str(BIN_DIR), str(Path(sys.executable).parent), os.environ["PATH"]])
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    output = ""
    for language, block in blocks:
        if language != "sh":
            assert is_excerpt(block, output), f"the page has:\n{block}\nbut tpo prints:\n{output}"
            continue
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", block],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            check=False,
        )
        output = result.stdout
        assert result.returncode == 0, f"{block}\n{output}"
    drawn = tmp_path / PICTURE
    assert drawn.read_text() == (ROOT / PICTURE).read_text(), f"copy {drawn} to {PICTURE}"


@pytest.mark.parametrize(
    ("excerpt", "matches"),
    [
        ("a 1\nb 2 // A note.\nc 3", True),
        ("...\nb ...\n...", True),
        ("a 1\nc 3", False),
        ("a 1\nb 2", False),
        ("...\nb 3\n...", False),
        ("a ... 2\nc 3", False),
    ],
)
def test_an_excerpt_may_leave_out_only_what_it_marks(excerpt: str, matches: bool) -> None:
    assert is_excerpt(excerpt, "a 1\n  b 2\n\nc 3\n") == matches
