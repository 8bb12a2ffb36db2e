"""Each waiting row's place in line, and when the first of them should start."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator
from heapq import heapify, heappop, heappush, merge
from itertools import accumulate, chain, islice, takewhile
from operator import itemgetter
from typing import TypeVar, cast

from qyard.model.plan import Prospect
from qyard.model.task import Task
from qyard.policy.backlog import Entry, Rank, Want, want_of
from qyard.policy.calendar import LAST_MOMENT
from qyard.policy.outlook import Outlook
from qyard.policy.placement import Allocation
from qyard.policy.scheduler import Scheduler

_MOST_STARTS = 500
_SLICE = 500

Item = TypeVar("Item")
Sliced = Generator[None, None, Item]
"""Wherever it yields, the cluster may move on. A long line is then not seen at one moment, and a
place may be out by as many rows as came and went meanwhile."""
Planned = tuple[Task, float, Allocation]
_Start = tuple[float, Allocation]
_Ranker = Callable[[Entry], Rank]


class _Projection:
    """Starts rows of one want in order, as if every task ran to its limit and none filled a gap."""

    def __init__(self, scheduler: Scheduler, task: Task) -> None:
        self._scheduler, self._now = scheduler, scheduler.now
        self._outlook = Outlook(scheduler, task)
        self._outlook.detach()
        self._running = iter(list(scheduler.holdings.by_end))
        self._ends: list[tuple[float, int, Allocation, bool, dict[str, int]]]
        self._ends = [(each.end, 0, (), False, {}) for each in scheduler.reservations.values()]
        heapify(self._ends)
        self._serial = 0
        self._expect_next_running()

    def _expect_next_running(self) -> None:
        if each := next(self._running, None):
            end = each.ends, each.serial, each.shares, each.exclusive, each.resources
            heappush(self._ends, end)

    def start(self, task: Task) -> Sliced[_Start | None]:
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
            ends, serial, freed, exclusive, resources = heappop(self._ends)
            if serial > 0:
                self._expect_next_running()
            outlook.book(freed, exclusive, resources, -1)
            self._now = max(self._now, ends)
            yield None
        self._now = math.inf
        return None

    @property
    def over(self) -> bool:
        return self._now == math.inf


def prospects(scheduler: Scheduler, rows: Iterable[Task]) -> Sliced[list[Prospect]]:
    """Of those of the rows that are in line, in order."""
    rank, known, wanted = _ranker(scheduler), scheduler.backlog.entries, []
    entries = (known.get(task.key) for task in rows)
    for some in _slices(merge(*(yield from _sorted_runs(entries, rank)), key=itemgetter(0))):
        wanted += some
        yield None
    if not wanted:
        return []
    runs = yield from _whole_line(scheduler, rank)
    places = yield from _places([each[0] for each in wanted], runs, rank)
    line = takewhile(lambda entry: rank(entry) <= wanted[-1][0], merge(*runs, key=rank))
    front = yield from _front(scheduler, line)
    while front and not _is_among(front[-1], wanted, rank):
        front.pop()
    starts = yield from _starts(scheduler, front)
    found, place = [], 0
    for (_, entry), ahead in zip(wanted, places, strict=True):
        place = max(ahead, place) + 1
        found.append(_prospect(scheduler, entry, place, starts.get(entry.task.key)))
        yield None
    return found


def first_starts(scheduler: Scheduler) -> Sliced[list[Planned]]:
    """Of the rows at the front of the line, as far as they can be foreseen."""
    rank = _ranker(scheduler)
    runs = yield from _whole_line(scheduler, rank)
    front = yield from _front(scheduler, merge(*runs, key=rank))
    starts = yield from _starts(scheduler, front)
    return [(each.task, *start) for each in front if (start := starts.get(each.task.key))]


def _ranker(scheduler: Scheduler) -> _Ranker:
    def rank(entry: Entry) -> Rank:
        return not entry.task.spec.reservation, *entry.terms.tier, *scheduler.rank(entry)

    scheduler.review_standings()
    return rank


def _prospect(scheduler: Scheduler, entry: Entry, place: int, start: _Start | None) -> Prospect:
    task, terms = entry.task, entry.terms
    return Prospect(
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


def _is_among(entry: Entry, ranked: list[tuple[Rank, Entry]], rank: _Ranker) -> bool:
    at = bisect_left(ranked, rank(entry), key=itemgetter(0))
    return at < len(ranked) and ranked[at][1] is entry


def _slices(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _SLICE)), [])


def _sorted_runs(
    entries: Iterable[Entry | None], rank: _Ranker
) -> Sliced[list[list[tuple[Rank, Entry]]]]:
    runs = []
    for some in _slices(entries):
        runs.append(sorted(((rank(each), each) for each in some if each), key=itemgetter(0)))
        yield None
    return runs


def _whole_line(scheduler: Scheduler, rank: _Ranker) -> Sliced[list[list[Entry]]]:
    """In runs, each of which is in order."""
    lines, aside = scheduler.backlog.groups()
    runs = []
    for line in lines:
        runs.append(list(line.entries))
        yield None
    for some in _slices(chain.from_iterable(list(group.values()) for group in aside)):
        runs.append(sorted(some, key=rank))
        yield None
    return runs


def _places(ranks: list[Rank], runs: list[list[Entry]], rank: _Ranker) -> Sliced[list[int]]:
    """How many rows come before each of some ascending ranks."""
    since_previous = [0] * (len(ranks) + 1)
    for run in runs:
        if len(ranks) * len(run).bit_length() < len(run):
            passed = 0
            for at, own in enumerate(ranks):
                ahead = bisect_left(run, own, passed, key=rank)
                since_previous[at] += ahead - passed
                passed = ahead
                yield None
        else:
            for some in _slices(run):
                for entry in some:
                    since_previous[bisect_right(ranks, rank(entry))] += 1
                yield None
    return list(accumulate(since_previous[:-1]))


def _front(scheduler: Scheduler, line: Iterator[Entry]) -> Sliced[list[Entry]]:
    front: list[Entry] = []
    while len(front) < _MOST_STARTS and (entry := next(line, None)):
        if _only_waits_its_turn(scheduler, entry):
            front.append(entry)
        yield None
    return front


def _starts(scheduler: Scheduler, front: list[Entry]) -> Sliced[dict[int, _Start | None]]:
    """By key."""
    projections: dict[Want, _Projection] = {}
    found: dict[int, _Start | None] = {}
    budget = _MOST_STARTS
    for task in (entry.task for entry in front if budget > 0):
        if (want := want_of(task.spec)) not in projections:
            projections[want] = _Projection(scheduler, task)
        for _ in range(min(task.count, budget)):
            budget -= 1
            if projections[want].over:
                break
            found.setdefault(task.key, (yield from projections[want].start(task)))
            yield None
    return found


def at_once(work: Sliced[Item]) -> Item:
    while True:
        try:
            next(work)
        except StopIteration as done:
            return cast(Item, done.value)


def _only_waits_its_turn(scheduler: Scheduler, entry: Entry) -> bool:
    blocked = scheduler.blocker(entry.task, entry.terms)
    return (
        entry.terms.queue.started
        and not blocked
        and scheduler.reach.lacks_nodes_until(entry, scheduler.now) < math.inf
    )
