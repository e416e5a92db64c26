"""The fit behind docs/accuracy.md, on rows that tpo itself made with other constants."""

import csv
from pathlib import Path

import pytest

from accuracy import misses_of, replace_sections
from advisor.cases import Case, read_cases
from advisor.fitting import Fit
from advisor.report import Report, Target

SHAPES = [(8192, 1024, 8192), (4096, 6144, 12288), (16384, 3584, 8192), (8192, 7168, 4096)]


def row_of(rows: int, columns: int, depth: int, times: list[float]) -> dict[str, str]:
    cells = {"set": "made", "quality": "A", "op": "gemm_rs", "gpu": "A800", "tp": 8, "unit": "us"}
    cells |= {"m": rows, "n_local": columns, "k_local": depth, "precision": "bf16", "impl": "flux"}
    cells |= {"unoverlapped": times[0], "overlapped": times[1]}
    return {column: str(cell) for column, cell in cells.items()}


def slowed(shape: tuple[int, int, int], factor: float) -> dict[str, str]:
    """As a GPU would run it that sustains `factor` of the built-in rate."""
    case = Case("overlap_ops", row_of(*shape, [1, 1]))
    values = {c: c.value * (factor if c.name == "sustained_share" else 1) for c in case.constants}
    return row_of(*shape, case.predict(values))


def report_on(folder: Path, rows: list[dict[str, str]]) -> Report:
    for name in ("train_steps", "memory", "overlap_ops"):
        with (folder / f"{name}.csv").open("w") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows if name == "overlap_ops" else [])
    cases, blanks = read_cases(folder)
    assert blanks == []
    fit = Fit(cases)
    fit.improve()
    return Report(cases, fit.values, fit.figures, fit.leave_each_model_out())


def test_the_fit_finds_the_constant_that_made_the_rows(tmp_path: Path) -> None:
    report = report_on(tmp_path, [slowed(shape, 0.8) for shape in SHAPES])
    (share,) = (c for c in report.values if c.name == "sustained_share")
    assert report.values[share] / share.value == pytest.approx(0.8, abs=0.04)
    errors, _ = report.targets()
    assert errors.fitted < errors.left_out < 0.05


def test_a_row_has_no_say_in_its_own_figure_when_left_out(tmp_path: Path) -> None:
    others = [slowed(shape, 0.9) for shape in SHAPES[1:]]
    usual, odd = (report_on(tmp_path, [slowed(SHAPES[0], f), *others]) for f in (0.9, 0.7))
    assert odd.fitted[odd.cases[0]][0] > 1.01 * usual.fitted[usual.cases[0]][0]
    assert odd.left_out[odd.cases[0]] == pytest.approx(usual.left_out[usual.cases[0]], rel=0.003)


def test_a_page_keeps_its_words_and_gets_new_tables(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- sets -->\nold\n<!-- end -->\nAfter\n")
    replace_sections(page, {"sets": "| new |"})
    assert page.read_text() == "Before\n<!-- sets -->\n| new |\n<!-- end -->\nAfter\n"


def test_a_missed_target_is_named() -> None:
    met, missed = (Target("Step time", 36, 0.04, 0.025, figure) for figure in (0.039, 0.042))
    assert misses_of([met, missed]) == [
        "Step time: 4.2%, missed with its model left out; the target is at most 4%"
    ]
