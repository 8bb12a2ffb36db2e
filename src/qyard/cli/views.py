"""How the native commands print tables and JSON."""

import json
from collections.abc import Iterable, Sequence

from qyard.command.columns import table
from qyard.command.context import Context


def print_json(context: Context, value: object) -> None:
    """ASCII only, so nothing in it acts on a terminal. A byte that is not UTF-8 is \\udcXX."""
    indent = 2 if context.stdout.isatty() else None
    context.print(json.dumps(value, indent=indent).replace("\x7f", "\\u007f"))


def print_table(context: Context, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    heading, *lines = table([titles, *rows])
    bold = context.stdout.isatty() and not context.environment.get("NO_COLOR")
    context.print(f"\x1b[1m{heading}\x1b[0m" if bold else heading, *lines)
