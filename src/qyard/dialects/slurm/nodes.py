"""Queues and nodes in Slurm's terms."""

from qyard.dialects.slurm import hardware
from qyard.dialects.slurm.notation import NULL
from qyard.formats import hostlist
from qyard.model.limits import CPUS, GPUS, MEMORY, NODES
from qyard.model.site import Queue
from qyard.wire.requests import NodeStatus, Status

SHORT_STATES = {
    "allocated": "alloc",
    "mixed": "mix",
    "drained": "drain",
    "draining": "drng",
    "reserved": "resv",
}
PREEMPT_MODES = {"never": "OFF", "suspend": "SUSPEND", "requeue": "REQUEUE"}


def nodes_of(queue: Queue, status: Status) -> list[NodeStatus]:
    return sorted(status.nodes_of(queue), key=lambda node: hostlist.natural_order(node.name))


def availability(queue: Queue) -> str:
    if queue.started:
        return "up" if queue.enabled else "drain"
    return "down" if queue.enabled else "inactive"


def base_state(node: NodeStatus) -> str:
    if node.agent_pid is None:
        return "down"
    if not node.used_cpus:
        return "idle"
    return "allocated" if node.used_cpus >= node.cpus else "mixed"


def state(node: NodeStatus) -> str:
    """A star marks a node that does not answer."""
    word = ("draining" if node.used_cpus else "drained") if node.drained else base_state(node)
    if word == "idle" and node.reserved:
        return "maint" if node.reserved == "maintenance" else "reserved"
    return word + "*" * (node.agent_pid is None)


def short_state(node: NodeStatus) -> str:
    word = state(node).rstrip("*")
    return state(node).replace(word, SHORT_STATES.get(word, word))


def flagged_state(node: NodeStatus) -> str:
    flags = {
        "drain": node.drained,
        "maintenance": node.reserved == "maintenance",
        "reserved": node.reserved,
        "not_responding": node.agent_pid is None,
    }
    return "+".join([base_state(node), *(flag for flag, holds in flags.items() if holds)])


def reason(node: NodeStatus) -> str:
    """Why it takes no jobs; empty if it does."""
    if node.drained:
        return node.note or "drained"
    return "Not responding" if node.agent_pid is None else ""


def features(node: NodeStatus) -> str:
    return ",".join(node.settings.features) or NULL


def gres(node: NodeStatus, *, used: bool = False) -> str:
    gpus = (gpu for gpu in node.gpus if not used or gpu.holders or gpu.foreign)
    return hardware.show_devices(gpu.device.type for gpu in gpus) or (
        "gpu:0" if node.gpus else NULL
    )


def capacity(status: Status) -> dict[str, float]:
    """The whole cluster's, by measure."""
    return {
        CPUS: sum(node.cpus for node in status.nodes),
        MEMORY: sum(node.memory for node in status.nodes),
        NODES: len(status.nodes),
        GPUS: sum(len(node.gpus) for node in status.nodes),
        **status.settings.resource,
    }
