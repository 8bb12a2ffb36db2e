"""The cluster as it will be once running tasks have ended, for one row that waits."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Set
from copy import copy
from heapq import heapify, heappop, heappush
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING

from qyard.model.spec import JobSpec
from qyard.model.task import Task
from qyard.policy.holdings import Holding
from qyard.policy.need import Need, need_of, pieces_of
from qyard.policy.placement import Allocation, place
from qyard.policy.room import Capacity

if TYPE_CHECKING:
    from qyard.policy.scheduler import Scheduler

PATIENCE_SECONDS = 2 * 86400
"""A row that has waited so long is neither put at the risk of a prediction nor overtaken freely."""
_LEAST_GUESS_SECONDS = 900
_ORDER = attrgetter("ends", "serial")
_PLAIN_WALK = 32
"""So many ends are gone through one by one, which is quicker than looking at every node."""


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
        self._usable = (
            scheduler.reach.usable(task) - avoid if avoid else scheduler.reach.usable(task)
        )
        self.nodes = {
            name: node for name, node in scheduler.holdings.open.items() if name in self._usable
        }
        self._own: set[str] = set()
        self._asked: JobSpec | None = None
        self._need: Need | None = None
        self._pieces: dict[str, int] = {}
        """How many pieces of that need each node has room for, at most."""
        self._all_pieces = self._wanted = 0
        self.free_cpus = sum(node.free_cpus for node in self.nodes.values())
        self.resources = {name: scheduler.free(name) for name in task.spec.resources}

    def detach(self) -> None:
        """From now on it is not touched by what happens on the real nodes."""
        self.nodes = {name: copy(self._scheduler.nodes[name]) for name in self._usable}
        self._own, self._asked, self._need = set(self._usable), None, None

    def book(self, shares: Allocation, exclusive: bool, counts: dict[str, int], sign: int) -> None:
        for share in shares:
            name = share.node
            if name not in self._own:
                if name not in self._usable:
                    continue
                self._own.add(name)
                self.nodes[name] = copy(self._scheduler.nodes[name])
            node = self.nodes[name]
            free = node.free_cpus
            node.book(share, exclusive, sign)
            self.free_cpus += node.free_cpus - free
            if self._need:
                pieces = self._need.pieces_on(node)
                self._all_pieces += pieces - self._pieces.get(name, 0)
                self._pieces[name] = pieces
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
        elif freed and not self._has_pieces(task):
            return None
        else:
            nodes = self._scheduler.reach.unreserved(list(self.nodes.values()), task, at)
        if self._at_once:
            nodes = self._scheduler.within_limits(nodes, task, self._scheduler.terms(task))
        return place(nodes, task.spec)

    def _has_pieces(self, task: Task) -> bool:
        """Kept up to date as tasks end, so that not every end costs a search of all nodes."""
        if task.spec is not self._asked:
            self._asked, self._wanted, need = task.spec, pieces_of(task.spec), need_of(task.spec)
            if need != self._need:
                self._need = need
                self._pieces = {name: need.pieces_on(node) for name, node in self.nodes.items()}
                self._all_pieces = sum(self._pieces.values())
        return self._all_pieces >= self._wanted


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
    for holding in _ends_that_matter(scheduler, task):
        if found is not None and holding.ends > at:
            break
        at = max(at, expected_end(holding, now))
        outlook.release(holding)
        if found is None and outlook.has_resources(task):
            found = outlook.room(task, at, holding.shares) if needs_nodes else ()
    return None if found is None else Promise(task, at, outlook, found)


def _ends_that_matter(scheduler: "Scheduler", task: Task) -> Iterator[Holding]:
    """In order, except that a node's are put off until the one that may make it of use."""
    holdings, by_end = scheduler.holdings, scheduler.holdings.by_end
    if task.spec.resources or len(by_end) <= _PLAIN_WALK:
        yield from by_end
        return
    yield from islice(by_end, _PLAIN_WALK)
    given = {each.serial for each in islice(by_end, _PLAIN_WALK)}
    due = holdings.openings(need_of(task.spec), scheduler.reach.usable(task))
    # Room also comes with no node freed: at the first end after that of a reservation. And tasks
    # without a limit are not expected to end before any other, or before the oldest of their kind.
    marks: list[Holding] = []
    for moment in (math.inf, *(each.end for each in scheduler.reservations.values())):
        at = bisect_left(by_end, moment, key=attrgetter("ends"))
        marks += by_end[max(at - (moment == math.inf), 0) : at + 1]
    on_node = holdings.on_node | {"": sorted(marks)}
    due += ((each.ends, each.serial, "") for each in on_node[""][:1])
    heapify(due)
    reached: dict[str, int] = {}
    while due:
        moment_due, put_off = due[0][:2], []
        while due and due[0][:2] == moment_due:
            name = heappop(due)[2]
            there, until = on_node[name], bisect_right(on_node[name], moment_due, key=_ORDER)
            put_off += there[reached.get(name, 0) : until]
            reached[name] = until
            if until < len(there):
                heappush(due, (*_ORDER(there[until]), name))
        for each in sorted(put_off, key=_ORDER):
            if each.serial not in given:
                given.add(each.serial)
                yield each


def expected_end(holding: Holding, now: float) -> float:
    """A task without a limit is taken to run as long again as it has."""
    if holding.ends != math.inf:
        return holding.ends
    return now + max(holding.task.elapsed(now), _LEAST_GUESS_SECONDS)
