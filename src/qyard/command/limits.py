"""Which limits the nodes enforce, for the commands that tell."""

from collections.abc import Iterator, Sequence

from qyard.client.api import Client
from qyard.formats import hostlist
from qyard.model.ceilings import CEILINGS, Ceiling, by_nodes
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Enforced
from qyard.model.text import printable, unknown


def enforced_on(client: Client, hosts: Sequence[str]) -> list[Enforced]:
    """Each is a node, this cluster or a peer. A peer's nodes are named `node@cluster`."""
    status = client.status()
    own, nodes = status.settings.cluster_name, {node.name: node for node in status.nodes}
    whole = not hosts or (own in hosts and own not in nodes)
    groups = by_nodes(node for name, node in nodes.items() if whole or name in hosts)
    others = [host for host in dict.fromkeys(hosts) if host != own and host not in nodes]
    peers = {each.peer.name: each for each in client.peers.list()} if others else {}
    for name in others:
        if name not in peers:
            raise unknown("node or cluster", name, (own, *nodes, *peers), Cause.UNKNOWN_NODE)
        if not peers[name].enforced:
            raise QyardError(f"{name} {'has no nodes' if peers[name].linked else 'is unreachable'}")
        for group in peers[name].enforced:
            groups.append(Enforced([f"{node}@{name}" for node in group.nodes], group.limits))
    return groups


def where(group: Enforced) -> str:
    cluster = "".join(group.nodes[0].partition("@")[1:]) if group.nodes else ""
    return printable(hostlist.compress(n.removesuffix(cluster) for n in group.nodes) + cluster)


def answers(group: Enforced) -> Iterator[tuple[Ceiling, bool, str]]:
    for name, (enforced, words) in group.limits.items():
        if name in CEILINGS:  # A peer may be of a later version.
            yield CEILINGS[name], enforced, printable(words)
