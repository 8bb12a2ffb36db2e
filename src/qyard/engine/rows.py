"""The live rows by job and by name, and the finding of any row that a reference means."""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import chain, islice
from operator import attrgetter

from qyard.model import bounds
from qyard.model.changes import Archive, Changes
from qyard.model.commons import Commons
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Indices, Ref, normalise
from qyard.model.settings import Settings
from qyard.model.task import LIVE, ON_NODE, UNSUCCESSFUL, State, Task, resolve_ref
from qyard.model.validation import check_rows

_LAST_INDEX = attrgetter("indices.last")
_AGE = attrgetter("job", "key")

Namesakes = tuple[int, bytes]


class Rows(ABC):
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.settings = Settings()
        self.changes = Changes()
        self.jobs: dict[int, list[Task]] = {}
        """The live rows of each job, by index."""
        self.job_counts: Counter[int] = Counter()
        """Of the live jobs that users submitted, by uid."""
        self._named: defaultdict[int, dict[bytes, Task | deque[Task]]] = defaultdict(dict)
        """By uid and name, in order. Most rows have no namesake, and are spared a deque."""
        self.renamed: set[Namesakes] = set()
        """Groups whose earliest job has left."""
        self._commons = Commons()

    def _list(self, task: Task) -> None:
        self._commons.share(task)
        if rows := self.jobs.get(task.job):
            insort(rows, task, key=_LAST_INDEX)
        else:
            self.jobs[task.job] = [task]
            self.job_counts[task.owner.uid] += not task.is_internal
        self._name(task)

    def _unlist(self, task: Task, name: bytes) -> list[Task]:
        """Returns the rows that its job has left."""
        rows = self.jobs[task.job]
        del rows[bisect_left(rows, task.indices.last, key=_LAST_INDEX)]
        self._unname(task, name)
        if not rows:
            del self.jobs[task.job]
            self.job_counts[task.owner.uid] -= not task.is_internal
        return rows

    def _name(self, task: Task) -> None:
        names, name = self._named[task.owner.uid], task.spec.name
        rows = names.setdefault(name, task)
        if isinstance(rows, Task):
            if rows is not task:
                names[name] = deque(sorted((rows, task), key=_AGE))
        elif rows[-1].job < task.job:
            rows.append(task)
        else:
            insort(rows, task, key=_AGE)

    def _unname(self, task: Task, name: bytes) -> None:
        names = self._named[task.owner.uid]
        rows = names[name]
        if isinstance(rows, Task) or len(rows) == 1:
            del names[name]
            return
        del rows[0 if rows[0] is task else bisect_left(rows, _AGE(task), key=_AGE)]
        if rows[0].job > task.job:
            self.renamed.add((task.owner.uid, name))

    def first_named(self, uid: int, name: bytes) -> int:
        """The earliest live job of a user with this name; 0 for none."""
        rows = self._named[uid].get(name)
        return rows[0].job if isinstance(rows, deque) else rows.job if rows else 0

    @abstractmethod
    def split(self, task: Task, count: int) -> Task:
        """Give the first `count` tasks of a row one of their own, and return that."""

    def carve(self, task: Task, wanted: Indices) -> list[Task]:
        """Split a row as needed, and return rows that hold exactly its wanted tasks."""
        common = task.indices.overlap(wanted)
        if common is None:
            return []
        adjacent = common.step == task.indices.step or common.count == 1
        carved = []
        for first in [common.first] if adjacent else common.expand():
            if before := (first - task.indices.first) // task.indices.step:
                self.split(task, before)
            carved.append(self.split(task, common.count if adjacent else 1))
        return carved

    def live_rows(self, job: int, span: Indices | None = None) -> list[Task]:
        rows = self.jobs.get(job, [])
        return rows.copy() if span is None else _within(rows, span)

    def live_rows_of(self, ref: Ref) -> list[Task]:
        """Those with any task that a reference names. Unlike `select`, it splits none."""
        ref = self.resolve(ref)
        return self._live_rows_in(ref.job, normalise(ref.indices))

    def _live_rows_in(self, job: int, spans: tuple[Indices, ...]) -> list[Task]:
        return [task for span in spans or [None] for task in self.live_rows(job, span)]

    def all_live_rows(self) -> Iterator[Task]:
        return chain.from_iterable(self.jobs.values())

    def ended_rows(
        self, job: int, span: Indices | None = None, *, unsuccessful: bool = False
    ) -> list[Task]:
        rows = {task.key: task for task in self.archive.ended_rows(job, span, unsuccessful)}
        rows |= self.changes.tasks.get(job, {})
        states = UNSUCCESSFUL if unsuccessful else UNSUCCESSFUL | {State.COMPLETED}
        return [
            task
            for _, task in sorted(rows.items())
            if task.state in states and (span is None or task.indices.overlap(span))
        ]

    def resolve(self, ref: Ref) -> Ref:
        """The same tasks, named by the id of their job."""
        if ref.origin:
            ref = self._by_local_number(ref)
        if ref.job in self.jobs or ref.job in self.changes.tasks:
            return ref
        if resolved := resolve_ref(ref, self.archive.row_with_key):
            return resolved
        raise QyardError(f"there is no job {ref}", Cause.UNKNOWN_JOB)

    def _by_local_number(self, ref: Ref) -> Ref:
        if ref.origin == self.settings.cluster_name:
            return Ref(ref.job, ref.indices)
        guest = ref.origin, ref.job
        if job := self.changes.guests.get(guest) or self.archive.guest(*guest):
            return Ref(job, ref.indices)
        raise QyardError(f"there is no job {ref}", Cause.UNKNOWN_JOB)

    def select(self, ref: Ref, states: frozenset[State]) -> list[Task]:
        """Rows for exactly the tasks of a resolved reference that are in one of these states."""
        ended = [] if states <= LIVE else self.ended_rows(ref.job, _hull(ref))
        if not ref.indices:
            return [task for task in (*self.live_rows(ref.job), *ended) if task.state in states]
        parts = []
        # Ranges that were given twice or overlap must not name a task twice.
        for span in normalise(ref.indices):
            rows = (*self.live_rows(ref.job, span), *_within(ended, span))
            parts += [(task, span) for task in rows if task.array and task.state in states]
        if sum(_pieces(task, span) for task, span in parts) > bounds.ARRAY_RANGES:
            raise QyardError(f"a selection may skip through at most {bounds.ARRAY_RANGES:,} tasks")
        if parts:
            check_rows(
                sum(max(_pieces(*part), part[0].count > 1) for part in parts), parts[-1][0].spec
            )
        return [piece for task, span in parts for piece in self.carve(task, span)]

    def any_row(self, ref: Ref) -> Task | None:
        """A row with some task of a resolved reference: one on a node, else a live one."""
        if not ref.indices and len(rows := self.jobs.get(ref.job, [])) == 1:
            return rows[0]
        spans = normalise(ref.indices)
        rows = self._live_rows_in(ref.job, spans)
        if not rows and not ref.indices:
            changed = self.changes.tasks.get(ref.job)
            return next(iter(changed.values())) if changed else self.archive.row_with_key(ref.job)
        if not rows:
            ended = self.ended_rows(ref.job, _hull(ref))
            rows = list(islice((task for span in spans for task in _within(ended, span)), 1))
        found = min(rows, key=lambda task: task.state not in ON_NODE, default=None)
        return None if found and ref.indices and not found.array else found


def _within(rows: list[Task], span: Indices) -> list[Task]:
    """Of rows in the order of their indices."""
    start = bisect_left(rows, span.first, key=_LAST_INDEX)
    stop = bisect_left(rows, span.last, key=_LAST_INDEX) + 1
    return [task for task in rows[start:stop] if task.indices.overlap(span)]


def _hull(ref: Ref) -> Indices | None:
    if not ref.indices:
        return None
    return Indices(min(run.first for run in ref.indices), max(run.last for run in ref.indices))


def _pieces(task: Task, span: Indices) -> int:
    """How many single tasks a span with a step of its own would cut out of a row."""
    common = task.indices.overlap(span)
    return common.count if common and task.count > 1 and common.step != task.indices.step else 0
