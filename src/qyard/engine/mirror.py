"""Keeping the row of a job that was sent away like the job itself."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from qyard.engine import delivery, transfers
from qyard.engine.cluster import Cluster
from qyard.engine.edits import edited
from qyard.engine.fitting import check_request
from qyard.model.errors import QyardError
from qyard.model.events import Happening
from qyard.model.indices import Ref
from qyard.model.peering import News
from qyard.model.spec import JobSpec
from qyard.model.task import LIVE, Away, Obstacle, State, Task, Waiting
from qyard.model.text import counted, printable
from qyard.model.validation import check_spec

MIRRORED = (
    *("state", "holds", "attempt", "restarts", "retries_used", "started", "suspended_at"),
    *("suspended_seconds", "pid", "usage", "outcome", "delivery"),
)
_MIRRORED_SPEC = (
    *("labels", "priority", "start_after", "throttle", "reservation", "layout", "cpus"),
    *("memory", "gpus", "gpu_type", "features", "time_limit", "cpu_time_limit", "resources"),
    *("exclusive", "nodes", "excluded_nodes", "nice", "process_limits", "limits", "rerunnable"),
    *("retries", "form", "copies"),
)
"""Neither a path nor the name in one: a peer does not choose which files are used here."""
_LAST_MOMENT = 2**37
"""Within the years that a date can show."""
_NAMES_HERE = ("queue", "account", "qos", "dependencies")


def heard(cluster: Cluster, peer: str, news: News) -> None:
    passage = peer, news.transfer
    if passage in cluster.traffic.doubts:
        return
    for there in news.rows:
        _check(there)
    for there in news.rows:
        for row in transfers.rows_of(cluster, passage, there.indices):
            if there.attempt >= row.attempt or there.outcome:
                for task in cluster.carve(row, there.indices):
                    reflect(cluster, task, there, peer)


def _check(there: Task) -> None:
    """The store and every listing count on this."""
    Ref(0, (there.indices,))
    if there.state in LIVE:
        is_sound = not there.outcome and (there.state is not State.EXITING or bool(there.ending))
    else:
        is_sound = there.outcome is not None and there.outcome.state is there.state
    results = (each.at for each in (there.outcome, there.ending and there.ending.outcome) if each)
    moments = (there.started or 0, there.suspended_at or 0, there.suspended_seconds, *results)
    if not (is_sound and all(0 <= each <= _LAST_MOMENT for each in moments)):
        raise QyardError(f"its news of job {there.job} contradict themselves")


def _mirrored(own: JobSpec, there: JobSpec) -> JobSpec:
    """After a requeue it is this cluster's to schedule, so it must be one that a user could ask."""
    spec = replace(own, **{each: getattr(there, each) for each in _MIRRORED_SPEC})
    with suppress(QyardError):
        if spec != own:
            check_spec(spec)
            check_request(spec)
            return spec
    return own


def reflect(cluster: Cluster, task: Task, there: Task, peer: str) -> None:
    assert task.away
    was_state, was_attempt, was_holds = task.state, task.attempt, task.holds
    was_at, had = task.away.place, task.delivery
    again = task.ending is not None and task.ending.fate == "restore"
    further = there.away if there.away and there.away.job else None
    place = printable(further.place if further else f"{there.spec.queue}@{peer}")
    waiting = there.waiting and replace(there.waiting, detail=printable(there.waiting.detail))
    suffix = "" if further else f"@{peer}"
    with cluster.changing(task):
        for field in MIRRORED:
            setattr(task, field, getattr(there, field))
        task.spec = _mirrored(task.spec, there.spec)
        task.ending = there.ending if there.state is State.EXITING else None
        task.away = replace(task.away, place=place, waiting=waiting)
        task.allocation = tuple(
            replace(share, node=printable(share.node + suffix).replace("/", "_"))
            for share in there.allocation
        )
        if there.outcome:
            task.outcome = replace(there.outcome, detail=printable(there.outcome.detail))
        if not (task.stop and task.stop.cancels):
            task.stop = there.stop
    if place != was_at and not was_at.startswith("@"):
        cluster.note(task, Happening.ROUTED, f"from {was_at} to {place}")
    if task.attempt > was_attempt and task.allocation:
        cluster.note(task, Happening.STARTED, f"on {task.node} with {counted(task.cpus, 'CPU')}")
    delivery.note_changes(cluster, task, had)
    if task.outcome and task.state not in LIVE and not again:
        cluster.note(task, Happening.ENDED, task.outcome.detail or "completed")
    elif happening := _change(task, was_state, len(was_holds)):
        cluster.note(task, happening, f"in {place}")
    if task.attempt > was_attempt or task.state not in LIVE:
        cluster.moved.append(task)


def altered(cluster: Cluster, ref: Ref, changes: Mapping[str, Any]) -> None:
    """The peer has taken a user's changes. Those that its news do not bring are made here."""
    own = {key: changes[key] for key in changes.keys() - {*_MIRRORED_SPEC, *_NAMES_HERE}}
    for task in cluster.select(ref, LIVE) if own else ():
        if task.away and (task.state is State.PENDING or not task.array):
            spec = edited(task.spec, own)
            with cluster.changing(task):
                task.spec = spec


def _change(task: Task, was: State, holds: int) -> Happening | None:
    if task.state is not was:
        if task.state is State.PENDING:
            return Happening.REQUEUED
        if State.SUSPENDED in (task.state, was):
            return Happening.RESUMED if was is State.SUSPENDED else Happening.SUSPENDED
    if len(task.holds) != holds:
        return Happening.HELD if len(task.holds) > holds else Happening.RELEASED
    return None


def waiting_away(cluster: Cluster, task: Task, away: Away) -> Waiting:
    cut_off = "" if away.peer in cluster.traffic.linked else f"; {away.peer} is unreachable"
    if task.stop:
        detail = f"is being cancelled on {away.peer}{cut_off}"
        return Waiting(Obstacle.PRIORITY if away.job else Obstacle.ROUTING, detail)
    if not away.job:
        return Waiting(Obstacle.ROUTING, f"is being handed to {away.queue}@{away.peer}{cut_off}")
    if away.waiting is None:
        return Waiting(Obstacle.ARRIVING, f"is arriving in {away.place}{cut_off}")
    detail = away.waiting.detail
    if not detail.startswith("is in "):  # As the cluster in between has worded it.
        detail = f"is in {away.place}, where it {detail}"
    return replace(away.waiting, detail=detail + cut_off)
