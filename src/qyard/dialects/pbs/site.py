"""The server, its queues and its nodes as PBS's attributes, with the jobs that they hold."""

import time
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from qyard.command.context import Context
from qyard.dialects.pbs import frame, labels
from qyard.dialects.pbs.ids import Server
from qyard.dialects.pbs.listing import letter, shown_for
from qyard.dialects.pbs.render import Attributes, Scalar
from qyard.formats.accounting_fields import clock, job_id, size
from qyard.model.ceilings import CEILINGS, TIME
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.site import Queue
from qyard.model.task import LIVE, ON_NODE, Task
from qyard.model.text import quoted
from qyard.wire.requests import NodeStatus

STATE_NAMES = {
    "T": "Transit",
    "Q": "Queued",
    "H": "Held",
    "W": "Waiting",
    "R": "Running",
    "E": "Exiting",
}
QUEUE_CEILINGS = {
    "cput": CEILINGS["cpu_time"],
    "pcput": CEILINGS["process_cpu_time"],
    "pvmem": CEILINGS["process_memory"],
    "file": CEILINGS["process_file_size"],
}


class Site:
    def __init__(self, server: Server, context: Context) -> None:
        self.server, self.status = server, server.status
        self.torque, self.version = frame.is_torque(context), frame.version(context)
        self._client = context.client

    @cached_property
    def _live(self) -> list[Task]:
        return list(self._client.tasks(Filter(states=LIVE)))

    @cached_property
    def _on_nodes(self) -> dict[str, list[tuple[Task, int]]]:
        found: dict[str, list[tuple[Task, int]]] = {}
        for task in self._client.tasks(Filter(states=ON_NODE)):
            for share in task.held:
                found.setdefault(share.node, []).append((task, share.cpus))
        return found

    def queue(self, name: str) -> Queue:
        for queue in self.status.queues:
            if queue.name == name:
                return queue
        raise QyardError(f"there is no queue {quoted(name)}", Cause.UNKNOWN_QUEUE)

    def node(self, name: str) -> NodeStatus:
        for node in self.status.nodes:
            if node.name == name:
                return node
        raise QyardError(f"there is no node {quoted(name)}", Cause.UNKNOWN_NODE)

    def tasks_on(self, node: NodeStatus) -> list[tuple[Task, int]]:
        """With the CPUs that each has there."""
        return self._on_nodes.get(node.name, [])

    def counts(self, queue: str = "") -> Counter[str]:
        """Tasks by the letters of `STATE_NAMES`."""
        counts: Counter[str] = Counter()
        now = time.time()
        for task in self._live:
            if queue in ("", task.spec.queue):
                counts[letter(task, now).replace("S", "R")] += task.count
        return counts

    def _load(self, queue: str = "") -> Attributes:
        counts = self.counts(queue)
        states = " ".join(f"{name}:{counts[state]}" for state, name in STATE_NAMES.items())
        last = "Complete" if self.torque else "Begun"
        return {"total_jobs": counts.total(), "state_count": f"{states} {last}:0 "}

    def _assigned(self, queue: str = "") -> dict[str, Scalar]:
        tasks = [t for t in self._live if t.state in ON_NODE and queue in ("", t.spec.queue)]
        shares = [share for task in tasks for share in task.held]
        counted: Counter[str] = Counter()
        for task in tasks:
            counted.update(task.spec.resources)
        return {
            "mem": _kilobytes(sum(share.memory for share in shares)),
            "ncpus": sum(share.cpus for share in shares),
            "nodect": len(shares),
            **counted,
        }

    def queue_settings(self, queue: Queue) -> Attributes:
        """What `qmgr` can set."""
        return {
            "queue_type": "Route" if queue.kind == "pipe" else "Execution",
            "Priority": queue.priority or None,
            "max_running": queue.run_limit or None,
            "resources_max": {
                **_amounts(queue.max_memory, queue.max_cpus, queue.max_time),
                **({"nodect": queue.max_nodes} if queue.max_nodes else {}),
                **_ceilings(queue.max_limits),
                **queue.max_resources,
            },
            "resources_default": {
                **_amounts(queue.default_memory, queue.default_cpus, queue.default_time),
                **_ceilings(queue.default_limits),
                **queue.default_resources,
            },
            "resources_available": _amounts(0, queue.cpu_limit, 0),
            "acl_users": ",".join(queue.users) or None,
            "acl_user_enable": "True" if queue.users else None,
            "acl_groups": ",".join(queue.groups) or None,
            "acl_group_enable": "True" if queue.groups else None,
            "max_user_run": queue.user_run_limit or None,
            "from_route_only": "True" if queue.pipe_only else None,
            **(_routing(queue) if queue.kind == "pipe" else {}),
            "comment": queue.labels.get("comment"),
            "enabled": str(queue.enabled),
            "started": str(queue.started),
        }

    def queue_attributes(self, queue: Queue) -> Attributes:
        settings = dict(self.queue_settings(queue))
        first = {name: settings.pop(name) for name in ("queue_type", "Priority")}
        last = {name: settings.pop(name) for name in ("enabled", "started")}
        assigned = {"resources_assigned": self._assigned(queue.name)}
        return {**first, **self._load(queue.name), **settings, **assigned, **last}

    def server_settings(self) -> Attributes:
        settings = self.status.settings
        is_placed = any(each.key == "placement" for each in self.status.assignments)
        packs = {"pack": "True", "least_loaded": "False"}.get(settings.placement)
        common: Attributes = {
            "scheduling": "True",
            "managers": _users(settings.managers),
            "operators": _users(settings.operators),
            "submit_hosts": ",".join(settings.submit_hosts) or None,
            "default_queue": settings.default_queue,
            "query_other_jobs": "True",
            "resources_available": settings.resource,
            "node_pack": packs if is_placed else None,
            "comment": settings.label.get(labels.COMMENT),
        }
        if self.torque:
            return {**common, "keep_completed": shown_for(settings, labels.KEEP_COMPLETED)}
        duration = clock(shown_for(settings, labels.HISTORY_DURATION))
        return {**common, "job_history_enable": "True", "job_history_duration": duration}

    def server_attributes(self) -> Attributes:
        settings = self.server_settings()
        return {
            "server_state": "Active",
            "server_host": self.status.host,
            **self._load(),
            **settings,
            "acl_host_enable": "True" if settings["submit_hosts"] else None,
            "acl_hosts": settings["submit_hosts"],
            "resources_assigned": self._assigned(),
            "pbs_version": self.version,
        }

    def node_state(self, node: NodeStatus) -> str:
        states = ["down"] * (node.agent_pid is None) + ["offline"] * node.drained
        if any(task.spec.exclusive for task, _ in self.tasks_on(node)):
            states.append("job-exclusive")
        elif node.used_cpus >= node.cpus:
            states.append("job-exclusive" if self.torque else "job-busy")
        return ",".join(states) or "free"

    def node_attributes(self, node: NodeStatus) -> Attributes:
        slots, first = [], 0
        for task, cpus in self.tasks_on(node):
            name, last = job_id(task, task.indices), first + cpus - 1
            if self.torque:
                slots.append(f"{first}-{last}/{name}" if cpus > 1 else f"{first}/{name}")
            else:
                slots += (f"{name}/{slot}" for slot in range(first, last + 1))
            first += cpus
        if self.torque:
            status = f"opsys=linux,ncpus={node.cpus},physmem={_kilobytes(node.memory)}"
            return {
                "state": self.node_state(node),
                "np": node.cpus,
                "properties": ",".join(node.settings.features) or None,
                "ntype": "cluster",
                "jobs": ",".join(slots) or None,
                "status": status if node.agent_pid else None,
                "note": node.note or None,
                "gpus": len(node.gpus) or None,
            }
        return {
            "Mom": node.name,
            "pbs_version": self.version,
            "ntype": "PBS",
            "state": self.node_state(node),
            "pcpus": node.cpus,
            "jobs": slots or None,
            "resources_available": {
                "arch": "linux",
                "host": node.name,
                "mem": _kilobytes(node.memory),
                "ncpus": node.cpus,
                **gpus_and_features(node),
                "vnode": node.name,
            },
            "resources_assigned": {
                "mem": _kilobytes(node.used_memory),
                "ncpus": node.used_cpus,
                **({"ngpus": used_gpus(node)} if node.gpus else {}),
            },
            "comment": node.note or None,
            "sharing": "default_shared",
        }


def gpus_and_features(node: NodeStatus) -> dict[str, Scalar]:
    """As `resources_available`."""
    found: dict[str, Scalar] = {"ngpus": len(node.gpus)} if node.gpus else {}
    if types := dict.fromkeys(gpu.device.type for gpu in node.gpus if gpu.device.type != "gpu"):
        found["gpu_type"] = ",".join(types)
    named = (feature.partition("=") for feature in node.settings.features)
    return found | {name: value or "True" for name, _, value in named}


def used_gpus(node: NodeStatus) -> int:
    return sum(bool(gpu.holders or gpu.foreign) for gpu in node.gpus)


def _routing(queue: Queue) -> Attributes:
    return {
        "route_destinations": ",".join(queue.destinations) or None,
        "route_waiting_jobs": None if queue.stay_wait else "True",
        "route_retry_time": queue.retry_wait or None,
        "route_lifetime": queue.retry_time or None,
    }


def _kilobytes(count: int) -> str:
    return f"{count // 1024}kb"


def _users(names: Iterable[str]) -> str | None:
    return ",".join(name if "@" in name else f"{name}@*" for name in names) or None


def _ceilings(limits: dict[str, int]) -> dict[str, Scalar]:
    return {
        resource: (clock if ceiling.unit is TIME else size)(limits[ceiling.name])
        for resource, ceiling in QUEUE_CEILINGS.items()
        if ceiling.name in limits
    }


def _amounts(memory: int, cpus: int, seconds: int) -> dict[str, Scalar]:
    shown: dict[str, Scalar] = {
        "mem": memory and size(memory),
        "ncpus": cpus,
        "walltime": seconds and clock(seconds),
    }
    return {name: value for name, value in shown.items() if value}
