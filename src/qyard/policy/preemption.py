"""Which running tasks make way for a row of a queue of higher priority."""

from collections.abc import Set
from typing import TYPE_CHECKING

from qyard.model.task import State, Task
from qyard.policy.holdings import Holding, without_cpus
from qyard.policy.outlook import Outlook, Promise

if TYPE_CHECKING:
    from qyard.policy.scheduler import Scheduler


def victims_for(
    scheduler: "Scheduler", task: Task, now: float, avoid: Set[str]
) -> tuple[list[Task], Promise] | None:
    """No more than are needed: of the lowest queue first, and there the latest to start."""
    priority = scheduler.queues[task.spec.queue].priority
    candidates = [
        holding
        for holding in scheduler.holdings.by_key.values()
        if holding.terms.queue.priority < priority and _may_make_way(holding)
    ]
    candidates.sort(key=lambda each: (not each.task.stop, each.terms.queue.priority, -each.serial))
    outlook, chosen = Outlook(scheduler, task, avoid, at_once=True), []
    for holding in candidates:
        _make_way(outlook, holding, 1)
        chosen.append(holding)
        if outlook.has_resources(task) and outlook.room(task, now):
            break
    else:
        return None
    needed = []
    for holding in reversed(chosen):
        _make_way(outlook, holding, -1)
        if not (outlook.has_resources(task) and outlook.room(task, now)):
            _make_way(outlook, holding, 1)
            needed.append(holding.task)
    allocation = outlook.room(task, now)
    assert allocation
    promise = Promise(task, now, outlook, allocation)
    promise.imminent = True
    return [each for each in needed if not each.stop], promise


def _may_make_way(holding: Holding) -> bool:
    """A job that may not run twice is never requeued, and a lane is over in a moment anyway."""
    task, how = holding.task, holding.terms.queue.preempt
    if how == "never" or task.lent:
        return False
    able = task.state is State.RUNNING and not task.lane
    return bool(task.stop) or (able and (how == "suspend" or task.spec.rerunnable))


def _make_way(outlook: Outlook, holding: Holding, sign: int) -> None:
    outlook.book(holding.shares, holding.exclusive, holding.resources, -sign)
    if holding.terms.queue.preempt == "suspend" and not holding.task.stop:
        outlook.book(without_cpus(holding.shares), False, holding.resources, sign)
