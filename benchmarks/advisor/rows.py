"""Predicts a row of any of the three tables."""

from collections.abc import Iterable

from programs import CaseError

from . import operators, questions, steps
from .questions import Ask, Row

# A column that only the tables of steps and memory have, and one that only that of operators has.
TELLTALE_COLUMNS = ("framework", "impl")


def columns_for(header: Iterable[str]) -> list[str]:
    return ["predicted_unoverlapped", "predicted_overlapped"] if "impl" in header else ["predicted"]


def predict(row: Row, ask: Ask = questions.ask) -> list[float]:
    """A figure for each of `columns_for`. Raises `CaseError` if the row cannot be expressed."""
    try:
        return operators.predict(row, ask) if "impl" in row else [steps.predict(row, ask)]
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise CaseError(f"a cell is missing or unreadable: {error}") from None
