"""A cluster at a glance, as `qyard top` and the dashboard show it."""

import time
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal, get_args

from msgspec import Struct

from qyard.client.api import Client
from qyard.client.cluster_json import queue_load
from qyard.formats import hostlist
from qyard.model.filters import Filter
from qyard.model.site import Queue
from qyard.model.task import LIVE, WHOLE_GPU
from qyard.model.text import printable
from qyard.wire.requests import GpuStatus, NodeStatus

Condition = Literal["full", "busy", "idle", "reserved", "maintenance", "drained", "down"]

_CONDITIONS: tuple[Condition, ...] = get_args(Condition)
_OUT_OF_SERVICE = ("down", "drained")
_MOST_ARRAYS = 6


class Amount(Struct):
    used: float
    total: int


class NodeLoad(Struct):
    name: str
    condition: Condition
    note: str
    jobs: int
    cpus: Amount
    memory: Amount
    gpus: Amount
    gpu_type: str


class Outage(Struct):
    """Nodes that are out of service for the same reason."""

    nodes: str
    count: int
    condition: Condition
    note: str


class QueueLoad(Struct):
    name: str
    condition: str
    """Why it takes or runs no jobs; else empty."""
    running: int
    pending: int


class ArrayProgress(Struct):
    id: str
    name: str
    tasks: dict[str, int]


class ReservedTime(Struct):
    name: str
    start: float
    end: float
    nodes: str
    """Empty for all."""
    holders: str
    note: str


class Overview(Struct, kw_only=True):
    cluster: str
    warnings: list[str]
    cpus: Amount
    """Like the next two, of the nodes that are not down."""
    memory: Amount
    gpus: Amount
    tasks: dict[str, int]
    """Those that have not ended, by state."""
    conditions: dict[str, int]
    nodes: list[NodeLoad]
    outages: list[Outage]
    queues: list[QueueLoad]
    arrays: list[ArrayProgress]
    """The oldest few that have not ended."""
    reservations: list[ReservedTime]


def overview(client: Client) -> Overview:
    status, counts = client.status(), client.counts(Filter(states=LIVE))
    nodes = list(map(node_load, status.nodes))
    present = [node for node in nodes if node.condition != "down"]
    tasks, conditions = Counter[str](), Counter(node.condition for node in nodes)
    for count in counts:
        tasks[count.state.value] += count.tasks
    arrays = client.job_page(Filter(states=LIVE, arrays=True), limit=_MOST_ARRAYS).jobs
    return Overview(
        cluster=status.settings.cluster_name,
        warnings=[printable(text) for text in (status.problem, *status.warnings) if text],
        cpus=_total(present, "cpus"),
        memory=_total(present, "memory"),
        gpus=_total(present, "gpus"),
        tasks=dict(tasks),
        conditions={each: conditions[each] for each in _CONDITIONS if conditions[each]},
        nodes=nodes,
        outages=_outages(nodes),
        queues=[
            QueueLoad(queue.name, _closure(queue), *queue_load(queue, counts))
            for queue in status.job_queues
        ],
        arrays=[
            ArrayProgress(
                job.id, printable(job.task.spec.name), {s.value: n for s, n in job.counts.items()}
            )
            for job in arrays
        ],
        reservations=[
            ReservedTime(
                *(each.name, each.start, each.end, hostlist.compress(each.nodes)),
                *(printable(", ".join(each.users + each.accounts)), printable(each.note)),
            )
            for each in status.reservations
            if each.end > time.time()
        ],
    )


def node_load(node: NodeStatus) -> NodeLoad:
    return NodeLoad(
        name=node.name,
        condition=condition_of(node),
        note=printable(node.note),
        jobs=node.tasks,
        cpus=Amount(node.used_cpus, node.cpus),
        memory=Amount(node.used_memory, node.memory),
        gpus=Amount(sum(map(_taken, node.gpus)) / WHOLE_GPU, len(node.gpus)),
        gpu_type=printable(", ".join(dict.fromkeys(gpu.device.type for gpu in node.gpus))),
    )


def condition_of(node: NodeStatus) -> Condition:
    if node.state != "up":
        return "down" if node.state == "down" else "drained"
    if node.reserved:
        return "maintenance" if node.reserved == "maintenance" else "reserved"
    return "full" if node.used_cpus >= node.cpus else "busy" if node.tasks else "idle"


def _taken(gpu: GpuStatus) -> int:
    return WHOLE_GPU if gpu.foreign else min(sum(each.part for each in gpu.holders), WHOLE_GPU)


def _total(nodes: list[NodeLoad], measure: str) -> Amount:
    amounts: list[Amount] = list(map(attrgetter(measure), nodes))
    return Amount(round(sum(each.used for each in amounts), 3), sum(each.total for each in amounts))


def _closure(queue: Queue) -> str:
    return ", ".join(["disabled"] * (not queue.enabled) + ["stopped"] * (not queue.started))


def _outages(nodes: Iterable[NodeLoad]) -> list[Outage]:
    groups: dict[tuple[Condition, str], list[str]] = {}
    for node in nodes:
        if node.condition in _OUT_OF_SERVICE:
            groups.setdefault((node.condition, node.note), []).append(node.name)
    return [
        Outage(hostlist.compress(names), len(names), condition, note)
        for (condition, note), names in sorted(groups.items())
    ]
