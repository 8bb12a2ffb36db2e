"""The JSON of nodes, queues and reservations, for the commands and the REST API alike."""

import os
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from qyard.model.filters import Count
from qyard.model.site import Queue, Reservation
from qyard.model.task import LIVE, ON_NODE, WHOLE_GPU, State
from qyard.wire.requests import GpuStatus, NodeStatus, Status

QUEUE_LIMITS = (
    *("run_limit", "user_run_limit", "cpu_limit", "default_cpus", "max_cpus", "max_nodes"),
    *("default_memory", "max_memory", "default_time", "max_time", "retry_wait", "retry_time"),
)
"""The fields in which zero stands for none."""


def node_json(node: NodeStatus) -> dict[str, object]:
    fields = asdict(node) | {"gpus": list(map(_gpu_json, node.gpus))}
    del fields["settings"]
    return {"name": node.name, "state": node.state, "features": node.settings.features} | fields


def _gpu_json(gpu: GpuStatus) -> dict[str, object]:
    return {
        "id": gpu.device.id,
        "type": gpu.device.type,
        "memory": gpu.device.memory or None,
        "busy_outside": gpu.foreign,
        "holders": [asdict(each) | {"part": each.part / WHOLE_GPU} for each in gpu.holders],
    }


def queue_load(queue: Queue, counts: Sequence[Count]) -> tuple[int, int]:
    own = [count for count in counts if count.queue == queue.name]
    running = sum(count.tasks for count in own if count.state in ON_NODE)
    return running, sum(count.tasks for count in own if count.state is State.PENDING)


def queue_json(queue: Queue, status: Status, counts: Sequence[Count]) -> dict[str, Any]:
    running, pending = queue_load(queue, counts)
    return asdict(queue) | {
        **{field: getattr(queue, field) or None for field in QUEUE_LIMITS},
        "labels": {name: os.fsdecode(value) for name, value in queue.labels.items()},
        "default": queue.name == status.settings.default_queue,
        "running": running,
        "pending": pending,
    }


def reservation_json(reservation: Reservation) -> dict[str, Any]:
    active = reservation.start <= time.time()
    return asdict(reservation) | {"maintenance": reservation.is_maintenance, "active": active}


def status_json(status: Status, counts: Sequence[Count], home: str) -> dict[str, Any]:
    """`counts` are of the live tasks."""
    server = {"pid": status.pid, "version": status.version, "host": status.host}
    totals, free = status.settings.resource, status.free_resources
    live = (state for state in State if state in LIVE)
    return {
        "name": status.settings.cluster_name,
        "home": home,
        "server": server | {"started": status.started, "problem": status.problem or None},
        "epoch": status.epoch,
        "heads": [asdict(each.head) | {"state": each.state} for each in status.heads],
        "warnings": status.warnings,
        "nodes": list(map(node_json, status.nodes)),
        "queues": [queue_json(queue, status, counts) for queue in status.queues],
        "reservations": list(map(reservation_json, status.reservations)),
        "resources": {name: {"total": totals[name], "free": free[name]} for name in totals},
        "tasks": {s.value: sum(c.tasks for c in counts if c.state is s) for s in live},
    }
