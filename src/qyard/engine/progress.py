"""Moving the cluster on after anything has happened."""

from qyard.engine import dependencies, lanes, lifecycle
from qyard.engine.cluster import Cluster

PASS_BUDGET = 2000
"""Starts and moves in one pass, which bounds how long the server is deaf."""


def advance(cluster: Cluster) -> None:
    """Fire the timers that are due, settle dependencies, and start what can start."""
    while cluster.timers and cluster.timers[0][0] <= cluster.now:
        cluster.backlog.add(cluster.timers.pop(0)[2])
    for name in [
        name for name in cluster.resting if cluster.hosts[name].rests_until <= cluster.now
    ]:
        cluster.resting.remove(name)
        cluster.update_accepting(name)
    while True:
        dependencies.settle(cluster)
        for task, share in cluster.backlog.placements(PASS_BUDGET):
            lifecycle.start(cluster, task, share)
        lanes.fill(cluster)
        if not any(task.job in cluster.watchers for task in cluster.moved):
            cluster.moved.clear()
            return


def next_advance(cluster: Cluster) -> float | None:
    """When `advance` has work again, if nothing else happens."""
    if cluster.backlog.unfinished:
        return cluster.now
    times = [cluster.hosts[name].rests_until for name in cluster.resting]
    if cluster.timers:
        times.append(cluster.timers[0][0])
    return min(times, default=None)
