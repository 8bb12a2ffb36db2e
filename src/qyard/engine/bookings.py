"""What runs on some nodes, and what is planned there."""

import math
from collections.abc import Iterable, Sequence

from qyard.engine.cluster import Cluster
from qyard.model.bookings import Booking, NodeBookings
from qyard.model.task import Share, Task
from qyard.model.text import printable
from qyard.policy import forecast

PLANNED = "planned"


def on_nodes(
    cluster: Cluster, nodes: Sequence[str], most: int
) -> forecast.Sliced[list[NodeBookings]]:
    """For each node, the `most` widest jobs that run and the `most` next that are planned."""
    planned: dict[str, list[tuple[Task, Share, float]]] = {name: [] for name in nodes}
    for task, start, allocation in (yield from forecast.first_starts(cluster.scheduler)):
        for share in allocation:
            if share.node in planned:
                planned[share.node].append((task, share, start))
    found = []
    for name in nodes:
        host = cluster.hosts.get(name)
        running = _running(host.tasks.values() if host else (), name, cluster.now)
        ahead = _planned(planned[name])
        shown = sorted(running, key=lambda each: (-each.cpus, each.start))[:most] + ahead[:most]
        found.append(NodeBookings(_in_rows(shown), len(running) + len(ahead) - len(shown)))
        yield None
    return found


def _running(tasks: Iterable[Task], node: str, now: float) -> list[Booking]:
    by_job: dict[int, Booking] = {}
    for task in tasks:
        share = next((share for share in task.held if share.node == node), None)
        if share and not (task.is_internal or task.behind):
            left = max(task.spec.time_limit - task.elapsed(now), 0)
            end = now + left if task.spec.time_limit else None
            booking = _booking(task, share, task.state.value, task.started or now, end)
            _add(by_job, task.job, booking)
    return list(by_job.values())


def _planned(starts: list[tuple[Task, Share, float]]) -> list[Booking]:
    by_job: dict[int, Booking] = {}
    for task, share, start in sorted(starts, key=lambda each: each[2]):
        end = start + task.spec.time_limit if task.spec.time_limit else None
        _add(by_job, task.job, _booking(task, share, PLANNED, start, end))
    return list(by_job.values())


def _booking(task: Task, share: Share, state: str, start: float, end: float | None) -> Booking:
    return Booking(
        id=task.job_id(),
        name=printable(task.spec.name),
        user=task.owner.name,
        state=state,
        tasks=1,
        cpus=share.cpus,
        start=start,
        end=end,
    )


def _add(by_job: dict[int, Booking], job: int, booking: Booking) -> None:
    if (first := by_job.setdefault(job, booking)) is not booking:
        first.tasks += 1
        first.cpus += booking.cpus * (booking.start < (first.end or math.inf))
        first.start = min(first.start, booking.start)
        first.end = max(first.end, booking.end) if first.end and booking.end else None


def _in_rows(bookings: list[Booking]) -> list[Booking]:
    bookings.sort(key=lambda each: each.start)
    ends: list[float] = []
    for booking in bookings:
        # A second of slack, since a job is planned for the very moment that another ends.
        free = (row for row, end in enumerate(ends) if end <= booking.start + 1)
        booking.row = next(free, len(ends))
        ends[booking.row : booking.row + 1] = [booking.end or math.inf]
    return bookings
