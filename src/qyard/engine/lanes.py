"""Sending the brief tasks of an array ahead, so that a CPU does not wait for a commit after each.

A lane is one share of a node and the tasks that use it in turn. The first holds the share. The
others are launched like any task but are `behind`, and the agent starts each when the one
before it has ended. If that takes long after all, it hands them back unstarted.

A lane is refilled only while its array is first in line and far from every limit, so a job that
should go first waits for a few brief tasks at most.
"""

from operator import attrgetter

from qyard.engine import lifecycle
from qyard.engine.cluster import Cluster, Host
from qyard.model.task import State, Task
from qyard.policy.limits import amounts_of

DEPTH = 8


def fill(cluster: Cluster) -> None:
    first = cluster.scheduler.first() if cluster.brief_jobs else None
    row = first.task if first else None
    if row is None or row.job not in cluster.brief_jobs or not _may_go_ahead(cluster, row):
        return
    for host in cluster.hosts.values():
        for lane, tasks in _lanes(host, row).items() if host.capacity.accepting else ():
            leader = next((task for task in tasks if not task.behind), None)
            first_key = row.key - row.count + 1
            if leader is None or leader.spec != row.spec or first_key < max(t.key for t in tasks):
                continue
            if leader.stop or leader.delivery or leader.state is not State.RUNNING:
                continue
            # The last tasks are left for whichever CPU is free first.
            for _ in range(min(DEPTH + 1 - len(tasks), row.count - DEPTH)):
                lifecycle.start(cluster, row, leader.allocation, lane)


def _may_go_ahead(cluster: Cluster, row: Task) -> bool:
    spec, scheduler = row.spec, cluster.scheduler
    terms = scheduler.terms(row)
    queue = terms.queue
    capped = spec.throttle or spec.resources or (terms.rows and _is_near_a_limit(cluster, row))
    timed = queue.lease or scheduler.reservations or scheduler.calendar.restricts(queue)
    plain = not (spec.exclusive or spec.layout) and queue.preempt == "never"
    return queue.started and plain and not (capped or timed)


def _is_near_a_limit(cluster: Cluster, row: Task) -> bool:
    """Tasks that are behind are not counted, so each that is needs room for a full lane."""
    meters = cluster.scheduler.meters
    return any(
        meters.in_use(meter, cluster.now) + DEPTH * meters.taken.get(meter, 0) + amount > cap
        for meter, amount, cap in meters.demands(row, cluster.scheduler.terms(row), amounts_of(row))
    )


def _lanes(host: Host, row: Task) -> dict[int, list[Task]]:
    lanes: dict[int, list[Task]] = {}
    for task in host.tasks.values():
        # Only an agent that was sent a task knows its lane.
        if task.job == row.job and task.key not in host.adopted:
            lanes.setdefault(task.lane or task.key, []).append(task)
    return lanes


def pass_on(cluster: Cluster, task: Task, at: float) -> None:
    """Before a task leaves its node: the next of its lane takes over its share."""
    if not task.array or task.parts or task.behind or task.delivery:
        return
    lane = task.lane or task.key
    others = cluster.hosts[task.node].tasks.values()
    waiting = [other for other in others if other.lane == lane and other.behind]
    # Each is one task of the same array.
    if heir := min(waiting, key=attrgetter("position"), default=None):
        cluster.hand_over(task, heir)
        heir.started = max(at, heir.started or 0)
