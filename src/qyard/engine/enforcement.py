"""What the scheduler does to running tasks: making way, and ending those that outstay a limit."""

import math

from qyard.engine import lifecycle
from qyard.engine.cluster import Cluster
from qyard.engine.limit_words import describe_cap
from qyard.model.events import Happening
from qyard.model.task import SCHEDULER, State, Stop, Task
from qyard.model.units import format_duration

_BUDGET_SECONDS = 1


def make_way(cluster: Cluster, task: Task, for_row: Task) -> None:
    why = f"was preempted by job {for_row.job}"
    if cluster.site.queues[task.spec.queue].preempt == "requeue":
        _stop(cluster, task, Stop(SCHEDULER, requeue=True, why=why))
        return
    with cluster.changing(task):
        task.state, task.suspended_at, task.lent = State.SUSPENDED, cluster.now, True
    cluster.note(task, Happening.SUSPENDED, why)
    cluster.steer(task)


def take_back(cluster: Cluster, task: Task) -> None:
    with cluster.changing(task):
        task.state, task.lent = State.RUNNING, False
        lifecycle.stop_suspension_clock(task, cluster.now)
    cluster.note(task, Happening.RESUMED, "now that its CPUs are free")
    cluster.steer(task)


def _stop(cluster: Cluster, task: Task, stop: Stop) -> None:
    if not task.stop:
        task.stop = stop
        cluster.save(task)
        cluster.note(task, Happening.CANCELLING, stop.why)
        cluster.steer(task)


def _time_out(cluster: Cluster, task: Task, why: str) -> None:
    _stop(cluster, task, Stop(SCHEDULER, why=why, state=State.TIMEOUT))


def close_reservations(cluster: Cluster) -> float:
    """Like the next two, returns when it has work again."""
    reservations = cluster.site.reservations
    if over := [name for name, each in reservations.items() if each.end <= cluster.now]:
        for name in over:
            del reservations[name]
        cluster.site_changed()
    if cluster.reservations_seen - reservations.keys():
        for task in list(cluster.all_live_rows()):
            is_passing = task.away or cluster.site.queues[task.spec.queue].kind == "pipe"
            if (name := task.spec.reservation) and name not in reservations and not is_passing:
                _lose_reservation(cluster, task, name)
    cluster.reservations_seen = set(reservations)
    return min((each.end for each in reservations.values()), default=math.inf)


def _lose_reservation(cluster: Cluster, task: Task, name: str) -> None:
    if task.state is not State.PENDING:
        _time_out(cluster, task, f"was stopped at the end of reservation {name}")
    elif "user" not in task.holds:
        with cluster.changing(task):
            task.holds += ("user",)
        cluster.note(task, Happening.HELD, f"because reservation {name} is over")


def end_overtime(cluster: Cluster) -> float:
    """Under `cplant_grace`, a job past its limit and the grace runs on until another needs room."""
    grace, due = cluster.settings.cplant_grace, math.inf
    if grace is not None and grace < 0:
        return due
    needed = grace is None or bool(cluster.scheduler.waiting_for_room())
    for task in cluster.lenient.values():
        limit = task.spec.time_limit
        if not limit or task.state is not State.RUNNING:
            continue
        if (left := limit + (grace or 0) - task.elapsed(cluster.now)) > 0:
            due = min(due, cluster.now + max(left, 0.001))
        elif needed:
            why = f"was stopped past its time limit of {format_duration(limit)}"
            _time_out(cluster, task, why + ", since other jobs wait" * (grace is not None))
    return due


def end_overspending(cluster: Cluster) -> float:
    """A budget of usage that runs out ends the jobs that draw on it."""
    scheduler, now = cluster.scheduler, cluster.now
    meters = scheduler.meters
    if not meters.budgets:
        return math.inf
    if 0 <= now - cluster.budgets_seen_at < _BUDGET_SECONDS:
        return cluster.budgets_seen_at + _BUDGET_SECONDS
    cluster.budgets_seen_at = now
    left = {meter: meters.seconds_left(meter, now) for meter in list(meters.budgets)}
    if spent := {meter for meter, seconds in left.items() if seconds <= 0}:
        for holding in scheduler.holdings.by_key.values():
            for meter, _, cap in holding.demands:
                if meter in spent and cap != math.inf:
                    why = f"was stopped because {describe_cap(meter, cap)}"
                    _time_out(cluster, holding.task, why)
    soonest = min((seconds for seconds in left.values() if seconds > 0), default=math.inf)
    return now + max(soonest, _BUDGET_SECONDS)
