"""Letting jobs in: the queue, its defaults, and the refusal of what could never run."""

from collections.abc import Sequence

from msgspec.structs import replace

from qyard.engine import dependencies
from qyard.engine.cluster import Cluster
from qyard.model.access import Caller
from qyard.model.changes import Happening
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Indices, normalise
from qyard.model.site import Queue
from qyard.model.spec import JobSpec, Submission
from qyard.model.task import ArrayShape, Owner, Task
from qyard.model.text import counted, quoted, suggestion
from qyard.model.units import format_duration, format_size
from qyard.model.validation import check_payload, check_rows, check_spec
from qyard.policy.placement import Capacity, is_allowed, large_enough


def examine(cluster: Cluster, submission: Submission, caller: Caller | None = None) -> Submission:
    """The submission as it would be accepted. Changes nothing."""
    check_spec(submission.spec)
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
        submission, spec=_choose_queue(cluster, spec, caller), array=normalise(submission.array)
    )


def accept(cluster: Cluster, owner: Owner, submission: Submission, payload: bytes) -> Task:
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
    return caller.owner.name in queue.users or not caller.groups.isdisjoint(queue.groups)


def check_access(queue: Queue, caller: Caller | None) -> None:
    if not _admits(queue, caller):
        allowed = [*queue.users, *(f"group {group}" for group in queue.groups)]
        raise QyardError(f"queue {queue.name} is only for {', '.join(allowed)}", Cause.DENIED)


def _choose_queue(cluster: Cluster, spec: JobSpec, caller: Caller | None) -> JobSpec:
    """The queue asked for; else the default one, or the best other that can run the job."""
    queue = find_queue(cluster, spec.queue or cluster.settings.default_queue)
    check_enabled(queue)
    try:
        check_access(queue, caller)
        return fit(cluster, spec, queue)
    except QyardError as refusal:
        open_to_caller = (other for other in cluster.site.queues.values() if _admits(other, caller))
        others = sorted(open_to_caller, key=lambda other: -other.priority)
        fitting = [found for other in others if (found := _try_fit(cluster, spec, other))]
        if not fitting:
            raise
        if not spec.queue:
            return fitting[0]
        names = ", ".join(found.queue for found in fitting)
        raise QyardError(f"{refusal}; it would fit in queue {names}", refusal.cause) from None


def _try_fit(cluster: Cluster, spec: JobSpec, queue: Queue) -> JobSpec | None:
    try:
        return fit(cluster, spec, queue) if queue.enabled else None
    except QyardError:
        return None


def usable_nodes(cluster: Cluster, spec: JobSpec, queue: Queue) -> list[Capacity]:
    return [node for node in cluster.capacities.values() if is_allowed(node, spec, queue)]


def memory_ceiling(cluster: Cluster, spec: JobSpec, queue: Queue) -> int:
    """The most memory that the job could ask for."""
    nodes = [node for node in usable_nodes(cluster, spec, queue) if node.cpus >= spec.cpus]
    largest = max((node.memory for node in nodes), default=0)
    return min(largest, queue.max_memory or largest)


def fit(cluster: Cluster, spec: JobSpec, queue: Queue) -> JobSpec:
    """Fill in the queue's defaults, and refuse what it or its nodes could never run."""
    spec = replace(
        spec,
        queue=queue.name,
        cpus=spec.cpus or queue.default_cpus or 1,
        time_limit=spec.time_limit or queue.default_time or queue.max_time,
        memory=spec.memory or queue.default_memory,
    )
    if queue.max_memory and not spec.memory:
        spec = replace(spec, memory=memory_ceiling(cluster, spec, queue))
    if spec.exclusive and (queue.max_cpus or queue.cpu_limit):
        # It will have a whole node, and that is what the limits must see.
        whole = [node.cpus for node in usable_nodes(cluster, spec, queue)]
        spec = replace(spec, cpus=max([spec.cpus, *whole]))
    for asked, most, show, cause in (
        (spec.cpus, queue.max_cpus, _cpus, Cause.TOO_MANY_CPUS),
        (spec.cpus, queue.cpu_limit, _cpus, Cause.TOO_MANY_CPUS),
        (spec.memory, queue.max_memory, _memory, Cause.TOO_MUCH_MEMORY),
        (spec.time_limit, queue.max_time, format_duration, Cause.TOO_MUCH_TIME),
    ):
        if most and asked > most:
            raise QyardError(
                f"the job asks for {show(asked)}, but queue {queue.name} allows at most "
                f"{show(most)}",
                cause,
            )
    _check_resources(cluster, spec)
    if not large_enough(cluster.capacities.values(), spec, queue):
        raise _misfit(cluster, spec, usable_nodes(cluster, spec, queue))
    return spec


def _cpus(count: int) -> str:
    return counted(count, "CPU")


def _memory(size: int) -> str:
    return f"{format_size(size, round_up=True)} of memory"


def _check_resources(cluster: Cluster, spec: JobSpec) -> None:
    totals = cluster.settings.resource
    for name, count in spec.resources.items():
        if name not in totals:
            raise QyardError(
                f"there is no counted resource {quoted(name)}{suggestion(name, totals)}; "
                "one is declared with: qyard config set resource.NAME COUNT",
                Cause.UNKNOWN_RESOURCE,
            )
        if count > totals[name]:
            raise QyardError(
                f"the job asks for {count} of {name}, but the cluster has only {totals[name]}",
                Cause.TOO_MUCH_RESOURCE,
            )


def _misfit(cluster: Cluster, spec: JobSpec, nodes: Sequence[Capacity]) -> QyardError:
    if unknown := [name for name in spec.nodes if name not in cluster.hosts]:
        return QyardError(f"there is no node {quoted(unknown[0])}", Cause.UNKNOWN_NODE)
    if not nodes:
        return QyardError(
            f"queue {spec.queue} has no node that the job may use", Cause.UNKNOWN_NODE
        )
    wide = [node for node in nodes if node.cpus >= spec.cpus]
    if not wide:
        most = max(node.cpus for node in nodes)
        return QyardError(
            f"the job asks for {_cpus(spec.cpus)}, but the largest node has {most}",
            Cause.TOO_MANY_CPUS,
        )
    return QyardError(
        f"the job asks for {_memory(spec.memory)}, but the largest node with {_cpus(spec.cpus)} "
        f"has {format_size(max(node.memory for node in wide))}",
        Cause.TOO_MUCH_MEMORY,
    )
