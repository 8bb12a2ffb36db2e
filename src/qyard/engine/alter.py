"""Changing what a job asks for, and moving it to another queue."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from qyard.engine import dependencies, parcels
from qyard.engine.admission import admitted, aimed, check_enabled
from qyard.engine.cluster import Cluster
from qyard.engine.edits import edited
from qyard.engine.entitlement import check_room_in_queue, check_room_to_move
from qyard.engine.fitting import check_request
from qyard.model.actions import Alter
from qyard.model.ceilings import TAPE, TAPES
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Happening
from qyard.model.spec import JobSpec
from qyard.model.task import Owner, State, Task
from qyard.model.validation import check_rows, check_spec

_FIXED = frozenset(
    {"attached", "command", "warnings", "stage_in", "stage_out", "destination", "data"}
)
_WHILE_RUNNING = frozenset(
    {
        "name",
        "labels",
        "account",
        "qos",
        "priority",
        "throttle",
        "time_limit",
        "cpu_time_limit",
        "rerunnable",
        "retries",
        "retry_memory_factor",
        "retry_time_factor",
        "mail_events",
        "mail_to",
    }
)
_NEEDS_FIT = frozenset(
    {
        *("queue", "cpus", "memory", "time_limit", "resources", "nodes", "excluded_nodes"),
        *("exclusive", "layout", "gpus", "gpu_type", "features", "account", "qos", "reservation"),
        *("limits", "process_limits", "cpu_time_limit", "nice", "form"),
    }
)


def alter(cluster: Cluster, by: Owner, action: Alter, rows: list[Task]) -> None:
    """Changes all the rows or none. Running tasks of an array skip what they cannot take."""
    if fixed := action.changes.keys() & _FIXED:
        raise QyardError(f"the {min(fixed)} of a job cannot be changed")
    too_late = action.changes.keys() - _WHILE_RUNNING
    if too_late and all(task.state is not State.PENDING for task in rows):
        raise QyardError(
            f"job {rows[0].id} has started: its {min(too_late).replace('_', ' ')} can no "
            "longer be changed",
            Cause.WRONG_STATE,
        )
    in_time = {field: value for field, value in action.changes.items() if field not in too_late}
    check_rows(len(rows), edited(rows[-1].spec, action.changes))
    wishes = ((task, action.changes if task.state is State.PENDING else in_time) for task in rows)
    edits = [(task, wish.keys(), _altered(cluster, task, wish)) for task, wish in wishes if wish]
    check_room_in_queue(cluster, ((t.owner, t.spec, spec, t.count) for t, _, spec in edits))
    check_room_to_move(cluster, ((t, spec) for t, _, spec in edits if t.state is not State.PENDING))
    for task, fields, spec in edits:
        was = task.spec
        with cluster.changing(task):
            task.spec = spec
            if "queue" in fields:
                task.hops = ()
            if fields & {"dependencies", "any_dependency"}:
                task.awaits_dependencies = bool(spec.dependencies)
        cluster.unmet.pop(task.key, None)
        if task.awaits_dependencies:
            cluster.unmet[task.key] = set(spec.dependencies)
            cluster.unwatched.append(task)
        moved = f" from {was.queue} to {spec.queue}" if spec.queue != was.queue else ""
        changed = (field + moved * (field == "queue") for field in fields)
        cluster.note(task, Happening.ALTERED, f"by {by.name}: {', '.join(changed)}")
        if task.state is not State.PENDING:
            cluster.steer(task)


def _altered(cluster: Cluster, task: Task, changes: Mapping[str, Any]) -> JobSpec:
    spec = edited(task.spec, changes)
    if TAPES in task.spec.limits and TAPES not in spec.limits:
        spec = edited(spec, {"resources": {TAPE: None}})
    check_spec(spec)
    check_request(spec)
    if spec.layout and "cpus" in changes and "layout" not in changes:
        raise QyardError(f"job {task.id} may span nodes: change its layout, not just its CPUs")
    if "output_hosts" in changes and not task.guest:
        spec = parcels.checked(cluster, spec, task.submit_host)
    if "dependencies" in changes:
        checked = dependencies.checked(cluster, spec.dependencies, task.array is not None)
        dependencies.check_counterparts(cluster, checked, [task.indices])
        dependencies.check_no_cycle(cluster, task.job, checked)
        spec = replace(spec, dependencies=checked)
    if not changes.keys() & _NEEDS_FIT:
        return spec
    queue = cluster.site.queues[task.spec.queue]
    if "queue" in changes:
        queue, spec = aimed(cluster, spec)
    if queue.name != task.spec.queue:
        check_enabled(queue)
    fitted = admitted(cluster, spec, queue, task.owner)
    if task.state is State.PENDING:
        return fitted
    taken = ("time_limit", "cpu_time_limit", "account", "qos")
    return replace(spec, **{field: getattr(fitted, field) for field in taken})
