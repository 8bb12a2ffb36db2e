"""The format strings of squeue and sinfo: `%.8j` for --format, `Name:.8` for --Format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from qyard.command.columns import Column, line
from qyard.dialects.slurm.frontend import Failure
from qyard.model.text import printable, suggestion

Row = TypeVar("Row")

_WIDEST = 10_000


class Field(Struct, Generic[Row], frozen=True):
    letter: str
    """For --format; empty if it has none."""
    name: str
    """For --Format, in any case."""
    title: str
    value: Callable[[Row], object]
    whole: bool = False
    """Runs over a column that is too narrow, as Slurm's durations do."""


def constant(value: object) -> Callable[[object], object]:
    return lambda _: value


class Layout(Generic[Row]):
    def __init__(self, kind: str, table: Sequence[Field[Row]]) -> None:
        self.fields: list[Field[Row]] = []
        self._columns: list[Column] = []
        self._prefix = ""
        self._kind, self._table = kind, table

    def add_letters(self, text: str) -> None:
        by_letter = {field.letter: field for field in self._table if field.letter}
        if text == "%all":
            text = "|".join(f"%{letter}" for letter in sorted(by_letter, key=str.swapcase))
        self._prefix, *pieces = (
            piece.replace("\0", "%") for piece in text.replace("%%", "\0").split("%")
        )
        for piece in pieces:
            right, width, rest = _split_size(piece)
            if rest[:1] not in by_letter:
                raise self._invalid(rest[:1], "the letters are " + "".join(sorted(by_letter)))
            self._add(by_letter[rest[0]], right, width, rest[1:])

    def add_names(self, text: str) -> None:
        by_name = {field.name.lower(): field for field in self._table if field.name}
        for item in filter(None, text.split(",")):
            name, sized, size = item.partition(":")
            if name.lower() not in by_name:
                hint = f"there is no such field{suggestion(name.lower(), by_name)}"
                raise self._invalid(name, hint)
            self._add(by_name[name.lower()], *_split_size(size if sized else "20"))

    def _add(self, field: Field[Row], right: bool, width: int, suffix: str) -> None:
        self.fields.append(field)
        self._columns.append(Column(width, right, None if field.whole else "", suffix))

    def _invalid(self, word: str, hint: str) -> Failure:
        message = f"Invalid {self._kind} format specification: {printable(word)}"
        return Failure(message, hint=hint, quiet=True)

    def header(self) -> str:
        columns = (replace(column, cut="") for column in self._columns)
        return self._prefix + line(columns, (field.title for field in self.fields))

    def lines(self, rows: Iterable[Row]) -> Iterator[str]:
        values = [field.value for field in self.fields]
        for row in rows:
            yield self._prefix + line(self._columns, [str(value(row)) for value in values])


def _split_size(text: str) -> tuple[bool, int, str]:
    match = re.match(r"(?:(\.)|-)?([0-9]{0,9})", text)
    assert match
    return bool(match[1]), min(int(match[2] or 0), _WIDEST), text[match.end() :]


def sort(rows: list[Row], order: str, keys: dict[str, Callable[[Row], object]]) -> None:
    """By an order such as `P,t,-p`. Numbers within the values count as numbers."""
    for descending, letter in reversed(re.findall(r"(-?)([^,+#-])", order)):
        if letter not in keys:
            raise Failure(f"Invalid sort specification: {printable(letter)}")
        rows.sort(key=lambda row: _natural(keys[letter](row)), reverse=bool(descending))


def _natural(value: object) -> tuple[object, ...]:
    if isinstance(value, tuple):
        return value
    if not isinstance(value, str):
        return (value,)
    parts = re.split(r"([0-9]{1,18})", value)
    return tuple(int(part) if at % 2 else part for at, part in enumerate(parts))


def documented(table: Iterable[Field[Row]]) -> list[str]:
    return [f"{f'%{field.letter} ' if field.letter else ''}{field.name}".strip() for field in table]
