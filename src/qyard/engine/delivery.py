"""Taking a job's files to the host that asked, while the job is EXITING.

An exiting row has one `dispatch` errand at a time, in a network queue. When that starts, the row
lists a call. Whichever cluster is the job's origin answers each new call with an errand on the far
host, and one that only passed the job on answers with a bridge. So the row is all that has to
travel between clusters.
"""

from collections.abc import Callable
from copy import copy
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from qyard.engine import errands, lifecycle, parcels
from qyard.engine.cluster import Cluster
from qyard.engine.traffic import pause_after
from qyard.model import report
from qyard.model.delivery import EVENT_NUMBERS, Call, Delivery, Item, Leg, Parcel, Receipt
from qyard.model.errand import Errand
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Happening
from qyard.model.site import DEFAULT_NETWORK_QUEUE, Queue
from qyard.model.task import LIVE, Ending, Outcome, State, Task

PURPOSES = DISPATCH, ANSWER, BRIDGE, PEEK = "dispatch", "answer", "bridge", "peek"
"""Each is also the name of the program."""

RETRY_WAIT = 120
RETRY_TIME = 3600


def _set(cluster: Cluster, task: Task, plan: Delivery) -> None:
    before, task.delivery = task.delivery, plan
    cluster.calling.append((task, before))
    note_changes(cluster, task, before)
    cluster.save(task)


def _plan(task: Task) -> Delivery:
    assert task.delivery
    return task.delivery


def _leg(errand: Task) -> Leg:
    assert errand.errand
    return msgspec.msgpack.decode(errand.errand.request, type=Leg)


def _dispatcher(cluster: Cluster, task: Task) -> Task | None:
    return next(iter(errands.of(cluster, task, DISPATCH)), None)


def _keep_due(cluster: Cluster, task: Task, problem: str, node: str = "") -> None:
    plan = _plan(task)
    kept = (
        replace(each, state="kept", problem=problem)
        if each.state == "due" and node in ("", each.node)
        else each
        for each in plan.parcels
    )
    _set(cluster, task, replace(plan, parcels=tuple(kept)))


def note_changes(cluster: Cluster, task: Task, before: Delivery | None) -> None:
    """Put into the history what has become of each parcel."""
    for parcel in task.delivery.parcels if task.delivery and before is not task.delivery else ():
        was = (each.state for each in (before.parcels if before else ()) if each.is_same(parcel))
        if parcel.state in ("done", "kept") and parcel.state not in was:
            if parcel.state == "kept":
                cluster.note(task, Happening.KEPT, f"{parcel.kind} {parcel.whereabouts}")
            elif parcel.kind != "stage-in":
                cluster.note(task, Happening.DELIVERED, f"{parcel.kind} to {parcel.destination}")


# The end of an attempt


def begin(cluster: Cluster, task: Task, ending: Ending) -> bool:
    """Whether the task is now EXITING, and meets its fate once its files have been dealt with."""
    plan, never_ran = _plan(task), ending.outcome.state is State.LAUNCH_FAILED
    closed = []
    for parcel in plan.parcels:
        if parcel.state == "open" and (
            ending.fate == "take_back" or (never_ran and parcel.kind == "stage-out")
        ):
            continue
        if parcel.kind == "stage-in":
            closed.append(replace(parcel, state="done"))
        elif task.spec.output_modes.get(parcel.kind) == "keep" and parcel.is_spooled:
            closed.append(
                replace(parcel, state="kept", problem="") if parcel.state == "open" else parcel
            )
        elif ending.fate == "take_back":
            closed.append(parcel)
        else:
            in_doubt = parcel.in_doubt or (
                parcel.state == "open" and ending.outcome.exit_code is None
            )
            closed.append(replace(parcel, state="due", in_doubt=in_doubt))
    peeks = tuple(call for call in plan.calls if not call.parcels)
    _set(cluster, task, replace(plan, parcels=tuple(closed), calls=peeks))
    for node in {each.node for each in closed}:
        if not cluster.is_up(node):
            _keep_due(cluster, task, f"node {node} is down", node)
    if all(each.state != "due" for each in _plan(task).parcels):
        return False
    lifecycle.exit_node(cluster, task, ending)
    _dispatch(cluster, task)
    return True


def _dispatch(cluster: Cluster, task: Task, after: float = 0) -> None:
    """For the first parcel that is due, and all that go the same way."""
    plan = _plan(task)
    due = [(position, each) for position, each in enumerate(plan.parcels) if each.state == "due"]
    if not due:
        cluster.exited.append(task)
        return
    first = due[0][1]
    items = []
    for position, each in due:
        if (each.node, each.host, each.shared) == (first.node, first.host, first.shared):
            text = _report(cluster, task) if each.kind == "report" else b""
            item = _item(task, position, each, each.local)
            items.append(replace(item, text=text, shared_path=each.path if each.shared else b""))
    repeat = any(each.problem for _, each in due)
    leg = Leg(f"out {cluster.next_job}", tuple(items), plan.directory, repeat)
    events = (str(EVENT_NUMBERS.get(item.kind, item.kind)) for item in items)
    name = f"deliver {task.id} ({', '.join(dict.fromkeys(events))})"
    queue = queue_for(cluster, task, first.host)
    leg = replace(leg, may_shortcut=not task.guest)
    errand = Errand(DISPATCH, DISPATCH, request=msgspec.msgpack.encode(leg))
    errands.send(cluster, task, first.node, queue.name, errand, name=name.encode(), after=after)


def _report(cluster: Cluster, task: Task) -> bytes:
    told = copy(task)
    if task.ending and task.stop and task.ending.fate != "restore":
        told.outcome = task.stop.applied_to(task.ending.outcome)
    return report.render(told, cluster.now).encode()


def _item(task: Task, position: int, parcel: Parcel, path: bytes) -> Item:
    name = sha256(repr((task.key, parcel.kind, parcel.node, parcel.local)).encode()).hexdigest()
    return Item(position, parcel.kind, path, name[:16], parcel.appends, parcel.in_doubt)


def queue_for(cluster: Cluster, task: Task, host: str) -> Queue:
    """The first network queue for that host, else one for any. That is made if there is none."""
    names = (f"{host}@{task.guest.origin}", f"@{task.guest.origin}") if task.guest else (host,)
    queues = [each for each in cluster.site.queues.values() if each.kind == "network"]
    fitting = [each for each in queues if not each.host or (each.enabled and each.host in names)]
    if fitting:
        return min(fitting, key=lambda each: (not each.enabled, not each.host, -each.priority))
    name = DEFAULT_NETWORK_QUEUE.name
    while name in cluster.site.queues:
        name += "_"
    cluster.site.queues[name] = replace(DEFAULT_NETWORK_QUEUE, name=name)
    cluster.site_changed()
    return cluster.site.queues[name]


# Errands


def dispatch_started(cluster: Cluster, errand: Task) -> None:
    task, leg = errands.parent(cluster, errand), _leg(errand)
    if task is None or leg.items[0].shared_path:
        return
    plan = _plan(task)
    if problem := _out_of_reach(cluster, task, plan.parcels[leg.items[0].position].host):
        # Its launch is not sent, and its place in the queue goes to the next.
        lifecycle.end(cluster, errand, Outcome(State.FAILED, cluster.now, detail=problem))
    else:
        call = Call(leg.label, tuple(item.position for item in leg.items))
        _set(cluster, task, replace(plan, calls=(*plan.calls, call)))


def _out_of_reach(cluster: Cluster, task: Task, name: str) -> str:
    if task.guest:
        return (
            ""
            if task.guest.peer in cluster.traffic.linked
            else f"{task.guest.peer} is out of reach"
        )
    host = cluster.hosts.get(find_far_host(cluster, task, name))
    return "" if host and host.connected else f"host {name} is {'down' if host else 'unknown'}"


def find_far_host(cluster: Cluster, task: Task, name: str) -> str:
    host = parcels.find_host(cluster, name, task.submit_host)
    # The nodes of a personal cluster need not have the name of its one host.
    return (
        errands.head(cluster)
        if host not in cluster.hosts and host and not cluster.site.members
        else host
    )


def dispatch_ended(cluster: Cluster, errand: Task) -> None:
    task, leg, outcome = errands.parent(cluster, errand), _leg(errand), errand.outcome
    if task is None or task.state is not State.EXITING or outcome is None:
        return
    plan, queue = _plan(task), cluster.site.queues.get(errand.spec.queue, DEFAULT_NETWORK_QUEUE)
    since = plan.failing_since or cluster.now
    cancelled = errand.stop is not None and not errand.stop.why
    hopeless = cancelled or not cluster.is_up(errand.spec.nodes[0])
    hopeless = hopeless or cluster.now - since >= (queue.retry_time or RETRY_TIME)
    receipts = {each.position: each for each in errands.answer_in(outcome, list[Receipt]) or ()}
    problem = errand.stop.why if errand.stop and not cancelled else outcome.detail
    problem = f"its delivery {problem}" if cancelled else problem.removeprefix("failed: ")
    cut_short = errand.started is not None and outcome.state is not State.FAILED and not receipts
    told, again = list(plan.parcels), False
    for item in leg.items:
        receipt = receipts.get(item.position) or Receipt(0, problem or "its errand gave no answer")
        parcel = replace(
            told[item.position], problem=receipt.problem, in_doubt=item.in_doubt or cut_short
        )
        if not receipt.problem:
            parcel = replace(parcel, state="done")
        elif receipt.lasting or hopeless:
            parcel = replace(parcel, state="kept", problem=receipt.problem)
        again = again or parcel.state == "due"
        told[item.position] = parcel
    calls = tuple(call for call in plan.calls if call.label != leg.label)
    failures, since = (plan.failures + 1, since) if again else (0, 0)
    plan = replace(plan, parcels=tuple(told), calls=calls, failures=failures, failing_since=since)
    _set(cluster, task, plan)
    if cancelled:
        _keep_due(cluster, task, problem)
    wait = pause_after(failures - 1, queue.retry_wait or RETRY_WAIT)
    left = since + (queue.retry_time or RETRY_TIME) - cluster.now
    _dispatch(cluster, task, cluster.now + min(wait, left) if again else 0)


def follow_calls(cluster: Cluster, task: Task, before: Delivery | None) -> None:
    """Start the other end of each call that is new, and recall those of calls that are over."""
    if task.guest and not task.away:
        return
    calls = task.delivery.calls if task.delivery and task.state in LIVE else ()
    labels, answered = {call.label for call in calls}, set()
    for errand in errands.of(cluster, task, ANSWER, BRIDGE):
        answered.add((leg := _leg(errand)).label)
        if leg.label not in labels and not leg.once:
            errands.recall(cluster, errand)
    for call in calls:
        if call.label not in answered and not (before and call in before.calls):
            _answer(cluster, task, call)


def _answer(cluster: Cluster, task: Task, call: Call) -> None:
    leg, purpose, host = Leg(call.label, once=not call.parcels), BRIDGE, errands.any_head(cluster)
    if not task.guest:
        listed = dict(enumerate(_plan(task).parcels))
        asked = [(each, listed[each]) for each in call.parcels if each in listed]
        # A peer's paths are filled in anew, here where the owner's name is the right one.
        ends = [
            parcels.far_end(task, each.kind, each.item) if task.away else (each.host, each.path)
            for _, each in asked
        ]
        # One errand either reads or writes, on one host, whatever a peer asks for.
        reads = {parcel.kind == "stage-in" for _, parcel in asked}
        hosts = {find_far_host(cluster, task, name) for name, _ in ends}
        if not (len(reads) == len(hosts) == 1 and all(path for _, path in ends)):
            return
        purpose, host = ANSWER, hosts.pop()
        items = (_item(task, *each, path) for each, (_, path) in zip(asked, ends, strict=True))
        settings = cluster.hosts[host].settings if host in cluster.hosts else cluster.settings
        leg = Leg(
            call.label,
            tuple(items),
            repeat=any(parcel.problem for _, parcel in asked),
            port_range=settings.port_range,
            stream_address=settings.stream_address,
        )
    _send_at_once(cluster, task, host, purpose, leg)


def _send_at_once(cluster: Cluster, task: Task, host: str, purpose: str, leg: Leg) -> None:
    errand = Errand(purpose, purpose, request=msgspec.msgpack.encode(leg), urgent=True)
    queue, name = queue_for(cluster, task, host).name, f"{purpose} {task.id}".encode()
    errands.send(cluster, task, host, queue, errand, name=name)


def answer_ended(cluster: Cluster, errand: Task) -> None:
    """If it was killed it starts again. If it cannot start, the node need not wait for it."""
    task, label, outcome = errands.parent(cluster, errand), _leg(errand).label, errand.outcome
    call = (
        next((c for c in _plan(task).calls if c.label == label), None)
        if task and task.delivery
        else None
    )
    if not (task and call and call.parcels and outcome) or outcome.state is State.COMPLETED:
        return
    dispatcher = _dispatcher(cluster, task)
    if outcome.state in (State.LOST, State.SIGNALLED) and not errand.stop and not dispatcher:
        _answer(cluster, task, call)
    elif dispatcher:
        errands.recall(cluster, dispatcher, f"its end on {errand.spec.nodes[0]} {outcome.detail}")


def peek_ended(cluster: Cluster, errand: Task) -> None:
    if (task := errands.parent(cluster, errand, ended_too=True)) and task.delivery and task.guest:
        calls = tuple(call for call in task.delivery.calls if call.label != _leg(errand).label)
        _set(cluster, task, replace(task.delivery, calls=calls))


AFTER: dict[str, Callable[[Cluster, Task], None]] = {
    DISPATCH: dispatch_ended,
    ANSWER: answer_ended,
    BRIDGE: answer_ended,
    PEEK: peek_ended,
}


# What users ask


def give_up(cluster: Cluster, task: Task, repeated: bool) -> None:
    """For a cancel of an exiting task. Repeating the one that ended it spares a sound delivery."""
    errand = _dispatcher(cluster, task)
    if errand is None or task.stop is None:
        return
    is_stuck = _plan(task).failures or not cluster.is_up(errand.spec.nodes[0])
    if not repeated or (is_stuck and not task.guest):  # A peer repeats its cancel on every link.
        errands.cancel(cluster, errand, task.stop)


def deliver(cluster: Cluster, rows: list[Task]) -> None:
    """Try again now, also with what was kept."""
    left = [t for t in rows if t.delivery and any(p.state != "done" for p in t.delivery.parcels)]
    if not left:
        raise QyardError(f"job {rows[0].job} has nothing left to deliver", Cause.WRONG_STATE)
    for task in left:
        if task.spec.queue not in cluster.site.queues:
            message = f"queue {task.spec.queue} of job {task.id} no longer exists"
            raise QyardError(message, Cause.UNKNOWN_QUEUE)
        if task.away and task.away.peer not in cluster.site.peers:
            raise QyardError(f"{task.away.peer} is no longer a peer", Cause.WRONG_STATE)
    for task in left:
        plan = _plan(task)
        due = tuple(replace(p, state="due") if p.state == "kept" else p for p in plan.parcels)
        _set(cluster, task, replace(plan, parcels=due, failures=0, failing_since=0))
        if task.outcome:
            if task.stop and task.stop.requeue:  # A wish that its end has overruled.
                task.stop = None
            lifecycle.exit_node(cluster, task, Ending(task.outcome, "restore"))
            if task.away:
                cluster.traffic.wishes.add((task.away.peer, task.away.transfer))
            else:
                _dispatch(cluster, task)
        elif (errand := _dispatcher(cluster, task)) and errand.state is State.PENDING:
            with cluster.changing(errand):
                errand.spec = replace(errand.spec, start_after=0)


def call_for_a_command(cluster: Cluster, task: Task, label: str) -> None:
    """So that each cluster on a guest's way bridges the connection of a command that reads."""
    _set(cluster, task, replace(_plan(task), calls=(*_plan(task).calls, Call(label))))
