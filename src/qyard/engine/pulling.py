"""Peer scheduling: a cluster with room takes the jobs that wait in another's batch queue."""

from qyard.engine import transfers
from qyard.engine.cluster import Cluster
from qyard.model.destinations import Destination, parse_destination
from qyard.model.peering import Pull
from qyard.model.task import State, Task

_LOOK_SECONDS = 1
"""After a search of the waiting jobs that found none."""


def ask(cluster: Cluster) -> None:
    """Keep each peer told of the setting `peer_queue`."""
    traffic, wanted = cluster.traffic, dict[str, dict[str, tuple[str, ...]]]()
    for local, sources in cluster.settings.peer_queue.items():
        for queue, peer in (parse_destination(text, "") for text in sources):
            queues = wanted.setdefault(peer, {})
            queues[queue] = (*queues.get(queue, ()), local)
    for peer in sorted(traffic.linked):
        if wanted.get(peer, {}) != traffic.pulling.get(peer, {}):
            traffic.pulling[peer] = wanted.get(peer, {})
            cluster.post(peer, Pull(traffic.pulling[peer]))


def serve(cluster: Cluster) -> None:
    """After the cluster's own scheduler has had its turn."""
    traffic = cluster.traffic
    if not cluster.scheduler.backlog.entries:
        return
    if 0 <= cluster.now - traffic.pulled_at < _LOOK_SECONDS:
        traffic.due = min(traffic.due, traffic.pulled_at + _LOOK_SECONDS)
        return
    searched = found = False
    for peer, queues in traffic.pulls.items():
        for name, takers in queues.items() if cluster.site.peers[peer].may_pull else ():
            for destination in (Destination(taker, peer) for taker in takers):
                if transfers.may_have_room(cluster, destination):
                    searched = True
                    if rows := _first_in_line(cluster, name, destination):
                        found = True
                        transfers.offer(cluster, rows, destination, on_demand=True)
    if searched and not found:
        traffic.pulled_at = cluster.now


def _first_in_line(cluster: Cluster, name: str, destination: Destination) -> list[Task]:
    queue, traffic = cluster.site.queues.get(name), cluster.traffic
    if queue is None or not queue.started:
        return []
    for entry in cluster.scheduler.backlog.of_queue(name):
        journey = traffic.journeys.get(entry.task.job)
        if journey and (rebuff := journey.rebuffs.get(destination)) and rebuff.until > cluster.now:
            traffic.due = min(traffic.due, rebuff.until)
            continue
        rows = cluster.jobs[entry.task.job]
        is_whole = all(_may_leave(cluster, task, name) for task in rows)
        if is_whole and not transfers.obstacle(cluster, rows, destination):
            return rows.copy()
    return []


def _may_leave(cluster: Cluster, task: Task, queue: str) -> bool:
    """A job that names nodes or a reservation means this cluster's."""
    spec = task.spec
    is_local = spec.reservation or spec.nodes or (spec.layout and spec.layout.required_nodes)
    waits = task.state is State.PENDING and spec.queue == queue and cluster.is_free_to_go(task)
    return waits and not is_local
