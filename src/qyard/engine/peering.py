"""The link to a peer, as the engine sees it: it comes up, brings messages, and goes down."""

from collections.abc import Sequence

from qyard.engine import guests, mirror, progress, transfers
from qyard.engine.cluster import Cluster
from qyard.model.access import Caller
from qyard.model.destinations import Destination
from qyard.model.errors import QyardError
from qyard.model.peering import (
    Follow,
    News,
    Offer,
    PeerMessage,
    Pull,
    Room,
    Unknown,
    Unwanted,
    Verdict,
)
from qyard.model.spec import JobSpec


def link_up(cluster: Cluster, peer: str) -> None:
    link_down(cluster, peer)
    cluster.traffic.linked.add(peer)
    cluster.traffic.site_changed = True
    transfers.resume(cluster, peer)
    guests.resume(cluster, peer)


def link_down(cluster: Cluster, peer: str) -> None:
    traffic = cluster.traffic
    traffic.linked.discard(peer)
    traffic.pulls.pop(peer, None)
    traffic.pulling.pop(peer, None)
    traffic.followed = {passage for passage in traffic.followed if passage[0] != peer}
    traffic.hungry = {key: task for key, task in traffic.hungry.items() if key[0] != peer}
    traffic.full = {key: until for key, until in traffic.full.items() if key.cluster != peer}


def offered(
    cluster: Cluster,
    peer: str,
    offer: Offer,
    caller: Caller | QyardError,
    payload: bytes,
    amended: Sequence[JobSpec] = (),
) -> bool:
    if cluster.scheduler.backlog.waking and (
        offer.on_demand or any(queue.on_demand for queue in cluster.site.queues.values())
    ):
        progress.follow_policy(cluster)  # What came just before must have taken its room.
    return guests.offered(cluster, peer, offer, caller, payload, amended)


def receive(cluster: Cluster, peer: str, message: PeerMessage) -> None:
    """All but offers and commands, for which the server has to look up a user first."""
    match message:
        case Verdict():
            transfers.judged(cluster, peer, message)
        case Follow():
            guests.followed(cluster, peer, message)
        case News():
            mirror.heard(cluster, peer, message)
        case Unknown(transfer=transfer):
            if (peer, transfer) not in cluster.traffic.doubts:
                transfers.give_up(cluster, (peer, transfer), f"is no longer known to {peer}")
        case Unwanted(transfer=transfer):
            guests.turn_away(cluster, (peer, transfer), f"was given up by {peer} on its way here")
        case Room(queue=queue):
            if (destination := Destination(queue, peer)) in cluster.traffic.full:
                cluster.traffic.full[destination] = 0
        case Pull(queues=queues):
            cluster.traffic.pulls[peer] = queues
