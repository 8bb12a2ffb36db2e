"""The receiver's half of a hand-over between clusters; `transfers` describes the whole."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from itertools import pairwise

from msgspec.structs import replace

from qyard.engine import admission, controls, demand, lifecycle
from qyard.engine.cluster import Cluster
from qyard.engine.fitting import check_request
from qyard.engine.traffic import Passage
from qyard.engine.waiting import waiting_for
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.actions import Cancel, Deliver
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Happening
from qyard.model.indices import Ref
from qyard.model.peering import Follow, News, Offer, Room, Unknown, Verdict
from qyard.model.site import Peer
from qyard.model.spec import JobSpec
from qyard.model.task import Guest, Outcome, Owner, State, Task
from qyard.model.text import check_identifier, printable, quoted
from qyard.model.users import is_site_id
from qyard.model.validation import check_payload, check_range, check_spec

_ROWS_PER_MESSAGE = 50
_REASONS_SECONDS = 10
_REASONS_AT_ONCE = 1000


def local_name(peer: Peer, there: Owner) -> str:
    name = peer.users.get(there.name, there.name if peer.same_names else "")
    if not name:
        raise QyardError(f"{quoted(there.name)} of {peer.name} is mapped to no user", Cause.DENIED)
    return name


def _check_user(peer: Peer, there: Owner, here: Owner) -> None:
    if there.name not in peer.users and not (is_site_id(there.uid) and is_site_id(here.uid)):
        raise QyardError(
            f"{quoted(there.name)} is a system account, which is mapped only by name: "
            f"qyard peer map {peer.name} {printable(there.name)}=USER",
            Cause.DENIED,
        )


def offered(
    cluster: Cluster,
    peer: str,
    offer: Offer,
    caller: Caller | QyardError,
    payload: bytes,
    amended: Sequence[JobSpec] = (),
) -> bool:
    """True if it made a job. `caller` is the user of `local_name`, or why the job is refused.

    `amended` is what a submit filter has made of each row's spec.
    """
    transfer = offer.transfer
    name = f"{peer} {transfer.key} {transfer.submitted!r}"
    known = cluster.changes.verdicts.get(name) or cluster.archive.verdict(name)
    if known and known.transfer.serial >= transfer.serial:
        # A sender that has made a later offer ignores this refusal. One from a backup waits for it.
        outdated = Verdict(transfer, reason="a later offer of this job has already come")
        cluster.post(peer, known if known.transfer == transfer else outdated)
        return False
    try:
        verdict = _judge(cluster, cluster.site.peers[peer], offer, caller, payload, amended)
    except QyardError as error:
        verdict = Verdict(transfer, reason=str(error), final=admission.is_final(error))
    cluster.changes.verdicts[name] = verdict
    cluster.post(peer, verdict)
    return bool(verdict.job)


def check_entitled(
    cluster: Cluster, peer: Peer, offer: Offer, caller: Caller | QyardError
) -> Caller:
    _check_offer(offer)
    first, own = offer.rows[0], cluster.settings.cluster_name
    pulled = cluster.traffic.pulling.get(peer.name, {}).get(first.spec.queue, ())
    if not (peer.may_submit or (offer.on_demand and offer.queue in pulled)):
        raise QyardError(f"{own} does not let {peer.name} submit jobs", Cause.DENIED)
    if isinstance(caller, QyardError):
        raise caller
    _check_user(peer, first.owner, caller.owner)
    return caller


def _judge(
    cluster: Cluster,
    peer: Peer,
    offer: Offer,
    user: Caller | QyardError,
    payload: bytes,
    amended: Sequence[JobSpec],
) -> Verdict:
    caller, first = check_entitled(cluster, peer, offer, user), offer.rows[0]
    for spec in amended:
        check_spec(spec)
        check_request(spec)
    asked = [replace(row, spec=spec) for row, spec in zip(offer.rows, amended, strict=False)]
    queue = admission.next_queue(cluster, amended[0].queue if amended else offer.queue, first.hops)
    specs = admission.piped(cluster, asked or offer.rows, queue, caller, are_here=False)
    origin = first.guest or Guest(peer.name, first.job, first.owner.name, "", offer.transfer)
    guest = replace(origin, peer=peer.name, transfer=offer.transfer, arriving=True)
    rows = [
        _guest_row(cluster, there, spec, caller.owner, payload, guest)
        for there, spec in zip(offer.rows, specs, strict=True)
    ]
    if (offer.on_demand or queue.on_demand) and not demand.has_room(cluster, rows[0]):
        cluster.traffic.hungry[peer.name, offer.queue] = rows[0]
        return Verdict(offer.transfer, full=True)
    job = cluster.changes.guests[guest.origin, guest.job] = cluster.next_job
    cluster.next_job = cluster.changes.next_job = job + (first.array.size if first.array else 1)
    how = f"by {printable(first.owner.name)} on {peer.name} to queue {rows[0].spec.queue}"
    for task in rows:
        cluster.save(task)
        cluster.enter(task)
        cluster.note(task, Happening.SUBMITTED, how)
    return Verdict(offer.transfer, job)


def _check_offer(offer: Offer) -> None:
    """A peer is trusted with its users' jobs, not with this cluster's rows."""
    check_range("the number of ranges", len(offer.rows), 1, bounds.ARRAY_RANGES)
    if offer.payload is None or offer.payload.ticket:
        raise QyardError("the job has no script or command of its own")
    check_payload(offer.payload)
    first, last = offer.rows[0], offer.rows[-1]
    size = first.array.size if first.array else 1
    check_range("the size of the array", size, 1, bounds.ARRAY_TASKS)
    Ref(first.guest.job if first.guest else first.job, tuple(task.indices for task in offer.rows))
    check_identifier("cluster", first.guest.origin if first.guest else "origin")
    for task in offer.rows:
        check_spec(task.spec)
        check_request(task.spec)
        check_range("the number of attempts", task.attempt, 0, bounds.COUNT)
        if task.spec.attached or task.spec.dependencies or task.array != first.array:
            raise QyardError("the job is tied to the cluster that it comes from")
    in_order = all(
        a.indices.last < b.indices.first and a.position + a.count <= b.position
        for a, b in pairwise(offer.rows)
    )
    if not (in_order and first.position >= 0 and last.position + last.count <= size):
        raise QyardError("the ranges of the array are out of order")


def _guest_row(
    cluster: Cluster, there: Task, spec: JobSpec, owner: Owner, payload: bytes, guest: Guest
) -> Task:
    return Task(
        job=cluster.next_job,
        owner=owner,
        spec=replace(spec, priority=0) if spec.priority > 0 else spec,
        payload=payload,
        submitted=cluster.now,
        submit_host=printable(there.submit_host),
        array=there.array,
        indices=there.indices,
        position=there.position,
        order=cluster.next_job,
        hops=tuple(map(printable, there.hops)),
        guest=guest,
        attempt=there.attempt,
        restarts=there.restarts,
    )


def _belongs(task: Task, passage: Passage) -> bool:
    return task.guest is not None and (task.guest.peer, task.guest.transfer) == passage


def followed(cluster: Cluster, peer: str, follow: Follow) -> None:
    passage, traffic = (peer, follow.transfer), cluster.traffic
    row = cluster.any_row(Ref(follow.job))
    if row is None or row.job != follow.job or not _belongs(row, passage):
        cluster.post(peer, Unknown(follow.transfer))
        return
    # One range at a time: all of them together may exceed what a user may name.
    wishes = [
        (action, Ref(row.job, (run,) if row.array else ()))
        for action, runs in ((Cancel(), follow.cancelled), (Deliver(), follow.deliver))
        for run in runs
    ]
    by = replace(row.owner, name=f"{printable(follow.by[:64])} on {peer}")
    for action, ref in wishes:
        controls.control(cluster, by, action, ref)
    for task in cluster.live_rows(row.job) if passage in traffic.arriving else ():
        with cluster.changing(task):
            task.guest = task.guest and replace(task.guest, arriving=False)
    traffic.arriving.discard(passage)
    _tell(cluster, passage, cluster.ended_rows(row.job, replace(follow.span, step=1)))
    if row.job in cluster.jobs:
        traffic.followed.add(passage)
        traffic.untold.add(passage)


def resume(cluster: Cluster, peer: str) -> None:
    """On a new link: a sender that has lost or given up a job would never confirm it."""
    traffic = cluster.traffic
    for passage in sorted(traffic.arriving, key=lambda each: each[1].key):
        if passage[0] == peer:
            cluster.post(peer, Verdict(passage[1], traffic.guests[passage]))


def turn_away(cluster: Cluster, passage: Passage, detail: str) -> None:
    """End a job that is still arriving."""
    traffic = cluster.traffic
    for task in cluster.live_rows(traffic.guests[passage]) if passage in traffic.arriving else ():
        lifecycle.end(cluster, task, Outcome(State.CANCELLED, cluster.now, detail=detail))
    traffic.arriving.discard(passage)


def report(cluster: Cluster) -> None:
    """At the end of a pass: tell each sender what has become of its jobs, and where room is."""
    traffic = cluster.traffic
    for passage in sorted(traffic.untold, key=lambda each: each[1].key):
        changed = cluster.changes.tasks.get(job := traffic.guests.get(passage, 0), {})
        _tell(cluster, passage, [t for t in cluster.jobs.get(job, ()) if t.key not in changed])
    traffic.untold.clear()
    for job, changed in cluster.changes.tasks.items() if traffic.guests else ():
        if guest := next(iter(changed.values())).guest:
            if (passage := (guest.peer, guest.transfer)) in traffic.followed:
                _tell(cluster, passage, changed.values())
            if job not in cluster.jobs:
                traffic.guests.pop(passage, None)
                traffic.arriving.discard(passage)
                traffic.followed.discard(passage)
    for (peer, queue), task in list(traffic.hungry.items()):
        with suppress(QyardError):
            if task.spec.queue in cluster.site.queues and not demand.has_room(cluster, task):
                continue
        del traffic.hungry[peer, queue]
        cluster.post(peer, Room(queue))
    if traffic.followed:
        _refresh_reasons(cluster)


def _refresh_reasons(cluster: Cluster) -> None:
    """What a row waits for changes without the row. The oldest are kept up to date."""
    traffic = cluster.traffic
    if not 0 <= cluster.now - traffic.reasons_at < _REASONS_SECONDS:
        traffic.reasons_at, told, traffic.reasons = cluster.now, traffic.reasons, {}
        for passage, job in traffic.guests.items():
            if len(traffic.reasons) >= _REASONS_AT_ONCE:
                break
            task = cluster.jobs.get(job, [None])[-1]
            if task and task.state is State.PENDING and passage in traffic.followed:
                traffic.reasons[job] = waiting_for(cluster, task)
                if traffic.reasons[job] != told.get(job):
                    _tell(cluster, passage, [task])
    traffic.due = min(traffic.due, traffic.reasons_at + _REASONS_SECONDS)


def _tell(cluster: Cluster, passage: Passage, rows: Iterable[Task]) -> None:
    shown = [copy(task) for task in rows]
    for task in shown:
        task.steps, task.parts = (), ()
        if task.state is State.PENDING:
            task.waiting = waiting_for(cluster, task)
    for start in range(0, len(shown), _ROWS_PER_MESSAGE):
        cluster.post(passage[0], News(passage[1], tuple(shown[start : start + _ROWS_PER_MESSAGE])))


def commanded(cluster: Cluster, passage: Passage) -> Task:
    """A row of the job that a peer's command is about. A peer reaches no job but those it sent."""
    job = cluster.traffic.guests.get(passage, 0)
    if job not in cluster.jobs:
        raise QyardError("it has already ended", Cause.ENDED)
    return cluster.jobs[job][0]
