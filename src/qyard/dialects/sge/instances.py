"""Queues on hosts, as qstat and qhost show them."""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct

from qyard.command.columns import Column, line
from qyard.dialects.sge.frontend import architecture, this_host
from qyard.dialects.sge.markup import branch, leaves
from qyard.dialects.sge.site import ENVIRONMENT_RESOURCE, Instance, Site, slots
from qyard.dialects.sge.values import format_time, scaled
from qyard.model.filters import Filter
from qyard.model.site import Queue
from qyard.model.task import ON_NODE, WHOLE_GPU
from qyard.wire.requests import NodeStatus

QUEUE_TYPE = "BIP"
SUSPENDED = "sge.suspended"
"""The label of a queue that `qmod -sq` stopped. It holds `d` while the queue is disabled too."""

HEADER = (
    "queuename                      qtype resv/used/tot. load_avg arch          states",
    "-" * 81,
)
_COLUMNS = (Column(30, cut=""), Column(5), Column(14), Column(8), Column(13), Column(suffix=""))
_SUMMARY_HEADER = (
    "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  ",
    "-" * 80,
)
_SUMMARY_COLUMNS = (Column(30, cut=""), Column(7, right=True), *[Column(6, right=True)] * 6)


def load(node: NodeStatus) -> float | None:
    """Nodes do not report their load, so it is known only of this host."""
    here = node.agent_pid is not None and node.name.partition(".")[0] == this_host()
    return os.getloadavg()[1] if here else None


def is_suspended(queue: Queue) -> bool:
    return not queue.started and SUSPENDED in queue.labels


def is_disabled(queue: Queue) -> bool:
    return not queue.started and queue.labels.get(SUSPENDED, b"d") == b"d"


class View(Struct):
    queue: Queue
    node: NodeStatus
    total: int
    used: int = 0

    @property
    def name(self) -> str:
        return f"{self.queue.name}@{self.node.name}"

    @property
    def available(self) -> int:
        free = min(self.total - self.used, self.node.cpus - self.node.used_cpus)
        return 0 if self.states else max(free, 0)

    @property
    def states(self) -> str:
        down = self.node.agent_pid is None
        disabled = is_disabled(self.queue) or self.node.drained
        alarm = down or self.node.overloaded
        return "a" * alarm + "d" * disabled + "s" * is_suspended(self.queue) + "u" * down

    def line(self) -> str:
        average = load(self.node)
        shown = "-NA-" if average is None else f"{average:.2f}"
        usage = f"0/{self.used}/{self.total}"
        return line(_COLUMNS, (self.name, QUEUE_TYPE, usage, shown, architecture(), self.states))

    def elements(self) -> list[str]:
        average = load(self.node)
        return [
            *leaves(name=self.name, qtype=QUEUE_TYPE, slots_used=self.used, slots_resv=0),
            *leaves(slots_total=self.total),
            *(() if average is None else leaves(load_avg=f"{average:.5f}")),
            *leaves(arch=architecture()),
            *(leaves(state=self.states) if self.states else ()),
        ]

    def resources(self, site: Site) -> dict[str, tuple[str, str]]:
        queue = self.queue
        return host_resources(self.node, site) | {
            "qname": ("qf", queue.name),
            "hostname": ("qf", self.node.name),
            "slots": ("qc", str(max(self.total - self.used, 0))),
            "seq_no": ("qf", str(-queue.priority)),
            "h_rt": ("qf", format_time(queue.max_time) if queue.max_time else "infinity"),
            "h_vmem": ("qf", scaled(queue.max_memory) if queue.max_memory else "infinity"),
        }


class Elsewhere(Struct):
    """A queue on a host of another cluster, of which only our jobs' slots are known."""

    name: str
    used: int

    def line(self) -> str:
        usage = f"0/{self.used}/{self.used}"
        return line(_COLUMNS, (self.name, QUEUE_TYPE, usage, "-NA-", "-NA-", ""))

    def elements(self) -> list[str]:
        return [
            *leaves(name=self.name, qtype=QUEUE_TYPE, slots_used=self.used, slots_resv=0),
            *leaves(slots_total=self.used, arch="-NA-"),
        ]


def host_resources(node: NodeStatus, site: Site) -> dict[str, tuple[str, str]]:
    """By name, where a value comes from, and the value."""
    free = site.status.free_resources
    found = {n: ("gc", str(free[n])) for n in free if not n.startswith(ENVIRONMENT_RESOURCE)}
    for name, counts in site.status.settings.node_resource.items():
        if node.name in counts:
            found[name] = "hf", str(counts[node.name])
        elif "*" in counts:
            del found[name]
    if (average := load(node)) is not None:
        found["load_avg"] = "hl", f"{average:f}"
    if node.gpus:
        parts = (
            WHOLE_GPU - sum(h.part for h in gpu.holders) for gpu in node.gpus if not gpu.foreign
        )
        found["gpu"] = "hc", f"{sum(parts) / WHOLE_GPU:g}"
        found["gpu_type"] = "hf", "|".join(dict.fromkeys(gpu.device.type for gpu in node.gpus))
    for name, _, value in (feature.partition("=") for feature in node.settings.features):
        found[name] = "hf", value or "TRUE"
    return found | {
        "arch": ("hl", architecture()),
        "num_proc": ("hl", str(node.cpus)),
        "mem_total": ("hl", scaled(node.memory)),
        "mem_free": ("hl", scaled(max(node.memory - node.used_memory, 0))),
        "mem_used": ("hl", scaled(node.used_memory)),
    }


def views(site: Site, instances: Sequence[Instance]) -> list[View]:
    found = {
        (queue.name, node.name): View(queue, node, slots(queue, node, site.status.settings))
        for queue, node in instances
    }
    for row in site.client.tasks(Filter(states=ON_NODE)):
        for share in row.held:
            if view := found.get((row.spec.queue, share.node)):
                view.used += share.cpus
    return list(found.values())


def summary(shown: Sequence[View], xml: bool) -> Iterator[str]:
    if not xml:
        yield from _SUMMARY_HEADER
    for name in sorted({view.queue.name for view in shown}):
        own = [view for view in shown if view.queue.name == name]
        loads = [a / (v.node.cpus or 1) for v in own if (a := load(v.node)) is not None]
        mean = sum(loads) / len(loads) if loads else None
        counts = {
            "used": sum(view.used for view in own),
            "resv": 0,
            "available": sum(view.available for view in own),
            "total": sum(view.total for view in own),
            "temp_disabled": 0,
            "manual_intervention": sum(view.total for view in own if view.states),
        }
        if xml:
            known = {} if mean is None else {"load": f"{mean:.5f}"}
            yield from branch("cluster_queue_summary", leaves(name=name, **known, **counts))
        else:
            cells = (name, "-NA-" if mean is None else f"{mean:.2f}", *map(str, counts.values()))
            yield line(_SUMMARY_COLUMNS, cells)
