"""`qyard wait`."""

import time
from collections.abc import Sequence
from functools import partial

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.client.channel import patiently
from qyard.client.summary import summaries
from qyard.command.context import Context
from qyard.model.filters import Count, Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, ON_NODE, UNSUCCESSFUL, State
from qyard.model.text import counted
from qyard.model.units import parse_duration

TIMED_OUT = 124

_FAILURES_SHOWN = 10
_REDRAW_SECONDS = 0.25
_LONGEST_PAUSE = 10


def wait(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "wait",
        context,
        "Wait until jobs have ended. Exit with 0 if all completed, else with 1.",
        "12 13",
        "--timeout 10m 14",
    )
    parser.add_ids()
    parser.add_argument(
        "--timeout",
        type=checked(parse_duration),
        metavar="TIME",
        help=f"give up after so long, with status {TIMED_OUT}",
    )
    parser.add_json()
    options = parser.parse(argv)
    client, refs = context.client, tuple(options.ids)
    if context.stderr.isatty() and not client.wait(refs, 0):
        ended = _wait_with_bar(context, refs, options.timeout)
    else:
        ended = client.wait(refs, options.timeout)
    if options.json:
        by_task = any(ref.indices for ref in refs)
        found = summaries(client.tasks(Filter(refs=refs)), by_task=by_task)
        print_json(context, [summary.to_json(time.time()) for summary in found])
    if not ended:
        context.warn("qyard: the time is up, and the jobs have not ended")
        return TIMED_OUT
    for shown, task in enumerate(client.tasks(Filter(refs=refs, undelivered=True))):
        for parcel in (
            task.delivery.undelivered if task.delivery and shown < _FAILURES_SHOWN else ()
        ):
            context.warn(f"qyard: job {task.id}: {parcel.kind} {parcel.whereabouts}")
    failures = 0
    for shown, task in enumerate(client.tasks(Filter(refs=refs, states=UNSUCCESSFUL))):
        if shown < _FAILURES_SHOWN and task.outcome:
            context.warn(f"qyard: job {task.id} {task.outcome.detail}")
        failures += task.count
    if failures > _FAILURES_SHOWN:
        context.warn(f"qyard: {counted(failures, 'task')} in all did not complete")
    return int(failures > 0)


def _among(counts: Sequence[Count], states: frozenset[State]) -> int:
    return sum(count.tasks for count in counts if count.state in states)


def _wait_with_bar(context: Context, refs: tuple[Ref, ...], timeout: float | None) -> bool:
    client = context.client
    if sum(count.tasks for count in client.counts(Filter(refs=refs))) < 2:
        return client.wait(refs, timeout)
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    with Progress(*columns, console=Console(file=context.stderr), auto_refresh=False) as progress:
        bar = progress.add_task("")
        ended = False
        while True:
            began = time.monotonic()
            counts = patiently(partial(client.counts, Filter(refs=refs)), deadline)
            total = _among(counts, frozenset(State))
            text = f"{_among(counts, ON_NODE):,} running, {_among(counts, UNSUCCESSFUL):,} failed"
            done = total - _among(counts, LIVE)
            progress.update(bar, total=total, completed=done, description=text)
            progress.refresh()
            now = time.monotonic()
            if ended or now >= deadline:
                return ended
            # Counting a huge array takes a while, and must not take the server's time.
            pause = min(max(_REDRAW_SECONDS, 10 * (now - began)), _LONGEST_PAUSE, deadline - now)
            ended = patiently(partial(client.wait, refs, pause), deadline)
