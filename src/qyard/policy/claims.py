"""Room under a limit that is kept for a row which narrower ones would overtake for ever.

Like a promise of nodes, but only after a long wait, since it holds up others under that limit.
"""

import math
from copy import copy
from typing import TYPE_CHECKING, NamedTuple

from qyard.model.limits import JOBS, Kind
from qyard.model.task import Task
from qyard.policy.backlog import Entry, Rank
from qyard.policy.limits import Demand, Meter, amounts_of
from qyard.policy.outlook import PATIENCE_SECONDS, expected_end
from qyard.policy.placement import Allocation

if TYPE_CHECKING:
    from qyard.policy.scheduler import Scheduler

_FREED_BY_ENDS = (Kind.RUNNING, Kind.USER_RUNNING, Kind.PROMISED)


class Claim(NamedTuple):
    entry: Entry
    amount: float


class Claims:
    """Not stored: after a restart, the first pass makes them again."""

    def __init__(self, scheduler: "Scheduler") -> None:
        self.held: dict[Meter, Claim] = {}
        self._scheduler = scheduler

    def blocked(self, entry: Entry, blocker: Demand) -> None:
        """Told of each row that a limit bars."""
        meter, scheduler = blocker.meter, self._scheduler
        is_overdue = scheduler.now - entry.since >= PATIENCE_SECONDS
        if is_overdue and self._may_claim(entry) and not self._ahead_of(entry, meter):
            self.held[meter] = Claim(entry, blocker.amount)
        if meter in self.held:
            scheduler.backlog.decaying.add(meter)  # A claim can lapse with no job ending.

    def drop(self, entry: Entry) -> None:
        for meter in [meter for meter, claim in self.held.items() if claim.entry is entry]:
            del self.held[meter]
            self._scheduler.backlog.wake(meter)

    def blocker(self, task: Task, allocation: Allocation) -> Demand | None:
        """For a row that is within all its limits."""
        scheduler = self._scheduler
        if (entry := scheduler.backlog.entries.get(task.key)) is None:
            return None
        if allocation:
            task = copy(task)
            task.allocation = allocation
        demands = scheduler.meters.demands(task, entry.terms, amounts_of(task))
        return next((each for each in demands if self.kept_for(entry, each)), None)

    def kept_for(self, entry: Entry, demand: Demand) -> Task | None:
        """The row whose start this one would put off."""
        if (claim := self._ahead_of(entry, demand.meter)) is None:
            return None
        at, spare = self._first_room(demand.meter, demand.cap - claim.amount)
        ends = self._scheduler.now + (entry.task.spec.time_limit or math.inf)
        return None if ends <= at or demand.amount <= spare else claim.entry.task

    def _ahead_of(self, entry: Entry, meter: Meter) -> Claim | None:
        claim = self.held.get(meter)
        is_ahead = claim and self._may_claim(claim.entry)
        return claim if claim and is_ahead and self._rank(claim.entry) < self._rank(entry) else None

    def _rank(self, entry: Entry) -> Rank:
        return not entry.task.spec.reservation, *entry.terms.tier, *self._scheduler.rank(entry)

    def _may_claim(self, entry: Entry) -> bool:
        """Nothing keeps it back that the ends of other jobs would not mend."""
        scheduler, now = self._scheduler, self._scheduler.now
        if meter := entry.blocker and entry.blocker.meter:
            # Not those of single nodes. And in a count of jobs, none is wider than another.
            is_own = any(row.meter == meter for row in entry.terms.rows)
            if not is_own or meter.kind not in _FREED_BY_ENDS or meter.measure == JOBS:
                return False
        return (
            entry.line is not None
            and entry.terms.queue.started
            and scheduler.opens_at(entry.task) <= now
            and scheduler.reach.lacks_nodes_until(entry, now) <= now
        )

    def _first_room(self, meter: Meter, most: float) -> tuple[float, float]:
        """When the meter will be down to `most`, and by how much it will be below."""
        scheduler = self._scheduler
        at, spare = scheduler.now, most - scheduler.meters.running(meter)
        users = (scheduler.holdings.by_key[key] for key in scheduler.meters.users.get(meter, ()))
        for holding in sorted(users):
            if spare >= 0 and holding.ends > at:
                break
            # Waiting for one that may never end would close the limit to all for good.
            if holding.ends < math.inf or holding.task.elapsed(scheduler.now) < PATIENCE_SECONDS:
                at = max(at, expected_end(holding, scheduler.now))
                spare += sum(each.amount for each in holding.demands if each.meter == meter)
        return (at, spare) if spare >= 0 else (math.inf, 0)
