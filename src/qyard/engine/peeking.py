"""Errands that let a job's owner read its output where it lies."""

import msgspec

from qyard.engine import delivery, errands
from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.actions import Peek
from qyard.model.delivery import Item, Leg
from qyard.model.errand import Errand
from qyard.model.errors import Cause, QyardError
from qyard.model.output import Output, output_of
from qyard.model.task import Task
from qyard.model.text import check_identifier


def peek(cluster: Cluster, task: Task, action: Peek) -> None:
    """Have the host that holds the output wait for a command that is to read it."""
    check_identifier("label", action.label)
    output = output_of(task, action.stream)
    if output is None or (task.guest and not output.spooled_on):
        raise QyardError(f"job {task.id} has no output on its node", Cause.WRONG_STATE)
    if task.away and output.spooled_on:
        message = f"its output is on {task.away.peer}; to fetch it: qyard deliver {task.id}"
        raise QyardError(f"job {task.id} has ended, and {message}", Cause.WRONG_STATE)
    host = _host_of(cluster, task, action, output)
    if not cluster.is_up(host):
        raise QyardError(f"the output of job {task.id} is on {host}, which is down", Cause.BUSY)
    if _readers(cluster, task.owner.uid) >= bounds.READERS_PER_USER:
        message = f"you are reading {bounds.READERS_PER_USER} logs on other hosts already"
        raise QyardError(message, Cause.BUSY)
    leg = Leg(action.label, tuple(Item(0, action.stream, path) for path in output.files))
    errand = Errand(delivery.PEEK, delivery.PEEK, request=msgspec.msgpack.encode(leg), urgent=True)
    # A network queue would have to be made for it, and an urgent errand heeds no queue anyway.
    queues = cluster.site.queues
    queue = task.spec.queue if task.spec.queue in queues else cluster.settings.default_queue
    name, number = f"peek {task.id}".encode(), _number(cluster)
    errands.send(cluster, task, host, queue, errand, name=name, number=number)
    if task.guest:
        delivery.call_for_a_command(cluster, task, action.label)


def _host_of(cluster: Cluster, task: Task, action: Peek, output: Output) -> str:
    if output.spooled_on:
        return output.spooled_on
    spec = task.spec
    kind = action.stream if spec.stderr else "stdout"
    far = delivery.find_far_host(cluster, task, spec.output_hosts.get(kind, "")) or task.submit_host
    if spec.output_modes.get(kind) == "direct" and not task.away:
        return task.node or far
    # Without a delivery both hosts are meant to see the file, but only the node is sure to.
    return far if task.delivery or task.away or not cluster.is_up(task.node) else task.node


def _readers(cluster: Cluster, uid: int) -> int:
    live = (each for made in cluster.errands_of.values() for each in made.values())
    return sum(each.owner.uid == uid and each.job >= bounds.READER_ID for each in live)


def _number(cluster: Cluster) -> int:
    """Apart from those of jobs, so that looking at a log skips no id. The clock is its counter."""
    number = bounds.READER_ID + int(cluster.now * 1000)
    while number in cluster.changes.tasks or cluster.archive.row_with_key(number):
        number += 1
    return number
