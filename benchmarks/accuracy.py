"""Compares tpo's predictions with published measurements, and fits its constants to them.

It prints the tables of docs/accuracy.md, and exits with 1 if a target is missed with models
left out.
"""

import argparse
import sys
from pathlib import Path

from advisor.cases import FURTHER_STEPS, TABLES, read_cases, read_unseen_cases
from advisor.constants import write_values
from advisor.fitting import Fit
from advisor.report import Report, Target, unseen_table, with_sections


def replace_sections(page: Path, sections: dict[str, str]) -> None:
    page.write_text(with_sections(page.read_text(), sections))


def misses_of(targets: list[Target]) -> list[str]:
    rows = [target.cells() for target in targets if not target.is_met_by(target.left_out)]
    return [
        f"{what}: {left_out} with its model left out; the target is {bound}"
        for what, _, bound, _, left_out in rows
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(TABLES)} as CSV files")
    parser.add_argument(
        "--fit", type=int, default=0, metavar="ROUNDS", help="first refit, and rewrite the YAML"
    )
    parser.add_argument("--update", type=Path, metavar="PAGE", help="rewrite this page's tables")
    parser.add_argument("--rows", action="store_true", help="also print every row's error")
    arguments = parser.parse_args()

    try:
        cases, blanks = read_cases(arguments.folder, FURTHER_STEPS)
    except OSError as error:
        sys.exit(f"error: {error}; name the folder of the measurements")
    fit = Fit(cases)
    for _ in range(arguments.fit):
        fit.improve()
    if arguments.fit:
        write_values(fit.values)

    report = Report(cases, fit.values, fit.figures, fit.leave_each_model_out())
    sections = report.sections() | {"unseen": unseen_table(read_unseen_cases())}
    print(*sections.values(), sep="\n\n")
    if arguments.rows:
        print(f"\n{report.row_errors(cases)}")
    print("".join(f"\nLeft blank: {blank}" for blank in blanks))
    if arguments.update:
        replace_sections(arguments.update, sections)
    misses = misses_of(report.targets())
    sys.stderr.writelines(f"error: {miss}\n" for miss in misses)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
