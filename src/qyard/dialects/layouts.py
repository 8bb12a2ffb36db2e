"""From the pieces that a dialect asks for to the fields of a spec."""

from collections.abc import Iterable
from typing import Any

from qyard.model.site import Queue
from qyard.model.spec import Features, JobSpec, Layout
from qyard.wire.requests import NodeStatus, Status


def spec_fields(
    layout: Layout, memory: int = 0, gpus: float = 0, features: Features = ()
) -> dict[str, Any]:
    """The other arguments hold for each node. What can only lie on one node gets no layout."""
    chunks = layout.chunks
    cpus = sum(chunk.count * chunk.cpus for chunk in chunks)
    named = {*layout.required_nodes, *(chunk.node for chunk in chunks if chunk.node)}
    alone = layout.most_nodes == 1 or sum(chunk.count for chunk in chunks) == 1
    if not alone or len(named) > 1:
        return {
            "layout": layout,
            "cpus": cpus,
            "memory": memory,
            "gpus": gpus,
            "features": features,
        }
    features += tuple(choice for chunk in chunks for choice in chunk.features)
    return {
        "layout": None,
        "cpus": cpus,
        "memory": memory + sum(chunk.count * chunk.memory for chunk in chunks),
        "gpus": gpus + sum(chunk.count * chunk.gpus for chunk in chunks),
        "features": tuple(dict.fromkeys(features)),
    } | ({"nodes": tuple(named)} if named else {})


def all_of(features: Iterable[str]) -> Features:
    return tuple((name,) for name in dict.fromkeys(features))


def open_nodes(status: Status, spec: JobSpec) -> list[NodeStatus]:
    """Those on which the job could begin a part now, by which a range of sizes is settled."""
    name = spec.queue or status.settings.default_queue
    queue = next((queue for queue in status.queues if queue.name == name), Queue(name))
    return [
        node
        for node in status.nodes_of(queue)
        if node.state == "up"
        and (node.name in spec.nodes or not spec.nodes)
        and node.name not in spec.excluded_nodes
        and all(set(choice) & set(node.settings.features) for choice in spec.features)
        and node.memory - node.used_memory >= spec.memory
        and sum(not (gpu.holders or gpu.foreign) for gpu in node.gpus) >= spec.gpus
        and not (spec.exclusive and node.used_cpus)
    ]
