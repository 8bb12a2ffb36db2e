"""Heads that join and leave a site, and the one that takes office."""

from qyard.engine.cluster import Cluster
from qyard.model.access import Caller
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import MOST_HEADS, Head
from qyard.model.site import Member

FOUNDER = Member(0, b"")
"""The head on which the site was made, which never enrolled."""


def take_office(cluster: Cluster, head: Head) -> None:
    site = cluster.site
    site.members.setdefault(head.name, FOUNDER)
    site.heads[head.name], site.leader = head, head.name
    cluster.site_changed()


def rule_alone(cluster: Cluster, name: str) -> None:
    """For the server of a store that cannot be shared, which may come from one that was."""
    site = cluster.site
    if site.heads:
        if site.members.get(name) == FOUNDER:  # One that enrolled needs its key to lead again.
            del site.members[name]
        site.heads, site.leader = {}, ""
        cluster.site_changed()


def check_room(cluster: Cluster, head: Head | None = None) -> None:
    heads = cluster.site.heads
    if not heads:
        raise QyardError(
            "a site with several heads needs its store in PostgreSQL; see 'qyard move-store --help'"
        )
    if len(heads) >= MOST_HEADS:
        raise QyardError(f"a site cannot have more than {MOST_HEADS} heads")
    for other in heads.values():
        if head and other.where == head.where:
            raise QyardError(f"{other.name} is the head at that address; add --address or --port")


def add(cluster: Cluster, head: Head) -> None:
    """Of a host that has just enrolled."""
    cluster.site.heads[head.name] = head
    cluster.site.former_heads.discard(head.name)


def require_trust(caller: Caller, what: str) -> None:
    """A head holds every secret of the site."""
    if not caller.may_hold_secrets:
        raise QyardError(f"only root or the service user on a head may {what}", Cause.DENIED)


def remove(cluster: Cluster, caller: Caller, name: str) -> None:
    """If it is one. It stays a member."""
    site = cluster.site
    if name in site.heads:
        require_trust(caller, "remove a head")
        if name == site.leader:
            raise QyardError(f"{name} leads the site: first run 'qyard site takeover'", Cause.BUSY)
        del site.heads[name]
        site.former_heads.add(name)
        cluster.site_changed()
