"""`tracejob`."""

import textwrap
import time
from collections.abc import Iterator, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.pbs import frame
from qyard.dialects.pbs.ids import Server
from qyard.formats import accounting as records
from qyard.formats import accounting_fields as fields
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Event, Happening
from qyard.model.task import Task
from qyard.model.text import counted, printable
from qyard.model.units import parse_integer

GRAMMAR = Grammar(
    "tracejob [OPTION...] ID...",
    (
        Option("-n", "DAYS", "how many times 24 hours to look back; 1 unless given"),
        Option("-w", "COLUMNS", "wrap lines at this width"),
        Option("-a", "", "leave out the accounting records (A)"),
        Option("-s", "", "leave out the server's events (S)"),
        Option("-l -m", "", "leave out the scheduler's and the nodes' logs, which add nothing"),
        Option("-v -z -q", "", "the same as without: nothing is hidden, and no log file is read"),
        *frame.COMMON,
        ignored("-c", "COUNT", "repeated lines are all shown"),
        ignored("-p", "PATH", "the history comes from the server"),
        refused("-f", "FILTER", "events have no classes; use grep"),
    ),
)

_WORDS = {
    Happening.ROUTED: "Job moved",
    Happening.STARTED: "Job Run",
    Happening.REQUEUED: "Job requeued",
    Happening.CANCELLING: "Job to be deleted",
    Happening.HELD: "Holds set",
    Happening.RELEASED: "Holds released",
    Happening.ALTERED: "Job Modified",
    Happening.SUSPENDED: "Job suspended",
    Happening.RESUMED: "Job resumed",
    Happening.SIGNALLED: "Job signaled with",
}

Line = tuple[float, str, str]


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _trace, argv, context)


def _trace(options: Options, context: Context) -> int:
    if not options.operands:
        raise frame.UsageError("no job is named")
    days = options.parsed("-n", lambda text: parse_integer(text, 1, 100_000), 1)
    width = options.parsed("-w", lambda text: parse_integer(text, 30, 100_000), 0)
    omitted = {source for source in "AS" if f"-{source.lower()}" in options}
    server, status, since = Server(context), 0, time.time() - days * 86400
    for text in options.operands:
        try:
            ref = server.ref(text)
            rows = context.client.job(ref)
            lines = [*_events(list(context.client.history(ref)), rows, context), *_records(rows)]
        except QyardError as error:
            if error.cause is not Cause.UNKNOWN_JOB:
                raise
            lines = []
        if not (lines := [each for each in lines if each[0] >= since]):
            context.warn(
                f"tracejob: Couldn't find Job Id {server.full_id(text)} in logs of past "
                f"{counted(days, 'day')}"
            )
            status = 1
            continue
        subjob = (
            rows[0].indices if len(rows) == 1 and (ref.indices or ref.job != rows[0].job) else None
        )
        context.print("", f"Job: {fields.job_id(rows[0], subjob)}", "")
        for at, source, said in sorted(lines, key=lambda each: int(each[0])):
            if source not in omitted:
                context.print(_fitted(f"{records.stamp(at):20} {source:5}", said, width))
    return status


def _fitted(start: str, text: str, width: int) -> str:
    if not width:
        return start + text
    indent = " " * len(start)
    return textwrap.fill(
        text, width, initial_indent=start, subsequent_indent=indent, break_long_words=False
    )


def _events(events: list[Event], rows: list[Task], context: Context) -> Iterator[Line]:
    first = rows[0]
    by_index = {task.index: task for task in rows}
    for event in events:
        task = by_index.get(event.indices.first if event.indices else None, first)
        if event.happening is Happening.SUBMITTED:
            text = f"Job Queued {event.detail}, owner = {task.owner.name}, job name = "
            text += printable(task.spec.name)
        elif event.happening is Happening.ENDED:
            text = f"Job {event.detail}"
        elif event.detail.endswith("to be requeued"):
            text = f"Job to be stopped {event.detail}"
        else:
            text = f"{_WORDS.get(event.happening, event.happening)} {event.detail}"
        subject = f"{fields.job_id(task, event.indices)}: " if event.indices else ""
        yield event.at, "S", subject + printable(text)
    for task in rows:
        if task.outcome and task.started is not None:
            status = fields.exit_status(task.outcome, torque=frame.is_torque(context))
            used = records.pairs("resources_used", fields.resources_used(task, task.outcome.at))
            subject = f"{fields.job_id(task, task.indices)}: " if task.array else ""
            yield task.outcome.at, "S", f"{subject}Exit_status={status} {used}"


def _records(rows: list[Task]) -> Iterator[Line]:
    """Those of each task's latest run."""
    yield rows[0].submitted, "A", records.queued(rows[0])
    for task in rows:
        if task.started is not None:
            started = f"{records.queued(task)} {records.placed(task)}"
            yield task.started, "A", started
            if task.outcome:
                yield task.outcome.at, "A", f"{started} {records.ended(task, task.outcome)}"
