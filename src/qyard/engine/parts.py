"""A job on several nodes: its parts begin together, and the first to end stops the rest.

STARTING until every node is ready, then RUNNING, then FINISHING from the end of one part to the
end of the last. All of it is in the row, and `Steer` carries the row, so any message may be lost.
"""

from msgspec.structs import replace

from qyard.engine import lifecycle
from qyard.engine.cluster import Cluster
from qyard.model.reports import Report
from qyard.model.task import Ending, Outcome, Part, State, Task, Usage

_CAUSES = {
    State.COMPLETED: {State.OUT_OF_MEMORY},
    State.FAILED: {State.OUT_OF_MEMORY, State.TIMEOUT, State.LOST},
    State.SIGNALLED: {State.OUT_OF_MEMORY, State.TIMEOUT, State.LOST},
}
"""A script often ends, because of what befell another node, before that node is heard."""


def _index(task: Task, node: str) -> int:
    return next(index for index, share in enumerate(task.allocation) if share.node == node)


def on(task: Task, node: str) -> Part:
    return task.parts[_index(task, node)]


def _put(task: Task, node: str, part: Part) -> None:
    index = _index(task, node)
    task.parts = (*task.parts[:index], part, *task.parts[index + 1 :])


def heard(cluster: Cluster, task: Task, node: str, report: Report) -> None:
    was = on(task, node)
    _put(task, node, Part(was.ready or report.ready, False, report.usage, report.tmpdir))
    if report.usage != was.usage:
        task.usage = sum((part.usage for part in task.parts), Usage())
    starting = task.state is State.STARTING and not (task.stop or report.outcome)
    if starting and all(part.ready for part in task.parts):
        with cluster.changing(task):
            task.state, task.started = State.RUNNING, cluster.now
        cluster.steer(task)


def stop(cluster: Cluster, task: Task, ending: Ending) -> None:
    """Have all parts end, for this reason unless there is a better one."""
    if task.ending:
        task.ending = _better(task.ending, ending)
        cluster.save(task)
        return
    if task.state is State.STARTING and ending.outcome.state is State.LOST:
        ending = replace(ending, fate="take_back")
    lifecycle.stop_suspension_clock(task, cluster.now)
    with cluster.changing(task):
        task.state, task.ending = State.FINISHING, ending
    cluster.steer(task)


def _better(old: Ending, new: Ending) -> Ending:
    if old.fate in ("take_back", "abandon"):
        return old
    explains = new.outcome.state in _CAUSES.get(old.outcome.state, ())
    if new.fate == "abandon":
        return Ending(new.outcome if explains else old.outcome, "abandon")
    return new if explains else old


def end(cluster: Cluster, task: Task, node: str, ending: Ending) -> Ending | None:
    """Free one node. If it was the last, returns what is now to become of the task."""
    with cluster.changing(task):
        _put(task, node, replace(on(task, node), ended=True))
    lost = ending.outcome.state is State.LOST
    cut_short = Outcome(State.CANCELLED, cluster.now, detail="ended with its job")
    for step in task.steps:
        lifecycle.end_place(cluster, task, step, node, ending.outcome if lost else cut_short)
    stop(cluster, task, ending)
    assert task.ending
    if task.held:
        return None
    return replace(task.ending, outcome=replace(task.ending.outcome, at=cluster.now))
