"""What nodes tell of running attempts, and what becomes of a task when its attempt is over."""

from collections.abc import Sequence
from math import ceil

from msgspec.structs import replace

from qyard.engine import delivery, device_jobs, lanes, lifecycle, parts, restoration
from qyard.engine.cluster import Cluster
from qyard.engine.fitting import memory_ceiling
from qyard.model import bounds
from qyard.model.reports import Acknowledge, Disown, Report, Steer
from qyard.model.site import Machine, Node
from qyard.model.spec import JobSpec
from qyard.model.task import Ending, Outcome, State, Task
from qyard.model.units import format_duration, format_size

REST_SECONDS = 2


def node_connected(cluster: Cluster, machine: Machine, reports: Sequence[Report]) -> None:
    """Reconcile: the reports cover every attempt of which the node has a record."""
    name = machine.name
    before = cluster.site.nodes.get(name)
    if name in cluster.capacities and not machine.compute:
        for task in [task for task in cluster.hosts[name].tasks.values() if not task.errand]:
            give_up(cluster, task, name, f"was given up when host {name} ceased to run jobs")
    if before is None or before.machine != machine:
        cluster.site.nodes[name] = replace(before, machine=machine) if before else Node(machine)
        cluster.node_changed(name)
    records_kept = before is not None and before.machine.incarnation == machine.incarnation
    host = cluster.hosts[name]
    host.connected, host.adopted, host.disowned = True, set(host.tasks), set()
    cluster.update_accepting(name)

    # After the store was replaced, no new job may be mistaken for one that the node still has.
    keys = (report.attempt[0] for report in reports if report.attempt[0] < bounds.READER_ID)
    if (highest := max(keys, default=0)) >= cluster.next_job:
        cluster.next_job = cluster.changes.next_job = highest + 1

    known = {report.attempt: report for report in reports}
    unreported = [task for task in host.tasks.values() if task.attempt_id not in known]
    for report in reports:
        reported(cluster, name, report)
    for task in list(host.tasks.values()):
        if task.attempt_id in known:
            _end_steps_unknown_to_node(cluster, task, name, known[task.attempt_id])
            cluster.effects.orders.append((name, Steer(task.attempt_id, task)))
    for task in unreported:
        if task.restored:
            leave(cluster, task, name, restoration.vanished(cluster, task, name))
        elif not records_kept or (task.parts and parts.on(task, name).ready):
            give_up(cluster, task, name, f"was interrupted by a restart of node {name}")
        elif task.stop or task.lane or task.ending:
            outcome = Outcome(State.CANCELLED, cluster.now, detail="was sent ahead and never began")
            leave(cluster, task, name, Ending(outcome, "take_back"))
        else:
            # A node records an attempt before it starts it, so this one never began.
            _end_steps_unknown_to_node(cluster, task, name, Report(task.attempt_id))
            cluster.effects.launches.append(task)
    restoration.note_forgotten(cluster, name, reports)


def node_disconnected(cluster: Cluster, name: str) -> None:
    if name in cluster.hosts:
        cluster.hosts[name].connected = False
        cluster.update_accepting(name)


def reported(cluster: Cluster, node: str, report: Report) -> None:
    key, attempt = report.attempt
    task = cluster.hosts[node].tasks.get(key) if node in cluster.hosts else None
    orders = cluster.effects.orders
    if task is None or task.attempt != attempt:
        # Nodes repeat themselves until acknowledged, so stale reports are normal.
        order = Acknowledge(report.attempt) if report.outcome else Disown(report.attempt)
        orders.append((node, order))
        if (host := cluster.hosts.get(node)) and (host.disowned or not report.outcome):
            (host.disowned.discard if report.outcome else host.disowned.add)(report.attempt)
            host.fault = host.fault if report.outcome else "was given up and has yet to end"
            cluster.update_accepting(node)
        return
    if node == task.node:
        task.pid, task.detached = report.pid or task.pid, report.detached
    if task.parts:
        parts.heard(cluster, task, node, report)
    else:
        task.usage, task.restored = report.usage, False
    cluster.save(task)
    ended_steps = {step.number: step for step in report.steps if step.outcome}
    for step in task.steps:
        if (ended := ended_steps.get(step.number)) and ended.outcome:
            lifecycle.end_place(cluster, task, step, node, ended.outcome, ended.usage)
    if report.outcome is None:
        if ended_steps:
            orders.append((node, Acknowledge(report.attempt, tuple(ended_steps))))
        return

    orders.append((node, Acknowledge(report.attempt)))
    if report.stuck or report.fault:
        note = f"job {task.id}: {report.fault or 'its processes cannot be killed'}"
        cluster.site.nodes[node] = replace(cluster.site.nodes[node], drained=True, note=note)
        cluster.node_changed(node)
    if task.array:
        (cluster.brief_jobs.add if report.brief else cluster.brief_jobs.discard)(task.job)
    if report.handed_back:
        leave(cluster, task, node, Ending(report.outcome, "take_back"))
    elif report.interrupted:
        give_up(cluster, task, node, report.outcome.detail)
    elif report.unstarted and not task.stop:
        _rest(cluster, node, report.outcome.detail)
        leave(cluster, task, node, Ending(report.outcome, "take_back"))
    else:
        leave(cluster, task, node, Ending(report.outcome))


def give_up(cluster: Cluster, task: Task, node: str, detail: str) -> None:
    """What it had on this node is known to be gone, through no fault of its own."""
    leave(cluster, task, node, Ending(Outcome(State.LOST, cluster.now, detail=detail), "give_up"))


def leave(cluster: Cluster, task: Task, node: str, ending: Ending) -> None:
    """A task is done with a node. Once it is done with all, it meets its fate."""
    last = parts.end(cluster, task, node, ending) if task.parts else ending
    if last and not (task.delivery and delivery.begin(cluster, task, last)):
        _FATES[last.fate](cluster, task, last.outcome)


def meet_fate(cluster: Cluster, task: Task) -> None:
    """For an exiting task whose files have been dealt with."""
    assert task.ending
    _FATES[task.ending.fate](cluster, task, task.ending.outcome)


def _restore(cluster: Cluster, task: Task, outcome: Outcome) -> None:
    """It had ended before, and was only exiting once more."""
    if task.stop and task.stop.requeue and not task.guest:
        lifecycle.requeue(cluster, task, f"by {task.stop.by.name}", outcome)
        return
    with cluster.changing(task):
        task.state, task.outcome, task.ending = outcome.state, outcome, None
    cluster.moved.append(task)


def _take_back(cluster: Cluster, task: Task, told: Outcome) -> None:
    """An attempt that is known never to have begun."""
    outcome = Outcome(State.CANCELLED, cluster.now)
    if task.stop:
        conclude(cluster, task, outcome)
    else:
        lanes.pass_on(cluster, task, cluster.now)
        lifecycle.requeue(cluster, task, told.detail, outcome, ran=False)


def _abandon(cluster: Cluster, task: Task, outcome: Outcome) -> None:
    """A part may still run on a silent node, so there must be no other attempt."""
    if task.stop and not task.stop.requeue:
        outcome = task.stop.applied_to(outcome)
    elif outcome.state is State.CANCELLED:
        outcome = replace(outcome, state=State.LOST, detail="was lost with one of its nodes")
    lifecycle.end(cluster, task, outcome)


def _give_up(cluster: Cluster, task: Task, outcome: Outcome) -> None:
    if task.spec.rerunnable and not task.stop:
        lanes.pass_on(cluster, task, cluster.now)
        lifecycle.requeue(cluster, task, outcome.detail, outcome)
    else:
        conclude(cluster, task, outcome)


def conclude(cluster: Cluster, task: Task, outcome: Outcome) -> None:
    """End a task whose attempt is over, or queue it again if it is to have another."""
    if not task.away:
        lanes.pass_on(cluster, task, outcome.at)
    if task.device:
        if (judged := device_jobs.judged(cluster, task, outcome)) is None:
            return
        outcome = judged
    spec, stop = task.spec, task.stop
    status = outcome.exit_code if outcome.state is State.FAILED else None
    outcome = stop.applied_to(outcome) if stop else outcome
    if stop and stop.requeue:
        lifecycle.requeue(cluster, task, stop.why or f"by {stop.by.name}", outcome)
    elif stop and stop.state is State.CANCELLED:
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


_FATES = {
    "conclude": conclude,
    "take_back": _take_back,
    "give_up": _give_up,
    "abandon": _abandon,
    "restore": _restore,
}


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


def _end_steps_unknown_to_node(cluster: Cluster, task: Task, node: str, report: Report) -> None:
    known = {step.number for step in report.steps}
    for step in task.steps:
        if step.number not in known:
            outcome = Outcome(State.LOST, cluster.now, detail="never reached its node")
            lifecycle.end_place(cluster, task, step, node, outcome)
