"""`qstatr`: requests."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame, request_tables, requests
from qyard.dialects.options import Option, Options
from qyard.model.filters import Filter
from qyard.model.task import LIVE, Task

GRAMMAR = frame.grammar(
    "qstatr [OPTION...] [ID...]",
    *request_tables.WHOSE,
    Option("-f -l", "", "each request in full"),
    Option("-n", "", "no heading"),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _show(options: Options, context: Context) -> int:
    rows: list[Task] = []
    status, client = 0, context.client
    if options.operands:
        status = requests.for_each(options.operands, context, lambda r: rows.extend(client.job(r)))
    else:
        rows = request_tables.chosen(client.tasks(Filter(states=LIVE)), options)
    if "-f" in options:
        context.print(*(line for task in rows for line in (*request_tables.in_full(task), "")))
    else:
        context.print(*request_tables.summary(rows)["-n" in options :])
    return status
