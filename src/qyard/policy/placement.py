"""Which node a task goes to."""

from collections.abc import Iterable

from msgspec import Struct

from qyard.model.site import Queue
from qyard.model.spec import JobSpec
from qyard.model.task import Share


class Capacity(Struct):
    """What a node has, and how much of it is given out."""

    name: str
    cpus: int
    memory: int
    accepting: bool = False
    used_cpus: int = 0
    used_memory: int = 0
    exclusive: bool = False

    @property
    def free_cpus(self) -> int:
        return 0 if self.exclusive else max(self.cpus - self.used_cpus, 0)

    @property
    def free_memory(self) -> int:
        return max(self.memory - self.used_memory, 0)


def is_allowed(node: Capacity, spec: JobSpec, queue: Queue) -> bool:
    return (
        (not queue.nodes or node.name in queue.nodes)
        and (not spec.nodes or node.name in spec.nodes)
        and node.name not in spec.excluded_nodes
    )


def large_enough(nodes: Iterable[Capacity], spec: JobSpec, queue: Queue) -> list[Capacity]:
    """The nodes that could run it if they were empty."""
    return [
        node
        for node in nodes
        if spec.cpus <= node.cpus and spec.memory <= node.memory and is_allowed(node, spec, queue)
    ]


def place(nodes: Iterable[Capacity], spec: JobSpec) -> Share | None:
    """The fullest node with room, which keeps the emptier ones for wide jobs."""
    roomy = [
        node
        for node in nodes
        if spec.cpus <= node.free_cpus
        and spec.memory <= node.free_memory
        and not (spec.exclusive and node.used_cpus)
    ]
    if not roomy:
        return None
    best = min(roomy, key=lambda node: node.free_cpus)
    return Share(best.name, best.cpus if spec.exclusive else spec.cpus, spec.memory)
