"""The waiting rows of pipe, network and device queues, which need no room on a node."""

from collections.abc import Iterator, Mapping

from sortedcontainers import SortedDict

from qyard.model.site import Queue
from qyard.model.task import Task

_Place = tuple[int, int, int]


class SideLines:
    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self._queues = queues
        self._lines: dict[str, SortedDict[_Place, Task]] = {}

    def add(self, task: Task) -> None:
        self._lines.setdefault(task.spec.queue, SortedDict())[_place(task)] = task

    def discard(self, task: Task) -> None:
        line = self._lines.get(task.spec.queue)
        if line and line.pop(_place(task), None) and not line:
            del self._lines[task.spec.queue]

    def queues(self, kind: str) -> list[Queue]:
        """Those of a kind that are started and have rows, in the order in which they are served."""
        waiting = (self._queues[name] for name in self._lines)
        served = (queue for queue in waiting if queue.kind == kind and queue.started)
        return sorted(served, key=lambda queue: (-queue.priority, self._first(queue)))

    def _first(self, queue: Queue) -> int:
        return self._lines[queue.name].peekitem(0)[0][1]

    def rows(self, queue: Queue) -> Iterator[Task]:
        """In order. The caller may take rows out of the line as it goes."""
        passed = None
        while line := self._lines.get(queue.name):
            at = line.bisect_right(passed) if passed else 0
            if at == len(line):
                return
            passed, task = line.peekitem(at)
            yield task


def _place(task: Task) -> _Place:
    return -task.spec.priority, task.order, task.key
