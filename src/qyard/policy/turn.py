"""One pass over the waiting rows.

Tier by tier, the heads of the lines start in order for as long as they fit. The first that does
not, of each kind of want, is promised the first room that time limits make sure of. The rest may
then fill gaps, if they end before a promise falls due or use only what it leaves.
"""

import math
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from qyard.model.task import Obstacle, State, Task
from qyard.policy.backlog import Entry, Line, Want
from qyard.policy.outlook import PATIENCE_SECONDS, Promise, promise_for
from qyard.policy.placement import Allocation, place, preference
from qyard.policy.preemption import victims_for
from qyard.policy.room import Capacity

if TYPE_CHECKING:
    from qyard.policy.scheduler import Scheduler

_MOST_PROMISES = 16
_FEW_NODES = 8
_NODES_PER_MOVE = 100
"""A search through so many costs as much of the budget as the start itself."""
_SHORTEST_FIRST = attrgetter("run_time", "key")


class Start(NamedTuple):
    row: Task
    allocation: Allocation


class MakeWay(NamedTuple):
    task: Task
    for_row: Task


class TakeBack(NamedTuple):
    task: Task


Proposal = Start | MakeWay | TakeBack


class Turn:
    def __init__(self, scheduler: "Scheduler", budget: int, only: list[Entry] | None) -> None:
        """With `only`, nothing was freed since the last pass, and just these rows are new."""
        self._scheduler, self._now = scheduler, scheduler.now
        self._backlog, self._open = scheduler.backlog, scheduler.holdings.open
        self._only = only
        self.budget = budget
        self.kept_waiting: dict[Want, Entry] = {}
        """The first row of each want that found no room, in order."""
        self.unsupplied: dict[Want, Entry] = {}
        """Likewise, of those that need a counted resource of which none is free."""
        self.full_queues: dict[str, Entry] = {}
        self.preempted = False
        self._unpromised: list[Entry] = []
        self._promises: list[Promise] = []
        self._behind: list[Line] = []
        self._closed: set[str] = set()
        """Nodes on which a suspended task is to have its CPUs back first."""

    def proposals(self) -> Iterator[Proposal]:
        """The caller carries out each before it asks for the next."""
        backlog, scheduler = self._backlog, self._scheduler
        heap = [(line.rank or backlog.rank(line), line) for line in backlog.waking]
        heapify(heap)
        lent = sorted(scheduler.holdings.lent.values(), key=self._claim_to_resume)
        tier = None
        while heap and self.budget > 0:
            line = heappop(heap)[1]
            if line.tier != tier:
                tier = line.tier
                if self._behind:
                    yield from self._fill_gaps()
                while lent and self._claim_to_resume(lent[-1])[0] >= line.key[0].queue.priority:
                    yield from self._resume(lent.pop())
            if line not in backlog.waking or line.want[0] in self.full_queues:
                continue
            if line.want in self.kept_waiting:
                self._behind.append(line)
                continue
            if line.want in self.unsupplied or not line.key[0].queue.started:
                continue
            if self._has_no_node(line):
                continue
            yield from self._try_head(line)
            if line.want not in self.kept_waiting:
                if line in backlog.waking:
                    heappush(heap, (backlog.rank(line), line))
            elif not (self._open or scheduler.preempts):
                break
        if self._behind:
            yield from self._fill_gaps()
        while lent:
            yield from self._resume(lent.pop())

    def _has_no_node(self, line: Line) -> bool:
        """As after a restart. Its rows stay as they are, and are not set aside one by one."""
        is_uniform = not line.key[0].queue.slave_queue
        return is_uniform and not self._scheduler.reach.usable(line.entries[0].task)

    def _claim_to_resume(self, task: Task) -> tuple[int, int]:
        return self._scheduler.queues[task.spec.queue].priority, -task.key

    def _resume(self, task: Task) -> Iterator[Proposal]:
        names = {share.node for share in task.allocation}
        wanted = any(each.imminent and names & each.nodes.keys() for each in self._promises)
        if task.stop or wanted or task.state is not State.SUSPENDED:
            return
        if self._scheduler.holdings.could_take_back(task):
            yield TakeBack(task)
        else:
            self._closed |= names

    def _try_head(self, line: Line) -> Iterator[Proposal]:
        entry, scheduler = line.entries[0], self._scheduler
        if self._is_barred(entry):
            return
        allocation = self._room(entry)
        if allocation and (self._unpromised or self._promises):
            allocation = self._room_beside_promises(entry)
        if allocation:
            yield from self._start(entry, allocation)
        elif (until := scheduler.reach.lacks_nodes_until(entry, scheduler.now)) > self._now:
            self.budget -= 1
            self._backlog.set_aside(entry, until, lacks_nodes=True)
        elif scheduler.preempts and (found := self._victims(entry)):
            yield from self._preempt(entry, line.want, *found)
        elif not all(map(scheduler.free, entry.task.spec.resources)):
            # Nobody can take from it meanwhile, and nobody behind it could fill a gap.
            self.unsupplied[line.want] = entry
        else:
            self.kept_waiting[line.want] = entry
            self._behind.append(line)
            if len(self.kept_waiting) <= _MOST_PROMISES:
                self._unpromised.append(entry)

    def _victims(self, entry: Entry) -> tuple[list[Task], Promise] | None:
        """Only where nothing is kept for a row that is ahead."""
        self._make_promises()
        task, binding = entry.task, self._binding(entry)
        counts = task.spec.resources.items()
        if any(
            count > each.spare_resources.get(name, count)
            for each in binding
            for name, count in counts
        ):
            return None
        kept = self._closed.union(*(promise.nodes for promise in binding))
        return victims_for(self._scheduler, task, self._now, kept)

    def _preempt(
        self, entry: Entry, want: Want, victims: list[Task], promise: Promise
    ) -> Iterator[Proposal]:
        if self._is_barred(entry, promise.allocation):
            return
        for task in victims:
            self.preempted = True
            yield MakeWay(task, entry.task)
        if allocation := self._room(entry, self._binding(entry)):
            yield from self._start(entry, allocation)
        else:
            self._promises.append(promise)
            self.kept_waiting[want] = entry

    def _is_barred(self, entry: Entry, allocation: Allocation = ()) -> bool:
        """By a limit or the calendar. If so, it has been moved out of the way."""
        scheduler = self._scheduler
        if blocker := scheduler.blocker(entry.task, entry.terms, allocation, entry.blocker):
            if blocker.meter.obstacle is Obstacle.RUN_LIMIT and not blocker.is_hopeless:
                # All of the queue shares it, and takes its turn at it.
                if scheduler.reach.lacks_nodes_until(entry, self._now) < math.inf:
                    self.full_queues.setdefault(entry.terms.queue.name, entry)
                    return True
                self._backlog.set_aside(entry, math.inf, lacks_nodes=True)
            else:
                self._backlog.block(entry, blocker, on_these_nodes=bool(allocation))
                scheduler.claims.blocked(entry, blocker)
        elif not allocation and (opens := scheduler.opens_at(entry.task)) > self._now:
            entry.blocker = None
            self._backlog.set_aside(entry, opens)
        else:
            entry.blocker = None
            return False
        self.budget -= 1
        return True

    def _start(self, entry: Entry, allocation: Allocation) -> Iterator[Proposal]:
        task = entry.task
        # Only now is it known how many nodes and CPUs such a job gets.
        if (task.spec.layout or task.spec.exclusive) and self._is_barred(entry, allocation):
            return
        for promise in self._binding(entry):
            promise.concede(task, allocation)
        self.budget -= 1 + len(self._open) // _NODES_PER_MOVE
        yield Start(task, self._scheduler.holdings.pinned(allocation))

    def _room(self, entry: Entry, promises: tuple[Promise, ...] = ()) -> Allocation | None:
        task, scheduler = entry.task, self._scheduler
        for name, count in task.spec.resources.items():
            spare = (promise.spare_resources.get(name, count) for promise in promises)
            if count > min([scheduler.free(name), *spare]):
                return None
        usable = scheduler.reach.usable(task)
        is_plain = not (promises or self._closed or scheduler.reservations or task.spec.layout)
        if is_plain and len(self._open) > _FEW_NODES and self._packs(entry):
            nodes_in_order, cpus = scheduler.holdings.fullest_first(), task.spec.cpus
            roomy = (each for each in nodes_in_order if each.free_cpus >= cpus)
            tries = (place((node,), task.spec) for node in roomy if node.name in usable)
            return next(filter(None, tries), None)
        nodes = [
            _narrowed(node, promises) if promises else node
            for name, node in self._open.items()
            if name in usable and name not in self._closed
        ]
        nodes = scheduler.within_limits(
            scheduler.reach.unreserved(nodes, task, self._now), task, entry.terms
        )
        return place(nodes, task.spec, preference(scheduler.settings.placement, task.submit_host))

    def _packs(self, entry: Entry) -> bool:
        """Then the first node with room is the best, and the others need no look."""
        by_node = entry.terms.quotas.depend_on_node
        return self._scheduler.settings.placement == "pack" and not by_node

    def _room_beside_promises(self, entry: Entry) -> Allocation | None:
        self._make_promises()
        return self._room(entry, self._binding(entry))

    def _make_promises(self) -> None:
        """Put off until some row could use a gap, which in most passes none can."""
        for entry in self._unpromised:
            if promise := promise_for(self._scheduler, entry.task, self._now):
                promise.trusts_predictions = self._now - entry.since < PATIENCE_SECONDS
                self._promises.append(promise)
        self._unpromised.clear()

    def _binding(self, entry: Entry) -> tuple[Promise, ...]:
        """The promises that fall due while it would run."""
        if not self._promises or self._scheduler.settings.backfill == "off":
            return tuple(self._promises)
        limit = entry.task.spec.time_limit or math.inf
        return tuple(
            promise
            for promise in self._promises
            if self._now + (entry.span if promise.trusts_predictions else limit) > promise.at
        )

    def _fill_gaps(self) -> Iterator[Proposal]:
        lines, self._behind = self._behind, []
        free = sum(node.free_cpus for node in self._open.values())
        if not free or self._scheduler.settings.backfill == "off":
            return
        candidates = self._candidates(lines, free)
        if not candidates:
            return
        self._make_promises()
        promises = tuple(self._promises)
        window = max((promise.at for promise in promises), default=math.inf) - self._now
        beside = sum(_narrowed(node, promises).free_cpus for node in self._open.values())
        candidates = [each for each in candidates if each.span <= window or each.cpus <= beside]
        in_order = self._scheduler.settings.backfill == "in_order"
        candidates.sort(key=self._scheduler.rank if in_order else _SHORTEST_FIRST)
        misfits: set[object] = set()
        for entry in candidates:
            # The row of an array stays in line while its tasks start one by one.
            while entry.line and entry.cpus <= free and self.budget > 0:
                spec, binding = entry.task.spec, self._binding(entry)
                sizes = spec.cpus, spec.memory, spec.gpus, spec.exclusive, spec.layout
                length = spec.time_limit if self._scheduler.reservations else 0
                own = entry.terms.quotas.depend_on_node and entry.terms
                shape = entry.line[1], own, sizes, length, binding, *spec.resources.values()
                if shape in misfits or spec.queue in self.full_queues:
                    break
                allocation = self._room(entry, binding)
                if allocation is None:
                    misfits.add(shape)
                if allocation is None or self._is_barred(entry):
                    break
                budget = self.budget
                for proposal in self._start(entry, allocation):
                    yield proposal
                    free -= sum(share.cpus for share in allocation)
                if entry.blocker or budget == self.budget:
                    break

    def _candidates(self, lines: list[Line], free: int) -> list[Entry]:
        heads = {id(entry) for entry in self.kept_waiting.values()}
        depth = self._scheduler.settings.backfill_depth
        if self._only is not None:
            keys = {line.key for line in lines}
            found = [each for each in self._only if each.cpus <= free and each.line in keys]
        else:
            # Each user gets the same part of the depth, if it is not enough for all.
            each_line = max(depth // len(lines), 1) if len(self._backlog.entries) > depth else None
            found = [
                entry
                for line in lines[:depth]
                for entry in islice(line.entries, each_line)
                if entry.cpus <= free
            ]
        return [entry for entry in found if id(entry) not in heads]


def _narrowed(node: Capacity, promises: tuple[Promise, ...]) -> Capacity:
    for promise in promises:
        if later := promise.nodes.get(node.name):
            node = node.narrowed(later)
    return node
