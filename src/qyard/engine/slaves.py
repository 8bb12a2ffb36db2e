"""Master and slave queues: a job's first part runs in the one, and its other parts in the other."""

from collections.abc import Mapping

from msgspec.structs import replace

from qyard.model.errors import Cause, QyardError
from qyard.model.sets import Sets, expanded
from qyard.model.site import Queue
from qyard.model.spec import Layout
from qyard.model.text import unknown


def divided(layout: Layout, queue: Queue, queues: Mapping[str, Queue], groups: Sets) -> Layout:
    """With each chunk kept to its queue's nodes; or freed again, in a queue that is no master."""
    first, *rest = layout.chunks
    if (slave := queues.get(queue.slave_queue)) is None:
        return replace(layout, chunks=tuple(replace(each, among=()) for each in layout.chunks))
    if first.count > 1:
        rest.insert(0, replace(first, count=first.count - 1))
    if rest and not slave.enabled:
        message = f"the slave queue {slave.name} is disabled and takes no new jobs"
        raise QyardError(message, Cause.QUEUE_DISABLED)

    def nodes(of: Queue) -> tuple[str, ...]:
        return tuple(sorted(expanded(of.nodes, groups))) or of.nodes

    others = (replace(each, among=nodes(slave)) for each in rest)
    return replace(layout, chunks=(replace(first, count=1, among=nodes(queue)), *others))


def check_queue(queue: Queue, queues: Mapping[str, Queue]) -> None:
    if (queue.slave or queue.slave_queue) and queue.kind != "batch":
        raise QyardError("only a batch queue can be a master or a slave")
    if not queue.slave:
        check_unused(queue.name, queues)
    if name := queue.slave_queue:
        if name not in queues:
            raise unknown("queue", name, queues, Cause.UNKNOWN_QUEUE)
        if queue.slave or not queues[name].slave:
            raise QyardError(f"{name} must be a slave queue, and {queue.name} must not")
        check_unused(name, {key: each for key, each in queues.items() if key != queue.name})


def check_unused(name: str, queues: Mapping[str, Queue]) -> None:
    for master in queues.values():
        if master.slave_queue == name:
            raise QyardError(f"{name} is the slave queue of {master.name}", Cause.BUSY)
