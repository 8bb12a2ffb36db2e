"""The cluster as it will be once running tasks have ended, for one row that waits."""

import math
from collections.abc import Set
from copy import copy
from typing import TYPE_CHECKING

from qyard.model.task import Task
from qyard.policy.holdings import Holding
from qyard.policy.placement import Allocation, place
from qyard.policy.room import Capacity

if TYPE_CHECKING:
    from qyard.policy.scheduler import Scheduler

_LEAST_GUESS_SECONDS = 900


class Outlook:
    def __init__(
        self,
        scheduler: "Scheduler",
        task: Task,
        avoid: Set[str] = frozenset(),
        *,
        at_once: bool = False,
    ) -> None:
        """With `at_once`, the limits on nodes stay as full as they are."""
        self._scheduler, self._at_once = scheduler, at_once
        self._usable = scheduler.usable(task) - avoid if avoid else scheduler.usable(task)
        self.nodes = {
            name: node for name, node in scheduler.holdings.open.items() if name in self._usable
        }
        self._own: set[str] = set()
        self.free_cpus = sum(node.free_cpus for node in self.nodes.values())
        self.resources = {name: scheduler.free(name) for name in task.spec.resources}

    def book(self, shares: Allocation, exclusive: bool, counts: dict[str, int], sign: int) -> None:
        for share in shares:
            name = share.node
            if name not in self._own:
                if name not in self._usable:
                    continue
                self._own.add(name)
                self.nodes[name] = copy(self._scheduler.nodes[name])
            node = self.nodes[name]
            self.free_cpus -= node.free_cpus
            node.book(share, exclusive, sign)
            self.free_cpus += node.free_cpus
        for name in counts.keys() & self.resources.keys() if counts else ():
            self.resources[name] -= sign * counts[name]

    def release(self, holding: Holding) -> None:
        self.book(holding.shares, holding.exclusive, holding.resources, -1)

    def has_resources(self, task: Task) -> bool:
        counts = task.spec.resources
        return not counts or all(count <= self.resources[name] for name, count in counts.items())

    def room(self, task: Task, at: float, freed: Allocation = ()) -> Allocation | None:
        """With `freed`, only those nodes are new since it was last asked."""
        if self.free_cpus < task.spec.cpus:
            return None
        nodes: list[Capacity]
        if freed and not (task.spec.layout or task.spec.resources or self._scheduler.reservations):
            nodes = [self.nodes[share.node] for share in freed if share.node in self.nodes]
        else:
            nodes = self._scheduler.unreserved(list(self.nodes.values()), task, at)
        if self._at_once:
            nodes = self._scheduler.within_limits(nodes, task, self._scheduler.terms(task))
        return place(nodes, task.spec)


class Promise:
    """Room that is kept for a row from a time on. Others may use it until then."""

    def __init__(self, task: Task, at: float, outlook: Outlook, allocation: Allocation) -> None:
        self.at, self.allocation = at, allocation
        self.trusts_predictions = False
        self.imminent = False
        """Tasks are being stopped for it."""
        self._outlook = outlook
        outlook.book(allocation, task.spec.exclusive, task.spec.resources, 1)
        self.nodes = {share.node: outlook.nodes[share.node] for share in allocation}
        self.spare_resources = outlook.resources

    def concede(self, task: Task, allocation: Allocation) -> None:
        """To a task that starts now and will still be running."""
        self._outlook.book(allocation, task.spec.exclusive, task.spec.resources, 1)


def promise_for(scheduler: "Scheduler", task: Task, now: float) -> Promise | None:
    """The first room that the time limits of running tasks make sure of."""
    outlook, at = Outlook(scheduler, task), now
    # One that lacks only a counted resource keeps its turn at that, and leaves the nodes to others.
    needs_nodes = not (task.spec.resources and outlook.room(task, now))
    found: Allocation | None = None
    for holding in scheduler.holdings.by_end:
        if found is not None and holding.ends > at:
            break
        at = max(at, _expected_end(holding, now))
        outlook.release(holding)
        if found is None and outlook.has_resources(task):
            found = outlook.room(task, at, holding.shares) if needs_nodes else ()
    return None if found is None else Promise(task, at, outlook, found)


def _expected_end(holding: Holding, now: float) -> float:
    """A task without a limit is taken to run as long again as it has."""
    if holding.ends != math.inf:
        return holding.ends
    return now + max(holding.task.elapsed(now), _LEAST_GUESS_SECONDS)
