"""How much of each limit is taken, and whether one keeps a task from starting."""

import math
from collections.abc import Iterable
from copy import copy

from qyard.model.limits import JOBS, TIME, Kind
from qyard.model.task import Obstacle, Task
from qyard.policy.limits import ON_ITS_OWN, Demand, Meter, amounts_of, demand_of, throttle_row
from qyard.policy.placement import Allocation
from qyard.policy.room import Capacity
from qyard.policy.tallies import Amounts, Tallies, Tally, qos_key
from qyard.policy.terms import Terms

_ROUNDING = 1e-6


class Meters:
    def __init__(self, tallies: Tallies, nodes: dict[str, Capacity], *, safe: bool) -> None:
        """With `safe`, a job starts only if its whole time limit fits what is left to use."""
        self.taken: dict[Meter, float] = {}
        self.budgets: dict[Meter, float] = {}
        """The caps on decayed usage that running tasks could overrun."""
        self.users: dict[Meter, dict[int, Task]] = {}
        self._tallies, self._nodes, self.safe = tallies, nodes, safe

    def demands(self, task: Task, terms: Terms, amounts: Amounts) -> list[Demand]:
        rows = [*terms.rows, throttle_row(task)] if task.array else terms.rows
        found = [demand for row in rows if (demand := demand_of(row, task, amounts)).amount]
        if terms.quotas.depend_on_node:
            placed = ((share, self._nodes[share.node]) for share in task.held)
            found += terms.quotas.demands(task.spec, placed, amounts)
        if self.safe:
            return found
        return [each._replace(amount=0) if each.meter.kind is Kind.USED else each for each in found]

    def count(self, demands: Iterable[Demand], sign: int) -> None:
        for meter, amount, cap in demands:
            if meter.kind is Kind.USED and not self.safe and cap != math.inf:
                self.budgets[meter] = cap
            elif meter.kind not in ON_ITS_OWN and amount != math.inf:
                self.taken[meter] = self.taken.get(meter, 0) + sign * amount
                if self.taken[meter] < _ROUNDING:
                    del self.taken[meter]

    def charge(self, task: Task, demands: list[Demand], sign: int) -> None:
        self.count(demands, sign)
        for meter, _, _ in demands:
            users = self.users.setdefault(meter, {})
            if sign > 0:
                users[task.key] = task
            elif users.pop(task.key) and not users:
                del self.users[meter]
                self.taken.pop(meter, None)  # Fractions of GPUs leave rounding errors.

    def running(self, meter: Meter) -> float:
        return self.taken.get(meter, 0)

    def in_use(self, meter: Meter, now: float) -> float:
        taken = self.taken.get(meter, 0)
        if meter.kind is Kind.USED:
            return taken + self._tallies.used(self._tally(meter), meter.measure, now)
        return taken

    def _tally(self, meter: Meter) -> Tally:
        is_qos = meter.obstacle is Obstacle.QOS_LIMIT
        return self._tallies.of(qos_key(meter.scope) if is_qos else meter.scope)

    def blocker(
        self, task: Task, terms: Terms, allocation: Allocation, likeliest: Demand | None, now: float
    ) -> Demand | None:
        """One that can never be met comes first, then the one that blocked it last."""
        if allocation:
            task = copy(task)
            task.allocation = allocation
        blockers = [
            demand
            for demand in self.demands(task, terms, amounts_of(task))
            if self.exceeds(demand, now)
        ]
        last = likeliest and likeliest.meter
        return min(
            blockers, key=lambda each: (not each.is_hopeless, each.meter != last), default=None
        )

    def exceeds(self, demand: Demand, now: float) -> bool:
        total = self.in_use(demand.meter, now) + demand.amount
        return total > demand.cap + _ROUNDING if demand.amount else total >= demand.cap

    def seconds_left(self, meter: Meter, now: float) -> float:
        """Until the tasks that run now will have used up a budget, at the earliest."""
        rate = self._tally(meter).running.get(JOBS if meter.measure == TIME else meter.measure)
        if not rate:
            del self.budgets[meter]
            return math.inf
        return (self.budgets[meter] - self.in_use(meter, now)) / rate
