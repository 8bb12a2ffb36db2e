"""Which jobs a query shows, and in which of PBS's states."""

import time
from collections.abc import Iterable, Iterator, Sequence
from copy import copy

from msgspec import Struct

from qyard.command.context import Context
from qyard.dialects.pbs import labels
from qyard.dialects.pbs.frame import is_torque
from qyard.dialects.pbs.ids import Server
from qyard.formats.accounting_fields import job_id
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Indices, Ref
from qyard.model.settings import Settings
from qyard.model.task import LIVE, ON_NODE, Obstacle, State, Task

FINISHED = "FXC"

_SHOWN_FOR = {labels.KEEP_COMPLETED: 300, labels.HISTORY_DURATION: 14 * 86400}


class Entry(Struct):
    """A job, a subjob or a whole array."""

    id: str
    state: str
    task: Task
    """For a whole array, one of its rows."""
    rows: Sequence[Task] = ()
    """Only for a whole array."""
    estimate: float | None = None
    """Of its start; only for `qstat -T`."""

    @property
    def has_run(self) -> bool:
        return not self.rows and self.task.started is not None


def shown_for(settings: Settings, label: str) -> int:
    """The seconds for which a finished job is listed."""
    seconds = settings.label.get(label, "")
    return int(seconds) if seconds.isdecimal() and len(seconds) < 12 else _SHOWN_FOR[label]


def queue_name(task: Task) -> str:
    return (task.away and task.away.place) or task.spec.queue


def letter(task: Task, now: float) -> str:
    if task.state in ON_NODE:
        exiting = task.stop or task.state is State.FINISHING
        return "E" if exiting else "S" if task.state is State.SUSPENDED else "R"
    if task.state is not State.PENDING:
        return "E" if task.state is State.EXITING else "F"
    if task.waiting and task.waiting.obstacle in (Obstacle.ROUTING, Obstacle.ARRIVING):
        return "T"
    if task.holds or task.awaits_dependencies:
        return "H"
    return "W" if task.spec.start_after > now else "Q"


class Listing:
    """`history` adds finished jobs, and `whole_arrays` the finished subjobs of the others."""

    def __init__(
        self,
        server: Server,
        context: Context,
        *,
        history: bool = False,
        subjobs: bool = False,
        whole_arrays: bool = False,
    ) -> None:
        self._client, self._server = context.client, server
        self._torque, self._history = is_torque(context), history
        self._subjobs, self._whole_arrays = subjobs, whole_arrays or subjobs
        self._fetched: dict[int, list[Task]] = {}
        self.now = time.time()
        label = labels.KEEP_COMPLETED if self._torque else labels.HISTORY_DURATION
        self._since = self.now - shown_for(server.status.settings, label)

    def of_queue(self, queue: str, users: tuple[str, ...]) -> Iterator[Entry]:
        """Of all queues for an empty name."""
        finished_too = self._history or self._torque
        wanted = Filter(
            users=users,
            queues=(queue,) if queue else (),
            states=frozenset() if finished_too else LIVE,
            ended_after=self._since if finished_too else None,
        )
        jobs = _by_job(self._client.tasks(wanted))
        arrays = tuple(Ref(job) for job, rows in jobs.items() if rows[0].array)
        if arrays and self._whole_arrays:
            jobs |= _by_job(self._client.tasks(Filter(refs=arrays)))
        return (entry for rows in jobs.values() for entry in self._entries(rows))

    def prefetch(self, refs: Iterable[Ref]) -> None:
        """One query in place of one for each id."""
        if whole := tuple(ref for ref in refs if not ref.indices):
            self._fetched = _by_job(self._client.tasks(Filter(refs=whole)))

    def of_id(self, text: str) -> Iterator[Entry]:
        ref = self._server.ref(text)
        rows = (not ref.indices and self._fetched.get(ref.job)) or self._client.job(ref)
        part = bool(ref.indices) or rows[0].job != ref.job
        live = any(task.state in LIVE for task in rows) or (
            part and bool(self._client.counts(Filter(refs=(Ref(rows[0].job),), states=LIVE)))
        )
        if not live and max(task.outcome.at for task in rows if task.outcome) < self._since:
            raise QyardError("it is no longer listed", Cause.UNKNOWN_JOB)
        if not (live or self._history or self._torque):
            raise QyardError("it has finished", Cause.ENDED)
        return self._each_subjob(rows, live) if part else self._entries(rows)

    def _letter(self, task: Task, array_is_live: bool = False) -> str:
        state = letter(task, self.now)
        return state if state != "F" else "C" if self._torque else "X" if array_is_live else "F"

    def _entries(self, rows: list[Task]) -> Iterator[Entry]:
        first = rows[0]
        if not first.array:
            yield Entry(job_id(first), self._letter(first), first)
            return
        live = [task for task in rows if task.state in LIVE]
        if not (self._torque and self._subjobs):
            shown = (live or rows)[-1]
            yield Entry(job_id(shown), self._array_letter(live, shown), shown, rows)
        if self._subjobs:
            yield from self._each_subjob(rows, bool(live))

    def _array_letter(self, live: list[Task], shown: Task) -> str:
        if any(task.state is not State.PENDING for task in live):
            return "R" if self._torque else "B"
        state = min((self._letter(task) for task in live or [shown]), key="QTWHFC".index)
        begun = shown.array and sum(task.count for task in live) < shown.array.size
        return "B" if state == "Q" and begun and not self._torque else state

    def _each_subjob(self, rows: list[Task], array_is_live: bool) -> Iterator[Entry]:
        for row in rows:
            state = self._letter(row, array_is_live)
            for offset, index in enumerate(row.indices.expand()):
                task = copy(row)
                task.indices, task.position = Indices(index, index), row.position + offset
                yield Entry(job_id(task, task.indices), state, task)


def _by_job(rows: Iterable[Task]) -> dict[int, list[Task]]:
    jobs: dict[int, list[Task]] = {}
    for task in rows:
        jobs.setdefault(task.job, []).append(task)
    return jobs
