"""Bars and columns. All of it is `Text`, in which nothing is read as markup."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.text import Text

from qyard.model.task import LIVE, UNSUCCESSFUL, State

Cell = str | Text

_STYLES = {
    **dict.fromkeys(LIVE, "cyan"),
    **dict.fromkeys(UNSUCCESSFUL, "red"),
    **dict.fromkeys(("pending", "planned", "drained"), "yellow"),
    **dict.fromkeys(("held", "suspended", "reserved", "maintenance"), "magenta"),
    **dict.fromkeys(("cancelled", "idle"), "dim"),
    **dict.fromkeys(("full", "busy"), "cyan"),
    "completed": "green",
    "down": "red",
}


def state(word: str) -> Text:
    return Text(str(word), _STYLES.get(word, ""))


def bar(fraction: float, width: int) -> Text:
    filled = min(round(fraction * width) or (fraction > 0), width)
    return Text.assemble(("━" * filled, "cyan"), ("─" * (width - filled), "dim"))


def progress(counts: Mapping[State, int], width: int) -> Text:
    present = sorted(counts, key=lambda each: (each is State.PENDING, each in LIVE))
    total, drawn = sum(counts.values()), Text()
    for each, reached in zip(present, accumulate(counts[it] for it in present), strict=True):
        stroke, style = ("─", "dim") if each is State.PENDING else ("━", _STYLES[each])
        drawn.append(stroke * (round(width * reached / total) - len(drawn)), style)
    return drawn


class Column(NamedTuple):
    title: str
    most: int = 24
    right: bool = False
    needs: int = 0
    """It is left out on a screen narrower than this."""


def columns(layout: Sequence[Column], rows: Iterable[Sequence[Cell]], width: int) -> list[Text]:
    """A line of titles, then one for each row. The last column takes what is left."""
    cells = [[each.title for each in layout], *rows]
    shown = []
    for position, column in enumerate(layout):
        texts = [Text.assemble(row[position]) for row in cells]
        if width >= column.needs and (len(texts) == 1 or any(texts[1:])):
            shown.append((column, texts, min(max(text.cell_len for text in texts), column.most)))
    is_cramped = width < 100 and sum(room + 2 for _, _, room in shown) > width
    lines = [Text() for _ in cells]
    for column, texts, wanted in shown:
        room = max(width - lines[0].cell_len, 1) if column is layout[-1] else wanted
        for line, text in zip(lines, texts, strict=True):
            text.truncate(room, overflow="ellipsis")
            text.align("right" if column.right else "left", room)
            line.append_text(text).append(" " if is_cramped else "  ")
    return lines
