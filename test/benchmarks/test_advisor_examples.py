"""The worked examples of docs/advise.md are what tpo prints."""

from advisor_examples import PAGE, refreshed


def test_the_page_shows_the_real_output() -> None:
    page = PAGE.read_text()
    assert refreshed(page) == page, "run build/venv/bin/python benchmarks/advisor_examples.py"


def test_stale_output_is_replaced() -> None:
    page = PAGE.read_text()
    stale = page.replace("A step takes ", "A step takes 1").replace("| H20 | 2 |", "| H20 | 3 |")
    stale = stale.replace("The fastest layout is ", "The fastest layout is not ")
    assert stale != page
    assert refreshed(stale) == refreshed(page)
