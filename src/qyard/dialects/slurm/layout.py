"""The format strings of squeue and sinfo: `%.8j` for --format, `Name:.8` for --Format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from qyard.command.columns import Column, line
from qyard.dialects.slurm.frontend import Failure
from qyard.model.text import printable, suggestion

Row = TypeVar("Row")
Item = TypeVar("Item")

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
        rows = list(rows)
        template = self._prefix.replace("%", "%%") + "".join(map(_conversion, self._columns))
        if not self.fields:
            return (self._prefix for _ in rows)
        cells = (map(field.value, rows) for field in self.fields)
        return map(template.__mod__, zip(*cells, strict=True))


def _conversion(column: Column) -> str:
    """Does as `Column.fit`, for all cells of a line in one step."""
    width = column.width
    size = f"{'' if column.right else '-'}{width}{'' if column.cut is None else f'.{width}'}"
    return f"%{size if width else ''}s{column.suffix.replace('%', '%%')}"


def _split_size(text: str) -> tuple[bool, int, str]:
    match = re.match(r"(?:(\.)|-)?([0-9]{0,9})", text)
    assert match
    return bool(match[1]), min(int(match[2] or 0), _WIDEST), text[match.end() :]


class Order(Generic[Row]):
    """Such as `P,t,-p`. Numbers within the values count as numbers."""

    def __init__(self, text: str, keys: dict[str, Callable[[Row], object]]) -> None:
        self._criteria: list[tuple[Callable[[Row], object], bool, list[Any]]] = []
        for descending, letter in reversed(re.findall(r"(-?)([^,+#-])", text)):
            if letter not in keys:
                raise Failure(f"Invalid sort specification: {printable(letter)}")
            self._criteria.append((keys[letter], bool(descending), []))

    def note(self, rows: list[Row]) -> None:
        """After those noted before. The rows need not be kept."""
        for key, _, values in self._criteria:
            values += map(key, rows)

    def arranged(self, items: list[Item]) -> list[Item]:
        """One for each row that was noted."""
        places = list(range(len(items)))
        for _, descending, values in self._criteria:
            if values and values.count(values[0]) < len(values):
                plain = set(map(type, values)) == {tuple}
                ranks = values if plain else list(map(_natural, values))
                places.sort(key=ranks.__getitem__, reverse=descending)
        return [items[place] for place in places]


def sort(rows: list[Row], text: str, keys: dict[str, Callable[[Row], object]]) -> None:
    order = Order(text, keys)
    order.note(rows)
    rows[:] = order.arranged(rows)


def _natural(value: object) -> tuple[object, ...]:
    if isinstance(value, tuple):
        return value
    if not isinstance(value, str):
        return (value,)
    parts = re.split(r"([0-9]{1,18})", value)
    return tuple(int(part) if at % 2 else part for at, part in enumerate(parts))


def documented(table: Iterable[Field[Row]]) -> list[str]:
    return [f"{f'%{field.letter} ' if field.letter else ''}{field.name}".strip() for field in table]
