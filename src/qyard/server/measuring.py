"""Counting what is committed, for metrics."""

import time
from collections import Counter, defaultdict

from qyard.engine.cluster import Effects
from qyard.local.home import host_name
from qyard.model.changes import Changes
from qyard.model.events import Happening
from qyard.model.task import State
from qyard.wire.measures import EventCount, Histogram, Measures

_COUNTED = frozenset({Happening.SUBMITTED, Happening.STARTED, Happening.ENDED, Happening.REQUEUED})
_WORK_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_WAIT_SECONDS = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400)


class Measuring:
    def __init__(self) -> None:
        self._since = time.time()
        self._events: Counter[tuple[str, Happening, State | None]] = Counter()
        self._waits: dict[str, Histogram] = defaultdict(lambda: Histogram.empty(*_WAIT_SECONDS))
        self.passes = Histogram.empty(*_WORK_SECONDS)
        self.commits = Histogram.empty(*_WORK_SECONDS)

    def observe(self, changes: Changes, _: Effects) -> None:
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
            for key in [key for key in self._events if key[0] not in queues]:
                del self._events[key]
                self._waits.pop(key[0], None)

    def measures(self) -> Measures:
        events = [EventCount(*key, tasks) for key, tasks in self._events.items()]
        waits = dict(self._waits)
        return Measures(host_name(), self._since, events, waits, self.passes, self.commits)
