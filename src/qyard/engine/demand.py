"""Demand delivery: whether a queue would start a job at once."""

from qyard.engine.cluster import Cluster
from qyard.model.errors import Cause, QyardError
from qyard.model.task import Obstacle, Task
from qyard.policy.placement import place


def has_room(cluster: Cluster, task: Task) -> bool:
    """For a row as it would be in its new queue, where it does not go past those that wait.

    What holds back this job alone is a refusal for now, so that others need not wait behind it.
    """
    scheduler, traffic, now = cluster.scheduler, cluster.traffic, cluster.now
    spec, queue = task.spec, cluster.site.queues[task.spec.queue]
    if not queue.started or any(peer in traffic.linked for peer, _ in traffic.arriving):
        return False
    if queue.kind != "batch":
        return next(scheduler.side_lines.rows(queue), None) is None
    if spec.start_after > now or scheduler.opens_at(task) > now:
        raise QyardError("the job may not start there yet", Cause.BUSY)
    if any(line.want[0] == queue.name for line in scheduler.backlog.waking):
        return False
    if any(scheduler.free(name) < count for name, count in _counted(cluster, task)):
        return False
    nodes = [cluster.capacities[name] for name in scheduler.reach.usable(task)]
    allocation = place(scheduler.reach.unreserved(nodes, task, now), spec)
    if not allocation:
        return False
    blocker = scheduler.meters.blocker(task, scheduler.terms(task), allocation, None, now)
    if blocker and blocker.meter.obstacle is not Obstacle.RUN_LIMIT:
        raise QyardError("a limit of its user or account would keep the job waiting", Cause.BUSY)
    return not blocker


def _counted(cluster: Cluster, task: Task) -> list[tuple[str, int]]:
    """A resource that a command counts is read only for jobs that are in the queue."""
    read = cluster.settings.server_dyn_res
    return [(name, count) for name, count in task.spec.resources.items() if name not in read]
