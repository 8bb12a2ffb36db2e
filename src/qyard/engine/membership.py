"""Hosts and users that join and leave a site, and nodes that fail."""

from collections.abc import Iterable

from msgspec.structs import replace

from qyard.engine import parts
from qyard.engine.attempts import give_up, leave
from qyard.engine.cluster import Cluster
from qyard.model.errors import Cause, QyardError
from qyard.model.settings import KEYS, Assignment
from qyard.model.site import Member
from qyard.model.task import Ending, Outcome, State, Task
from qyard.model.text import quoted

HEALTH_NOTE = "the health check "


def enrol(cluster: Cluster, name: str, serial: bytes, declared: dict[str, str]) -> Member:
    """`declared` has settings for the node, which hold from its very first job."""
    site = cluster.site
    if name in site.members or cluster.is_up(name):
        raise QyardError(
            f"a host named {name} has joined already. To replace it: qyard site revoke {name}; "
            "to join under another name, add --name",
            Cause.DENIED,
        )
    for key, value in declared.items():
        KEYS[key].parse(value)
    kept = [each for each in site.assignments if each.host != name or each.key not in declared]
    fresh = [Assignment(key, value, name, "join", cluster.now) for key, value in declared.items()]
    site.assignments = kept + fresh
    number = max((member.number for member in site.members.values()), default=0) + 1
    site.members[name] = Member(number, serial)
    cluster.site_changed()
    return site.members[name]


def revoke(cluster: Cluster, name: str) -> None:
    if cluster.site.members.pop(name, None) is None:
        raise QyardError(f"no host named {quoted(name)} has joined", Cause.UNKNOWN_NODE)
    if name in cluster.hosts and name not in cluster.capacities:
        for task in list(cluster.hosts[name].tasks.values()):
            give_up(cluster, task, name, f"was given up when host {name} was revoked")
        del cluster.site.nodes[name]
    cluster.site_changed()


def learn_user(cluster: Cluster, name: str, uid: int, host: str) -> None:
    """A name and a uid stay a pair until a manager parts them."""
    users = cluster.site.users
    for known, its_uid in users.items():
        if (known == name) != (its_uid == uid):
            raise QyardError(
                f"{name} has uid {uid} on {host}, and the site knows {known} with uid {its_uid}. "
                f"If the account has changed on every host: qyard site forget {known}",
                Cause.DENIED,
            )
    users[name] = uid
    cluster.changes.site = cluster.site  # Nothing is derived from it.


def forget_user(cluster: Cluster, name: str) -> None:
    if cluster.site.users.pop(name, None) is None:
        raise QyardError(f"the site has learned no uid for {quoted(name)}")
    cluster.changes.site = cluster.site


def give_up_jobs(cluster: Cluster, name: str, why: str) -> None:
    """On somebody's word that a node which is down runs nothing any more."""
    host = cluster.hosts.get(name)
    if host is None:
        raise QyardError(f"there is no node {quoted(name)}", Cause.UNKNOWN_NODE)
    if host.connected:
        raise QyardError(f"node {name} is up", Cause.BUSY)
    for task in list(host.tasks.values()):
        give_up(cluster, task, name, why)


def lease_margin(lease: int) -> float:
    """For a slower clock on the node, and for the kill itself."""
    return lease * 0.05 + 3


def overdue(cluster: Cluster, name: str, silent_seconds: float) -> list[Task]:
    """The tasks of a silent node that it has surely killed by now."""
    host = cluster.hosts[name]
    if host.connected or cluster.site.nodes[name].leases_suspended:
        return []
    leased = (task for task in host.tasks.values() if task.lease)
    return [task for task in leased if silent_seconds >= task.lease + lease_margin(task.lease)]


def expire_leases(cluster: Cluster, name: str, silent_seconds: float) -> None:
    for task in overdue(cluster, name, silent_seconds):
        give_up(cluster, task, name, f"outlasted its lease while node {name} was out of reach")


def stranded(cluster: Cluster, name: str, silent_seconds: float) -> list[Task]:
    """The jobs on several nodes that are to wait no longer for this silent one."""
    host = cluster.hosts[name]
    if host.connected or silent_seconds < cluster.settings.node_timeout:
        return []
    shared = (task for task in host.tasks.values() if task.parts)
    return [task for task in shared if not (task.ending and _awaits_proof(cluster, name, task))]


def _awaits_proof(cluster: Cluster, name: str, task: Task) -> bool:
    """Whether it could run again once a lease or the fence command shows its part to be dead."""
    leased = task.lease and not cluster.site.nodes[name].leases_suspended
    began = task.state is not State.STARTING and not (
        task.ending and task.ending.fate == "take_back"
    )
    provable = leased or cluster.settings.fence_command
    return bool(began and task.spec.rerunnable and provable and not task.stop)


def stop_stranded(cluster: Cluster, name: str, silent_seconds: float) -> None:
    outcome = Outcome(State.LOST, cluster.now, detail=f"was lost when node {name} fell silent")
    for task in stranded(cluster, name, silent_seconds):
        if _awaits_proof(cluster, name, task):
            parts.stop(cluster, task, Ending(outcome, "give_up"))
        else:
            leave(cluster, task, name, Ending(outcome, "abandon"))


def suspend_leases(cluster: Cluster, name: str, suspended: bool) -> None:
    """Stored, because a later server must not count on a lease that the node has set aside."""
    node = cluster.site.nodes[name]
    if node.leases_suspended != suspended:
        cluster.site.nodes[name] = replace(node, leases_suspended=suspended)
        cluster.changes.site = cluster.site  # Nothing is derived from it.


def gpus_busy(cluster: Cluster, name: str, positions: Iterable[int]) -> None:
    """These of a node's devices are in use by something that is no job."""
    node, busy = cluster.hosts[name].capacity, frozenset(positions)
    if node.foreign_gpus != busy:
        node.foreign_gpus = busy
        cluster.scheduler.node_changed(node)


def load_reported(cluster: Cluster, name: str, overloaded: bool) -> None:
    host = cluster.hosts[name]
    host.overloaded = overloaded and host.settings.max_load is not None
    cluster.update_accepting(name)


def health_reported(cluster: Cluster, name: str, problem: str) -> None:
    """A node that its health check drained comes back when that passes; any other stays."""
    node = cluster.site.nodes[name]
    ours = node.note.startswith(HEALTH_NOTE)
    if (ours or (problem and not node.drained)) and node.note != problem:
        cluster.site.nodes[name] = replace(node, drained=bool(problem), note=problem)
        cluster.node_changed(name)
