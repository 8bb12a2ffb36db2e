"""The sender's half of a hand-over between clusters; `guests` is the other.

1. The sender commits the destination and a transfer id, and offers the job until it has a verdict.
2. The receiver commits its verdict, and gives the same one to every repeat.
3. The sender commits the verdict. After a refusal, and only then, it may try elsewhere. After an
   acceptance it sends `Follow`, again on every new link, and the job does not start before that.
"""

from copy import copy

from msgspec.msgpack import encode
from msgspec.structs import replace

from qyard.engine import lifecycle
from qyard.engine.cluster import Cluster
from qyard.engine.traffic import LONGEST_PAUSE, Passage, Rebuff
from qyard.model import bounds
from qyard.model.destinations import ATTACHED_STAYS, LOOP, Destination
from qyard.model.events import Happening
from qyard.model.indices import Indices
from qyard.model.peering import Follow, Offer, Unwanted, Verdict
from qyard.model.task import Away, Outcome, State, Task, Transfer
from qyard.model.text import printable
from qyard.model.units import format_size


def hops_after(cluster: Cluster, task: Task) -> tuple[str, ...]:
    return *task.hops, f"{task.spec.queue}@{cluster.settings.cluster_name}"


def rows_of(cluster: Cluster, passage: Passage, span: Indices | None = None) -> list[Task]:
    """The live ones."""
    rows = cluster.live_rows(cluster.traffic.sent.get(passage, 0), span)
    return [task for task in rows if task.away and (task.away.peer, task.away.transfer) == passage]


def obstacle(cluster: Cluster, rows: list[Task], destination: Destination) -> Rebuff | None:
    """What can be told without asking."""
    if destination.cluster not in cluster.site.peers:
        return Rebuff(f"{destination.cluster} is not a peer of this cluster", final=False)
    if rows[0].spec.attached:
        return Rebuff(ATTACHED_STAYS, final=True)
    if rows[0].spec.data and rows[0].spec.data.upload:
        most = format_size(bounds.INLINE_DATA_BYTES)
        return Rebuff(f"at most {most} of data can go to another cluster", final=True)
    if str(destination) in rows[0].hops:
        return Rebuff(LOOP, final=True)
    if destination.cluster not in cluster.traffic.linked:
        return Rebuff(f"{destination.cluster} is unreachable", final=False)
    if len(rows) > 1 and sum(len(encode(_packed(task, ()))) for task in rows) > bounds.OFFER_BYTES:
        return Rebuff("the array has too many separate ranges to be sent", final=True)
    return None


def may_have_room(cluster: Cluster, destination: Destination) -> bool:
    """Of one that takes jobs on demand, and so is asked about one at a time."""
    traffic = cluster.traffic
    if (until := traffic.full.get(destination, 0)) > cluster.now:
        traffic.due = min(traffic.due, until)
        return False
    offers = (task.away for task in traffic.doubts.values() if task.away)
    return all((away.queue, away.peer) != destination for away in offers)


def offer(cluster: Cluster, rows: list[Task], destination: Destination, *, on_demand: bool) -> None:
    serial = max(task.transfers for task in rows) + 1
    transfer = Transfer(rows[-1].key, rows[-1].submitted, serial)
    away = Away(destination.cluster, destination.queue, transfer, on_demand)
    for task in rows:
        with cluster.changing(task):
            task.away, task.transfers = away, serial
    _post_offer(cluster, rows, away)


def _post_offer(cluster: Cluster, rows: list[Task], away: Away) -> None:
    packed = tuple(_packed(task, hops_after(cluster, task)) for task in rows)
    cluster.post(away.peer, Offer(away.transfer, away.queue, packed, away.on_demand))


def _packed(task: Task, hops: tuple[str, ...]) -> Task:
    packed = copy(task)
    packed.spec, packed.hops = replace(task.spec, dependencies=()), hops
    return packed


def judged(cluster: Cluster, peer: str, verdict: Verdict) -> None:
    passage, traffic = (peer, verdict.transfer), cluster.traffic
    if verdict.job and passage not in traffic.sent:
        cluster.post(peer, Unwanted(verdict.transfer))
    if (doubt := traffic.doubts.pop(passage, None)) is None or doubt.away is None:
        return
    rows, destination = rows_of(cluster, passage), Destination(doubt.away.queue, peer)
    if verdict.job:
        away = replace(doubt.away, job=verdict.job, place=str(destination))
        for task in rows:
            with cluster.changing(task):
                task.away = away
            cluster.note(task, Happening.ROUTED, f"from queue {task.spec.queue} to {destination}")
        traffic.wishes.add(passage)
        traffic.forget(doubt.job)
        return
    del traffic.sent[passage]
    if verdict.full:
        traffic.full[destination] = cluster.now + LONGEST_PAUSE
    else:
        journey, longest = (
            traffic.journey(rows[-1]),
            cluster.site.queues[doubt.spec.queue].retry_wait,
        )
        pause = LONGEST_PAUSE if verdict.final else journey.pause(longest)
        reason = printable(verdict.reason[: bounds.NAME_BYTES])
        journey.rebuffs[destination] = Rebuff(reason, verdict.final, cluster.now + pause)
    for task in rows:
        with cluster.changing(task):
            task.away = None
        if task.stop:
            lifecycle.withdraw(cluster, task, task.stop)


def resume(cluster: Cluster, peer: str) -> None:
    """On a new link: whatever was on its way over the last one may have been lost."""
    traffic = cluster.traffic
    traffic.wishes.update(passage for passage in traffic.sent if passage[0] == peer)
    for passage, task in traffic.doubts.items():
        if passage[0] == peer and task.away:
            _post_offer(cluster, rows_of(cluster, passage), task.away)


def tell_wishes(cluster: Cluster) -> None:
    wishes, cluster.traffic.wishes = cluster.traffic.wishes, set()
    for passage in sorted(wishes, key=lambda each: each[1].key):
        rows = rows_of(cluster, passage)
        if rows and (away := rows[0].away) and away.job:
            stops = [(task.indices, task.stop) for task in rows if task.stop and task.stop.cancels]
            span = Indices(rows[0].indices.first, rows[-1].indices.last)
            cancelled, by = tuple(run for run, _ in stops), stops[0][1].by.name if stops else ""
            again = tuple(t.indices for t in rows if t.ending and t.ending.fate == "restore")
            cluster.post(away.peer, Follow(away.transfer, away.job, span, cancelled, by, again))


def give_up(cluster: Cluster, passage: Passage, detail: str) -> None:
    for task in rows_of(cluster, passage):
        lifecycle.end(cluster, task, Outcome(State.LOST, cluster.now, detail=detail))
    cluster.traffic.doubts.pop(passage, None)
    cluster.traffic.sent.pop(passage, None)
