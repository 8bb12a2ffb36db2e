"""Making, changing and deleting reservations. `policy` honours them, and `progress` ends them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from qyard.engine import controls
from qyard.engine.cluster import Cluster
from qyard.engine.edits import edited
from qyard.model import account_tree, bounds
from qyard.model.actions import Cancel
from qyard.model.errors import Cause, QyardError
from qyard.model.setting_values import parse_names
from qyard.model.site import Reservation
from qyard.model.task import Owner, Task
from qyard.model.text import check_identifier, counted, printable, unknown
from qyard.model.validation import check_length, check_range

_LATE_SECONDS = 600
"""A start that is no further in the past than this means now."""


def create(cluster: Cluster, by: Owner, wanted: Reservation, node_count: int) -> Reservation:
    """Without a name it gets the next of R1, R2, .... `node_count` chooses among its nodes."""
    known = cluster.site.reservations
    check_range("the number of reservations", len(known) + 1, 1, bounds.RESERVATIONS)
    numbers = (int(name[1:]) for name in known if re.fullmatch(r"R[0-9]+", name))
    name = wanted.name or f"R{max(numbers, default=0) + 1}"
    check_identifier("reservation", name)
    if name in known:
        raise QyardError(f"reservation {name} already exists", Cause.WRONG_STATE)
    _check_start(cluster, wanted.start)
    _check_accounts(cluster, wanted.accounts)
    return _put(cluster, replace(wanted, name=name, by=by.name), node_count)


def edit(cluster: Cluster, name: str, changes: Mapping[str, Any], node_count: int) -> Reservation:
    """`changes` may have a `length` in place of an `end`. With neither, the length stays."""
    before, fields = find(cluster, name), dict(changes)
    length = fields.pop("length", before.end - before.start)
    after = edited(before, fields)
    if "end" not in changes and changes.keys() & {"start", "length"}:
        if not isinstance(length, int | float):
            raise QyardError("the length of a reservation is a number of seconds")
        after = replace(after, end=after.start + length)
    if (after.name, after.by) != (before.name, before.by):
        raise QyardError("a reservation keeps its name and its maker")
    if after.start != before.start:
        _check_start(cluster, after.start)
    _check_accounts(cluster, set(after.accounts).difference(before.accounts))
    running = [task for task in _running(cluster, before.nodes) if task.spec.reservation == name]
    if running and after.start > max(before.start, cluster.now):
        raise QyardError(f"job {running[0].job} already runs in reservation {name}", Cause.BUSY)
    if node_count and "nodes" not in changes:
        after = replace(after, nodes=())
    return _put(cluster, after, node_count, before.nodes)


def remove(cluster: Cluster, by: Owner, name: str, *, cancel: bool) -> None:
    find(cluster, name)
    refs = [task.ref for task in cluster.all_live_rows() if task.spec.reservation == name]
    if refs and not cancel:
        jobs = counted(len({ref.job for ref in refs}), "job")
        raise QyardError(f"reservation {name} still has {jobs}", Cause.BUSY)
    for ref in refs:
        controls.control(cluster, by, Cancel(), ref)
    del cluster.site.reservations[name]
    cluster.site_changed()


def find(cluster: Cluster, name: str) -> Reservation:
    known = cluster.site.reservations
    if name not in known:
        raise unknown("reservation", name, known, Cause.UNKNOWN_RESERVATION)
    return known[name]


def jobs_in_the_way(cluster: Cluster, reservation: Reservation) -> list[int]:
    """Those that run on its nodes, and whose time limit lets them run into it."""
    running = _running(cluster, reservation.nodes)
    return sorted({task.job for task in running if _intrudes(cluster, task, reservation)})


def _running(cluster: Cluster, nodes: Sequence[str]) -> list[Task]:
    hosts = (host for name, host in cluster.hosts.items() if not nodes or name in nodes)
    return [task for host in hosts for task in host.tasks.values() if not task.errand]


def _intrudes(cluster: Cluster, task: Task, reservation: Reservation) -> bool:
    left = (task.spec.time_limit or math.inf) - task.elapsed(cluster.now)
    return task.spec.reservation != reservation.name and cluster.now + left > reservation.start


def _check_start(cluster: Cluster, start: float) -> None:
    if start < cluster.now - _LATE_SECONDS:
        raise QyardError("the reservation's start is in the past")


def _check_accounts(cluster: Cluster, names: Iterable[str]) -> None:
    for name in names:
        account_tree.find(cluster.accounts, name)


def _put(
    cluster: Cluster, wanted: Reservation, node_count: int, had: Sequence[str] = ()
) -> Reservation:
    for moment in (wanted.start, wanted.end):
        check_range("the time of a reservation", moment, 0, bounds.EPOCH_SECONDS)
    if wanted.end <= max(wanted.start, cluster.now):
        raise QyardError("a reservation must end in the future, and after its start")
    names = (*wanted.users, *wanted.accounts)
    check_length("list of users and accounts", sum(map(len, names)), bounds.LABEL_BYTES)
    if set(parse_names(",".join(names))) != set(names):
        raise QyardError("the name of a user or account is empty or holds a comma or space")
    check_length("note", len(wanted.note), bounds.NAME_BYTES)
    for name in wanted.nodes:
        if name not in cluster.capacities and name not in had:
            raise unknown("node", name, cluster.capacities, Cause.UNKNOWN_NODE)
    rivals = [
        other
        for other in cluster.site.reservations.values()
        if other.name != wanted.name and other.start < wanted.end and wanted.start < other.end
    ]
    nodes = _choose(cluster, wanted, node_count, rivals, had) if node_count else wanted.nodes
    for other in rivals:
        if not (nodes and other.nodes and set(nodes).isdisjoint(other.nodes)):
            message = f"reservation {other.name} has some of these nodes for some of that time"
            raise QyardError(message, Cause.OVERLAP)
    reservation = replace(wanted, nodes=tuple(dict.fromkeys(nodes)), note=printable(wanted.note))
    cluster.site.reservations[reservation.name] = reservation
    cluster.site_changed()
    return reservation


def _choose(
    cluster: Cluster,
    wanted: Reservation,
    count: int,
    rivals: list[Reservation],
    had: Sequence[str],
) -> tuple[str, ...]:
    """First those that it has, then those in service, then those that will be free in time."""

    def drawbacks(name: str) -> tuple[bool, bool, int]:
        host = cluster.hosts[name]
        out_of_service = not host.connected or cluster.site.nodes[name].drained
        intruders = sum(_intrudes(cluster, task, wanted) for task in host.tasks.values())
        return name not in had, out_of_service, intruders

    candidates = set(wanted.nodes or cluster.hosts) & cluster.capacities.keys()
    check_range("the number of nodes", count, 1, len(candidates))
    free = candidates.difference(*(other.nodes or candidates for other in rivals))
    if len(free) < count:
        message = f"other reservations leave {counted(len(free), 'node')} for that time"
        raise QyardError(message, Cause.OVERLAP)
    return tuple(sorted(sorted(sorted(free), key=drawbacks)[:count]))
