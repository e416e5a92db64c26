"""The fitted constants of the built-in stacks and profiles, as their YAML files hold them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from .questions import Keys, Question

ROOT = Path(__file__).parents[2]
ENTRY = re.compile(r"( *)([\w-]+): *([^\s#]*) *(?:# fitted, from ([\d.]+)$)?")
COMMENT_COLUMN = 30


@dataclass(frozen=True)
class Constant:
    file: Path
    line: int = field(compare=False)
    key: tuple[str, ...]
    value: float
    # The estimate that the fit starts from, and is drawn towards.
    prior: float

    @property
    def name(self) -> str:
        return ".".join(self.key[1:])


@cache
def read_constants(folder: str, name: str) -> dict[tuple[str, ...], Constant]:
    """Those that apply to a built-in stack or profile: its own, and those left of its base's."""
    file = ROOT / folder / f"{name}.yaml"
    constants: dict[tuple[str, ...], Constant] = {}
    key: tuple[str, ...] = ()
    for line, text in enumerate(file.read_text().splitlines()):
        if not (entry := ENTRY.match(text)):
            continue
        indent, word, value, prior = entry.groups()
        key = (*key[: len(indent) // 2], word)
        if key == ("base",):
            constants |= read_constants(folder, value)
        elif prior:
            constants[key] = Constant(file, line, key, float(value), float(prior))
        else:
            constants.pop(key, None)
    return constants


def constants_of(question: Question) -> list[Constant]:
    return [
        *read_constants("clusters", question.cluster).values(),
        *read_constants("stacks", question.stack).values(),
    ]


def with_values(question: Question, values: Mapping[Constant, float]) -> Question:
    """The same question, with `values` in place of the built-in ones."""
    overrides: dict[str, Keys] = {}
    for constant in filter(values.__contains__, constants_of(question)):
        section = overrides.setdefault(constant.file.parent.name.removesuffix("s"), {})
        for word in constant.key[:-1]:
            section = section.setdefault(word, {})
        section[constant.key[-1]] = values[constant]
    return replace(question, overrides=overrides)


def write_values(values: Mapping[Constant, float]) -> None:
    read_constants.cache_clear()
    for stale, value in values.items():
        # The file may have been edited since it was read.
        constant = read_constants(stale.file.parent.name, stale.file.stem)[stale.key]
        lines = constant.file.read_text().splitlines()
        entry = f"{'  ' * (len(constant.key) - 1)}{constant.key[-1]}: {float(f'{value:.3g}'):g} "
        lines[constant.line] = f"{entry:<{COMMENT_COLUMN}}# fitted, from {constant.prior:g}"
        constant.file.write_text("\n".join(lines) + "\n")
