"""The tables of sacct, sacctmgr, sshare and sreport: `--format=State%20`, dashes and bars."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from qyard.command.columns import Column, line
from qyard.dialects.options import Option, Options
from qyard.dialects.slurm.frontend import Failure
from qyard.model.text import printable, suggestion

Row = TypeVar("Row")

OPTIONS = (
    Option("-n --noheader", "", "no header"),
    Option("-p --parsable", "", "a | after each field"),
    Option("-P --parsable2", "", "a | between fields"),
)

_WIDEST = 10_000


def blank(_: object) -> str:
    return ""


class Item(Struct, Generic[Row], frozen=True):
    name: str
    width: int
    """Negative for text on the left."""
    value: Callable[[Row], object] = blank
    title: str = ""
    """Where it is not the name."""


def choose(table: Sequence[Item[Row]], text: str) -> list[Item[Row]]:
    """A name may be in any case and cut short; of several that it starts, the first counts."""
    by_name = {item.name.lower(): item for item in table}
    chosen = []
    for word in text.replace(",", " ").split():
        match = re.fullmatch(r"([^%]+)(?:%(-?[0-9]{1,9})?)?", word.lower())
        name = match[1] if match else word
        starting = (item for known, item in by_name.items() if known.startswith(name))
        item = by_name.get(name) or next(starting, None)
        if match and name == "all":
            chosen += sorted(table, key=lambda item: item.name.lower())
        elif match and item:
            chosen.append(replace(item, width=int(match[2] or 0) or item.width))
        else:
            raise Failure(
                f'Invalid field requested: "{printable(word[:200])}"',
                hint=f"there is no such field{suggestion(name, by_name)}",
                quiet=True,
            )
    return chosen


def widened(items: Sequence[Item[Row]], rows: Sequence[Row]) -> list[Item[Row]]:
    """So that no number is cut."""

    def width(item: Item[Row]) -> int:
        cells = (str(item.value(row)) for row in rows)
        return max((item.width, *(len(cell) for cell in cells if cell[:1].isdigit())))

    return [replace(item, width=width(item)) if item.width > 0 else item for item in items]


def lines(
    items: Sequence[Item[Row]], rows: Iterable[Row], options: Options, delimiter: str = "|"
) -> Iterator[str]:
    titles = [item.title or item.name for item in items]
    cells = ([str(item.value(row)) for item in items] for row in rows)
    header = "--noheader" not in options
    if style := options.last("--parsable", "--parsable2"):
        end = delimiter if style is options.last("--parsable") else ""
        yield from [delimiter.join(titles) + end] * header
        yield from (delimiter.join(each) + end for each in cells)
        return
    columns = [Column(min(abs(item.width), _WIDEST), item.width > 0, "+") for item in items]
    if header:
        yield line((replace(column, cut="") for column in columns), titles)
        yield line(columns, ("-" * column.width for column in columns))
    yield from (line(columns, each) for each in cells)
