"""qstat's layouts with a line for each job."""

from collections.abc import Iterable, Iterator
from itertools import chain

from qyard.command.columns import Column, line
from qyard.dialects.options import Options
from qyard.dialects.pbs import estimates
from qyard.dialects.pbs.ids import Server
from qyard.dialects.pbs.job_attributes import comment, exec_host, job_name
from qyard.dialects.pbs.listing import Entry, queue_name
from qyard.formats.accounting_fields import clock, size
from qyard.model.limits import POOL
from qyard.model.task import LIVE
from qyard.model.text import printable

_NONE = "--"


def _columns(widths: Iterable[int], cut: str) -> list[Column]:
    """A negative width aligns right. Neither those nor the id are cut: tools read them back."""
    return [
        Column(abs(width), width < 0, cut if at and width > 0 else None)
        for at, width in enumerate(widths)
    ]


def _word(text: bytes | str) -> str:
    """Tools find a column by counting words."""
    return printable(text).replace(" ", "_")


def default(entries: Iterable[Entry], options: Options, torque: bool, now: float) -> Iterator[str]:
    done = "-p" in options
    used = " % done " if done else "Time Use"
    if torque:
        columns = _columns((25, 16, 15, -8, 1, 15), "")
        header = [
            f"Job ID                    Name             User            {used} S Queue",
            "------------------------- ---------------- --------------- -------- - -----",
        ]
    elif "-w" in options:
        columns = _columns((30, 15, 15, -9, 1, 15), "*")
        header = [
            f"Job id                         Name            User             {used} S Queue",
            f"{'-' * 29}  --------------- ---------------  -------- - ---------------",
        ]
    else:
        columns = _columns((17, 16, 16, -9, 1, 16), "*")
        header = [
            f"Job id            Name             User              {used} S Queue",
            "----------------  ---------------- ----------------  -------- - -----",
        ]
    for entry in entries:
        yield from header
        header = []
        task, name = entry.task, _word(job_name(entry, torque))
        if torque and len(name) > columns[1].width:
            name = "..." + name[3 - columns[1].width :]
        cpu = clock(task.usage.cpu_seconds) if entry.has_run else "0"
        progress = _percent_done(entry, now) if done else cpu
        cells = entry.id, name, _word(task.owner.name), progress, entry.state, queue_name(task)
        yield line(columns, cells)[:-1]


def _percent_done(entry: Entry, now: float) -> str:
    task = entry.task
    if entry.rows and task.array:
        left = sum(row.count for row in entry.rows if row.state in LIVE)
        return str(100 * (task.array.size - left) // task.array.size)
    if task.outcome:
        return "100"
    if entry.has_run and task.spec.time_limit:
        return str(min(int(100 * task.elapsed(now) / task.spec.time_limit), 100))
    return _NONE


def alternate(
    entries: Iterator[Entry], options: Options, torque: bool, server: Server, now: float
) -> Iterator[str]:
    """Where there is a pool, size and the time in the queue take the places of TSK and memory."""
    pool = server.status.settings.resource.get(POOL)
    first = next(entries, None)
    if first is None:
        return
    if torque:
        widths = (23, 11, 8, 16, -6, -5, -6, -9, -9, 1, -9)
    elif "-w" in options:
        widths = (30, 15, 15, 15, -8, -4, -5, -6, -5, 1, -5)
    else:
        widths = (15, 8, 8, 10, -6, -3, -3, -6, -5, 1, -5)
    if pool is not None:
        widths = (*widths[:6], min(widths[6], -4), *widths[7:])
    columns, titles = _columns(widths, "" if torque else "*"), [Column(abs(w)) for w in widths]
    estimate = "-T" in options
    yield from ("", f"{server.name}: ")
    if estimate:
        yield line(titles, [""] * 10 + ["Est"]).rstrip()
    above = [""] * 7 + ["Req'd", "Req'd", "", "Start" if estimate else "Elap"]
    names = ["Job ID", "Username", "Queue", "Jobname", "SessID", "NDS", "TSK"]
    names += ["Memory", "Time", "S", "Time"]
    if pool is not None:
        above[6:8], names[6:8] = ["", "In"], ["Size", "Queue"]
    for cells in (above, names, ["-" * title.width for title in titles]):
        yield line(titles, cells).rstrip()

    def span(seconds: float) -> str:
        return clock(seconds) if torque else clock(seconds)[:-3]

    for entry in chain([first], entries):
        task, spec = entry.task, entry.task.spec
        row = [entry.id, _word(task.owner.name), queue_name(task), _word(job_name(entry, torque))]
        row += [str(task.pid) if entry.has_run and task.pid else _NONE]
        row += [str(task.node_count), str(task.cpus)]
        row += [
            _memory(spec.total_memory, options),
            span(spec.time_limit) if spec.time_limit else _NONE,
        ]
        row += [entry.state, span(task.elapsed(now)) if entry.has_run and not estimate else _NONE]
        if entry.estimate:
            row[-1] = estimates.show(entry.estimate, now, wide=torque or "-w" in options)
        if pool is not None:
            left = task.started or (task.outcome.at if task.outcome else now)
            row[6:8] = str(spec.resources.get(POOL, _NONE)), span(max(left - task.submitted, 0))
        text = line(columns, row)[:-1]
        if "-n" in options:
            hosts = exec_host(task, torque) if entry.has_run else f" {_NONE} "
            text += f" {hosts}" if "-1" in options else f"\n   {hosts}"
        if "-s" in options:
            note = printable(comment(entry) or f" {_NONE} ")
            text += f" {note}" if "-1" in options else f"\n   {note}"
        yield text


def _memory(count: int, options: Options) -> str:
    if not count:
        return _NONE
    if "-G" in options:
        return f"{-(-count >> 30)}gb"
    if "-M" in options:
        return f"{-(-count >> 23)}mw"
    return size(count) if len(size(count)) <= 6 else size(-(-count >> 20) << 20)
