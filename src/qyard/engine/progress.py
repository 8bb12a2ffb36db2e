"""Moving the cluster on after anything has happened."""

import math
from collections.abc import Callable

from qyard.engine import (
    attempts,
    delivery,
    dependencies,
    device_jobs,
    enforcement,
    errands,
    guests,
    lanes,
    lifecycle,
    overflow,
    pulling,
    routing,
    transfers,
)
from qyard.engine.cluster import Cluster
from qyard.model.task import Task
from qyard.policy.turn import MakeWay, Start

PASS_BUDGET = 2000
"""Starts and moves in one pass, which bounds how long the server is deaf."""

_AFTER_ERRAND: dict[str, Callable[[Cluster, Task], None]] = {
    **delivery.AFTER,
    **overflow.AFTER,
}
"""By its purpose."""


def advance(cluster: Cluster) -> None:
    """Fire the timers that are due, settle dependencies, and start what can start."""
    while cluster.timers and cluster.timers[0][0] <= cluster.now:
        cluster.put_in_line(cluster.timers.pop(0)[2])
    for name in [
        name for name in cluster.resting if cluster.hosts[name].rests_until <= cluster.now
    ]:
        cluster.resting.remove(name)
        cluster.update_accepting(name)
    due = math.inf
    if cluster.site.reservations or cluster.reservations_seen:
        due = enforcement.close_reservations(cluster)
    cluster.traffic.begin_pass()
    while True:
        dependencies.settle(cluster)
        follow_policy(cluster)
        lanes.fill(cluster)
        if routing.advance(cluster):
            continue
        if cluster.site.devices:
            device_jobs.advance(cluster)
        if cluster.errands:
            for task in errands.advance(cluster):
                if task.errand and task.errand.purpose == delivery.DISPATCH:
                    delivery.dispatch_started(cluster, task)
        if cluster.errands_ended or cluster.calling or cluster.exited:
            _follow_errands(cluster)
            continue
        if cluster.site.slurms and overflow.advance(cluster):
            continue
        if not (cluster.watchers and any(task.job in cluster.watchers for task in cluster.moved)):
            cluster.moved.clear()
            break
    if cluster.lenient:
        due = min(due, enforcement.end_overtime(cluster))
    cluster.enforcement_due = min(due, enforcement.end_overspending(cluster))
    if cluster.site.peers or cluster.traffic.guests:
        pulling.ask(cluster)
        pulling.serve(cluster)
        transfers.tell_wishes(cluster)
        guests.report(cluster)


def _follow_errands(cluster: Cluster) -> None:
    while cluster.errands_ended:
        task = cluster.errands_ended.popleft()
        if task.errand and (follow := _AFTER_ERRAND.get(task.errand.purpose)):
            follow(cluster, task)
    while cluster.exited:
        attempts.meet_fate(cluster, cluster.exited.popleft())
    while cluster.calling:
        delivery.follow_calls(cluster, *cluster.calling.popleft())


def follow_policy(cluster: Cluster) -> None:
    for proposal in cluster.scheduler.proposals(PASS_BUDGET):
        if isinstance(proposal, Start):
            lifecycle.start(cluster, *proposal)
        elif isinstance(proposal, MakeWay):
            enforcement.make_way(cluster, *proposal)
        else:
            enforcement.take_back(cluster, proposal.task)


def next_advance(cluster: Cluster) -> float | None:
    """When `advance` has work again, if nothing else happens."""
    due = min(cluster.scheduler.next_due, cluster.enforcement_due, routing.next_due(cluster))
    for name in cluster.resting:
        due = min(due, cluster.hosts[name].rests_until)
    if cluster.timers:
        due = min(due, cluster.timers[0][0])
    return None if due == math.inf else due
