"""`qstat`."""

import re
import time
from collections.abc import Callable, Sequence

from qyard.command.columns import table
from qyard.command.context import Context
from qyard.dialects.nqs import frame, qstatq, request_tables, requests
from qyard.dialects.nqs.queues import Queues
from qyard.dialects.options import Grammar, Option, Options
from qyard.model.errors import Cause
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, Task
from qyard.model.text import printable, unknown
from qyard.model.units import format_size

_CODES = dict(
    zip(
        requests.STATES,
        ["EXT", "POR", "RUN", "PRR", "SUS", "TRS", "QUE", "WAT", "HLD", "ARI"],
        strict=True,
    )
)
_COLUMNS: dict[str, tuple[str, Callable[[Task], str]]] = {
    "rid": ("RequestID", requests.request_id),
    "reqn": ("ReqName", lambda task: printable(task.spec.name)),
    "own": ("UserName", lambda task: printable(task.owner.name)),
    "quen": ("Queue", requests.queue_of),
    "pri": ("Pri", lambda task: str(task.spec.priority)),
    "stt": ("STT", lambda task: _CODES[requests.state(task)]),
    "mem": ("Memory", lambda task: format_size(task.usage.peak_memory)),
    "cpu": ("CPU", lambda task: f"{task.usage.cpu_seconds:.2f}"),
    "elaps": ("Elapse", lambda task: str(int(task.elapsed(time.time())))),
    "jobs": ("Jobs", lambda task: str(task.node_count)),
}

GRAMMAR = Grammar(
    "qstat [OPTION...] [ID...]",
    (
        *request_tables.WHOSE,
        Option("-q", "QUEUE", "only the requests in this queue"),
        Option("-F", "ITEM,...", "only these columns"),
        Option("-n", "", "no heading"),
        Option("-l", "", "cut no text short, as always"),
        Option("-f", "", "each request in full"),
        Option("-Q", "", "the queues, or those named"),
        *frame.COMMON,
    ),
)
FIELDS = {"Items of -F": tuple(_COLUMNS)}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _items(text: str) -> list[str]:
    for item in (items := text.lower().split(",")):
        if item not in _COLUMNS:
            raise unknown("item", item, _COLUMNS)
    return items


def _show(options: Options, context: Context) -> int:
    if "-Q" in options:
        if given := options.last("-u", "-q", "-F"):
            raise given.error("it does not go with -Q")
        queues = Queues(context)
        context.print(*qstatq.listing(queues, queues.named(options.operands or ["@"]), options))
        return 0
    columns = [_COLUMNS[item] for item in options.parsed("-F", _items, list(_COLUMNS))]
    refs = tuple(map(requests.parse_id, options.operands))
    status = context.client.status()
    cluster, known = status.settings.cluster_name, [queue.name for queue in status.queues]
    rows = list(context.client.tasks(Filter(refs=refs, states=LIVE)))
    present = {
        Ref(t.guest.job, (), t.guest.origin) if t.guest else Ref(t.job, (), cluster) for t in rows
    }
    present |= {Ref(task.job, (), cluster) for task in rows}
    if not refs or "-u" in options:
        rows = request_tables.chosen(rows, options)
    if queue := options.text("-q").removesuffix(f"@{cluster}"):
        if "@" not in queue and queue not in known:
            raise unknown("queue", queue, known, Cause.UNKNOWN_QUEUE)
        rows = [task for task in rows if queue in (task.spec.queue, requests.queue_of(task))]
    if "-f" in options:
        context.print(*(line for task in rows for line in request_tables.in_full(task)))
    elif rows:
        # Tools count words, so none may hold a space.
        cells = [[re.sub(r"\s", "_", cell(task)) for _, cell in columns] for task in rows]
        titles = [title for title, _ in columns]
        heading = [] if "-n" in options else [titles, ["-" * len(title) for title in titles]]
        context.print(*table([*heading, *cells], " "))
    for ref in (Ref(each.job, (), each.origin or cluster) for each in refs):
        if ref not in present:  # Tools take these eight words, with exit status 0, for its end.
            context.print(f"Batch Request: {ref} does not exist on {cluster}.")
    return 0
