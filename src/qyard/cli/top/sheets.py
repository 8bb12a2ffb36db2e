"""What each tab lists: a few screens of lines around the cursor, out of however many."""

import math
import os
import time
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from rich.text import Text

from qyard.cli.top import drawing
from qyard.cli.top.drawing import Cell, Column, bar, columns
from qyard.client.api import Client
from qyard.client.overview import Amount, Overview
from qyard.client.shares import fair_shares
from qyard.client.summary import Summary, hosts_of
from qyard.client.timeline import Lane, timeline
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, ON_NODE, UNSUCCESSFUL, State
from qyard.model.text import printable
from qyard.model.units import format_duration, format_size

STATES = {
    "active": LIVE,
    "running": ON_NODE,
    "pending": frozenset({State.PENDING}),
    "unsuccessful": UNSUCCESSFUL,
    "all": frozenset[State](),
}


class Wish(NamedTuple):
    tab: str = "Jobs"
    search: str = ""
    user: str = ""
    states: str = "active"
    array: Summary | None = None
    """Its tasks are listed in place of the jobs."""
    offset: int = 0
    limit: int = 60
    width: int = 80


class Line(NamedTuple):
    key: str
    text: Text
    job: Summary | None = None


class Sheet(NamedTuple):
    titles: Text
    lines: list[Line]
    total: int


_JOB_COLUMNS = (
    *(Column("ID", 20), Column("NAME", 28), Column("USER", 9), Column("QUEUE", 12, needs=100)),
    *(Column("STATE"), Column("CPUS", right=True), Column("MEMORY", right=True, needs=110)),
    *(Column("GPUS", right=True, needs=110), Column("TIME", right=True), Column("NOTE")),
)


def brief(seconds: float) -> str:
    """In its two largest units."""
    unit = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return format_duration(seconds // unit * unit)


def state_of(job: Summary) -> Text:
    return drawing.state("held" if job.reason == "held" else job.state)


def _note(job: Summary) -> Cell:
    words = printable(job.detail) or (f"on {hosts_of(job.task)}" if job.task.allocation else "")
    if not job.is_many:
        return words
    ended = sum(count for state, count in job.counts.items() if state not in LIVE)
    unfinished = (it for it in reversed(State) if it in job.counts and it is not State.COMPLETED)
    rest = ", ".join(f"{job.counts[it]:,} {it}" for it in unfinished) or "all completed"
    figure = f" {ended:,}/{sum(job.counts.values()):,} ended; "
    return Text.assemble(
        drawing.progress(job.counts, 8), figure, (words if job.task.waiting else rest, "dim")
    )


def _job_cells(job: Summary, now: float, width: int) -> list[Cell]:
    task, elapsed = job.task, job.elapsed(now)
    name = Text(printable(task.spec.name))
    name.truncate(width // 5, overflow="ellipsis")
    return [
        *(job.id, name, printable(task.owner.name), task.spec.queue, state_of(job)),
        str(task.cpus or "-"),
        format_size(task.spec.memory) if task.spec.memory else "-",
        f"{task.gpus:g}" if task.gpus else "",
        "-" if elapsed is None else brief(elapsed),
        _note(job),
    ]


def _jobs(client: Client, wish: Wish, _: Overview) -> Sheet:
    states = STATES[wish.states]
    if wish.array:
        wanted = Filter(refs=(Ref(wish.array.task.job),), states=states)
        page = client.task_page(wanted, wish.offset, wish.limit)
    else:
        users, search = (wish.user,) if wish.user else (), os.fsencode(wish.search)
        wanted = Filter(states=states, users=users, search=search)
        has_ended = not (states and states <= LIVE)
        page = client.job_page(wanted, wish.offset, wish.limit, newest_first=has_ended)
    cells = (_job_cells(job, time.time(), wish.width) for job in page.jobs)
    titles, *texts = columns(_JOB_COLUMNS, cells, wish.width)
    lines = [Line(job.id, text, job) for job, text in zip(page.jobs, texts, strict=True)]
    return Sheet(titles, lines, page.total)


def _sheet(wish: Wish, layout: list[Column], rows: dict[str, list[Cell]], total: int) -> Sheet:
    titles, *texts = columns(layout, rows.values(), wish.width)
    return Sheet(titles, list(map(Line, rows, texts)), total)


def figure(amount: Amount, written: Callable[[int], str] = "{:,}".format) -> str:
    used = written(int(amount.used)) if amount.used % 1 == 0 else f"{round(amount.used, 2):,}"
    return f"{used}/{written(amount.total)}"


def _nodes(_: Client, wish: Wish, overview: Overview) -> Sheet:
    def gauge(amount: Amount, written: Callable[[int], str] = str) -> Cell:
        if not amount.total:
            return ""
        drawn = bar(amount.used / amount.total, 4 if wish.width < 100 else 10)
        return Text.assemble(drawn, " ", figure(amount, written))

    part = wish.search.lower()
    nodes = [n for n in overview.nodes if part in f"{n.name} {n.condition} {n.note}".lower()]
    rows: dict[str, list[Cell]] = {
        node.name: [
            *(node.name, drawing.state(node.condition), gauge(node.cpus)),
            *(gauge(node.memory, format_size), gauge(node.gpus), str(node.jobs)),
            node.note or Text(node.gpu_type, "dim"),
        ]
        for node in nodes[wish.offset :][: wish.limit]
    }
    layout = [Column(title, 28) for title in ("NODE", "STATE", "CPUS", "MEMORY", "GPUS")]
    return _sheet(wish, [*layout, Column("JOBS", right=True), Column("NOTE")], rows, len(nodes))


def _track(lane: Lane, now: float, step: float, width: int) -> Text:
    """Each place shows the widest job that has the node at that time."""

    def at(moment: float) -> tuple[str, str, str]:
        there = [each for each in lane.bookings if each.start <= moment < (each.end or moment + 1)]
        if widest := max(there, key=lambda each: each.cpus, default=None):
            look = ("╌", "yellow") if widest.state == "planned" else ("━", "cyan")
            return f"{widest.id} {widest.name}", *look
        kept = next((each for each in lane.reservations if each.start <= moment < each.end), None)
        return (kept.name, "╱", "magenta") if kept else ("", " ", "")  # noqa: RUF001

    track = Text()
    for (label, stroke, style), run in groupby(at(now + (n + 0.5) * step) for n in range(width)):
        length, piece = len(list(run)), Text(label and f"{label} ", style)
        if piece.cell_len + 2 > length:
            number = label.split(" ")[0]
            piece = Text(f"{number} " if len(number) + 2 < length else "", style)
        track.append_text(piece.append(stroke * max(length - 1 - piece.cell_len, length == 1)))
        track.append(" " * (length > 1))
    return track


def _timeline(client: Client, wish: Wish, _: Overview) -> Sheet:
    found = timeline(client, wish.search, wish.offset, wish.limit)
    names = min(max((len(lane.node) for lane in found.lanes), default=0), 16)
    width = max(wish.width - max(names, 4) - 12, 10)
    unit = 300 if found.horizon < 4 * 3600 else 1800
    step = math.ceil(12 * found.horizon / width / unit) * unit / 12
    marks = (f"+{brief(round(n * step))}" if n else "now" for n in range(0, width - 7, 12))
    rows: dict[str, list[Cell]] = {
        each.node: [each.node, drawing.state(each.condition), _track(each, found.now, step, width)]
        for each in found.lanes
    }
    layout = [Column("NODE", 16), Column("STATE", 8), Column("".join(f"{m:12}" for m in marks))]
    return _sheet(wish, layout, rows, found.total)


def _accounts(client: Client, wish: Wish, _: Overview) -> Sheet:
    part = wish.search.lower()
    found = [it for it in fair_shares(client) if part in f"{it.account} {it.user}".lower()]
    rows: dict[str, list[Cell]] = {
        f"{each.account}/{each.user}/{each.queue}": [
            Text(
                "  " * each.depth + printable(each.user or each.account),
                "" if each.user else "bold",
            ),
            *(each.queue, f"{each.shares:,}", f"{each.target:.0%}", f"{each.cpu_hours:,.1f}"),
            *(f"{each.factor:.2f}", f"{each.running_cpus:,}"),
            Text.assemble(f"{each.part:4.0%} ", bar(each.part, max(wish.width // 3 - 16, 4))),
        ]
        for each in found[wish.offset :][: wish.limit]
    }
    figures = ("SHARES", "TARGET", "CPU HOURS", "FACTOR", "CPUS NOW")
    layout = [Column("ACCOUNT"), Column("QUEUE"), *(Column(it, right=True) for it in figures)]
    return _sheet(wish, [*layout, Column("RECENT USAGE")], rows, len(found))


TABS = {"Jobs": _jobs, "Nodes": _nodes, "Timeline": _timeline, "Accounts": _accounts}
