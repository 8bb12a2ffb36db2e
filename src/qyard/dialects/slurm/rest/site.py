"""Nodes, partitions, reservations, licenses and statistics, as slurmctld describes them."""

import math
import time
from typing import Any, NamedTuple

from msgspec import Struct

from qyard.dialects.slurm import hardware, nodes, scontrol_site
from qyard.dialects.slurm.notation import NULL, mebibytes, size
from qyard.dialects.slurm.rest.exchange import Exchange
from qyard.dialects.slurm.rest.records import Number, Record, minutes
from qyard.formats import hostlist
from qyard.model import settings
from qyard.model.errors import QyardError
from qyard.model.events import Happening
from qyard.model.site import Queue, Reservation
from qyard.model.task import ON_NODE, UNSUCCESSFUL, State
from qyard.wire.measures import Measures
from qyard.wire.requests import NodeStatus, Status


def _tres(cpus: int, memory: int, gpus: int) -> str:
    return f"cpu={cpus},mem={size(memory)}{hardware.show_tres(gpus)}" if cpus else ""


def _gres(node: NodeStatus, *, used: bool) -> str:
    return nodes.gres(node, used=used).replace(NULL, "")


def _used(node: NodeStatus) -> str:
    return _tres(node.used_cpus, node.used_memory, sum(bool(gpu.holders) for gpu in node.gpus))


class _Node(NamedTuple):
    own: NodeStatus
    queues: list[str]


NODE: Record[_Node] = Record(
    "node",
    *((name, str, lambda it: it.own.name) for name in ("name", "hostname", "address")),
    ("state", list[str], lambda it: nodes.flagged_state(it.own).upper().split("+")),
    ("reason", str, lambda it: nodes.reason(it.own)),
    ("partitions", list[str], lambda it: it.queues),
    *((name, int, lambda it: it.own.cpus) for name in ("cpus", "effective_cpus", "sockets")),
    *((name, int, lambda it: 1) for name in ("boards", "cores", "threads", "weight")),
    ("alloc_cpus", int, lambda it: it.own.used_cpus),
    ("alloc_idle_cpus", int, lambda it: max(it.own.cpus - it.own.used_cpus, 0)),
    ("real_memory", int, lambda it: mebibytes(it.own.memory)),
    ("alloc_memory", int, lambda it: mebibytes(it.own.used_memory)),
    ("free_mem", Number, lambda it: mebibytes(max(it.own.memory - it.own.used_memory, 0))),
    ("features", list[str], lambda it: it.own.settings.features),
    ("active_features", list[str], lambda it: it.own.settings.features),
    ("gres", str, lambda it: _gres(it.own, used=False)),
    ("gres_used", str, lambda it: _gres(it.own, used=True)),
    ("tres", str, lambda it: _tres(it.own.cpus, it.own.memory, len(it.own.gpus))),
    ("tres_used", str, lambda it: _used(it.own)),
)


class _Partition(NamedTuple):
    queue: Queue
    members: list[NodeStatus]
    cluster: str

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.members)

    @property
    def tres(self) -> str:
        gpus = sum(len(node.gpus) for node in self.members)
        return _tres(self.cpus, sum(node.memory for node in self.members), gpus)


PARTITION: Record[_Partition] = Record(
    "partition",
    ("name", str, lambda it: it.queue.name),
    ("cluster", str, lambda it: it.cluster),
    ("partition/state", list[str], lambda it: [nodes.availability(it.queue).upper()]),
    ("nodes/configured", str, lambda it: hostlist.compress(node.name for node in it.members)),
    ("nodes/total", int, lambda it: len(it.members)),
    ("cpus/total", int, lambda it: it.cpus),
    ("tres/configured", str, lambda it: it.tres),
    ("groups/allowed", str, lambda it: ",".join(it.queue.groups)),
    ("qos/assigned", str, lambda it: it.queue.qos),
    ("priority/tier", int, lambda it: it.queue.priority + 1),
    ("priority/job_factor", int, lambda it: 1),
    ("defaults/time", Number, lambda it: math.ceil(it.queue.default_time / 60) or None),
    ("defaults/partition_memory_per_node", Number, lambda it: mebibytes(it.queue.default_memory)),
    ("maximums/time", Number, lambda it: minutes(it.queue.max_time)),
    ("maximums/nodes", Number, lambda it: it.queue.max_nodes or math.inf),
    ("maximums/cpus_per_node", Number, lambda it: it.queue.slots.get("*", math.inf)),
    ("maximums/partition_memory_per_node", Number, lambda it: mebibytes(it.queue.max_memory)),
    ("minimums/nodes", int, lambda it: 0),
)


class _Reserved(NamedTuple):
    own: Reservation
    members: list[NodeStatus]

    @property
    def flags(self) -> list[str]:
        return ["MAINT"] * self.own.is_maintenance + [
            "SPEC_NODES" if self.own.nodes else "ALL_NODES"
        ]


RESERVATION: Record[_Reserved] = Record(
    "reservation",
    ("name", str, lambda it: it.own.name),
    ("start_time", Number, lambda it: it.own.start),
    ("end_time", Number, lambda it: it.own.end),
    ("node_list", str, lambda it: hostlist.compress(node.name for node in it.members)),
    ("node_count", int, lambda it: len(it.members)),
    ("core_count", int, lambda it: sum(node.cpus for node in it.members)),
    ("users", str, lambda it: ",".join(it.own.users)),
    ("accounts", str, lambda it: ",".join(it.own.accounts)),
    ("flags", list[str], lambda it: it.flags),
)

LICENSE: Record[tuple[str, int, int]] = Record(
    "license",
    ("LicenseName", str, lambda it: it[0]),
    ("Total", int, lambda it: it[1]),
    ("Used", int, lambda it: it[1] - it[2]),
    ("Free", int, lambda it: it[2]),
    ("Remote", bool, lambda it: False),
    ("Reserved", int, lambda it: 0),
)


def all_nodes(status: Status) -> list[dict[str, Any]]:
    names = [node.name for node in status.nodes]
    members = {
        queue.name: set(settings.nodes_of(queue, status.settings, names))
        for queue in status.job_queues
        if queue.kind == "batch"
    }
    return [
        NODE(_Node(node, [queue for queue, own in members.items() if node.name in own]))
        for node in sorted(status.nodes, key=lambda node: hostlist.natural_order(node.name))
    ]


def partitions(status: Status) -> list[dict[str, Any]]:
    cluster = status.settings.cluster_name
    return [PARTITION(_Partition(q, nodes.nodes_of(q, status), cluster)) for q in status.job_queues]


def reservations(status: Status) -> list[dict[str, Any]]:
    return [
        RESERVATION(_Reserved(each, [n for n in status.nodes if each.holds(n.name, each.start)]))
        for each in status.reservations
    ]


def licenses(status: Status) -> list[dict[str, Any]]:
    totals = status.settings.resource.items()
    return [LICENSE((name, total, status.free_resources[name])) for name, total in totals]


class NodeUpdate(Struct, forbid_unknown_fields=True):
    state: list[str] | str | None = None
    reason: str | None = None
    features: list[str] | str | None = None
    gres: str | None = None


def update_node(exchange: Exchange, name: str, given: NodeUpdate) -> None:
    keys = {"State": given.state, "Reason": given.reason}
    keys |= {"Features": given.features, "Gres": given.gres}
    texts = {k: ",".join(v) if isinstance(v, list) else v for k, v in keys.items() if v is not None}
    if not texts:
        raise QyardError("nothing to change: give state, reason, features or gres")
    scontrol_site.update_nodes(name, texts, exchange)


class Ping(Struct, omit_defaults=True):
    hostname: str
    latency: int
    responding: bool | None = None
    primary: bool | None = None
    status: str | None = None
    pinged: str | None = None
    mode: str | None = None


def ping(exchange: Exchange, *, database: bool) -> Ping:
    """The one record whose fields differ between the versions."""
    began, version = time.monotonic(), exchange.version
    found = Ping(exchange.client.measures().host, 0)
    found.latency = int((time.monotonic() - began) * 1e6)
    if database or version >= "v0.0.42":
        found.responding = found.primary = True
    if version >= "v0.0.45":
        found.status = "No error"
    elif not database:
        found.pinged, found.mode = "UP", "primary"
    return found


class _Figures(NamedTuple):
    measures: Measures

    def happened(self, what: Happening) -> int:
        return sum(each.tasks for each in self.measures.events if each.happening is what)

    def ended(self, states: set[State]) -> int:
        return sum(each.tasks for each in self.measures.events if each.outcome in states)

    def now(self, states: frozenset[State]) -> int:
        return sum(each.tasks for each in self.measures.live if each.state in states)


_PENDING = frozenset({State.PENDING})

STATISTICS: Record[_Figures] = Record(
    "statistics",
    *((name, Number, lambda it: time.time()) for name in ("req_time", "job_states_ts")),
    ("req_time_start", Number, lambda it: it.measures.since),
    ("jobs_submitted", int, lambda it: it.happened(Happening.SUBMITTED)),
    ("jobs_started", int, lambda it: it.happened(Happening.STARTED)),
    ("jobs_completed", int, lambda it: it.ended({State.COMPLETED})),
    ("jobs_canceled", int, lambda it: it.ended({State.CANCELLED})),
    ("jobs_failed", int, lambda it: it.ended(set(UNSUCCESSFUL) - {State.CANCELLED})),
    ("jobs_pending", int, lambda it: it.now(_PENDING)),
    ("jobs_running", int, lambda it: it.now(ON_NODE)),
    ("schedule_queue_length", int, lambda it: it.now(_PENDING)),
    ("schedule_cycle_total", int, lambda it: it.measures.passes.count),
    ("schedule_cycle_sum", int, lambda it: it.measures.passes.sum * 1e6),
    ("schedule_cycle_mean", int, lambda it: it.measures.passes.mean * 1e6),
)


def statistics(exchange: Exchange) -> dict[str, Any]:
    return STATISTICS(_Figures(exchange.client.measures()))
