"""Letting jobs in: the queue, its defaults, and the refusal of what could never run."""

from collections.abc import Sequence

from msgspec.structs import replace

from qyard.engine import dependencies, device_jobs, parcels
from qyard.engine.cluster import Cluster
from qyard.engine.entitlement import check_room_in_queue, entitled
from qyard.engine.fitting import check_request, fit
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.destinations import (
    ATTACHED_STAYS,
    LOOP,
    check_destination,
    parse_destination,
    queue_towards,
)
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Happening
from qyard.model.indices import Indices, normalise
from qyard.model.sets import names_of_user, selects
from qyard.model.site import Queue
from qyard.model.spec import JobSpec, Submission
from qyard.model.task import ArrayShape, Owner, Task
from qyard.model.text import quoted, suggestion, unknown
from qyard.model.validation import check_device_job, check_payload, check_rows, check_spec

Hops = tuple[str, ...]


def examine(cluster: Cluster, submission: Submission, caller: Caller | None = None) -> Submission:
    """The submission as it would be accepted. Changes nothing."""
    check_spec(submission.spec)
    check_request(submission.spec)
    check_payload(submission.payload)
    spec = submission.spec
    if spec.data:
        check_device_job(submission)
    if submission.array and spec.attached:
        raise QyardError("an array cannot be attached to a command")
    if spec.dependencies:
        checked = dependencies.checked(cluster, spec.dependencies, bool(submission.array))
        dependencies.check_counterparts(cluster, checked, submission.array)
        spec = replace(spec, dependencies=checked)
    if spec.moves_files:
        spec = parcels.checked(cluster, spec, caller.host if caller else "")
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
    """For a queue of a peer, the pipe queue that leads there."""
    queues, aliases = cluster.site.queues, cluster.settings.queue_alias
    if "@" in name:
        check_destination(name)
        name, peer = parse_destination(name, cluster.settings.cluster_name)
        if peer:
            return _queue_towards(cluster, peer)
        name = name or cluster.settings.default_queue
    found = queues.get(name) or queues.get(aliases.get(name) or aliases.get("*", ""))
    if found is None:
        raise QyardError(
            f"there is no queue {quoted(name)}{suggestion(name, queues)}; the queues are "
            f"{', '.join(queues)}. To send other sites' queue names to one of them: "
            f"qyard config set 'queue_alias.*' {cluster.settings.default_queue}",
            Cause.UNKNOWN_QUEUE,
        )
    return found


def _queue_towards(cluster: Cluster, peer: str) -> Queue:
    if peer not in cluster.site.peers and peer not in cluster.site.slurms:
        known = (cluster.settings.cluster_name, *cluster.site.peers, *cluster.site.slurms)
        raise unknown("cluster", peer, known, Cause.UNKNOWN_QUEUE)
    queue = cluster.site.queues.get(queue_towards(peer))
    if queue is None or queue.kind != "pipe":
        message = f"jobs can name a queue of {peer} only if there is a pipe queue "
        raise QyardError(message + queue_towards(peer), Cause.UNKNOWN_QUEUE)
    return queue


def aimed(cluster: Cluster, spec: JobSpec) -> tuple[Queue, JobSpec]:
    """The queue that a user's request leads to, and the request with its `destination`."""
    if spec.data and not spec.queue:
        spec = replace(spec, queue=device_jobs.default_queue(cluster))
    queue = find_queue(cluster, spec.queue or cluster.settings.default_queue)
    is_remote = (
        "@" in spec.queue and parse_destination(spec.queue, cluster.settings.cluster_name)[1]
    )
    if is_remote and spec.attached:
        raise QyardError(ATTACHED_STAYS)
    if is_remote or spec.destination:
        spec = replace(spec, destination=spec.queue if is_remote else "")
    return queue, spec


def check_direct(queue: Queue) -> None:
    if queue.pipe_only:
        raise QyardError(f"queue {queue.name} takes jobs only from pipe queues", Cause.DENIED)


def check_enabled(queue: Queue) -> None:
    if not queue.enabled:
        raise QyardError(
            f"queue {queue.name} is disabled and takes no new jobs", Cause.QUEUE_DISABLED
        )


def _admits(cluster: Cluster, queue: Queue, caller: Caller | None) -> bool:
    if caller is None or not (queue.users or queue.groups or queue.excluded_users):
        return True
    if caller.runs_cluster or caller.owner.uid == 0:
        return True
    entries = [*queue.users, *(f"%{group}" for group in queue.groups)]
    entries += (f"!{each}" for each in queue.excluded_users)
    names = names_of_user(caller.owner.name, caller.groups)
    return selects(entries, names, cluster.settings.user_set)


def check_access(cluster: Cluster, queue: Queue, caller: Caller | None) -> None:
    if not _admits(cluster, queue, caller):
        allowed = [*queue.users, *(f"group {group}" for group in queue.groups)]
        cause = Cause.DENIED if queue.users or queue.excluded_users else Cause.GROUP_DENIED
        rules = (("only", allowed), ("not", queue.excluded_users))
        words = (f"{word} for {', '.join(names)}" for word, names in rules if names)
        raise QyardError(f"queue {queue.name} is {', and '.join(words)}", cause)


def choose_queue(cluster: Cluster, spec: JobSpec, caller: Caller | None) -> JobSpec:
    """The queue asked for; else the default one, or the best other that can run the job."""
    queue, spec = aimed(cluster, spec)
    check_enabled(queue)
    check_direct(queue)
    try:
        check_access(cluster, queue, caller)
        return _admitted(cluster, spec, queue, caller)
    except QyardError as refusal:
        open_to_caller = (
            other for other in cluster.site.queues.values() if _admits(cluster, other, caller)
        )
        others = sorted(open_to_caller, key=lambda other: -other.priority)
        fitting = [found for other in others if (found := _try_fit(cluster, spec, other, caller))]
        if not fitting:
            raise
        if not spec.queue:
            return fitting[0]
        names = ", ".join(found.queue for found in fitting)
        raise QyardError(f"{refusal}; it would fit in queue {names}", refusal.cause) from None


def admitted(cluster: Cluster, spec: JobSpec, queue: Queue, owner: Owner | None) -> JobSpec:
    """Accounts are a matter for the queue that runs the job."""
    spec = fit(cluster, spec, queue)
    return entitled(cluster, spec, owner) if owner and queue.kind != "pipe" else spec


def _admitted(
    cluster: Cluster, spec: JobSpec, queue: Queue, caller: Caller | None, hops: Hops = ()
) -> JobSpec:
    spec = admitted(cluster, spec, queue, caller.owner if caller else None)
    if (queue.check or queue.transparent) and not spec.destination:
        return _looking_ahead(cluster, spec, queue, caller, hops)
    return spec


def _looking_ahead(
    cluster: Cluster, spec: JobSpec, pipe: Queue, caller: Caller | None, hops: Hops
) -> JobSpec:
    """For a pipe queue that checks, or is transparent. A peer can be asked only later."""
    own, refusals = cluster.settings.cluster_name, []
    hops += (f"{pipe.name}@{own}",)
    stays = not pipe.started or pipe.router or (pipe.stay_wait and spec.start_after > cluster.now)
    for destination in (parse_destination(text, own) for text in pipe.destinations):
        try:
            if destination.cluster:
                _check_peer(cluster, spec, destination.cluster)
                return spec
            queue = next_queue(cluster, destination.queue, hops)
            check_access(cluster, queue, caller)
            if pipe.check and not queue.started:
                raise QyardError(f"queue {queue.name} is stopped", Cause.QUEUE_DISABLED)
            there = _admitted(cluster, spec, queue, caller, hops)
        except QyardError as error:
            refusals.append((destination, error))
        else:
            goes = pipe.transparent and not (stays or pipe.on_demand or queue.on_demand)
            return there if goes else spec
    reasons = "; ".join(f"{where}: {error}" for where, error in refusals) or "it has none"
    cause = max((error for _, error in refusals), key=lambda e: not is_final(e), default=None)
    raise QyardError(
        f"no destination of queue {pipe.name} takes the job ({reasons})",
        cause.cause if cause else Cause.QUEUE_DISABLED,
    )


def _check_peer(cluster: Cluster, spec: JobSpec, peer: str) -> None:
    if spec.attached:
        raise QyardError(ATTACHED_STAYS)
    if peer not in cluster.traffic.linked and peer not in cluster.site.slurms:
        raise QyardError(f"{peer} is unreachable", Cause.QUEUE_DISABLED)


def next_queue(cluster: Cluster, name: str, hops: Hops) -> Queue:
    """For a job that a pipe queue passes on, here or from a peer."""
    queue = find_queue(cluster, name or cluster.settings.default_queue)
    if f"{queue.name}@{cluster.settings.cluster_name}" in hops:
        raise QyardError(LOOP)
    if len(hops) > bounds.HOPS:
        raise QyardError(f"the job has been through more than {bounds.HOPS} queues")
    check_enabled(queue)
    if queue.kind == "batch" and not cluster.capacities:
        raise QyardError("no node has joined the cluster yet", Cause.BUSY)
    return queue


def piped(
    cluster: Cluster, rows: Sequence[Task], queue: Queue, caller: Caller, *, are_here: bool
) -> list[JobSpec]:
    """The spec of each row in that queue."""
    check_access(cluster, queue, caller)
    specs: list[JobSpec] = []
    for at, task in enumerate(rows):
        if at and task.spec == rows[at - 1].spec:
            specs.append(specs[-1])
        else:
            spec = replace(task.spec, destination="")
            specs.append(_admitted(cluster, spec, queue, caller, task.hops))
    comers = (
        (caller.owner, task.spec if are_here else None, spec, task.count)
        for task, spec in zip(rows, specs, strict=True)
    )
    try:
        check_room_in_queue(cluster, comers)
    except QyardError as error:
        raise QyardError(str(error), Cause.BUSY) from None
    return specs


def is_final(refusal: QyardError) -> bool:
    """Waiting would not help."""
    return refusal.cause not in (Cause.QUEUE_DISABLED, Cause.BUSY, Cause.STORE, Cause.UNREACHABLE)


def _try_fit(
    cluster: Cluster, spec: JobSpec, queue: Queue, caller: Caller | None
) -> JobSpec | None:
    """A dedicated queue is for those who ask for it."""
    is_direct = queue.kind == "batch" and not queue.pipe_only
    open_to_all = is_direct and queue.enabled and (spec.queue or queue.period != "dedicated")
    try:
        return _admitted(cluster, spec, queue, caller) if open_to_all else None
    except QyardError:
        return None
