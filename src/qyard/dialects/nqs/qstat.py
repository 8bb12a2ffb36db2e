"""`qstat`: queues, each with its requests."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame, request_tables
from qyard.dialects.nqs.queues import Queues
from qyard.dialects.options import Option, Options
from qyard.model.errors import QyardError

GRAMMAR = frame.grammar(
    "qstat [OPTION...] [QUEUE[@HOST]...]",
    *request_tables.WHOSE,
    Option("-s", "", "each queue with a line for each request, as without options"),
    Option("-m", "", "one table of the requests, without the queues"),
    Option("-l", "", "each request in full"),
    Option("-x", "", "each queue in full, with its limits"),
    Option("-d", "", "with the requests that went to other hosts, as always"),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _show(options: Options, context: Context) -> int:
    queues, form = Queues(context), options.last("-s", "-m", "-l")
    if form and form.spelling == "-m" and "-x" in options:
        raise QyardError("-x is about queues, which -m leaves out")
    shown = {
        name: request_tables.in_order(request_tables.chosen(queues.rows.get(name, ()), options))
        for name in queues.named(options.operands)
    }
    if form and form.spelling == "-m":
        context.print(*request_tables.summary(task for rows in shown.values() for task in rows))
    else:
        for name, rows in shown.items():
            context.print(*(queues.in_full if "-x" in options else queues.heading)(name))
            if form and form.spelling == "-l":
                context.print(*(f"  {line}" for t in rows for line in request_tables.in_full(t)))
            else:
                context.print(*request_tables.numbered(rows))
            context.print("")
    if queues.stopped:  # Or a tool would take every request for ended.
        raise queues.stopped
    return 0
