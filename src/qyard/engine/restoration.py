"""After a backup was restored, the nodes know of things that the store has forgotten."""

from collections.abc import Iterable

from qyard.engine.cluster import Cluster
from qyard.model.events import Happening
from qyard.model.indices import Indices
from qyard.model.reports import Report
from qyard.model.task import Ending, Outcome, State, Task


def vanished(cluster: Cluster, task: Task, node: str) -> Ending:
    """It was running at the backup. That its node has no record now does not mean it never ran."""
    detail = f"had left node {node} when a backup was restored, and how it ended is not known"
    can_wait = not (task.spec.attached or task.is_internal)
    outcome = Outcome(State.LOST, cluster.now, detail=detail)
    return Ending(outcome, "take_back" if can_wait else "abandon")


def note_forgotten(cluster: Cluster, node: str, reports: Iterable[Report]) -> None:
    """Attempts that began after the backup. They are stopped, and their numbers not used again."""
    for report in reports:
        key, attempt = report.attempt
        if key in cluster.hosts[node].tasks or not (stored := cluster.archive.row_with_key(key)):
            continue
        if not stored.restored:
            continue
        index = stored.indices.last - (stored.key - key) * stored.indices.step
        for row in cluster.live_rows(stored.job, span := Indices(index, index)):
            if row.state is State.PENDING and row.attempt < attempt:
                (task,) = cluster.carve(row, span)
                task.attempt = attempt
                cluster.save(task)
                end = report.outcome and (report.outcome.detail or "completed")
                what = f"it {end}" if end else "it was stopped"
                cluster.note(task, Happening.HELD, f"had begun on {node} since the backup; {what}")
