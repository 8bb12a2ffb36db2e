"""CSV in which no text becomes a formula."""

import csv
from collections.abc import Iterable
from typing import TextIO

from qyard.model.text import printable

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def write_csv(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """All text is in quotes, since some spreadsheets also split a row at `;`."""
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_as_text(it) if isinstance(it, str) else it for it in row] for row in rows)


def _as_text(cell: str) -> str:
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
