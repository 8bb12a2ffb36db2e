"""The tickets with which the ends of a delivery meet.

They all derive from the job's key, so none is stored in a row or sent between clusters.
"""

import hmac
from itertools import islice

from msgspec.structs import replace

from qyard.engine import delivery, errands
from qyard.engine.cluster import Cluster
from qyard.model.heads import relay_of
from qyard.model.spec import Payload, Ticket
from qyard.model.task import Task, Transfer


def for_launch(cluster: Cluster, task: Task, payload: Payload, *, encrypted: bool) -> Payload:
    if task.errand and task.errand.purpose in delivery.PURPOSES:
        bare, parent = Payload(key=payload.key), errands.parent(cluster, task, ended_too=True)
        return with_meetings(cluster, parent or task, bare, task.node, encrypted=encrypted)
    if task.delivery and task.delivery.calls:
        return with_meetings(cluster, task, payload, task.node, encrypted=encrypted)
    return payload


def with_meetings(
    cluster: Cluster, task: Task, payload: Payload, host: str, *, encrypted: bool
) -> Payload:
    """For a process on `host`: a ticket towards the job's node, towards its origin, or both."""
    key, node = errands.key_of(cluster, task, payload), cluster.site.nodes.get(host)
    machines = (each.machine for each in (node, *cluster.site.nodes.values()) if each)
    heads = sorted(cluster.site.heads.values(), key=lambda head: head.name != cluster.site.leader)
    own_relays = [relay_of(head.where) for head in heads] or [
        machine.relay for machine in islice(machines, 1) if machine.relay
    ]
    identity = b""
    if encrypted or task.guest or task.away:
        from qyard.auth.certificates import derived_identity

        identity = derived_identity(hmac.digest(key, b"identity", "sha256"))

    def ticket(peer: str, transfer: Transfer | None) -> Ticket:
        # Of two linked clusters, only the one that is dialled is sure to be within reach.
        contact = cluster.site.peers[peer].contact if peer in cluster.site.peers else None
        relays = list(map(relay_of, contact.addresses)) if contact else own_relays
        link = (
            b"%d %r %d" % (transfer.key, transfer.submitted, transfer.serial) if transfer else b""
        )
        token = hmac.digest(key, b"link " + link, "sha256")
        return Ticket(b"", token, 0, identity, next(iter(relays), None), tuple(relays[1:]))

    links = [ticket(each.peer, each.transfer) for each in (task.away, task.guest) if each]
    return replace(payload, key=b"", meetings=tuple(links or [ticket("", None)]))
