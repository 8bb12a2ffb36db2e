"""Requests in a line each, and in full."""

import time
from collections.abc import Iterable, Iterator

from qyard.command.columns import table
from qyard.dialects.nqs import limits, requests
from qyard.dialects.nqs.job_options import TOP_PRIORITY, USUAL_PRIORITY
from qyard.dialects.options import Option, Options
from qyard.formats import hostlist
from qyard.model.ceilings import CEILINGS
from qyard.model.delivery import EVENT_NUMBERS
from qyard.model.task import Task
from qyard.model.templates import output_paths
from qyard.model.text import printable
from qyard.model.units import format_duration, format_moment, format_size

WHOSE = (
    Option("-a", "", "the requests of all users, not only yours"),
    Option("-u", "USER", "those of this user"),
)

_TITLES = ("REQUEST NAME", "REQUEST ID", "USER", "PRI", "STATE", "JID")


def chosen(rows: Iterable[Task], options: Options) -> list[Task]:
    if user := options.text("-u"):
        return [task for task in rows if task.owner.name == user]
    return [task for task in rows if "-a" in options or requests.is_own(task)]


def in_order(rows: Iterable[Task]) -> list[Task]:
    order = (*requests.STATES, requests.ENDED)
    return sorted(rows, key=lambda t: (order.index(requests.state(t)), -t.spec.priority, t.order))


def _priority(task: Task) -> str:
    return str(min(max(task.spec.priority + USUAL_PRIORITY, 0), TOP_PRIORITY))


def _cells(task: Task) -> tuple[str, ...]:
    return (
        printable(task.spec.name),
        requests.request_id(task),
        printable(task.owner.name),
        _priority(task),
        requests.state(task),
        requests.job_id(task),
    )


def numbered(rows: Iterable[Task]) -> list[str]:
    cells = [(f"{place}:", *_cells(task)) for place, task in enumerate(rows, 1)]
    return [f"    {line}" for line in table([("", *_TITLES), *cells])] if cells else []


def summary(rows: Iterable[Task]) -> list[str]:
    cells = [
        (*_cells(task), requests.queue_of(task), printable(task.node) or "-", _cpu_time(task))
        for task in rows
    ]
    return table([(*_TITLES, "QUEUE", "NODE", "CPU"), *cells]) if cells else []


def _cpu_time(task: Task) -> str:
    return f"{task.usage.cpu_seconds:.2f}s" if task.started else "-"


def in_full(task: Task) -> list[str]:
    fields = [(f"{title}:", printable(text)) for title, text in _fields(task) if text]
    return [f"Request {requests.request_id(task)}", *(f"  {line}" for line in table(fields))]


def _fields(task: Task) -> Iterator[tuple[str, str | bytes]]:
    spec, why = task.spec, task.waiting or task.outcome
    yield "Name", spec.name
    yield "Owner", task.owner.name
    yield "Queue", requests.queue_of(task)
    yield "State", requests.state(task)
    yield "Reason", f"it {why.detail}" if why and why.detail else ""
    yield "Priority", _priority(task)
    yield "Route", " -> ".join((*task.hops, requests.queue_of(task))) if task.hops else ""
    yield "Created", format_moment(task.submitted)
    yield "Not before", format_moment(spec.start_after) if spec.start_after else ""
    if task.started:
        yield "Started", format_moment(task.started)
        yield "Nodes", hostlist.compress(share.node for share in task.allocation)
        if (session := requests.job_id(task)) != "-":
            yield "Job id", f"{session} (on {task.node}: ps -s {session})"
        yield "Elapsed", format_duration(task.elapsed(time.time()))
        yield "CPU time", _cpu_time(task)
        yield "Peak memory", format_size(task.usage.peak_memory)
    if task.outcome and task.outcome.exit_code is not None:
        yield "Exit status", str(task.outcome.exit_code)
    if spec.data:
        yield "Form", spec.form
        yield "Copies", str(spec.copies)
        yield "Device", task.device
    yield "Restartable", "yes" if spec.rerunnable else "no"
    yield "Shell", spec.shell
    yield "Mail", ", ".join((*spec.mail_events, *(f"to {each}" for each in spec.mail_to)))
    stdout, stderr = output_paths(task)
    yield "Stdout", stdout or ""
    yield "Stderr", "with stdout" if stdout and stderr == stdout else stderr or ""
    for parcel in task.delivery.parcels if task.delivery else ():
        event = f"Event {EVENT_NUMBERS[parcel.kind]}" if parcel.kind in EVENT_NUMBERS else "File"
        yield f"{event} ({parcel.kind})", parcel.whereabouts
    yield "Elapsed time limit", format_duration(spec.time_limit) if spec.time_limit else ""
    for ceiling in CEILINGS.values():
        if (value := ceiling.of(spec)) is not None:
            each = value // spec.least_nodes if ceiling.name == "cpus" else value
            yield limits.title(ceiling), ceiling.unit.show(each)
    yield from (("Warning", warning) for warning in spec.warnings)
