"""Changing queues, nodes and settings."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from qyard.engine import ceilings, device_setup, slaves
from qyard.engine.cluster import Cluster
from qyard.engine.edits import edited
from qyard.engine.membership import HEALTH_NOTE, give_up_jobs
from qyard.engine.periods import follow_prefixes, period_by_name
from qyard.engine.quotas import check_measures
from qyard.model import bounds
from qyard.model.destinations import check_destination, parse_destination
from qyard.model.errors import Cause, QyardError
from qyard.model.quotas import parse_rules
from qyard.model.setting_values import absolute_path, members, parse_names, selection
from qyard.model.settings import Assignment, check_key, resolve, usual_key
from qyard.model.site import Node, Queue
from qyard.model.task import Owner
from qyard.model.text import check_identifier, counted, printable, unknown
from qyard.model.validation import check_length, check_range

SET_KEYS = ("host_group.", "user_set.")
_LIMITED = {"cpus": bounds.CPUS, "memory": bounds.SIZE_BYTES, "time": bounds.SECONDS}


def create_queue(cluster: Cluster, name: str, changes: Mapping[str, Any]) -> None:
    check_identifier("queue", name)
    if name in cluster.site.queues:
        raise QyardError(f"queue {name} already exists", Cause.WRONG_STATE)
    _put_queue(cluster, Queue(name, period=period_by_name(name, cluster.settings)), changes)


def edit_queue(cluster: Cluster, name: str, changes: Mapping[str, Any]) -> None:
    _put_queue(cluster, _queue(cluster, name), changes)


def remove_queue(cluster: Cluster, name: str) -> None:
    _queue(cluster, name)
    settings = cluster.settings
    if name == settings.default_queue:
        raise QyardError(f"{name} is the default queue: set default_queue to another first")
    if name == settings.default_device_queue:
        raise QyardError(f"default_device_queue names queue {name}: unset it first")
    if aliases := [alias for alias, queue in settings.queue_alias.items() if queue == name]:
        raise QyardError(f"queue_alias.{aliases[0]} leads to queue {name}: unset it first")
    for other in cluster.site.queues.values():
        if name in other.destinations:
            raise QyardError(f"queue {name} is a destination of {other.name}: change that first")
    if jobs := _jobs_in(cluster, name):
        raise QyardError(f"queue {name} still has {counted(jobs, 'job')}", Cause.BUSY)
    for key, association in cluster.accounts.associations.items():
        if association.queue == name:
            raise QyardError(f"the association {key} is for queue {name}: remove it first")
    slaves.check_unused(name, cluster.site.queues)
    del cluster.site.queues[name]
    cluster.site_changed()


def _queue(cluster: Cluster, name: str) -> Queue:
    queues = cluster.site.queues
    if name not in queues:
        raise unknown("queue", name, queues, Cause.UNKNOWN_QUEUE)
    return queues[name]


def _put_queue(cluster: Cluster, before: Queue, changes: Mapping[str, Any]) -> None:
    queue = edited(before, changes)
    if queue.name != before.name:
        raise QyardError("a queue cannot be renamed")
    check_range("priority", queue.priority, -bounds.PRIORITY, bounds.PRIORITY)
    for field in ("run_limit", "user_run_limit", "cpu_limit"):
        check_range(field, getattr(queue, field), 0, bounds.COUNT)
    for measure, bound in _LIMITED.items():
        default, most = getattr(queue, f"default_{measure}"), getattr(queue, f"max_{measure}")
        check_range(f"default {measure}", default, 0, bound)
        check_range(f"max {measure}", most, 0, bound)
        if most and default > most:
            raise QyardError(f"the default {measure} of queue {queue.name} exceeds its maximum")
    check_range("max nodes", queue.max_nodes, 0, bounds.CPUS)
    _check_resources(queue)
    ceilings.check_queue(queue)
    slaves.check_queue(queue, cluster.site.queues)
    _check_routing(cluster, queue, before)
    device_setup.check_queue(cluster, queue)
    if queue.qos not in ("", before.qos, *cluster.accounts.qos):
        raise unknown("QOS", queue.qos, cluster.accounts.qos)
    check_range("the lease", queue.lease, 0, bounds.SECONDS)
    parse_names(",".join(queue.groups))
    members(",".join((*queue.users, *queue.excluded_users)))
    members(",".join(queue.slots.keys() - {"*"}))
    selection(",".join(queue.accounts))
    for count in queue.slots.values():
        check_range("the number of slots", count, 0, bounds.CPUS)
    for key in _sets_of(queue) - _sets_of(before):
        if not any(each.key == key for each in cluster.site.assignments):
            kind, _, name = key.partition(".")
            raise unknown(kind.replace("_", " "), name, getattr(cluster.settings, kind))
    labels = (*queue.labels, *queue.labels.values())
    check_length("text of the labels", sum(map(len, labels)), bounds.LABEL_BYTES)
    for name in set(queue.nodes) - {*before.nodes, *cluster.settings.expected_nodes}:
        if not name.startswith("@"):
            _node(cluster, name)
    cluster.site.queues[queue.name] = queue
    cluster.site_changed()


def _sets_of(queue: Queue) -> set[str]:
    """The keys of the settings that define those which it names."""
    lists = {
        "host_group": (*queue.nodes, *queue.slots),
        "user_set": (*queue.users, *queue.excluded_users),
    }
    return {f"{kind}.{n[1:]}" for kind in lists for n in lists[kind] if n.startswith("@")}


def _check_routing(cluster: Cluster, queue: Queue, before: Queue) -> None:
    """Destinations need not exist yet: a site's files may define them later."""
    if queue.kind != before.kind and (jobs := _jobs_in(cluster, queue.name)):
        message = f"queue {queue.name} has {counted(jobs, 'job')}, so its kind cannot change"
        raise QyardError(message, Cause.BUSY)
    for field in ("destinations", "check", "stay_wait", "transparent", "router"):
        if getattr(queue, field) and queue.kind != "pipe":
            raise QyardError(f"queue {queue.name} is no pipe queue, so it has no {field}")
    check_range("the number of destinations", len(queue.destinations), 0, bounds.DESTINATIONS)
    for text in queue.destinations:
        check_destination(text)
        if parse_destination(text, cluster.settings.cluster_name) == (queue.name, ""):
            raise QyardError(f"queue {queue.name} cannot be its own destination")
    if queue.host and queue.kind != "network":
        raise QyardError(f"queue {queue.name} is no network queue, so it has no host")
    for name in filter(None, queue.host.split("@", 1)):
        check_identifier("host or cluster", name)
    if queue.router:
        absolute_path(queue.router)
    for field in ("retry_wait", "retry_time"):
        check_range(field, getattr(queue, field), 0, bounds.SECONDS)


def _jobs_in(cluster: Cluster, name: str) -> int:
    return sum(any(task.spec.queue == name for task in rows) for rows in cluster.jobs.values())


def _check_resources(queue: Queue) -> None:
    """They need not exist yet: a site's files may define them after its queues."""
    named = (*queue.default_resources.items(), *queue.max_resources.items())
    check_length("list of resources", sum(len(name) for name, _ in named), bounds.LABEL_BYTES)
    for name, count in named:
        check_identifier("resource", name)
        check_range(f"the count of {name}", count, 0, bounds.COUNT)
        if 0 < queue.max_resources.get(name, 0) < count:
            raise QyardError(f"the default {name} of queue {queue.name} exceeds its maximum")


def _node(cluster: Cluster, name: str) -> Node:
    nodes = cluster.capacities
    if name not in nodes:
        raise unknown("node", name, nodes, Cause.UNKNOWN_NODE)
    return cluster.site.nodes[name]


def edit_node(cluster: Cluster, name: str, drained: bool | None, note: str | None) -> None:
    node = _node(cluster, name)
    if drained is not None and note is None and node.note.startswith(HEALTH_NOTE):
        note = ""  # The operator's word now holds, not the check's.
    check_length("note", len(note or ""), bounds.NAME_BYTES)
    cluster.site.nodes[name] = replace(
        node,
        drained=node.drained if drained is None else drained,
        note=node.note if note is None else printable(note),
    )
    cluster.node_changed(name)


def remove_node(cluster: Cluster, name: str) -> None:
    """Forget a node that is down, and give up the jobs that it was running."""
    _node(cluster, name)
    if name in cluster.site.heads:
        raise QyardError(f"{name} is a head: first run 'qyard site revoke {name}'", Cause.BUSY)
    give_up_jobs(cluster, name, f"was given up when node {name} was removed")
    cluster.site.members.pop(name, None)
    del cluster.site.nodes[name]
    cluster.site_changed()


def assign(
    cluster: Cluster, by: Owner, key: str, value: str | None, host: str, own_host: str = ""
) -> None:
    """Set a setting, or with no value return it to what it would be otherwise."""
    key = usual_key(key)
    known = check_key(key, host)
    if key == "cluster_name" and cluster.site.peers and value != cluster.settings.cluster_name:
        raise QyardError("its peers know this cluster by its name: remove them first")
    kept = [each for each in cluster.site.assignments if (each.key, each.host) != (key, host)]
    if value is not None:
        check_length("value", len(value), bounds.LABEL_BYTES)
        known.parse(value)
        if key == "preferred_head" and value not in cluster.site.heads:
            raise unknown("head", value, cluster.site.heads)
        expected = cluster.settings.expected_nodes
        if host and host not in (*cluster.site.members, *cluster.hosts, own_host, *expected):
            _node(cluster, host)
        if key.partition(".")[0] in ("default_queue", "default_device_queue", "queue_alias"):
            _queue(cluster, value)
        if key.startswith("peer_queue."):
            _queue(cluster, key.partition(".")[2])
        if key.startswith("quota."):
            check_measures(parse_rules(value), resolve(kept))
        kept.append(Assignment(key, value, host, by.name, cluster.now))
    elif key == "default_queue":
        raise QyardError("default_queue cannot be unset: set it to another queue")
    elif key.startswith(SET_KEYS):
        for queue in cluster.site.queues.values():
            if key in _sets_of(queue):
                raise QyardError(f"queue {queue.name} names {key}: change that first")
    cluster.site.assignments = kept
    if key.endswith("_prefix"):
        follow_prefixes(cluster.site, cluster.settings)
    cluster.site_changed()
