"""Errands: rows that take no CPU, run on a named host, and count against no limit but their own."""

import hmac
from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from qyard.engine import lifecycle
from qyard.engine.cluster import Cluster
from qyard.model.errand import Errand
from qyard.model.events import Happening
from qyard.model.indices import Indices
from qyard.model.spec import JobSpec, Payload
from qyard.model.task import LIVE, SCHEDULER, Obstacle, Outcome, Share, State, Stop, Task, Waiting
from qyard.model.text import counted
from qyard.policy.errand_lines import PER_HOST

Answer = TypeVar("Answer")


def send(
    cluster: Cluster,
    parent: Task,
    host: str,
    queue: str,
    errand: Errand,
    *,
    name: bytes,
    time_limit: int = 0,
    after: float = 0,
    number: int = 0,
) -> Task:
    """Queue one for a task, whose owner, priority and payload it gets."""
    job = number or cluster.next_job
    if not number:
        cluster.next_job = cluster.changes.next_job = job + 1
    spec = JobSpec(
        name=name,
        directory=b"/",
        queue=queue,
        priority=parent.spec.priority,
        nodes=(host,),
        time_limit=time_limit,
        start_after=after,
        umask=parent.spec.umask,
    )
    task = Task(
        job=job,
        owner=parent.owner,
        spec=spec,
        payload=parent.payload,
        submitted=cluster.now,
        order=job,
        errand=replace(errand, parent=parent.job, parent_index=parent.indices.last),
    )
    cluster.save(task)
    cluster.enter(task)
    cluster.note(task, Happening.SUBMITTED, f"for job {parent.id} to queue {queue}")
    return task


def start(cluster: Cluster, row: Task, host: str, errand: Errand | None = None) -> None:
    """With an errand, for the first task of a pending row that a user submitted."""
    lifecycle.start(cluster, row, (Share(host, 0, 0),), errand=errand)


def recall(cluster: Cluster, task: Task, why: str = "was no longer needed") -> None:
    if not task.stop:
        cancel(cluster, task, Stop(SCHEDULER, why=why))


def cancel(cluster: Cluster, task: Task, stop: Stop) -> None:
    if task.state is State.PENDING:
        lifecycle.withdraw(cluster, task, stop)
    elif task.state in LIVE:
        task.stop = stop
        cluster.save(task)
        cluster.steer(task)


def parent(cluster: Cluster, task: Task, *, ended_too: bool = False) -> Task | None:
    """The row that it was made for, if that is live."""
    assert task.errand
    job, index = task.errand.made_for
    rows = cluster.live_rows(job, span := Indices(index, index))
    return next(iter(rows or (cluster.ended_rows(job, span) if ended_too else ())), None)


def of(cluster: Cluster, task: Task, *purposes: str) -> list[Task]:
    """The live ones that were made for a row."""
    made = cluster.errands_of.get((task.job, task.indices.last), {}).values()
    return [each for each in made if each.errand and each.errand.purpose in purposes]


def answer_in(outcome: Outcome, kind: type[Answer]) -> Answer | None:
    """An errand runs as its owner, who can make it write anything."""
    try:
        return msgspec.msgpack.decode(outcome.answer, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def key_of(cluster: Cluster, task: Task, payload: Payload) -> bytes:
    """A secret that only the clusters on a job's way and its owner learn."""
    return payload.key or hmac.digest(cluster.site.secret, b"%d" % task.job, "sha256")


def head(cluster: Cluster) -> str:
    """The host of the server, or the first of several; empty until its agent has joined."""
    if cluster.site.heads:
        return next(iter(cluster.site.heads))
    nodes = cluster.site.nodes
    return min((name for name in nodes if name not in cluster.site.members), default="")


def any_head(cluster: Cluster) -> str:
    """For work that each of them can do: the first that is up."""
    return next(filter(cluster.is_up, cluster.site.heads), head(cluster))


def advance(cluster: Cluster) -> Iterator[Task]:
    """Gives each that it has started."""
    for task in cluster.errands.due(partial(_is_ready, cluster)):
        if (host := task.spec.nodes[0]) in cluster.hosts:
            start(cluster, task, host)
            yield task
        else:
            detail = f"could not start: there is no host {host}"
            lifecycle.end(cluster, task, Outcome(State.LAUNCH_FAILED, cluster.now, detail=detail))


def _is_ready(cluster: Cluster, name: str) -> bool:
    """An errand for a host that is no more need not wait for its end."""
    host = cluster.hosts.get(name)
    return host is None or (host.connected and name not in cluster.resting)


def waiting_for(cluster: Cluster, task: Task) -> Waiting:
    host = task.spec.nodes[0]
    if not _is_ready(cluster, host):
        return Waiting(Obstacle.NO_NODE, f"waits for host {host}, which is down")
    queue = cluster.site.queues.get(task.spec.queue)
    if queue and 0 < queue.run_limit <= cluster.errands.in_queue[queue.name]:
        rule = f"queue {queue.name} runs at most {counted(queue.run_limit, 'job')}"
    else:
        rule = f"host {host} runs at most {PER_HOST} errands"
    return Waiting(Obstacle.RUN_LIMIT, f"waits because {rule} at once")
