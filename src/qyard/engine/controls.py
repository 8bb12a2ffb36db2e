"""Carrying out an action on the tasks that a reference names."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from qyard.engine import delivery, lifecycle, peeking
from qyard.engine.alter import alter
from qyard.engine.cluster import Cluster
from qyard.engine.entitlement import check_room_in_queue, entitled
from qyard.model import actions, bounds
from qyard.model.actions import Action, Result
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Happening
from qyard.model.indices import Ref
from qyard.model.past import IMPORTED_AS
from qyard.model.reports import Message, Signal
from qyard.model.spec import JobSpec
from qyard.model.task import LIVE, ON_NODE, Owner, State, Stop, Task
from qyard.model.units import format_signal
from qyard.model.validation import check_length, check_range
from qyard.policy.placement import place
from qyard.policy.priority import waits_since

_PENDING = frozenset({State.PENDING})


def control(cluster: Cluster, by: Owner, action: Action, ref: Ref) -> Result:
    verb = _VERBS[type(action)]
    states = action.states - _PENDING if isinstance(action, actions.Requeue) else verb.states
    try:
        resolved = cluster.resolve(ref)
        rows = cluster.select(resolved, states)
        if cluster.traffic.sent and not isinstance(action, actions.Cancel):
            rows = _here(rows)
        if not rows:
            raise _nothing_to_do(cluster, resolved, states)
        tasks = sum(task.count for task in rows)
        on_node = sum(task.state in ON_NODE for task in rows)
        verb.apply(cluster, by, action, rows)
    except QyardError as error:
        return Result(ref, cause=error.cause, message=str(error))
    return Result(ref, tasks, on_node)


def _here(rows: list[Task]) -> list[Task]:
    """The server passes an action on to where the others are."""
    here = [task for task in rows if not (task.away and task.state in LIVE)]
    if rows and not here and rows[0].away:
        raise QyardError(f"job {rows[0].id} was sent to {rows[0].away.peer}", Cause.BUSY)
    return here


def _nothing_to_do(cluster: Cluster, ref: Ref, states: frozenset[State]) -> QyardError:
    task = cluster.any_row(ref)
    if task is None:
        return QyardError(f"there is no task {ref}", Cause.UNKNOWN_JOB)
    if task.state not in LIVE and states <= LIVE:
        return QyardError(f"job {ref} has already ended", Cause.ENDED)
    if task.array and not (ref.indices and ref.indices[0].count == len(ref.indices) == 1):
        wanted = " or ".join(state for state in State if state in states)
        shown = wanted if states <= LIVE else "in a state from which it can run again"
        return QyardError(f"no task of job {ref} is {shown}", Cause.WRONG_STATE)
    return QyardError(f"job {ref} is {task.state}", Cause.WRONG_STATE)


def _steer(cluster: Cluster, task: Task, happening: Happening, detail: str) -> None:
    cluster.save(task)
    cluster.note(task, happening, detail)
    cluster.steer(task)


def _cancel(cluster: Cluster, by: Owner, _: actions.Cancel, rows: list[Task]) -> None:
    for task in rows:
        earlier = task.stop if task.stop and task.stop.cancels else None
        task.stop, repeated = earlier or Stop(by), earlier is not None
        if task.away:
            cluster.save(task)
            cluster.traffic.wishes.add((task.away.peer, task.away.transfer))
            if not repeated:
                cluster.note(task, Happening.CANCELLING, f"by {by.name}")
        elif task.state is State.PENDING:
            lifecycle.withdraw(cluster, task, task.stop)
        elif task.state is State.EXITING:
            cluster.save(task)
            delivery.give_up(cluster, task, repeated)
        elif not repeated:
            _steer(cluster, task, Happening.CANCELLING, f"by {by.name}")


def _hold(cluster: Cluster, by: Owner, action: actions.PutOnHold, rows: list[Task]) -> None:
    for task in rows:
        if action.kind not in task.holds:
            with cluster.changing(task):
                task.holds += (action.kind,)
            cluster.note(task, Happening.HELD, f"by {by.name}")


def _release(cluster: Cluster, by: Owner, action: actions.Release, rows: list[Task]) -> None:
    for task in rows:
        kept = tuple(hold for hold in task.holds if hold not in action.kinds)
        if kept != task.holds:
            with cluster.changing(task):
                task.holds = kept
            cluster.note(task, Happening.RELEASED, f"by {by.name}")


def _suspend(cluster: Cluster, by: Owner, _: actions.Suspend, rows: list[Task]) -> None:
    for task in rows:
        task.state, task.suspended_at = State.SUSPENDED, cluster.now
        _steer(cluster, task, Happening.SUSPENDED, f"by {by.name}")


def _resume(cluster: Cluster, by: Owner, _: actions.Resume, rows: list[Task]) -> None:
    if lent := [task for task in rows if task.lent]:
        message = f"job {lent[0].id} was preempted, and goes on when its CPUs are free"
        raise QyardError(message, Cause.BUSY)
    for task in rows:
        with cluster.changing(task):
            task.state = State.RUNNING
            lifecycle.stop_suspension_clock(task, cluster.now)
        _steer(cluster, task, Happening.RESUMED, f"by {by.name}")


def check_reachable(cluster: Cluster, task: Task, nodes: Iterable[str]) -> None:
    """For orders that are not kept, and so would be lost on the way to a node that is down."""
    for node in nodes:
        if not cluster.is_up(node):
            raise QyardError(f"job {task.id} is on node {node}, which is down", Cause.BUSY)


def _signal(cluster: Cluster, by: Owner, action: actions.SendSignal, rows: list[Task]) -> None:
    check_range("the signal", action.signal, 1, 64)
    for task in rows:
        check_reachable(cluster, task, (share.node for share in task.held))
    for task in rows:
        cluster.note(task, Happening.SIGNALLED, f"{format_signal(action.signal)} by {by.name}")
        cluster.order(task, Signal(task.attempt_id, action.signal, action.target, action.step))


def _message(cluster: Cluster, _: Owner, action: actions.SendMessage, rows: list[Task]) -> None:
    check_length("message", len(action.text), bounds.LABEL_BYTES)
    for task in rows:
        check_reachable(cluster, task, [task.node])
    for task in rows:
        message = Message(task.attempt_id, action.text, action.to_stdout)
        cluster.effects.orders.append((task.node, message))


def _requeue(cluster: Cluster, by: Owner, action: actions.Requeue, rows: list[Task]) -> None:
    if IMPORTED_AS in rows[0].spec.labels:
        raise QyardError(f"job {rows[0].id} ran under the old system, and its script is not here")
    for task in rows:
        if task.spec.attached:
            raise QyardError(
                f"job {task.id} was attached to a command and cannot run again", Cause.WRONG_STATE
            )
        if task.guest and task.outcome:
            message = f"job {task.id} has ended, and only {task.guest.origin} can run it again"
            raise QyardError(message, Cause.WRONG_STATE)
        if task.spec.queue not in cluster.site.queues:
            raise QyardError(
                f"queue {task.spec.queue} of job {task.id} no longer exists", Cause.UNKNOWN_QUEUE
            )
    specs = {task.key: _entitled_again(cluster, task) for task in rows if task.outcome}
    ended = (task for task in rows if task.outcome)
    check_room_in_queue(cluster, ((t.owner, None, specs[t.key], t.count) for t in ended))
    for task in rows:
        kept = [hold for hold in task.holds if hold in ("operator", "system")]
        task.holds = (*kept, "user") if action.hold else tuple(kept)
        if task.outcome:
            task.retries_used = 0
            lifecycle.requeue(cluster, task, f"by {by.name}", task.outcome, spec=specs[task.key])
        else:
            task.stop = Stop(by, requeue=True)
            _steer(cluster, task, Happening.CANCELLING, f"by {by.name}, to be requeued")


def _entitled_again(cluster: Cluster, task: Task) -> JobSpec:
    """Its owner may have lost the account, QOS or reservation since it ended."""
    is_pipe = cluster.site.queues[task.spec.queue].kind == "pipe"
    return task.spec if is_pipe else entitled(cluster, task.spec, task.owner)


def _start_now(cluster: Cluster, _: Owner, __: actions.StartNow, rows: list[Task]) -> None:
    task = rows[0]
    if len(rows) > 1 or task.count > 1:
        raise QyardError(f"job {task.job} is an array: name one of its tasks")
    if cluster.site.queues[task.spec.queue].kind != "batch" or (task.guest and task.guest.arriving):
        raise QyardError(f"job {task.id} has not reached a batch queue", Cause.WRONG_STATE)
    scheduler = cluster.scheduler
    for name, count in task.spec.resources.items():
        if scheduler.free(name) < count:
            raise QyardError(f"too few of {name} are free for job {task.id}", Cause.BUSY)
    allocation = place(map(cluster.capacities.__getitem__, scheduler.reach.usable(task)), task.spec)
    if allocation is None:
        raise QyardError(f"no node has room for job {task.id} now", Cause.BUSY)
    with cluster.changing(task):
        task.holds = ()
    lifecycle.start(cluster, task, scheduler.holdings.pinned(allocation))


def _swap(cluster: Cluster, by: Owner, action: actions.SwapOrder, rows: list[Task]) -> None:
    other = cluster.resolve(Ref(action.other))
    others = cluster.select(other, _PENDING)
    if not others:
        raise _nothing_to_do(cluster, other, _PENDING)
    places = [(each[0].order, cluster.scheduler.turn_of(each[0])) for each in (others, rows)]
    for moved, (order, turn) in zip((rows, others), places, strict=True):
        for task in moved:
            eligible = waits_since(task) + turn - cluster.scheduler.turn_of(task)
            with cluster.changing(task):
                task.order, task.eligible = order, eligible
            cluster.note(task, Happening.ALTERED, f"by {by.name}: place in the queue")


def _deliver(cluster: Cluster, _: Owner, __: actions.Deliver, rows: list[Task]) -> None:
    delivery.deliver(cluster, rows)


def _peek(cluster: Cluster, _: Owner, action: actions.Peek, rows: list[Task]) -> None:
    if len(rows) > 1 or rows[0].count > 1:
        raise QyardError(f"job {rows[0].job} is an array: name one of its tasks")
    peeking.peek(cluster, rows[0], action)


class _Verb(NamedTuple):
    apply: Callable[[Cluster, Owner, Any, list[Task]], None]
    states: frozenset[State]


_VERBS: dict[type[Action], _Verb] = {
    actions.Cancel: _Verb(_cancel, LIVE),
    actions.Deliver: _Verb(_deliver, frozenset(State) - ON_NODE - _PENDING),
    actions.Peek: _Verb(_peek, frozenset(State)),
    actions.PutOnHold: _Verb(_hold, _PENDING),
    actions.Release: _Verb(_release, _PENDING),
    actions.Suspend: _Verb(_suspend, frozenset({State.RUNNING})),
    actions.Resume: _Verb(_resume, frozenset({State.SUSPENDED})),
    actions.SendSignal: _Verb(_signal, ON_NODE),
    actions.SendMessage: _Verb(_message, ON_NODE),
    actions.Requeue: _Verb(_requeue, frozenset(State)),
    actions.Alter: _Verb(alter, LIVE),
    actions.StartNow: _Verb(_start_now, _PENDING),
    actions.SwapOrder: _Verb(_swap, _PENDING),
}
