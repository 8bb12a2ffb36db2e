"""The one thing that a pending task waits for."""

from qyard.engine.cluster import Cluster
from qyard.engine.dependencies import earlier_namesake
from qyard.model.spec import Condition
from qyard.model.task import Obstacle, Task, Waiting
from qyard.model.text import counted
from qyard.model.units import format_moment, format_size
from qyard.policy.limits import Demand, cpu_meter
from qyard.policy.placement import Capacity, large_enough

_AWAITED = {
    Condition.STARTED: "job {} to start",
    Condition.OK: "job {} to complete",
    Condition.NOT_OK: "job {} to fail",
    Condition.ENDED: "job {} to end",
    Condition.EACH_OK: "the matching task of job {} to complete",
    Condition.EACH_ENDED: "the matching task of job {} to end",
    Condition.SINGLETON: "job {}, which has the same name, to end",
}


def waiting_for(cluster: Cluster, task: Task) -> Waiting:
    spec = task.spec
    queue = cluster.site.queues[spec.queue]
    if task.holds:
        kind = "" if task.holds == ("user",) else f" ({', '.join(task.holds)})"
        return Waiting(Obstacle.HELD, f"is on hold{kind} until it is released")
    if task.awaits_dependencies:
        return Waiting(Obstacle.DEPENDENCY, _dependency(cluster, task))
    if spec.start_after > cluster.now:
        moment = format_moment(spec.start_after)
        return Waiting(Obstacle.START_TIME, f"waits for its start time, {moment}")
    if not queue.started:
        return Waiting(Obstacle.QUEUE_STOPPED, f"waits for queue {queue.name} to be started")
    nodes = large_enough(cluster.capacities.values(), spec, queue)
    accepting = [node for node in nodes if node.accepting]
    if not accepting:
        return Waiting(Obstacle.NO_NODE, _no_node(cluster, nodes))
    if blocker := cluster.backlog.blocker(task):
        return Waiting(blocker[0][0], _limit(cluster, task, blocker))
    if ahead := cluster.backlog.ahead_for_room(task):
        return Waiting(Obstacle.PRIORITY, f"waits its turn: job {ahead.id} is first in line")
    return Waiting(Obstacle.RESOURCES, _room(task, accepting))


def _dependency(cluster: Cluster, task: Task) -> str:
    unmet = cluster.unmet[task.key]
    first = next(each for each in task.spec.dependencies if each in unmet)
    target = first.target if first.job else earlier_namesake(cluster, task)
    joint = "or" if task.spec.any_dependency else "and"
    others = f", {joint} for {counted(len(unmet) - 1, 'other job')}" if len(unmet) > 1 else ""
    return f"waits for {_AWAITED[first.condition].format(target)}{others}"


def _no_node(cluster: Cluster, nodes: list[Capacity]) -> str:
    if not nodes:
        return "waits for a node that is large enough: none is any more"
    name = nodes[0].name
    host, node = cluster.hosts[name], cluster.site.nodes[name]
    if not host.connected:
        return f"waits for node {name}, which is down"
    if node.drained:
        return f"waits for node {name}, which is drained" + (f": {node.note}" if node.note else "")
    return f"waits for node {name}, where the last job {host.fault}"


def _limit(cluster: Cluster, task: Task, demand: Demand) -> str:
    meter, amount, cap = demand
    obstacle, scope, _ = meter
    running = counted(cap or 0, "task" if obstacle is Obstacle.THROTTLE else "job")
    if meter == cpu_meter(str(scope)):
        return f"waits because queue {scope} uses at most {counted(cap or 0, 'CPU')} at once"
    if obstacle is Obstacle.RUN_LIMIT:
        return f"waits because queue {scope} runs at most {running} at once"
    if obstacle is Obstacle.USER_RUN_LIMIT:
        return f"waits because queue {scope} runs at most {running} of each user at once"
    if obstacle is Obstacle.THROTTLE:
        return f"waits because its array runs at most {running} at once"
    free = cluster.backlog.free(str(scope))
    if free >= amount and (ahead := cluster.backlog.ahead_at(meter, task)):
        return f"waits its turn for {scope}: job {ahead.id} is first in line"
    return f"waits for {amount} of {scope}: {free} of {cap} are free"


def _room(task: Task, nodes: list[Capacity]) -> str:
    spec = task.spec
    node = max(nodes, key=lambda node: (node.free_cpus, node.free_memory))
    if spec.exclusive:
        return f"waits for a node to itself: {node.name} is in use"
    if spec.cpus <= node.free_cpus and spec.memory > node.free_memory:
        asked, free = format_size(spec.memory, round_up=True), format_size(node.free_memory)
        return (
            f"waits for {asked} of memory: {free} of {format_size(node.memory)} are free on "
            f"{node.name}"
        )
    return (
        f"waits for {counted(spec.cpus, 'CPU')}: {node.free_cpus} of {node.cpus} are free on "
        f"{node.name}"
    )
