"""Jobs that pipe queues send to a real Slurm, through errands that run as their owners.

1. One commit has the destination, a tag, and the errand that runs `sbatch`. No errand runs twice.
2. Only a receipt that says Slurm does not have the job lets it go elsewhere, or be tried again.
3. Without a receipt the job is looked for by its tag, and held for as long as it is not found.
4. One more errand for each user watches all their jobs there, and ends when it has news.
"""

import math
import re
import signal
from copy import copy
from hashlib import sha256
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from qyard.engine import attempts, errands, lifecycle, mirror, transfers
from qyard.engine.cluster import Cluster
from qyard.engine.desks import Desk, Desks
from qyard.engine.traffic import LONGEST_PAUSE, Rebuff, pause_after
from qyard.model import bounds, overflow, templates
from qyard.model.actions import Action, Release
from qyard.model.destinations import ATTACHED_STAYS, Destination
from qyard.model.errand import Errand
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Happening
from qyard.model.indices import normalise
from qyard.model.overflow import Handover, News, Receipt, Run, Sighting, Watch, Watched
from qyard.model.peering import Verdict
from qyard.model.reports import Signal
from qyard.model.site import Queue, Slurm
from qyard.model.task import LIVE, ON_NODE, Away, Obstacle, Outcome, Share, State, Task, Waiting
from qyard.model.text import printable

Message = TypeVar("Message")

_SUBMISSIONS = 4
"""Of one user at once. An sshd drops connections beyond ten that have yet to log in."""
_SUBMIT_SECONDS = 600
_NUDGE_SECONDS = 5
_JOBS_A_SECOND = 25
"""With more jobs to watch, the shortest pause between two looks grows."""


def has_left(cluster: Cluster, task: Task) -> bool:
    """For a real Slurm."""
    return task.away is not None and task.away.peer in cluster.site.slurms


def _desks(cluster: Cluster) -> Desks:
    if cluster.traffic.desks is not None:
        return cluster.traffic.desks
    cluster.traffic.desks = {}
    for task in cluster.all_live_rows():
        if task.away and has_left(cluster, task):
            _desk(cluster, task.away.peer, task).transfers.add(task.away.transfer)
        elif task.errand and task.errand.purpose == overflow.SUBMIT:
            handover = msgspec.msgpack.decode(task.errand.request, type=Handover)
            _desk(cluster, handover.slurm.name, task).submitting.add(handover.transfer)
        elif task.errand and task.errand.purpose == overflow.WATCH:
            watch = msgspec.msgpack.decode(task.errand.request, type=Watch)
            _desk(cluster, watch.slurm.name, task).watcher = task.job
    return cluster.traffic.desks


def _desk(cluster: Cluster, name: str, task: Task) -> Desk:
    return _desks(cluster).setdefault((name, task.owner.uid), Desk())


def _host(cluster: Cluster, slurm: Slurm) -> str:
    """Empty while it is down."""
    name = slurm.host or errands.any_head(cluster)
    return name if cluster.is_up(name) else ""


def _tag(task: Task, away: Away) -> str:
    name = re.sub(rb"[^\w.+-]", b"_", task.spec.name[:40]).decode()
    unique = msgspec.msgpack.encode((task.owner.cluster, away.transfer))
    return f"{name}.qyard-{sha256(unique).hexdigest()[:12]}"


def _send_errand(
    cluster: Cluster, task: Task, purpose: str, request: Handover | Watch, time_limit: int
) -> Task:
    errand = Errand(purpose, purpose, request=msgspec.msgpack.encode(request), urgent=True)
    name, host = f"{purpose} {request.slurm.name}".encode(), _host(cluster, request.slurm)
    queue = task.spec.queue
    return errands.send(cluster, task, host, queue, errand, name=name, time_limit=time_limit)


def _take_request(errand: Task, kind: type[Message]) -> Message:
    """History need not keep it."""
    assert errand.errand
    request, errand.errand = errand.errand.request, replace(errand.errand, request=b"")
    return msgspec.msgpack.decode(request, type=kind)


def _take_answer(errand: Task, kind: type[Message]) -> Message | None:
    assert errand.outcome
    told, errand.outcome = errand.outcome, replace(errand.outcome, answer=b"")
    return errands.answer_in(told, kind)


def _heard(cluster: Cluster, desk: Desk, slurm: Slurm, problem: str) -> None:
    """Of any errand: whether it reached Slurm."""
    desk.problem = printable(problem[: bounds.NAME_BYTES])
    desk.failures = desk.failures + 1 if problem else 0
    pause = pause_after(desk.failures, min(slurm.poll_time, LONGEST_PAUSE))
    desk.resting_until = cluster.now + pause if problem else 0


# Submitting


def obstacle(cluster: Cluster, rows: list[Task], name: str) -> Rebuff | None:
    """What can be told without asking."""
    spec, desk = rows[0].spec, _desk(cluster, name, rows[0])
    if spec.attached:
        return Rebuff(ATTACHED_STAYS, final=True)
    if spec.data:
        return Rebuff("Slurm takes no device jobs", final=True)
    if any(task.spec != spec for task in rows):
        return Rebuff("the tasks of an array in Slurm must all ask for the same", final=True)
    if sum(task.count for task in rows) > bounds.SLURM_ARRAY_TASKS:
        return Rebuff(f"an array may have {bounds.SLURM_ARRAY_TASKS:,} tasks there", final=True)
    if not _host(cluster, cluster.site.slurms[name]):
        return Rebuff(f"the host that talks to {name} is down", final=False)
    if desk.resting_until > cluster.now:
        return Rebuff(desk.problem, final=False, until=desk.resting_until)
    if len(desk.transfers) >= bounds.SLURM_JOBS:
        return Rebuff(f"its owner has {bounds.SLURM_JOBS:,} jobs there already", final=False)
    return None


def submit(cluster: Cluster, pipe: Queue, rows: list[Task], destination: Destination) -> bool:
    """False if it has to wait its turn."""
    slurm, task = cluster.site.slurms[destination.cluster], rows[0]
    desk = _desk(cluster, slurm.name, task)
    if len(desk.submitting) >= (1 if desk.problem else _SUBMISSIONS):
        return False
    if 0 < pipe.run_limit <= sum(len(each.submitting) for each in _desks(cluster).values()):
        return False
    transfers.offer(cluster, rows, destination, on_demand=False)
    assert task.away
    transfer, told = task.away.transfer, copy(task)
    told.spec = replace(task.spec, dependencies=())
    array = normalise([each.indices for each in rows]) if task.array else ()
    handover = Handover(slurm, destination.queue, transfer, _tag(task, task.away), told, array)
    _send_errand(cluster, task, overflow.SUBMIT, handover, _SUBMIT_SECONDS)
    desk.transfers.add(transfer)
    desk.submitting.add(transfer)
    return True


def submitted(cluster: Cluster, errand: Task) -> None:
    handover, receipt = _take_request(errand, Handover), _take_answer(errand, Receipt)
    name, transfer, outcome = handover.slurm.name, handover.transfer, errand.outcome
    desk = _desk(cluster, name, errand)
    desk.submitting.discard(transfer)
    assert outcome
    if receipt is None and (errand.started is None or outcome.state is State.LAUNCH_FAILED):
        receipt = Receipt("unreachable", f"its errand {outcome.detail}")
    if receipt is None:
        desk.stale = True
        for task in transfers.rows_of(cluster, (name, transfer)):
            cluster.note(task, Happening.ROUTED, f"perhaps to {name}: its errand {outcome.detail}")
        return
    _heard(cluster, desk, handover.slurm, receipt.reason * (receipt.kind == "unreachable"))
    if receipt.job:
        _accepted(cluster, name, Verdict(transfer, receipt.job))
    else:
        desk.transfers.discard(transfer)
        verdict = Verdict(transfer, reason=receipt.reason, final=receipt.kind == "refused")
        transfers.judged(cluster, name, verdict)


def _accepted(cluster: Cluster, name: str, verdict: Verdict) -> None:
    transfers.judged(cluster, name, verdict)
    for task in transfers.rows_of(cluster, (name, verdict.transfer)):
        if task.holds:
            with cluster.changing(task):
                task.holds = ()
        cluster.note(task, Happening.ROUTED, f"as job {verdict.job} of Slurm on {name}")


# Watching


def advance(cluster: Cluster) -> bool:
    """True if it has sent an errand."""
    traffic, slurms, sent = cluster.traffic, cluster.site.slurms, False
    for passage in [each for each in traffic.wishes if each[0] in slurms]:
        traffic.wishes.remove(passage)
        for task in transfers.rows_of(cluster, passage)[:1]:
            _desk(cluster, passage[0], task).stale = True
    for (name, _), desk in _desks(cluster).items():
        is_needed = desk.stale if desk.watcher else len(desk.transfers) > len(desk.submitting)
        if not (is_needed and name in slurms and _host(cluster, slurms[name])):
            continue
        if cluster.now < (due := max(desk.next_look, desk.resting_until)):
            traffic.due = min(traffic.due, due)
        elif desk.watcher:
            # Unlike a recall, this lets it finish what it is fetching.
            for errand in cluster.live_rows(desk.watcher):
                cluster.order(errand, Signal(errand.attempt_id, signal.SIGUSR1, "main"))
            desk.next_look = cluster.now + _NUDGE_SECONDS
            traffic.due = min(traffic.due, desk.next_look)
        else:
            sent |= _watch(cluster, slurms[name], desk)
    return sent


def _pause(slurm: Slurm, desk: Desk) -> float:
    return min(1 + len(desk.transfers) / _JOBS_A_SECOND, slurm.poll_time)


def _watch(cluster: Cluster, slurm: Slurm, desk: Desk) -> bool:
    jobs, latest = [], None
    for transfer in sorted(desk.transfers - desk.submitting, key=lambda each: each.submitted):
        if rows := transfers.rows_of(cluster, (slurm.name, transfer)):
            jobs.append(_watched(slurm, rows))
            latest = rows[0]
        else:
            desk.transfers.remove(transfer)
            cluster.traffic.sent.pop((slurm.name, transfer), None)
            cluster.traffic.doubts.pop((slurm.name, transfer), None)
    if latest is None:
        return False
    watch, limit = Watch(slurm, jobs, _pause(slurm, desk)), 2 * overflow.WATCH_SECONDS
    desk.watcher = _send_errand(cluster, latest, overflow.WATCH, watch, limit).job
    desk.stale, desk.next_look = False, cluster.now + watch.pause
    return True


def _watched(slurm: Slurm, rows: list[Task]) -> Watched:
    task = rows[0]
    assert task.away
    runs = tuple(Run(each.indices, each.away.seen, bool(each.stop)) for each in rows if each.away)
    outputs = tuple(filter(None, templates.outputs_elsewhere(task))) if slurm.ssh else ()
    tag = _tag(task, task.away)
    return Watched(task.away.transfer, tag, task.away.job, runs, outputs, task.spec.append)


def watched(cluster: Cluster, errand: Task) -> None:
    slurm, news = _take_request(errand, Watch).slurm, _take_answer(errand, News)
    desk, outcome = _desk(cluster, slurm.name, errand), errand.outcome
    assert outcome
    desk.watcher = 0
    if news:
        _heard(cluster, desk, slurm, news.problem)
    elif outcome.state in (State.FAILED, State.LAUNCH_FAILED):
        _heard(cluster, desk, slurm, f"its errand {outcome.detail}")
    began = errand.started or cluster.now
    desk.next_look = (cluster.now if news and news.sightings else began) + _pause(slurm, desk)
    for sighting in news.sightings if news else ():
        passage = slurm.name, sighting.transfer
        # The errand is its owner's, who can make it say anything.
        if sighting.transfer not in desk.transfers - desk.submitting:
            continue
        if sighting.job and passage in cluster.traffic.doubts:
            _accepted(cluster, slurm.name, Verdict(sighting.transfer, sighting.job))
        if 0 <= sighting.indices.first <= sighting.indices.last and sighting.indices.step == 1:
            for row in transfers.rows_of(cluster, passage, sighting.indices):
                for task in cluster.carve(row, sighting.indices):
                    _follow(cluster, task, sighting, slurm.name)


def _follow(cluster: Cluster, task: Task, sighting: Sighting, name: str) -> None:
    assert task.away
    detail, state = printable(sighting.detail[: bounds.NAME_BYTES]), sighting.state
    task.away = replace(task.away, seen=sighting.seen)
    if sighting.seen == overflow.UNKNOWN:
        with cluster.changing(task):
            task.holds = ("error",)
        cluster.note(task, Happening.HELD, f"{overflow.UNKNOWN}: {name} shows no trace of it")
        return
    if state in LIVE or sighting.nodes:
        mirror.reflect(cluster, task, _as_row(cluster, task, sighting), name)
    if sighting.remark:
        cluster.note(task, Happening.ROUTED, printable(sighting.remark[: bounds.PATH_BYTES]))
    if state not in LIVE:
        at = _moment(cluster, sighting.ended or cluster.now, task.started or task.submitted)
        outcome = Outcome(state, at, sighting.exit_code, sighting.signal % 65, detail)
        attempts.conclude(cluster, task, outcome)


def _moment(cluster: Cluster, moment: float, earliest: float) -> float:
    """Slurm's clock is not ours."""
    return min(max(moment, earliest), cluster.now) if math.isfinite(moment) else cluster.now


def _as_row(cluster: Cluster, task: Task, sighting: Sighting) -> Task:
    """As a peer would have reported it, just before any end."""
    there, nodes = copy(task), sighting.nodes
    there.away, there.spec = None, replace(task.spec, queue=sighting.partition)
    if sighting.state is State.PENDING or not nodes:
        there.state, there.allocation, there.started = State.PENDING, (), None
        obstacle = Obstacle.RESOURCES if sighting.detail == "Resources" else Obstacle.PRIORITY
        there.waiting = Waiting(obstacle, sighting.detail[: bounds.NAME_BYTES])
        return there
    there.state = State.SUSPENDED if sighting.state is State.SUSPENDED else State.RUNNING
    there.attempt += task.state not in ON_NODE
    there.started = _moment(cluster, sighting.started or cluster.now, task.submitted)
    cpus, more = divmod(min(max(sighting.cpus, 0), bounds.CPUS), len(nodes))
    memory = task.spec.total_memory // len(nodes)
    there.allocation = tuple(Share(node, cpus + (n < more), memory) for n, node in enumerate(nodes))
    return there


AFTER = {overflow.SUBMIT: submitted, overflow.WATCH: watched}


# What users ask


def out_of_reach(cluster: Cluster) -> set[str]:
    """The Slurms that no user who has tried can reach."""
    desks = _desks(cluster).items() if cluster.site.slurms else ()
    reached = {name for (name, _), desk in desks if not desk.problem}
    tried = {name for (name, _), _ in desks} & cluster.site.slurms.keys()
    return {n for n in tried if n not in reached or not _host(cluster, cluster.site.slurms[n])}


def waiting_there(cluster: Cluster, task: Task, away: Away) -> Waiting:
    desk = _desk(cluster, away.peer, task)
    problem = f"; {away.peer} is out of reach: {desk.problem}" * bool(desk.problem)
    if task.stop:
        return Waiting(Obstacle.ROUTING, f"is being cancelled on {away.peer}{problem}")
    if away.job:
        reason = f" ({away.waiting.detail})" if away.waiting and away.waiting.detail else ""
        detail = f"is pending in {away.place} as Slurm's job {away.job}{reason}{problem}"
        return Waiting(away.waiting.obstacle if away.waiting else Obstacle.ARRIVING, detail)
    if away.transfer in desk.submitting:
        return Waiting(Obstacle.ROUTING, f"is being submitted to Slurm on {away.peer}")
    doubt = f"its submission to {away.peer} was cut short"
    if away.seen != overflow.UNKNOWN:
        return Waiting(Obstacle.ROUTING, f"is being looked for, because {doubt}{problem}")
    return Waiting(
        Obstacle.HELD,
        f"is on hold, {overflow.UNKNOWN}: {doubt}, and Slurm shows no job named "
        f"{_tag(task, away)}. If it did not run, release it to have it submitted again{problem}",
    )


def permit(cluster: Cluster, action: Action, rows: list[Task]) -> None:
    """Before any action but a cancel. A release is a word that an unknown outcome was none."""
    for task in rows if isinstance(action, Release) and "error" in action.kinds else ():
        if (away := task.away) and away.seen == overflow.UNKNOWN and not (away.job or task.stop):
            cluster.traffic.doubts.pop((away.peer, away.transfer), None)
            _desk(cluster, away.peer, task).stale = True
            with cluster.changing(task):
                task.away = None
    if (away := rows[0].away) and all(task.away for task in rows):
        where = f"is Slurm's job {away.job} on" if away.job else "is on its way to"
        message = f"job {rows[0].job} {where} {away.peer}; from here it can only be cancelled"
        raise QyardError(message, Cause.WRONG_STATE)


def give_up(cluster: Cluster, name: str, by: str) -> None:
    """End the rows of those users for whom it is out of reach."""
    is_down = not _host(cluster, cluster.site.slurms[name])
    desks = [desk for (slurm, _), desk in _desks(cluster).items() if slurm == name]
    lost = [each for desk in desks if is_down or desk.problem for each in desk.transfers]
    if not lost:
        raise QyardError(f"no job is out of reach on {name}: cancel them instead", Cause.BUSY)
    detail = f"was given up by {by} while {name} was out of reach, and may still run there"
    for transfer in lost:
        for task in transfers.rows_of(cluster, (name, transfer)):
            lifecycle.end(cluster, task, Outcome(State.LOST, cluster.now, detail=detail))
        cluster.traffic.doubts.pop((name, transfer), None)
