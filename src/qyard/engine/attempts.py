"""What nodes tell of running attempts, and what becomes of a task when its attempt is over."""

from collections.abc import Sequence
from math import ceil

from msgspec.structs import replace

from qyard.engine import lanes, lifecycle
from qyard.engine.admission import memory_ceiling
from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.reports import Acknowledge, Disown, Report, Steer
from qyard.model.site import Machine, Node
from qyard.model.spec import JobSpec
from qyard.model.task import Outcome, State, Task
from qyard.model.units import format_duration, format_size

REST_SECONDS = 2


def node_connected(cluster: Cluster, machine: Machine, reports: Sequence[Report]) -> None:
    """Reconcile: the reports cover every attempt of which the node has a record."""
    name = machine.name
    before = cluster.site.nodes.get(name)
    if before is None or before.machine != machine:
        cluster.site.nodes[name] = replace(before, machine=machine) if before else Node(machine)
        cluster.site_changed()
    records_kept = before is not None and before.machine.incarnation == machine.incarnation
    host = cluster.hosts[name]
    host.connected, host.adopted = True, set(host.tasks)
    cluster.update_accepting(name)

    # After the store was replaced, no new job may be mistaken for one that the node still has.
    if (highest := max((report.attempt[0] for report in reports), default=0)) >= cluster.next_job:
        cluster.next_job = cluster.changes.next_job = highest + 1

    known = {report.attempt: report for report in reports}
    unreported = [task for task in host.tasks.values() if task.attempt_id not in known]
    for report in reports:
        reported(cluster, name, report)
    for task in list(host.tasks.values()):
        if task.attempt_id in known:
            _end_steps_unknown_to_node(cluster, task, known[task.attempt_id])
            cluster.order(task, Steer(task.attempt_id, task))
    for task in unreported:
        if not records_kept:
            give_up(cluster, task, f"was interrupted by a restart of node {name}")
        elif task.stop or task.lane:
            _take_back(cluster, task, "was sent ahead and never began")
        else:
            # A node records an attempt before it starts it, so this one never began.
            _end_steps_unknown_to_node(cluster, task, Report(task.attempt_id))
            cluster.effects.launches.append(task)


def node_disconnected(cluster: Cluster, name: str) -> None:
    if name in cluster.hosts:
        cluster.hosts[name].connected = False
        cluster.update_accepting(name)


def reported(cluster: Cluster, node: str, report: Report) -> None:
    key, attempt = report.attempt
    task = cluster.hosts[node].tasks.get(key)
    orders = cluster.effects.orders
    if task is None or task.attempt != attempt:
        # Nodes repeat themselves until acknowledged, so stale reports are normal.
        order = Acknowledge(report.attempt) if report.outcome else Disown(report.attempt)
        orders.append((node, order))
        return
    task.pid = report.pid or task.pid
    task.usage, task.detached = report.usage, report.detached
    cluster.save(task)
    ended_steps = [step for step in report.steps if step.outcome]
    for step in ended_steps:
        lifecycle.end_step(cluster, task, step)
    if report.outcome is None:
        if ended_steps:
            numbers = tuple(step.number for step in ended_steps)
            orders.append((node, Acknowledge(report.attempt, numbers)))
        return

    orders.append((node, Acknowledge(report.attempt)))
    if report.stuck or report.fault:
        note = f"job {task.id}: {report.fault or 'its processes cannot be killed'}"
        cluster.site.nodes[node] = replace(cluster.site.nodes[node], drained=True, note=note)
        cluster.site_changed()
    if task.array:
        (cluster.brief_jobs.add if report.brief else cluster.brief_jobs.discard)(task.job)
    if report.handed_back:
        _take_back(cluster, task, report.outcome.detail)
    elif report.interrupted:
        give_up(cluster, task, report.outcome.detail)
    elif report.unstarted and not task.stop:
        _rest(cluster, node, report.outcome.detail)
        _take_back(cluster, task, report.outcome.detail)
    else:
        conclude(cluster, task, report.outcome)


def _take_back(cluster: Cluster, task: Task, why: str) -> None:
    """An attempt that is known never to have begun."""
    outcome = Outcome(State.CANCELLED, cluster.now)
    if task.stop:
        conclude(cluster, task, outcome)
    else:
        lanes.pass_on(cluster, task, cluster.now)
        lifecycle.requeue(cluster, task, why, outcome, ran=False)


def give_up(cluster: Cluster, task: Task, detail: str) -> None:
    """The attempt is gone through no fault of its own."""
    outcome = Outcome(State.LOST, cluster.now, detail=detail)
    if task.spec.rerunnable and not task.stop:
        lanes.pass_on(cluster, task, cluster.now)
        lifecycle.requeue(cluster, task, detail, outcome)
    else:
        conclude(cluster, task, outcome)


def conclude(cluster: Cluster, task: Task, outcome: Outcome) -> None:
    """End a task whose attempt is over, or queue it again if it is to have another."""
    lanes.pass_on(cluster, task, outcome.at)
    spec, stop = task.spec, task.stop
    status = outcome.exit_code if outcome.state is State.FAILED else None
    if stop and stop.requeue:
        lifecycle.requeue(cluster, task, f"by {stop.by.name}", outcome)
    elif stop:
        # If it ended by itself before the node heard of the wish, that is what happened.
        if outcome.state in (State.CANCELLED, State.LOST, State.LAUNCH_FAILED):
            detail = f"was cancelled by {stop.by.name}"
            outcome = replace(outcome, state=State.CANCELLED, detail=detail)
        lifecycle.end(cluster, task, outcome)
    elif status in spec.requeue_on_exit:
        lifecycle.requeue(cluster, task, outcome.detail, outcome)
    elif status in spec.hold_on_exit:
        lifecycle.requeue(cluster, task, outcome.detail, outcome, hold="error")
    elif (
        outcome.state not in (State.COMPLETED, State.CANCELLED) and task.retries_used < spec.retries
    ):
        task.retries_used += 1
        grown, more = _grown(cluster, spec, outcome.state)
        why = f"{outcome.detail}; retry {task.retries_used} of {spec.retries}{more}"
        lifecycle.requeue(cluster, task, why, outcome, spec=grown)
    else:
        lifecycle.end(cluster, task, outcome)


def _grown(cluster: Cluster, spec: JobSpec, state: State) -> tuple[JobSpec, str]:
    """More of the limit that was hit, up to the most that could still run."""
    queue = cluster.site.queues[spec.queue]
    if state is State.OUT_OF_MEMORY:
        ceiling = memory_ceiling(cluster, spec, queue)
        memory = min(ceil(spec.memory * spec.retry_memory_factor), ceiling)
        if memory > spec.memory:
            return replace(spec, memory=memory), f" with {format_size(memory)} of memory"
    elif state is State.TIMEOUT:
        limit = min(
            ceil(spec.time_limit * spec.retry_time_factor), queue.max_time or bounds.SECONDS
        )
        if limit > spec.time_limit:
            return replace(spec, time_limit=limit), f" with a limit of {format_duration(limit)}"
    return spec, ""


def _rest(cluster: Cluster, name: str, fault: str) -> None:
    host = cluster.hosts[name]
    host.fault, host.rests_until = fault, cluster.now + REST_SECONDS
    cluster.resting.add(name)
    cluster.update_accepting(name)


def _end_steps_unknown_to_node(cluster: Cluster, task: Task, report: Report) -> None:
    known = {step.number for step in report.steps}
    for step in task.steps:
        if step.number not in known:
            outcome = Outcome(State.LOST, cluster.now, detail="never reached its node")
            lifecycle.end_step(cluster, task, replace(step, outcome=outcome))
