"""The lines of qstat's table of jobs."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from qyard.command.columns import Column, line
from qyard.dialects.sge import labels, resources
from qyard.dialects.sge.entries import Entry, parallel_environment, predecessors, slot_range
from qyard.dialects.sge.values import format_time
from qyard.model.task import Usage
from qyard.model.text import printable

DEPARTMENT = "defaultdepartment"


class Field(NamedTuple):
    title: str
    column: Column
    value: Callable[[Entry], str]
    views: str = ""
    """Shown only with one of these options."""
    hidden_by: str = ""


def memory_integral(usage: Usage) -> float:
    """Gigabyte-seconds, reckoned from the peak."""
    return usage.peak_memory * usage.cpu_seconds / 2**30


def _word(text: bytes | str) -> str:
    """Tools count the words of a line."""
    return printable(text).replace(" ", "_")


def _cpu(entry: Entry) -> str:
    days, seconds = divmod(int(entry.row.usage.cpu_seconds), 86400)
    return f"{days}:{format_time(seconds)}" if entry.running else ""


def _none(title: str, width: int, views: str, zero: str = "0") -> Field:
    """A column of the ticket and urgency policies, which add nothing to a priority here."""
    return Field(title, Column(width, right=True), lambda _: zero, views)


FIELDS = (
    Field("job-ID", Column(7, right=True), lambda e: str(e.row.job)),
    Field("prior", Column(7), lambda e: f"{e.priority:.5f}"),
    _none("nurg", 7, "-urg -pri", "0.00000"),
    Field("npprior", Column(7), lambda e: f"{e.priority:.5f}", "-pri"),
    _none("ntckts", 7, "-ext -pri", "0.00000"),
    *(_none(title, 8, "-urg") for title in ("urg", "rrcontr", "wtcontr", "dlcontr")),
    Field(" ppri", Column(5, right=True), lambda e: str(e.row.spec.priority), "-pri"),
    Field("name", Column(10, cut=""), lambda e: _word(e.row.spec.name)),
    Field("user", Column(12, cut=""), lambda e: _word(e.row.owner.name)),
    Field("project", Column(16), lambda e: printable(e.row.spec.account) or "NA", "-ext"),
    Field("department", Column(10, cut=""), lambda _: DEPARTMENT, "-ext"),
    Field("state", Column(5), lambda e: e.state),
    Field(
        "submit/start at",
        Column(19),
        lambda e: time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(e.since)),
        hidden_by="-ext",
    ),
    Field(" deadline", Column(19), lambda _: "", "-urg"),
    Field("cpu", Column(10), _cpu, "-ext"),
    Field("mem", Column(7), lambda e: f"{memory_integral(e.row.usage):.5f}" * e.running, "-ext"),
    Field("io", Column(7), lambda e: "NA" * e.running, "-ext"),
    *(_none(title, 5, "-ext") for title in ("tckts", "ovrts", "otckt", "ftckt", "stckt")),
    Field("share", Column(5), lambda _: "0.00", "-ext"),
    Field("queue", Column(30, cut=""), lambda e: e.instance, hidden_by="-f"),
    Field("slots", Column(5, right=True), lambda e: str(e.slots), hidden_by="-t"),
    Field("master", Column(6), lambda e: e.role, "-t"),
    Field("ja-task-ID ", Column(suffix=""), lambda e: e.task_ids or " " * 7),
)


def is_shown(field: Field, entry: Entry) -> bool:
    """The lines for a host's further slots do not repeat the job."""
    return not entry.slot or field.title in ("queue", "master", "ja-task-ID ")


class Table:
    def __init__(self, views: set[str]) -> None:
        self._requests = "-r" in views
        self._fields = [
            field
            for field in FIELDS
            if field.hidden_by not in views and (not field.views or views & {*field.views.split()})
        ]

    def header(self) -> list[str]:
        columns = (Column(f.column.width, suffix=f.column.suffix) for f in self._fields)
        titles = line(columns, (field.title for field in self._fields))
        return [titles, "-" * len(titles.rstrip())]

    def lines(self, entries: Sequence[Entry]) -> Iterator[str]:
        columns = [field.column for field in self._fields]
        for entry in entries:
            shown = (field.value(entry) * is_shown(field, entry) for field in self._fields)
            yield line(columns, shown)
            if self._requests and not entry.slot:
                yield from (f"       {printable(text)}" for text in _requests(entry))


def _requests(entry: Entry) -> Iterator[str]:
    row, spec = entry.row, entry.row.spec
    yield f"Full jobname:     {printable(spec.name)}"
    if entry.running:
        yield f"Master Queue:     {entry.instance}"
    if parallel := parallel_environment(spec):
        yield f"Requested PE:     {parallel[0]} {slot_range(*parallel[1:])}"
        if entry.running:
            yield f"Granted PE:       {parallel[0]} {row.cpus}"
    hard = [f"{name}={value} (0.000000)" for name, value in resources.requested(spec).items()]
    for title, requests in (("Hard", hard), ("Soft", labels.read(spec, labels.SOFT).split(","))):
        yield f"{title} Resources:   {''.join(requests[:1])}"
        yield from (" " * 18 + request for request in requests[1:])
    for title, text in (
        ("Hard requested queues", labels.read(spec, labels.HARD_QUEUES)),
        ("Soft requested queues", labels.read(spec, labels.SOFT_QUEUES)),
        ("Predecessor Jobs (request)", labels.read(spec, labels.PREDECESSORS)),
        ("Predecessor Jobs", ",".join(predecessors(row))),
        ("Predecessor Array Jobs", ",".join(predecessors(row, each_task=True))),
    ):
        if text:
            yield f"{title}: {text.replace(',', ', ')}"
    yield "Binding:          NONE"
