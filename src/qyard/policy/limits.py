"""Limits on what may run at once. Every kind is a row of the same shape."""

from collections.abc import Mapping

from qyard.model.site import Queue
from qyard.model.task import Obstacle, Task

Meter = tuple[Obstacle, str | int, int]
"""What is counted: a measure, the queue, job or resource that it is counted in, and a uid or 0."""

Demand = tuple[Meter, int, int | None]
"""A meter, how much of it a task takes, and its cap if it has one."""


def cpu_meter(queue: str) -> Meter:
    """A queue's run limit in CPUs, which no uid can be taken for."""
    return Obstacle.RUN_LIMIT, queue, -1


def demands(task: Task, queue: Queue, resources: Mapping[str, int]) -> list[Demand]:
    """Meters without a cap are listed too, so that a cap set later finds them counted."""
    spec = task.spec
    rows: list[Demand] = [
        ((Obstacle.RUN_LIMIT, queue.name, 0), 1, queue.run_limit or None),
        (cpu_meter(queue.name), task.cpus, queue.cpu_limit or None),
        ((Obstacle.USER_RUN_LIMIT, queue.name, task.owner.uid), 1, queue.user_run_limit or None),
    ]
    if task.array:
        rows.append(((Obstacle.THROTTLE, task.job, 0), 1, spec.throttle or None))
    for name, count in spec.resources.items():
        rows.append(((Obstacle.COUNTED_RESOURCE, name, 0), count, resources.get(name, 0)))
    return rows
