"""The errands that wait and run. They need no room on a node, only their turn."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from sortedcontainers import SortedDict

from qyard.model.site import Queue
from qyard.model.task import Task

PER_HOST = 8

_Place = tuple[int, int]
_URGENT = Queue("", priority=1 << 62)


class ErrandLines:
    """One line for each queue and host, so that a busy or silent host costs one look a pass."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self._queues = queues
        self._lines: dict[str, dict[str, SortedDict[_Place, Task]]] = {}
        self.in_queue: Counter[str] = Counter()
        self.on_host: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, task: Task) -> None:
        hosts = self._lines.setdefault(_queue_of(task), {})
        hosts.setdefault(task.spec.nodes[0], SortedDict())[_place(task)] = task

    def discard(self, task: Task) -> None:
        hosts, host = self._lines.get(_queue_of(task), {}), task.spec.nodes[0]
        if _place(task) not in hosts.get(host, ()):
            return
        del hosts[host][_place(task)]
        if not hosts[host]:
            del hosts[host]
            if not hosts:
                del self._lines[_queue_of(task)]

    def count_running(self, task: Task, sign: int) -> None:
        if queue := _queue_of(task):
            self.in_queue[queue] += sign
            self.on_host[task.node] += sign

    def due(self, is_ready: Callable[[str], bool]) -> Iterator[Task]:
        """Those whose turn it is. The caller starts or ends each before it asks for the next."""
        queues = (self._queues[name] if name else _URGENT for name in self._lines)
        for queue in sorted(queues, key=lambda queue: -queue.priority):
            while queue.started and not 0 < queue.run_limit <= self.in_queue[queue.name]:
                firsts = [
                    line.peekitem(0)
                    for host, line in self._lines.get(queue.name, {}).items()
                    if is_ready(host) and (queue is _URGENT or self.on_host[host] < PER_HOST)
                ]
                if not firsts:
                    break
                yield min(firsts)[1]


def _queue_of(task: Task) -> str:
    return "" if task.errand and task.errand.urgent else task.spec.queue


def _place(task: Task) -> _Place:
    return -task.spec.priority, task.key
