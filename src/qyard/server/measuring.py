"""Counting what is committed, for metrics."""

import time
from collections import Counter, defaultdict
from weakref import ref

from qyard.engine.cluster import Cluster, Effects
from qyard.local.home import host_name
from qyard.model.changes import Changes
from qyard.model.events import Happening
from qyard.model.filters import Count
from qyard.model.task import LIVE, State, Task
from qyard.wire.measures import EventCount, Histogram, Measures

_COUNTED = frozenset({Happening.SUBMITTED, Happening.STARTED, Happening.ENDED, Happening.REQUEUED})
_STARTED = LIVE - {State.PENDING}
_WORK_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_WAIT_SECONDS = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400)


class Measuring:
    def __init__(self) -> None:
        self._since = time.time()
        self._events: Counter[tuple[str, Happening, State | None]] = Counter()
        self._waits: dict[str, Histogram] = defaultdict(lambda: Histogram.empty(*_WAIT_SECONDS))
        self.passes = Histogram.empty(*_WORK_SECONDS)
        self.commits = Histogram.empty(*_WORK_SECONDS)
        self._started: dict[int, Task] = {}
        """By key, the live rows that are not pending, so that a count need not visit the rest."""
        self._started_in: ref[Cluster] | None = None
        """They are kept only once somebody has asked, and found anew after a reload."""

    def observe(self, changes: Changes, _: Effects) -> None:
        for rows in changes.tasks.values() if self._started_in else ():
            for key, task in rows.items():
                if task.state in _STARTED and not task.is_internal:
                    self._started[key] = task
                else:
                    self._started.pop(key, None)
        for event, task in changes.events:
            happening, queue = event.happening, task.spec.queue
            if happening not in _COUNTED or task.is_internal:
                continue
            outcome = task.result.state if happening is Happening.ENDED and task.result else None
            tasks = event.indices.count if event.indices else 1
            self._events[queue, happening, outcome] += tasks
            if happening is Happening.STARTED and not task.restarts:
                eligible = max(task.submitted, task.eligible, task.spec.start_after)
                self._waits[queue].add(max(event.at - eligible, 0))
        if changes.site:  # Queues that come and go must not pile up labels.
            queues = changes.site.queues
            for gone in [each for each in self._events if each[0] not in queues]:
                del self._events[gone]
                self._waits.pop(gone[0], None)

    def _live(self, cluster: Cluster) -> list[Count]:
        if not self._started_in or self._started_in() is not cluster:
            rows = (task for task in cluster.all_live_rows() if task.state in _STARTED)
            self._started = {task.key: task for task in rows if not task.is_internal}
            self._started_in = ref(cluster)
        counts = Counter[tuple[str, State]]()
        for task in self._started.values():
            if task.state in _STARTED:
                counts[task.spec.queue, task.state] += task.count
        for queue, live in cluster.scheduler.live_by_queue().items():
            counts[queue, State.PENDING] = live - sum(counts[queue, state] for state in _STARTED)
        return [Count(*key, tasks) for key, tasks in counts.items()]

    def measures(self, cluster: Cluster) -> Measures:
        events = [EventCount(*key, tasks) for key, tasks in self._events.items()]
        live, waits = self._live(cluster), dict(self._waits)
        return Measures(host_name(), self._since, live, events, waits, self.passes, self.commits)
