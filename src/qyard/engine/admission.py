"""Letting jobs in: the queue, its defaults, and the refusal of what could never run."""

from msgspec.structs import replace

from qyard.engine import dependencies
from qyard.engine.cluster import Cluster
from qyard.engine.entitlement import entitled
from qyard.engine.fitting import check_request, fit
from qyard.model.access import Caller
from qyard.model.changes import Happening
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Indices, normalise
from qyard.model.site import Queue
from qyard.model.spec import JobSpec, Submission
from qyard.model.task import ArrayShape, Owner, Task
from qyard.model.text import quoted, suggestion
from qyard.model.validation import check_payload, check_rows, check_spec


def examine(cluster: Cluster, submission: Submission, caller: Caller | None = None) -> Submission:
    """The submission as it would be accepted. Changes nothing."""
    check_spec(submission.spec)
    check_request(submission.spec)
    check_payload(submission.payload)
    spec = submission.spec
    if submission.array and spec.attached:
        raise QyardError("an array cannot be attached to a command")
    if spec.dependencies:
        checked = dependencies.checked(cluster, spec.dependencies, bool(submission.array))
        dependencies.check_counterparts(cluster, checked, submission.array)
        spec = replace(spec, dependencies=checked)
    check_rows(len(submission.array), spec)
    submission = replace(submission, holds=tuple(dict.fromkeys(submission.holds)))
    return replace(
        submission, spec=choose_queue(cluster, spec, caller), array=normalise(submission.array)
    )


def accept(
    cluster: Cluster, owner: Owner, submission: Submission, payload: bytes, host: str = ""
) -> Task:
    """Queue an examined submission, whose payload has this digest. Returns its first row."""
    runs = submission.array or (Indices(0, 0),)
    size = sum(run.count for run in runs)
    step = runs[0].step if len(runs) == 1 else 1
    shape = ArrayShape(runs[0].first, runs[-1].last, step, size) if submission.array else None
    job, position = cluster.next_job, 0
    cluster.next_job = cluster.changes.next_job = job + size
    for run in runs:
        task = Task(
            job=job,
            owner=owner,
            spec=submission.spec,
            payload=payload,
            submitted=cluster.now,
            submit_host=host,
            array=shape,
            indices=run,
            position=position,
            order=job,
            holds=submission.holds,
            awaits_dependencies=bool(submission.spec.dependencies),
        )
        position += run.count
        cluster.save(task)
        cluster.enter(task)
        cluster.note(task, Happening.SUBMITTED, f"by {owner.name} to queue {task.spec.queue}")
    return cluster.jobs[job][0]


def find_queue(cluster: Cluster, name: str) -> Queue:
    queues, aliases = cluster.site.queues, cluster.settings.queue_alias
    found = queues.get(name) or queues.get(aliases.get(name) or aliases.get("*", ""))
    if found is None:
        raise QyardError(
            f"there is no queue {quoted(name)}{suggestion(name, queues)}; the queues are "
            f"{', '.join(queues)}. To send other sites' queue names to one of them: "
            f"qyard config set 'queue_alias.*' {cluster.settings.default_queue}",
            Cause.UNKNOWN_QUEUE,
        )
    return found


def check_enabled(queue: Queue) -> None:
    if not queue.enabled:
        raise QyardError(
            f"queue {queue.name} is disabled and takes no new jobs", Cause.QUEUE_DISABLED
        )


def _admits(queue: Queue, caller: Caller | None) -> bool:
    if caller is None or not (queue.users or queue.groups):
        return True
    if caller.runs_cluster or caller.owner.uid == 0:
        return True
    return caller.owner.name in queue.users or not caller.groups.isdisjoint(queue.groups)


def check_access(queue: Queue, caller: Caller | None) -> None:
    if not _admits(queue, caller):
        allowed = [*queue.users, *(f"group {group}" for group in queue.groups)]
        cause = Cause.DENIED if queue.users else Cause.GROUP_DENIED
        raise QyardError(f"queue {queue.name} is only for {', '.join(allowed)}", cause)


def choose_queue(cluster: Cluster, spec: JobSpec, caller: Caller | None) -> JobSpec:
    """The queue asked for; else the default one, or the best other that can run the job."""
    queue = find_queue(cluster, spec.queue or cluster.settings.default_queue)
    check_enabled(queue)
    try:
        check_access(queue, caller)
        return _admitted(cluster, spec, queue, caller)
    except QyardError as refusal:
        open_to_caller = (other for other in cluster.site.queues.values() if _admits(other, caller))
        others = sorted(open_to_caller, key=lambda other: -other.priority)
        fitting = [found for other in others if (found := _try_fit(cluster, spec, other, caller))]
        if not fitting:
            raise
        if not spec.queue:
            return fitting[0]
        names = ", ".join(found.queue for found in fitting)
        raise QyardError(f"{refusal}; it would fit in queue {names}", refusal.cause) from None


def _admitted(cluster: Cluster, spec: JobSpec, queue: Queue, caller: Caller | None) -> JobSpec:
    spec = fit(cluster, spec, queue)
    return entitled(cluster, spec, caller.owner) if caller else spec


def _try_fit(
    cluster: Cluster, spec: JobSpec, queue: Queue, caller: Caller | None
) -> JobSpec | None:
    """A dedicated queue is for those who ask for it."""
    open_to_all = queue.enabled and (spec.queue or queue.period != "dedicated")
    try:
        return _admitted(cluster, spec, queue, caller) if open_to_all else None
    except QyardError:
        return None
