"""The tasks that could start, in the order in which they will.

The order is strict, so that wide jobs never starve: a task that waits for room holds up its line
and keeps a node from all other lines, and one that waits for a counted resource keeps its turn at
that resource. A task that a limit blocks holds up nobody who does not share the limit.

Tasks stand in lines. A task found blocked moves to the line of the meter that blocks it, and that
line sleeps until some of the meter is freed. A pass looks only at the heads of waking lines, so
its cost does not depend on how many tasks wait, nor on how much they differ.
"""

from collections.abc import Iterator, Mapping
from operator import itemgetter

from sortedcontainers import SortedKeyList, SortedList

from qyard.model.site import Queue
from qyard.model.task import Obstacle, Share, Task
from qyard.policy.limits import Demand, Meter, demands
from qyard.policy.placement import Capacity, large_enough, place

_Entry = tuple[int, int, int, Task]
_Rank = tuple[int, int, int, int]
_LineKey = tuple[str, tuple[str, ...], tuple[str, ...], Meter | None, int]


class _Line:
    """Tasks of one queue that may use the same nodes and last waited for the same meter."""

    __slots__ = ("entries", "key", "rank")

    def __init__(self, key: _LineKey) -> None:
        self.key = key
        self.entries: SortedList[_Entry] = SortedList()
        self.rank: _Rank | None = None
        """Where it stands among the waking lines; None while it sleeps."""


class Backlog:
    def __init__(self, queues: Mapping[str, Queue], nodes: Mapping[str, Capacity]) -> None:
        self.resources: Mapping[str, int] = {}
        self.used: dict[Meter, int] = {}
        self.unfinished = False
        """The last pass ran out of budget."""
        self._queues = queues
        self._nodes = nodes
        self._lines: dict[Meter | None, dict[_LineKey, _Line]] = {}
        self._waking: SortedKeyList[tuple[_Rank, _Line], _Rank] = SortedKeyList(key=itemgetter(0))
        self._places: dict[int, tuple[_Line, _Entry]] = {}
        self._stranded: dict[int, Task] = {}
        """Those that only a change of nodes or settings can help."""

    def __contains__(self, task: Task) -> bool:
        return task.key in self._places or task.key in self._stranded

    def add(self, task: Task) -> None:
        self._file(task, None)

    def discard(self, task: Task) -> None:
        key = task.key
        self._stranded.pop(key, None)
        if found := self._places.pop(key, None):
            line, entry = found
            was_head = line.entries[0] is entry
            line.entries.remove(entry)
            if was_head:
                self._head_left(line)

    def demands(self, task: Task) -> list[Demand]:
        return demands(task, self._queues[task.spec.queue], self.resources)

    def charge(self, task: Task) -> None:
        for meter, amount, _ in self.demands(task):
            self.used[meter] = self.used.get(meter, 0) + amount

    def refund(self, task: Task) -> None:
        for meter, amount, _ in self.demands(task):
            self.used[meter] -= amount
            if not self.used[meter]:
                del self.used[meter]
            if meter in self._lines:
                self._wake(meter)

    def free(self, resource: str) -> int:
        used = self.used.get((Obstacle.COUNTED_RESOURCE, resource, 0), 0)
        return max(self.resources.get(resource, 0) - used, 0)

    def reconsider(self) -> None:
        """Queues, nodes or caps have changed."""
        for meter in self._lines:
            self._wake(meter)
        stranded, self._stranded = self._stranded, {}
        for task in stranded.values():
            self.add(task)

    def first(self) -> Task | None:
        """The next to start when there is room, as far as the last pass has found."""
        return self._waking[0][1].entries[0][3] if self._waking else None

    def placements(self, budget: int) -> Iterator[tuple[Task, Share]]:
        """Propose starts. The caller makes each, and charges it, before it asks for the next."""
        self.unfinished = False
        accepting = [node for node in self._nodes.values() if node.accepting]
        kept: set[str] = set()
        passed: _Rank | None = None
        while accepting and (at := self._next_after(passed)) < len(self._waking):
            if budget == 0:
                self.unfinished = True
                return
            rank, line = self._waking[at]
            task = line.entries[0][3]
            queue = self._queues[task.spec.queue]
            candidates = large_enough(accepting, task.spec, queue)
            blocker = self.blocker(task, line.key[3])
            if not queue.started:
                self._set_waking(line, False)
            elif not candidates or (blocker and _is_hopeless(blocker)):
                self.discard(task)
                self._stranded[task.key] = task
            elif blocker and blocker[0] == line.key[3]:
                self._set_waking(line, False)
            elif blocker and blocker[0][0] is Obstacle.RUN_LIMIT:
                passed = rank  # The whole line shares it, so there is no need to move anyone.
                continue
            elif blocker:
                self.discard(task)
                self._file(task, blocker[0])
            elif share := place((n for n in candidates if n.name not in kept), task.spec):
                yield task, share
            else:
                if others := [node for node in candidates if node.name not in kept]:
                    kept.add(max(others, key=lambda node: node.free_cpus).name)
                if not any(node.free_cpus and node.name not in kept for node in accepting):
                    return
                passed = rank
                continue
            budget -= 1

    def blocker(self, task: Task, likeliest: Meter | None = None) -> Demand | None:
        """A limit that keeps a task from starting, if there is one."""
        found = None
        for demand in self.demands(task):
            meter, amount, cap = demand
            if cap is None or (found and meter != likeliest):
                continue
            if self.used.get(meter, 0) + amount > cap or self.ahead_at(meter, task):
                found = demand
        return found

    def ahead_at(self, meter: Meter, task: Task) -> Task | None:
        """An earlier task that is waiting for more of a counted resource to be freed."""
        if meter[0] is not Obstacle.COUNTED_RESOURCE:
            return None
        heads = (
            line.entries[0][3]
            for line in self._lines.get(meter, {}).values()
            if line.rank is None and self._queues[line.key[0]].started
        )
        first = min(heads, key=self._rank, default=None)
        return first if first and self._rank(first) < self._rank(task) else None

    def ahead_for_room(self, task: Task) -> Task | None:
        """The first in line for room on a node, unless that is this task or a later one."""
        mine = self._rank(task)
        own_line, _ = self._places.get(task.key, (None, None))
        for rank, line in self._waking:
            head = line.entries[0][3]
            if rank >= mine or line is own_line or not self.blocker(head):
                return head if rank < mine else None
        return None

    def _next_after(self, passed: _Rank | None) -> int:
        return self._waking.bisect_key_right(passed) if passed else 0

    def _rank(self, task: Task) -> _Rank:
        spec = task.spec
        return -self._queues[spec.queue].priority, -spec.priority, task.order, task.key

    def _file(self, task: Task, meter: Meter | None) -> None:
        spec = task.spec
        # The one cap that is a task's own, and so may differ from that of the task ahead.
        throttle = spec.throttle if meter and meter[0] is Obstacle.THROTTLE else 0
        key = (spec.queue, spec.nodes, spec.excluded_nodes, meter, throttle)
        lines = self._lines.setdefault(meter, {})
        line = lines.get(key) or lines.setdefault(key, _Line(key))
        entry = (-spec.priority, task.order, task.key, task)
        line.entries.add(entry)
        self._places[entry[2]] = line, entry
        if line.entries[0] is entry:
            self._set_waking(line, True)

    def _head_left(self, line: _Line) -> None:
        meter = line.key[3]
        if not line.entries:
            self._set_waking(line, False)
            del self._lines[meter][line.key]
            if not self._lines[meter]:
                del self._lines[meter]
                return
        if meter:
            # Whoever let the old head go first may now take its turn.
            self._wake(meter)
        elif line.entries:
            self._set_waking(line, True)

    def _wake(self, meter: Meter | None) -> None:
        for line in self._lines[meter].values():
            self._set_waking(line, True)

    def _set_waking(self, line: _Line, waking: bool) -> None:
        if line.rank is not None:
            self._waking.remove((line.rank, line))
        line.rank = self._rank(line.entries[0][3]) if waking else None
        if line.rank is not None:
            self._waking.add((line.rank, line))


def _is_hopeless(demand: Demand) -> bool:
    _, amount, cap = demand
    return cap is not None and amount > cap
