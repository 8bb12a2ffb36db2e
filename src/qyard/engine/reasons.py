"""What many rows wait for, at one moment."""

from msgspec.structs import replace

from qyard.engine.cluster import Cluster
from qyard.engine.vacancies import Vacancies
from qyard.engine.waiting import waiting_for
from qyard.model.indices import Indices
from qyard.model.spec import JobSpec
from qyard.model.task import Obstacle, State, Waiting
from qyard.policy.backlog import Entry

_LEAVING = Waiting(Obstacle.PRIORITY, "is leaving the queue")


class Reasons:
    """Jobs of a sweep follow each other and ask for the same, so the last answer often serves."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._vacancies = cluster, Vacancies(cluster)
        self._entries = cluster.scheduler.backlog.entries
        turn = cluster.scheduler.last_turn
        self._heads = set(map(id, (*turn.kept_waiting.values(), *turn.full_queues.values())))
        """The others name these, which therefore have answers of their own."""
        self._last: Entry | None = None
        self._answer = _LEAVING

    def of(self, job: int, key: int, last_index: int) -> Waiting:
        entry = self._entries.get(key)
        if entry is None or entry.task.array or id(entry) in self._heads:
            for task in self._cluster.live_rows(job, Indices(last_index, last_index)):
                if task.state is State.PENDING:
                    return waiting_for(self._cluster, task, self._vacancies)
            return _LEAVING
        if self._last is None or not _alike(entry, self._last):
            self._last = entry
            self._answer = waiting_for(self._cluster, entry.task, self._vacancies)
        return self._answer


def _alike(one: Entry, other: Entry) -> bool:
    ours, theirs = one.task, other.task
    return (
        one.terms is other.terms
        and ours.spec.time_limit == theirs.spec.time_limit
        and one.line == other.line
        and one.blocker == other.blocker
        and one.due == other.due
        and ours.owner == theirs.owner
        and not (ours.errand or theirs.errand or ours.spec.throttle)
        and (ours.spec == theirs.spec or _dressed_as(ours.spec, theirs.spec) == theirs.spec)
    )


def _dressed_as(spec: JobSpec, other: JobSpec) -> JobSpec:
    """With the other's values wherever no decision looks."""
    return replace(
        spec,
        name=other.name,
        directory=other.directory,
        command=other.command,
        labels=other.labels,
        stdout=other.stdout,
        stderr=other.stderr,
    )
