"""Each waiting row's place in line, and when the first of them should start."""

import math
from collections.abc import Container
from heapq import heapify, heappop, heappush

from qyard.model.plan import Prospect
from qyard.model.task import Task
from qyard.policy.backlog import Entry, Want, want_of
from qyard.policy.calendar import LAST_MOMENT
from qyard.policy.outlook import Outlook
from qyard.policy.placement import Allocation
from qyard.policy.scheduler import Scheduler

_MOST_STARTS = 500


class _Projection:
    """Starts rows of one want in order, as if every task ran to its limit and none filled a gap."""

    def __init__(self, scheduler: Scheduler, task: Task) -> None:
        self._scheduler, self._now = scheduler, scheduler.now
        self._outlook = Outlook(scheduler, task)
        self._ends = [
            (each.ends, each.serial, each.shares, each.exclusive, each.resources)
            for each in scheduler.holdings.by_end
        ]
        self._ends += [(each.end, 0, (), False, {}) for each in scheduler.reservations.values()]
        heapify(self._ends)
        self._serial = 0

    def start(self, task: Task) -> tuple[float, Allocation] | None:
        outlook, spec = self._outlook, task.spec
        if self._scheduler.opens_at(task) == math.inf:
            return None
        freed: Allocation = ()
        while (at := self._scheduler.opens_at(task, self._now)) < math.inf:
            if outlook.has_resources(task) and (allocation := outlook.room(task, at, freed)):
                outlook.book(allocation, spec.exclusive, spec.resources, 1)
                ends, self._serial = at + (spec.time_limit or math.inf), self._serial - 1
                heappush(
                    self._ends, (ends, self._serial, allocation, spec.exclusive, spec.resources)
                )
                return at, allocation
            if not self._ends or self._ends[0][0] > LAST_MOMENT:
                break
            ends, _, freed, exclusive, resources = heappop(self._ends)
            outlook.book(freed, exclusive, resources, -1)
            self._now = max(self._now, ends)
        self._now = math.inf
        return None

    @property
    def over(self) -> bool:
        return self._now == math.inf


def prospects(scheduler: Scheduler, jobs: Container[int] | None = None) -> list[Prospect]:
    """In order. With `jobs`, only theirs."""

    def rank(entry: Entry) -> tuple[object, ...]:
        return not entry.task.spec.reservation, *entry.terms.tier, *scheduler.rank(entry)

    scheduler.review_standings()
    projections: dict[Want, _Projection] = {}
    found, budget = [], _MOST_STARTS
    for place, entry in enumerate(sorted(scheduler.backlog.entries.values(), key=rank), 1):
        task, terms, start = entry.task, entry.terms, None
        if budget > 0 and _only_waits_its_turn(scheduler, entry):
            want = want_of(task.spec)
            if want not in projections:
                projections[want] = _Projection(scheduler, task)
            for number in range(min(task.count, budget)):
                budget -= 1
                if projections[want].over:
                    break
                projected = projections[want].start(task)
                start = start if number else projected
        if jobs is None or task.job in jobs:
            found.append(
                Prospect(
                    key=task.key,
                    place=place,
                    queue_priority=terms.queue.priority,
                    qos_priority=terms.qos_priority,
                    job_priority=task.spec.priority + terms.priority,
                    age=max(scheduler.now - entry.since, 0),
                    size=entry.head_start,
                    fair_share=scheduler.fair_share_head_start(terms),
                    start=start[0] if start else None,
                    nodes=tuple(share.node for share in start[1]) if start else (),
                    run_time=None if entry.run_time == math.inf else entry.run_time,
                )
            )
    return found


def _only_waits_its_turn(scheduler: Scheduler, entry: Entry) -> bool:
    blocked = scheduler.blocker(entry.task, entry.terms)
    return (
        entry.terms.queue.started and not blocked and scheduler.lacks_nodes_until(entry) < math.inf
    )
