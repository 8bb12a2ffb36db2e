"""The one thing that a pending task waits for."""

import math
from collections.abc import Iterable
from itertools import islice

from qyard.engine import device_jobs, errands, mirror, overflow, quotas, routing
from qyard.engine.cluster import Cluster
from qyard.engine.dependencies import earlier_namesake
from qyard.engine.fitting import usable_nodes
from qyard.engine.limit_words import OF_ACCOUNTS, describe_amount, describe_cap, describe_excess
from qyard.engine.vacancies import Vacancies
from qyard.model.limits import CPUS
from qyard.model.plan import Prospect
from qyard.model.spec import Condition
from qyard.model.task import Obstacle, Task, Waiting
from qyard.model.text import counted
from qyard.model.units import format_moment
from qyard.policy import forecast
from qyard.policy.backlog import Entry, shape_of, want_of
from qyard.policy.limits import Demand, Meter
from qyard.policy.placement import place
from qyard.policy.quotas import ON_NODES

_JOBS_NAMED = 5
_AWAITED = {
    Condition.STARTED: "job {} to start",
    Condition.OK: "job {} to complete",
    Condition.NOT_OK: "job {} to fail",
    Condition.ENDED: "job {} to end",
    Condition.EACH_OK: "the matching task of job {} to complete",
    Condition.EACH_ENDED: "the matching task of job {} to end",
    Condition.SINGLETON: "job {}, which has the same name, to end",
}


def waiting_for(cluster: Cluster, task: Task, vacancies: Vacancies | None = None) -> Waiting:
    spec = task.spec
    queue = cluster.site.queues[spec.queue]
    if task.away and overflow.has_left(cluster, task):
        return overflow.waiting_there(cluster, task, task.away)
    if task.away:
        return mirror.waiting_away(cluster, task, task.away)
    if task.guest and task.guest.arriving:
        return Waiting(Obstacle.ARRIVING, f"waits for {task.guest.peer} to confirm the hand-over")
    if task.restored and "system" in task.holds:
        doubt = "it comes from a backup, and may have run since that was made"
        return Waiting(Obstacle.HELD, f"is on hold until an operator releases it: {doubt}")
    if task.holds:
        kind = "" if task.holds == ("user",) else f" ({', '.join(task.holds)})"
        return Waiting(Obstacle.HELD, f"is on hold{kind} until it is released")
    if task.awaits_dependencies:
        return Waiting(Obstacle.DEPENDENCY, _dependency(cluster, task))
    if not cluster.is_free_to_go(task):
        moment = format_moment(spec.start_after)
        return Waiting(Obstacle.START_TIME, f"waits for its start time, {moment}")
    if not queue.started:
        return Waiting(Obstacle.QUEUE_STOPPED, f"waits for queue {queue.name} to be started")
    if (slave := cluster.site.queues.get(queue.slave_queue)) and not slave.started:
        return Waiting(Obstacle.QUEUE_STOPPED, f"waits for slave queue {slave.name} to be started")
    if task.errand:
        return errands.waiting_for(cluster, task)
    if queue.kind == "device":
        return device_jobs.waiting_in(cluster, queue, task)
    if queue.kind == "pipe":
        return routing.waiting_in(cluster, queue, task)
    if entry := cluster.scheduler.backlog.entries.get(task.key):
        return _in_line(cluster, entry, vacancies or Vacancies(cluster))
    return Waiting(Obstacle.PRIORITY, "is about to take its place in line")


def prospects(cluster: Cluster, jobs: Iterable[int] | None = None) -> list[Prospect]:
    return forecast.at_once(prospects_in_slices(cluster, jobs))


def prospects_in_slices(
    cluster: Cluster, jobs: Iterable[int] | None
) -> forecast.Sliced[list[Prospect]]:
    numbers = list(cluster.jobs) if jobs is None else jobs
    rows = (task for job in numbers for task in cluster.live_rows(job))
    return forecast.prospects(cluster.scheduler, rows)


def _in_line(cluster: Cluster, entry: Entry, vacancies: Vacancies) -> Waiting:
    task, scheduler, now = entry.task, cluster.scheduler, cluster.now
    spec, nodes_from = task.spec, scheduler.reach.lacks_nodes_until(entry, scheduler.now)
    if nodes_from == math.inf:
        if (shape := shape_of(spec)) not in cluster.lacks:
            cluster.lacks[shape] = _no_node(cluster, entry)
        return cluster.lacks[shape]
    blocker = scheduler.blocker(task, entry.terms, (), entry.blocker)
    if blocker := blocker or (entry.blocker if scheduler.backlog.sleeps(entry) else None):
        if blocker.meter == ON_NODES:
            why, meter = quotas.kept_off_nodes(cluster, task)
            return Waiting(why.obstacle, why.detail + (_users_of(cluster, meter) if meter else ""))
        limit = blocker.meter.limit if blocker.meter.obstacle in OF_ACCOUNTS else ""
        claimant = scheduler.claims.kept_for(entry, blocker)
        kept = f"; what comes free is kept for job {claimant.id}" if claimant else ""
        return Waiting(blocker.meter.obstacle, _limit(cluster, blocker) + kept, limit)
    if (opens := scheduler.opens_at(task)) > now:
        return _not_yet(cluster, entry, opens)
    if nodes_from > now:
        reservation = min(scheduler.reach.reservations_in_the_way(task, now), key=lambda r: r.start)
        detail = (
            f"waits until {format_moment(nodes_from)}: reservation {reservation.name} has its "
            f"nodes from {format_moment(reservation.start)}"
        )
        return Waiting(Obstacle.RESERVATION, detail + _shorter(now, reservation.start))
    for name, count in spec.resources.items():
        if (free := scheduler.free(name)) < count:
            detail = f"waits for {count} of {name}: {free} of {_total(cluster, name)} are free"
            return Waiting(Obstacle.COUNTED_RESOURCE, detail)
    ahead = scheduler.last_turn.full_queues.get(spec.queue) or scheduler.first(want_of(spec))
    if ahead is None and (not scheduler.holdings.open or vacancies.suffice_for(task)):
        ahead = scheduler.first()
    if ahead and ahead is not entry:
        shared = sorted(spec.resources.keys() & ahead.task.spec.resources.keys())
        turn = f"waits its turn{f' for {shared[0]}' if shared else ''}"
        obstacle = Obstacle.COUNTED_RESOURCE if shared else Obstacle.PRIORITY
        return Waiting(obstacle, f"{turn}: job {ahead.task.id} is ahead of it")
    return Waiting(Obstacle.RESOURCES, vacancies.describe(task))


def _dependency(cluster: Cluster, task: Task) -> str:
    unmet = cluster.unmet[task.key]
    first = next(each for each in task.spec.dependencies if each in unmet)
    target = first.target if first.job else earlier_namesake(cluster, task)
    joint = "or" if task.spec.any_dependency else "and"
    others = f", {joint} for {counted(len(unmet) - 1, 'other job')}" if len(unmet) > 1 else ""
    return f"waits for {_AWAITED[first.condition].format(target)}{others}"


def _no_node(cluster: Cluster, entry: Entry) -> Waiting:
    spec = entry.task.spec
    nodes = usable_nodes(cluster, spec, entry.terms.queue)
    if place([node for node in nodes if cluster.capacities[node.name].accepting], spec):
        return Waiting(Obstacle.RESOURCES, "waits for a GPU that is busy outside qyard")
    allocation = place(nodes, spec)
    if allocation is None:
        return Waiting(Obstacle.NO_NODE, "waits for a node that is large enough: none is any more")
    name = next(each.node for each in allocation if not cluster.capacities[each.node].accepting)
    host, node = cluster.hosts[name], cluster.site.nodes[name]
    if not host.connected:
        why = "which is down"
    elif node.drained:
        why = "which is drained" + (f": {node.note}" if node.note else "")
    elif host.overloaded:
        why = "whose load is above max_load"
    else:
        why = f"where the last job {host.fault}"
    return Waiting(Obstacle.NO_NODE, f"waits for node {name}, {why}")


def _not_yet(cluster: Cluster, entry: Entry, opens: float) -> Waiting:
    task, queue, calendar = entry.task, entry.terms.queue, cluster.scheduler.calendar
    when = "" if opens == math.inf else f" until {format_moment(opens)}"
    if name := task.spec.reservation:
        known = name in cluster.site.reservations
        closed = f"is not for {task.owner.name}" if known else "is over"
        why = f"for reservation {name}" if when else f"because reservation {name} {closed}"
        return Waiting(Obstacle.RESERVATION, f"waits{when} {why}")
    prime, until = calendar.period_at(cluster.now)
    dedicated = min((b for b, ends in calendar.dedicated if ends > cluster.now), default=math.inf)
    if queue.period == "dedicated":
        why = "for dedicated time" if when else "for a dedicated time that is long enough"
    elif dedicated <= cluster.now:
        why = "because this is dedicated time"
    elif calendar.earliest(queue, 0, cluster.now) > cluster.now:
        why = f"because queue {queue.name} runs only {'outside' if prime else 'in'} prime time"
    elif dedicated < until or not cluster.settings.prime_policy:
        why = f"because it could run into dedicated time{_shorter(cluster.now, dedicated)}"
    else:
        why = f"because it could run {'past the end of' if prime else 'into'} prime time"
        why += _shorter(cluster.now, until)
    return Waiting(Obstacle.CALENDAR, f"waits{when} {why}")


def _shorter(now: float, boundary: float) -> str:
    minutes = int((boundary - now) // 60)
    return f"; with a time limit under {counted(minutes, 'minute')} it need not" * (minutes > 0)


def _total(cluster: Cluster, resource: str) -> str:
    return str(cluster.settings.resource.get(resource, "them"))


def _limit(cluster: Cluster, demand: Demand) -> str:
    meter, amount, cap = demand
    obstacle, scope = meter.obstacle, meter.scope
    if obstacle is Obstacle.COUNTED_RESOURCE:
        if demand.is_hopeless:
            return f"asks for {amount:.0f} of {scope}, but the cluster has only {cap:.0f}"
        free = cluster.scheduler.free(scope)
        return f"waits for {amount:.0f} of {scope}: {free} of {_total(cluster, scope)} are free"
    most = describe_amount(meter, cap)
    if obstacle is Obstacle.RUN_LIMIT:
        verb = "uses" if meter.measure == CPUS else "runs"
        return f"waits because queue {scope} {verb} at most {most} at once"
    if obstacle is Obstacle.USER_RUN_LIMIT:
        return f"waits because queue {scope} runs at most {most} of each user at once"
    if obstacle is Obstacle.THROTTLE:
        return f"waits because its array runs at most {counted(int(cap), 'task')} at once"
    if obstacle is Obstacle.GPU_LIMIT:
        rule = f"each user may hold at most {most} at once"
    elif obstacle is Obstacle.NODE_HOURS:
        rule = f"in prime time a user's running jobs may ask for at most {cap / 3600:g} node-hours"
    elif obstacle not in OF_ACCOUNTS:
        rule = quotas.describe(meter, cap)
    elif demand.is_hopeless:
        return f"{describe_excess(demand)} ({meter.limit})"
    else:
        rule = f"{describe_cap(meter, cap)} ({meter.limit})"
    return f"waits because {rule}{_users_of(cluster, meter)}"


def _users_of(cluster: Cluster, meter: Meter) -> str:
    tasks = cluster.scheduler.meters.users.get(meter, {})
    named = ", ".join(task.id for task in islice(tasks.values(), _JOBS_NAMED))
    others = f" and {len(tasks) - _JOBS_NAMED} more" * (len(tasks) > _JOBS_NAMED)
    return f"; in use by job{'s' * (len(tasks) > 1)} {named}{others}" if tasks else ""
