"""The loop that stands in for the server, its clock and its nodes."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from heapq import heappop, heappush
from math import inf

from msgspec import Struct

from qyard.engine import admission, attempts, progress
from qyard.engine.cluster import Cluster
from qyard.model.access import Caller
from qyard.model.changes import Site, Snapshot
from qyard.model.errors import QyardError
from qyard.model.indices import Indices
from qyard.model.limits import POOL
from qyard.model.reports import Report, Steer
from qyard.model.settings import Settings
from qyard.model.site import Queue
from qyard.model.spec import Payload, Submission
from qyard.model.task import ON_NODE, Outcome, State, Task
from qyard.sim.workload import Arrival, Workload

_PAYLOAD = Payload(argv=(b"true",))
_PATIENCE_SECONDS = 2 * 366 * 86400
"""With nothing running or to come, a calendar has had its chance after this long."""
_JOBS_PER_TICK = 256


class Run(Struct, frozen=True, gc=False):
    """What became of one job. The times are those of its last attempt."""

    user: str
    size: int
    submitted: float
    started: float
    ended: float
    run_time: float

    @property
    def wait(self) -> float:
        """All the time in which it was not doing its work."""
        return max(self.ended - self.submitted - self.run_time, 0)


class Replayed(Struct):
    capacity: int
    runs: list[Run]
    unrun: Counter[str]
    """The jobs that were refused or never started, by reason."""


class _NoArchive:
    """A replayed job has no dependencies, so nobody asks about one that has ended."""

    def row_with_key(self, key: int) -> Task | None:
        return None

    def ended_rows(self, job: int, span: Indices | None, unsuccessful: bool) -> Iterable[Task]:
        return ()

    def verdict(self, name: str) -> None:
        return None

    def guest(self, origin: str, job: int) -> None:
        return None


def new_cluster() -> Cluster:
    queue = Queue(Settings().default_queue)
    return Cluster(Snapshot(Site({queue.name: queue}), 1, []), _NoArchive(), 0)


def cluster_for(workload: Workload) -> Cluster:
    """The workload's site with all its nodes up, for a policy to be set on."""
    snapshot = Snapshot(deepcopy(workload.site), 1, [], deepcopy(workload.accounts))
    cluster = Cluster(snapshot, _NoArchive(), workload.arrivals[0].at)
    for node in workload.site.nodes.values():
        attempts.node_connected(cluster, node.machine, [])
    return cluster


class Replay:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pool = cluster.settings.resource.get(POOL, 0)
        self._run_times: dict[int, float] = {}
        self._ends: list[tuple[float, int]] = []
        """A heap of times and jobs. Those that `_due` disowns are stale."""
        self._due: dict[int, float] = {}
        self._runs: list[Run] = []
        self._unrun: Counter[str] = Counter()

    def run(self, arrivals: list[Arrival], tick: Callable[[int], None]) -> Replayed:
        """One pass follows all the events of an instant. `tick` is told how many jobs have come."""
        cluster, ends = self._cluster, self._ends
        come, last_event = 0, cluster.now
        while come < len(arrivals) or cluster.jobs:
            arrival = arrivals[come].at if come < len(arrivals) else inf
            event, timer = min(arrival, ends[0][0] if ends else inf), progress.next_advance(cluster)
            if event == inf and (timer is None or timer > last_event + _PATIENCE_SECONDS):
                self._unrun["nothing let it start"] = len(cluster.jobs)
                break
            cluster.now = now = event if timer is None else max(min(event, timer), cluster.now)
            last_event = now if now == event else last_event
            while ends and ends[0][0] <= now:
                self._end(*heappop(ends))
            while come < len(arrivals) and arrivals[come].at <= now:
                self._submit(arrivals[come])
                come += 1
                if not come % _JOBS_PER_TICK:
                    tick(come)
            progress.advance(cluster)
            self._carry_out()
        capacity = self._pool or sum(node.cpus for node in cluster.capacities.values())
        return Replayed(capacity, self._runs, self._unrun)

    def _submit(self, arrival: Arrival) -> None:
        cluster = self._cluster
        # That the job is well formed, and who may use which queue, was settled when it first came.
        caller = Caller(arrival.owner, arrival.host, runs_cluster=True)
        try:
            spec = admission.choose_queue(cluster, arrival.spec, caller)
            examined = Submission(spec, _PAYLOAD)
            task = admission.accept(cluster, arrival.owner, examined, b"", arrival.host)
        except QyardError as refusal:
            self._unrun[f"refused, {refusal.cause.replace('_', ' ')}"] += 1
        else:
            self._run_times[task.job] = min(arrival.run_time, task.spec.time_limit or inf)

    def _carry_out(self) -> None:
        """Do what nodes would: start, suspend, resume and stop."""
        _, effects = self._cluster.take()
        for task in effects.launches:
            for share in task.allocation if task.parts else ():
                attempts.reported(self._cluster, share.node, Report(task.attempt_id, ready=True))
            self._expect(task)
        for _, order in effects.orders:
            if isinstance(order, Steer):
                self._expect(order.task)

    def _expect(self, task: Task) -> None:
        now = self._cluster.now
        if task.state is State.SUSPENDED and not task.stop:
            self._due.pop(task.job, None)
        elif task.state in ON_NODE:
            at = now if task.stop else now + max(self._run_times[task.job] - task.elapsed(now), 0)
            self._due[task.job] = at
            heappush(self._ends, (at, task.job))

    def _end(self, at: float, job: int) -> None:
        if self._due.get(job) != at:
            return
        del self._due[job]
        cluster = self._cluster
        (task,) = cluster.jobs[job]
        outcome = Outcome(State.CANCELLED, at) if task.stop else Outcome(State.COMPLETED, at, 0)
        report = Report(task.attempt_id, outcome=outcome)
        for share in task.allocation:
            attempts.reported(cluster, share.node, report)
        if job not in cluster.jobs:
            run_time = min(self._run_times.pop(job), task.elapsed(at))
            size = task.spec.resources.get(POOL, 0) if self._pool else task.cpus
            started = task.submitted if task.started is None else task.started
            self._runs.append(Run(task.owner.name, size, task.submitted, started, at, run_time))
