"""Making, changing and ending the trust in another cluster."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from qyard.engine import administration, guests, peering, transfers
from qyard.engine.cluster import Cluster
from qyard.engine.edits import edited
from qyard.model import bounds
from qyard.model.destinations import queue_towards
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import MOST_HEADS, Address
from qyard.model.setting_values import check_user_name
from qyard.model.site import Peer
from qyard.model.text import check_identifier, counted, unknown
from qyard.model.validation import check_range

_EDITABLE = frozenset({"may_submit", "may_pull", "may_operate", "same_names", "users"})


def find(cluster: Cluster, name: str) -> Peer:
    if name not in cluster.site.peers:
        raise unknown("peer", name, cluster.site.peers)
    return cluster.site.peers[name]


def check_new(cluster: Cluster, name: str) -> None:
    check_identifier("cluster", name)
    check_identifier("queue", queue_towards(name))
    if name in cluster.site.slurms:
        raise QyardError(f"{name} is the name of a Slurm here")
    check_range("the number of peers", len(cluster.site.peers) + 1, 1, bounds.PEERS)
    if name == cluster.settings.cluster_name:
        raise QyardError(
            f"both clusters are called {name}; rename one: qyard config set cluster_name NAME"
        )


def add(cluster: Cluster, peer: Peer, changes: Mapping[str, Any]) -> None:
    """In place of one of that name, it keeps that one's jobs, rights and users."""
    check_new(cluster, peer.name)
    if before := cluster.site.peers.get(peer.name):
        peer = edited(peer, {field: getattr(before, field) for field in _EDITABLE})
    put(cluster, changed(peer, changes))
    if not before and queue_towards(peer.name) not in cluster.site.queues:
        pipe = {"kind": "pipe", "destinations": (f"@{peer.name}",)}
        administration.create_queue(cluster, queue_towards(peer.name), pipe)


def edit(cluster: Cluster, name: str, changes: Mapping[str, Any]) -> None:
    put(cluster, changed(find(cluster, name), changes))


def learn_heads(cluster: Cluster, name: str, heads: tuple[Address, ...]) -> None:
    """The address that was in its invitation stays first: it may be one that only we use."""
    peer = find(cluster, name)
    check_range("the number of a peer's heads", len(heads), 0, MOST_HEADS)
    if contact := peer.contact:
        others = tuple(each for each in heads if each != (contact.server, contact.port))
        if others != contact.others:
            put(cluster, replace(peer, contact=replace(contact, others=others)))


def changed(peer: Peer, changes: Mapping[str, Any]) -> Peer:
    if fixed := changes.keys() - _EDITABLE:
        raise unknown("changeable field", min(fixed), _EDITABLE)
    peer = edited(peer, changes)
    check_range("the number of mapped users", len(peer.users), 0, bounds.MAPPED_USERS)
    for name in (*peer.users, *filter(None, peer.users.values())):
        check_user_name(name)
    return peer


def put(cluster: Cluster, peer: Peer) -> None:
    cluster.site.peers[peer.name] = peer
    cluster.site_changed()


def jobs_with(cluster: Cluster, name: str) -> tuple[int, int]:
    """The live ones that were sent there, and that came from there."""
    traffic = cluster.traffic
    sent, came = (
        len({job for (peer, _), job in passages.items() if peer == name})
        for passages in (traffic.sent, traffic.guests)
    )
    return sent, came


def remove(cluster: Cluster, name: str, *, force: bool) -> None:
    """Its jobs that have arrived here run on."""
    find(cluster, name)
    traffic = cluster.traffic
    if (jobs := sum(jobs_with(cluster, name))) and not force:
        message = f"{counted(jobs, 'job')} to or from {name} {'is' if jobs == 1 else 'are'} live"
        raise QyardError(f"{message}; --force removes it all the same", Cause.BUSY)
    detail = f"was given up when peer {name} was removed"
    for passage in [each for each in traffic.sent if each[0] == name]:
        transfers.give_up(cluster, passage, detail)
    for passage in [each for each in traffic.arriving if each[0] == name]:
        guests.turn_away(cluster, passage, detail)
    peering.link_down(cluster, name)
    del cluster.site.peers[name]
    cluster.site_changed()
    queue = cluster.site.queues.get(queue_towards(name))
    if queue and queue.destinations == (f"@{name}",):
        with suppress(QyardError):  # It has jobs, or something else leads to it.
            administration.remove_queue(cluster, queue.name)
