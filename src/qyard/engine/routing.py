"""Pipe queues: finding each of their jobs the next queue, here or on a peer."""

import math
from copy import copy
from enum import Enum

from msgspec.structs import replace
from sortedcontainers import SortedList

from qyard.engine import admission, demand, lifecycle, overflow, transfers
from qyard.engine.cluster import Cluster
from qyard.engine.traffic import LONGEST_PAUSE, Journey, Question, Rebuff
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.destinations import Destination, parse_destination
from qyard.model.errors import QyardError
from qyard.model.events import Happening
from qyard.model.site import Queue
from qyard.model.task import Obstacle, Outcome, State, Task, Waiting
from qyard.model.text import quoted
from qyard.model.units import format_duration, format_moment

_LOOK_AHEAD = 32
"""How many jobs that wait for room a pass steps over."""
_OPEN_QUESTIONS = 8
_NO_ROOM = "it has no room"


class _Step(Enum):
    LEFT = 1
    """Its line, for whatever reason."""
    MOVED = 2
    TOOK_ROOM = 3
    """Nothing else may count on that room until the scheduler has seen the job."""
    STAYS = 4
    BLOCKS = 5


def advance(cluster: Cluster) -> bool:
    """True if a job has moved within the cluster or ended."""
    _wake(cluster)
    lines, traffic, moved = cluster.scheduler.side_lines, cluster.traffic, False
    for queue in lines.queues("pipe"):
        full: set[Destination] = set()
        passed: set[int] = set()
        for task in lines.rows(queue):
            if task.job in passed:
                continue
            traffic.budget -= 1
            if traffic.budget < 0:
                traffic.due = cluster.now
                return moved
            step = _route(cluster, queue, task, full)
            if step is _Step.TOOK_ROOM:
                return True
            moved |= step is _Step.MOVED
            if step is _Step.STAYS:
                passed.add(task.job)
            all_full = 0 < len(queue.destinations) <= len(full) and not task.spec.destination
            if step is _Step.BLOCKS or all_full or len(passed) > _LOOK_AHEAD:
                break
    return moved


def next_due(cluster: Cluster) -> float:
    traffic = cluster.traffic
    return min(traffic.due, traffic.retries[0][0]) if traffic.retries else traffic.due


def _wake(cluster: Cluster) -> None:
    traffic = cluster.traffic
    if traffic.site_changed:
        traffic.site_changed = False
        traffic.retries = SortedList((0, job) for _, job in traffic.retries)
    for _ in range(traffic.budget // 2):
        if not (traffic.retries and traffic.retries[0][0] <= cluster.now):
            break
        _line_up(cluster, traffic.retries.pop(0)[1])


def _line_up(cluster: Cluster, job: int) -> None:
    if journey := cluster.traffic.journeys.get(job):
        journey.parked_until = 0
    for task in cluster.jobs.get(job, ()):
        if cluster.site.queues[task.spec.queue].kind == "pipe":
            cluster.line_up(task)


def _route(cluster: Cluster, queue: Queue, first: Task, full: set[Destination]) -> _Step:
    """`full` collects the destinations at which no job of this pass may overtake another."""
    traffic = cluster.traffic
    waiting = (task for task in cluster.jobs[first.job] if task.state is State.PENDING)
    rows = [task for task in waiting if task.spec.queue == queue.name and not task.away]
    journey = traffic.journey(rows[-1])
    if kept := next((task for task in rows if not cluster.is_free_to_go(task)), None):
        detail = f"waits for task {kept.id}: an array leaves a pipe queue in one piece"
        return _park(cluster, rows, journey, detail)
    listed = _listed(cluster, queue, first)
    needs_choice = bool(queue.router) and journey.choice is None and not first.spec.destination
    if needs_choice or (journey.caller is None and _needs_groups(cluster, listed)):
        if first.job not in traffic.asked:
            if len(traffic.asked) >= _OPEN_QUESTIONS:
                return _Step.BLOCKS
            traffic.asked.add(first.job)
            question = Question(copy(rows[-1]), queue.router * needs_choice, queue.destinations)
            cluster.effects.questions.append(question)
        return _park(cluster, rows, journey, "waits for its destination to be chosen", math.inf)
    rebuffs: dict[Destination, Rebuff] = {}
    for destination in journey.choice or listed:
        if destination in full:
            result: _Step | Rebuff = Rebuff(_NO_ROOM, final=False)
        elif destination.cluster:
            result = _send(cluster, queue, rows, destination, journey)
        else:
            result = _move(cluster, queue, rows, destination, journey)
        if isinstance(result, _Step):
            return result
        rebuffs[destination] = result
        if result.reason == _NO_ROOM:
            full.add(destination)
    return _stay(cluster, queue, rows, journey, rebuffs)


def _listed(cluster: Cluster, queue: Queue, task: Task) -> list[Destination]:
    texts = (task.spec.destination,) if task.spec.destination else queue.destinations
    return [parse_destination(text, cluster.settings.cluster_name) for text in texts]


def _needs_groups(cluster: Cluster, destinations: list[Destination]) -> bool:
    """Rows do not have the names of their owner's groups. A queue may hide behind an alias."""
    is_local = any(not each.cluster for each in destinations)
    return is_local and any(
        each.users or each.groups or each.excluded_users for each in cluster.site.queues.values()
    )


def answered(
    cluster: Cluster, question: Question, caller: Caller | None, choice: str, problem: str
) -> None:
    """`choice` is the line that the router printed."""
    traffic, job = cluster.traffic, question.task.job
    traffic.asked.discard(job)
    if (journey := traffic.journeys.get(job)) is None:
        return
    journey.caller = caller
    if question.router and not problem:
        own = cluster.settings.cluster_name
        allowed = {parse_destination(text, own) for text in question.destinations}
        chosen = tuple(parse_destination(word, own) for word in choice.replace(",", " ").split())
        if foreign := [each for each in chosen if each not in allowed]:
            problem = f"the router chose {quoted(str(foreign[0]))}, which is not in the list"
        elif not chosen:
            problem = "the router chose none"
        elif journey.spec == question.task.spec:
            journey.choice = chosen
    if problem:
        _park(cluster, [], journey, f"waits for a destination: {problem}", job=job)
    else:
        traffic.retries.discard((journey.parked_until, job))
        _line_up(cluster, job)


def _move(
    cluster: Cluster, pipe: Queue, rows: list[Task], destination: Destination, journey: Journey
) -> _Step | Rebuff:
    first = rows[0]
    caller, hops = journey.caller or Caller(first.owner, ""), transfers.hops_after(cluster, first)
    try:
        queue = admission.next_queue(cluster, destination.queue, hops)
        specs = admission.piped(cluster, rows, queue, caller, are_here=True)
        on_demand = pipe.on_demand or queue.on_demand
        if on_demand and not demand.has_room(cluster, replace(first, spec=specs[0])):
            return Rebuff(_NO_ROOM, final=False)
    except QyardError as error:
        return Rebuff(str(error), admission.is_final(error))
    for task, spec in zip(rows, specs, strict=True):
        with cluster.changing(task):
            task.spec, task.hops = spec, hops
        cluster.note(task, Happening.ROUTED, f"from queue {pipe.name} to queue {spec.queue}")
    cluster.traffic.forget(first.job)
    return _Step.TOOK_ROOM if on_demand else _Step.MOVED


def _send(
    cluster: Cluster, pipe: Queue, rows: list[Task], destination: Destination, journey: Journey
) -> _Step | Rebuff:
    traffic = cluster.traffic
    if (rebuff := journey.rebuffs.get(destination)) and rebuff.until > cluster.now:
        return rebuff
    if destination.cluster in cluster.site.slurms:
        if rebuff := overflow.obstacle(cluster, rows, destination.cluster):
            return rebuff
        return _Step.LEFT if overflow.submit(cluster, pipe, rows, destination) else _Step.BLOCKS
    if rebuff := transfers.obstacle(cluster, rows, destination):
        return rebuff
    offers = [task for (peer, _), task in traffic.doubts.items() if peer in traffic.linked]
    if sum(task.spec.queue == pipe.name for task in offers) >= (pipe.run_limit or bounds.OFFERS):
        return _Step.BLOCKS
    one_by_one = pipe.on_demand or destination in traffic.full
    if one_by_one and not transfers.may_have_room(cluster, destination):
        return Rebuff(_NO_ROOM, final=False)
    transfers.offer(cluster, rows, destination, on_demand=pipe.on_demand)
    return _Step.LEFT


def _stay(
    cluster: Cluster,
    queue: Queue,
    rows: list[Task],
    journey: Journey,
    rebuffs: dict[Destination, Rebuff],
) -> _Step:
    reasons = "; ".join(f"{where}: {rebuff.reason}" for where, rebuff in rebuffs.items())
    reasons = reasons or f"queue {queue.name} has none"
    if rebuffs and all(rebuff.final for rebuff in rebuffs.values()):
        return _give_up(cluster, rows, f"was refused by every destination ({reasons})")
    since = max(rows[0].submitted, rows[0].eligible, rows[0].spec.start_after)
    deadline = since + (queue.retry_time or math.inf)
    if deadline <= cluster.now:
        waited = format_duration(queue.retry_time)
        return _give_up(cluster, rows, f"found no destination in {waited} ({reasons})")
    detail = f"waits for a destination ({reasons})"
    soonest = min([deadline, *(each.until for each in rebuffs.values() if not each.final)])
    if any(rebuff.reason == _NO_ROOM for rebuff in rebuffs.values()):
        journey.detail = detail
        cluster.traffic.due = min(cluster.traffic.due, soonest, cluster.now + LONGEST_PAUSE)
        return _Step.STAYS
    journey.choice = journey.caller = None
    if all(each.until == math.inf for each in rebuffs.values() if not each.final):
        soonest = min(soonest, cluster.now + journey.pause(queue.retry_wait))
    return _park(cluster, rows, journey, detail, soonest)


def _give_up(cluster: Cluster, rows: list[Task], detail: str) -> _Step:
    for task in rows:
        lifecycle.end(cluster, task, Outcome(State.LAUNCH_FAILED, cluster.now, detail=detail))
    return _Step.MOVED


def _park(
    cluster: Cluster,
    rows: list[Task],
    journey: Journey,
    detail: str,
    until: float = 0,
    job: int = 0,
) -> _Step:
    job, retries = job or rows[0].job, cluster.traffic.retries
    for task in rows:
        cluster.scheduler.discard(task)
    retries.discard((journey.parked_until, job))
    queue = cluster.site.queues.get(journey.spec.queue)
    journey.parked_until = until or cluster.now + journey.pause(queue.retry_wait if queue else 0)
    journey.detail = detail
    retries.add((journey.parked_until, job))
    return _Step.LEFT


def waiting_in(cluster: Cluster, queue: Queue, task: Task) -> Waiting:
    journey = cluster.traffic.journeys.get(task.job)
    if journey and journey.detail:
        when = journey.parked_until
        again = f", and tries again at {format_moment(when)}" if 0 < when < math.inf else ""
        return Waiting(Obstacle.DESTINATION, journey.detail + again)
    where = task.spec.destination or " or ".join(queue.destinations) or "a destination"
    return Waiting(Obstacle.DESTINATION, f"waits its turn to be passed on to {where}")
