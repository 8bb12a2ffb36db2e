"""The moves between states: start, end, and back to the queue."""

from copy import copy

from msgspec.structs import replace

from qyard.engine import parcels
from qyard.engine.cluster import Cluster
from qyard.model.errand import Errand
from qyard.model.events import Happening
from qyard.model.spec import Hold, JobSpec
from qyard.model.task import Ending, Outcome, Part, Share, State, Step, Stop, Task, Usage, severity
from qyard.model.text import counted

_UNUSED = Usage()


def start(
    cluster: Cluster,
    row: Task,
    allocation: tuple[Share, ...],
    lane: int = 0,
    errand: Errand | None = None,
) -> None:
    """Start the first task of a pending row."""
    task = cluster.split(row, 1, line_up=False)
    with cluster.changing(task):
        task.state = State.RUNNING
        task.attempt += 1
        task.errand = errand or task.errand
        task.allocation, task.lane, task.behind = allocation, lane, bool(lane)
        if len(task.allocation) > 1:
            task.state, task.parts = State.STARTING, (Part(),) * len(task.allocation)
        task.started = cluster.now
        task.lease = cluster.site.queues[task.spec.queue].lease if task.spec.rerunnable else 0
        task.lenient = cluster.settings.cplant_grace is not None and not (lane or task.errand)
        task.awaits_dependencies = task.restored = False
        task.delivery = parcels.plan(cluster, task)
    cluster.unmet.pop(task.key, None)
    cluster.scheduler.take_readings(task)
    others = f" and {counted(len(allocation) - 1, 'other node')}" if len(allocation) > 1 else ""
    cpus = "" if task.errand else f" with {counted(task.cpus, 'CPU')}"
    cluster.note(task, Happening.STARTED, f"on {task.node}{others}{cpus}")
    cluster.effects.launches.append(task)
    cluster.moved.append(task)


def end(cluster: Cluster, task: Task, outcome: Outcome) -> None:
    _close_attempt(cluster, task, outcome)
    with cluster.changing(task):
        task.state, task.lent, task.restored = outcome.state, False, False
        task.outcome, task.parts, task.ending = outcome, (), None
    if task.started is not None and task.spec.time_limit and not (task.errand or task.away):
        cluster.scheduler.predictor.learn(task, task.elapsed(outcome.at))
    cluster.note(task, Happening.ENDED, outcome.detail or "completed")
    cluster.moved.append(task)


def withdraw(cluster: Cluster, task: Task, stop: Stop) -> None:
    """End a pending row at somebody's wish."""
    task.stop = stop
    end(cluster, task, Outcome(State.CANCELLED, cluster.now, detail=stop.detail))


def exit_node(cluster: Cluster, task: Task, ending: Ending) -> None:
    """Give back all that it holds, or come back from the end, while its files are delivered."""
    _close_attempt(cluster, task, ending.outcome)
    with cluster.changing(task):
        task.state, task.lent, task.outcome = State.EXITING, False, None
        task.parts, task.ending = (), ending
    how = "to deliver what was kept" if ending.fate == "restore" else ending.outcome.detail
    cluster.note(task, Happening.EXITING, how or "completed")


def requeue(
    cluster: Cluster,
    task: Task,
    why: str,
    outcome: Outcome,
    *,
    ran: bool = True,
    spec: JobSpec | None = None,
    hold: Hold | None = None,
) -> None:
    """Put a task that has just left its node, or that has ended, back in the queue."""
    _close_attempt(cluster, task, outcome)
    with cluster.changing(task):
        if ran and task.started is not None:
            cluster.changes.earlier_runs.append(copy(task))
            cluster.changes.earlier_runs[-1].outcome = outcome
            task.restarts += 1
        task.state, task.lent = State.PENDING, False
        task.spec = spec or task.spec
        task.errand = task.errand if task.is_internal else None
        task.allocation, task.parts, task.ending = (), (), None
        if task.away:  # Its nodes and paths are not this cluster's. The history keeps them.
            task.delivery = None
        task.started = task.outcome = task.stop = task.away = None
        task.suspended_seconds = task.pid = 0
        task.usage = Usage()
        if hold and hold not in task.holds:
            task.holds += (hold,)
        if task.restored and not task.is_internal and "system" not in task.holds:
            task.holds += ("system",)
    cluster.note(task, Happening.REQUEUED, why)


def end_place(
    cluster: Cluster, task: Task, step: Step, node: str, outcome: Outcome, usage: Usage = _UNUSED
) -> None:
    """If the step still runs on this node. It ends with its last place, as the worst of them."""
    running = [place for place in step.places if place.outcome is None]
    if running and all(place.node != node for place in running):
        return
    places = tuple(replace(p, outcome=outcome) if p.node == node else p for p in step.places)
    step = replace(step, places=places, usage=step.usage + usage)
    if len(running) > 1:
        task.steps = tuple(step if each.number == step.number else each for each in task.steps)
        cluster.save(task)
    else:
        worst = max((p.outcome for p in places if p.outcome), key=severity, default=outcome)
        _end_step(cluster, task, replace(step, outcome=replace(worst, at=outcome.at)))


def _end_step(cluster: Cluster, task: Task, step: Step) -> None:
    task.steps = tuple(other for other in task.steps if other.number != step.number)
    cluster.changes.steps.append(step)
    cluster.save(task)


def stop_suspension_clock(task: Task, now: float) -> None:
    if task.suspended_at is not None:
        task.suspended_seconds += max(now - task.suspended_at, 0)
        task.suspended_at = None


def _close_attempt(cluster: Cluster, task: Task, outcome: Outcome) -> None:
    stop_suspension_clock(task, outcome.at)
    for step in task.steps:
        cut_short = Outcome(State.CANCELLED, outcome.at, detail="ended with its job")
        _end_step(cluster, task, replace(step, outcome=cut_short))
