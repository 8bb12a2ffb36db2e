"""The rows that could start, standing in lines.

A line is one user's rows that want the same kind of nodes. A row that a limit blocks moves to the
line of that meter, which sleeps until some of the meter is freed; one that only time or a change
of the cluster can help is set aside. A pass looks at the heads of waking lines and a bounded way
behind them, so its cost does not depend on how many rows wait.
"""

import math
from collections.abc import Callable, Iterator
from heapq import merge
from typing import Any

from msgspec import Struct
from sortedcontainers import SortedList

from qyard.model.limits import Kind
from qyard.model.spec import JobSpec
from qyard.model.task import Task
from qyard.policy.limits import Demand, Meter
from qyard.policy.priority import Key
from qyard.policy.terms import Terms

Rank = tuple[Any, ...]
Want = tuple[Any, ...]
"""What sets rows apart that compete for different things."""
Shape = tuple[Any, ...]
"""All that decides whether some nodes are large enough for a row."""
_LineKey = tuple[Terms, Want, Meter | None, int]


def want_of(spec: JobSpec) -> Want:
    nodes = spec.nodes, spec.excluded_nodes, spec.features
    gpus = bool(spec.total_gpus) if spec.layout else bool(spec.gpus)
    return spec.queue, spec.reservation, *nodes, gpus, spec.gpu_type, *sorted(spec.resources)


def shape_of(spec: JobSpec) -> Shape:
    nodes = spec.queue, spec.reservation, spec.nodes, spec.excluded_nodes, spec.features
    return *nodes, spec.cpus, spec.memory, spec.gpus, spec.gpu_type, spec.layout, spec.exclusive


class Entry(Struct, order=True, gc=False):
    key: Key
    task: Task
    terms: Terms
    cpus: int
    since: float
    """When it began to age; infinite while a limit keeps it from that."""
    head_start: float
    span: float
    """How long plans take it to run."""
    run_time: float
    line: _LineKey | None = None
    blocker: Demand | None = None
    due: float = math.inf
    """When it is to be filed anew."""
    lacks: Shape = ()
    """While it is set aside for want of other nodes."""
    fitted: int = -1
    """The version of the nodes that were last found large enough."""


def _tier_of(key: _LineKey) -> Rank:
    terms, want, *_ = key
    return not want[1], *terms.tier


class Line:
    __slots__ = ("entries", "key", "rank", "tier", "want")

    def __init__(self, key: _LineKey) -> None:
        self.key, self.want = key, key[1]
        self.tier = _tier_of(key)
        self.entries: SortedList[Entry] = SortedList()
        self.rank: Rank | None = None
        """That of its head; None until it is needed."""


class Backlog:
    def __init__(self, rank: Callable[[Entry], Rank]) -> None:
        self.entries: dict[int, Entry] = {}
        self.waking: dict[Line, None] = {}
        self.decaying: set[Meter] = set()
        """Those that lines sleep on, and that time alone frees."""
        self._rank = rank
        self._lines: dict[_LineKey, Line] = {}
        self._sleeping: dict[Meter, dict[Line, None]] = {}
        self._aside: dict[Shape, dict[int, Entry]] = {}
        self._timers: SortedList[tuple[float, int]] = SortedList()

    def add(self, entry: Entry) -> None:
        self.entries[entry.task.key] = entry
        self._file(entry, None)

    def remove(self, task: Task) -> Entry | None:
        if entry := self.entries.pop(task.key, None):
            self._unfile(entry)
            self.set_due(entry, math.inf)
        return entry

    def of_queue(self, queue: str) -> Iterator[Entry]:
        """Its rows that stand in lines, in order, and then those that are set aside."""
        yield from merge(*(line.entries for line in self._lines.values() if line.want[0] == queue))
        for entries in self._aside.values():
            yield from (entry for entry in entries.values() if entry.task.spec.queue == queue)

    def rank(self, line: Line) -> Rank:
        if line.rank is None:
            line.rank = line.tier + self._rank(line.entries[0])
        return line.rank

    def follow_terms(self, limited_anew: set[Terms]) -> None:
        """After they have changed in place. No row stays behind a limit that is another now."""
        for line in list(self._lines.values()):
            line.tier, line.rank = _tier_of(line.key), None
            if line.key[2] and line.key[0] in limited_anew:
                for entry in reversed(list(line.entries)):
                    self._unfile(entry)
                    entry.blocker = None
                    self._file(entry, None)
        self.reconsider()

    def groups(self) -> tuple[list[Line], list[dict[int, Entry]]]:
        """All rows: those in lines, and those that are set aside."""
        return list(self._lines.values()), list(self._aside.values())

    def forget_ranks(self) -> None:
        for line in self.waking:
            line.rank = None

    def block(self, entry: Entry, blocker: Demand, *, on_these_nodes: bool) -> None:
        entry.blocker = blocker
        if blocker.is_hopeless:
            self.set_aside(entry, math.inf, lacks_nodes=on_these_nodes)
            return
        if entry.line is None or entry.line[2] != blocker.meter:
            self._unfile(entry)
            self._file(entry, blocker.meter)
        assert entry.line
        if (line := self._lines[entry.line]).entries[0] is entry:
            self.waking.pop(line, None)
            self._sleeping.setdefault(blocker.meter, {})[line] = None
            if blocker.meter.kind is Kind.USED:
                self.decaying.add(blocker.meter)

    def wake(self, meter: Meter) -> None:
        for line in self._sleeping.pop(meter, ()):
            self.waking[line], line.rank = None, None

    def sleeps(self, entry: Entry) -> bool:
        return entry.line is None or self._lines[entry.line] not in self.waking

    @property
    def awaited_meters(self) -> list[Meter]:
        return list(self._sleeping)

    def set_aside(self, entry: Entry, until: float, *, lacks_nodes: bool = False) -> None:
        self._unfile(entry)
        entry.lacks = shape_of(entry.task.spec) if lacks_nodes else ()
        self._aside.setdefault(entry.lacks, {})[entry.task.key] = entry
        self.set_due(entry, min(until, entry.due))

    def set_due(self, entry: Entry, due: float) -> None:
        if entry.due != math.inf:
            self._timers.remove((entry.due, entry.task.key))
        entry.due = due
        if due != math.inf:
            self._timers.add((due, entry.task.key))

    @property
    def next_due(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def due(self, now: float) -> Iterator[Entry]:
        """The caller removes each."""
        while self._timers and self._timers[0][0] <= now:
            yield self.entries[self._timers[0][1]]

    def reconsider(self) -> None:
        """Wake every line, and bring back what was set aside."""
        for meter in self.awaited_meters:
            self.wake(meter)
        for shape in list(self._aside):
            self.bring_back(shape)

    def lacking_nodes(self) -> list[Entry]:
        """One row of each shape."""
        return [next(iter(entries.values())) for shape, entries in self._aside.items() if shape]

    def bring_back(self, shape: Shape) -> None:
        for entry in self._aside.pop(shape).values():
            self._file(entry, None)

    def _file(self, entry: Entry, meter: Meter | None) -> None:
        spec = entry.task.spec
        # The one cap that is a row's own, and so may differ from that of the row ahead.
        key = entry.terms, want_of(spec), meter, spec.throttle if meter else 0
        if (line := self._lines.get(key)) is None:
            line = self._lines[key] = Line(key)
        entry.line = line.key
        line.entries.add(entry)
        if line.entries[0] is entry:
            self._head_changed(line)

    def _unfile(self, entry: Entry) -> None:
        if entry.line is None:
            del self._aside[entry.lacks][entry.task.key]
            if not self._aside[entry.lacks]:
                del self._aside[entry.lacks]
            return
        line, entry.line = self._lines[entry.line], None
        if line.entries[0] is entry:
            del line.entries[0]
            self._head_changed(line)
        else:
            line.entries.remove(entry)

    def _head_changed(self, line: Line) -> None:
        line.rank, meter = None, line.key[2]
        if meter and (sleepers := self._sleeping.get(meter)):
            sleepers.pop(line, None)
            if not sleepers:
                del self._sleeping[meter]
        if line.entries:
            self.waking[line] = None
        else:
            self.waking.pop(line, None)
            del self._lines[line.key]
