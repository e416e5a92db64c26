"""The worked examples of docs/advise.md and docs/network.md are what tpo prints."""

from pathlib import Path

import pytest

from advisor_examples import PAGES, refreshed


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_page_shows_the_real_output(path: Path) -> None:
    page = path.read_text()
    assert refreshed(page) == page, "run build/venv/bin/python benchmarks/advisor_examples.py"


def test_stale_output_is_replaced() -> None:
    page = PAGES[0].read_text()
    stale = page.replace("A step takes ", "A step takes 1").replace("| H20 | 2 |", "| H20 | 3 |")
    stale = stale.replace("The fastest layout is ", "The fastest layout is not ")
    assert stale != page
    assert refreshed(stale) == refreshed(page)
