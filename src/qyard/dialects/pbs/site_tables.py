"""qstat's layouts with a line for each queue or server."""

from collections.abc import Iterator, Sequence

from qyard.command.columns import Column, line
from qyard.dialects.pbs.site import Site
from qyard.formats.accounting_fields import clock, size
from qyard.model.site import Queue

_STATES = "QRHWTE"
_STATE_TITLES = ("Que", "Run", "Hld", "Wat", "Trn", "Ext")


def _table(widths: Sequence[int], titles: Sequence[str], rows: list[list[object]]) -> Iterator[str]:
    """The first and the last column align left."""
    inner = (Column(width, right=True) for width in widths[1:-1])
    columns = [Column(widths[0]), *inner, Column(suffix="")]
    yield line(columns, titles)
    yield " ".join("-" * width for width in widths)
    yield from (line(columns, map(str, row)) for row in rows)


def queues(site: Site, chosen: list[Queue]) -> Iterator[str]:
    rows: list[list[object]] = []
    for queue in chosen:
        counts = site.counts(queue.name)
        flags = ("yes" if flag else "no" for flag in (queue.enabled, queue.started))
        states = (counts[state] for state in _STATES)
        kind = ("Rout" if queue.kind == "pipe" else "Exec")[: 1 if site.torque else 4]
        rows.append([queue.name, queue.run_limit, counts.total(), *flags, *states, kind])
    titles = ("Queue", "Max", "Tot", "Ena", "Str", *_STATE_TITLES, "T" if site.torque else "Type")
    return _table((16, 5, 5, 3, 3, *[5] * 6, len(titles[-1])), titles, rows)


def server(site: Site) -> Iterator[str]:
    counts = site.counts()
    row = [site.server.name, 0, counts.total(), *(counts[state] for state in _STATES), "Active"]
    return _table((16, *[5] * 8, 11), ("Server", "Max", "Tot", *_STATE_TITLES, "Status"), [row])


def limits(site: Site, chosen: list[Queue]) -> Iterator[str]:
    number = 3 if site.torque else 5
    widths = (6, 8, 8, 4, number, number, number - 1)
    columns = [Column(16), *(Column(width, right=True) for width in widths), Column(suffix="")]
    yield from ("", f"server: {site.server.name}", "")
    titles = ("Queue", "Memory", "CPU Time", "Walltime", "Node", "Run", "Que", "Lm", " State")
    yield line(columns, titles)
    yield line(columns, [*("-" * column.width for column in columns[:-1]), " -----"])
    running = waiting = 0
    for queue in chosen:
        counts = site.counts(queue.name)
        run = counts["R"] + counts["E"]
        running, waiting = running + run, waiting + counts.total() - run
        memory = queue.max_memory and size(queue.max_memory)
        times = (
            each and clock(each) for each in (queue.max_limits.get("cpu_time"), queue.max_time)
        )
        state = f"  {'E' if queue.enabled else 'D'} {'R' if queue.started else 'S'}"
        cells = [queue.name, *(str(each or "--") for each in (memory, *times, queue.max_nodes))]
        numbers = run, counts.total() - run, queue.run_limit or "--"
        yield line(columns, [*cells, *map(str, numbers), state])
    yield f"{'':47}----- -----"
    yield f"{'':47}{running:5} {waiting:5}"
