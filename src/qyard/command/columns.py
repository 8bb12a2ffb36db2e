"""The one column formatter. Cells must be `printable` already."""

from collections.abc import Iterable, Sequence

from msgspec import Struct


class Column(Struct, frozen=True):
    width: int = 0
    """0: as wide as its text."""
    right: bool = False
    cut: str | None = None
    """What ends a text that had to be cut. None lets it run over."""
    suffix: str = " "

    def fit(self, text: str) -> str:
        width = self.width
        if width and self.cut is not None and len(text) > width:
            text = text[: max(width - len(self.cut), 0)] + self.cut
        return (text.rjust(width) if self.right else text.ljust(width)) + self.suffix


def line(columns: Iterable[Column], cells: Iterable[str]) -> str:
    return "".join(map(Column.fit, columns, cells))


def table(rows: Sequence[Sequence[str]], gap: str = "  ") -> list[str]:
    """Lines in which each column is as wide as its widest cell."""
    columns = [Column(max(map(len, cells)), suffix=gap) for cells in zip(*rows, strict=True)]
    return [line(columns, row).rstrip() for row in rows]
