"""Programs started inside a running task's allocation, and commands that attach to one."""

from msgspec.structs import replace

from qyard.engine import places
from qyard.engine.cluster import Cluster
from qyard.engine.controls import check_reachable
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Indices, Ref
from qyard.model.reports import Connect, LaunchStep
from qyard.model.spec import Attachment, JobSpec, Payload, Spread
from qyard.model.task import LIVE, State, Step, Task
from qyard.model.text import counted, quoted
from qyard.model.validation import (
    check_length,
    check_payload,
    check_range,
    check_spec,
    check_ticket,
)


def start_step(
    cluster: Cluster, ref: Ref, spec: JobSpec, payload: Payload, shares_cpus: bool
) -> tuple[Task, Step]:
    """Steps that do not share CPUs take turns: the refusal is BUSY until enough are free."""
    check_spec(replace(spec, ranks=1))
    check_range("ranks", spec.ranks, 1, bounds.STEP_RANKS)
    check_payload(payload)
    if payload.idle:
        raise QyardError("the step has neither a script nor a command")
    task = _host_task(cluster, cluster.resolve(ref))
    free = places.left_free(task.allocation, () if shares_cpus else task.steps)
    chosen = places.choose(free, spec, payload.spread, overlaps=shares_cpus)
    if not chosen:
        raise _no_room(task, spec, payload.spread)
    if task.state is not State.RUNNING:
        raise QyardError(f"job {task.id} is {task.state}", Cause.BUSY)
    nodes = [place.node for place in chosen]
    check_reachable(cluster, task, nodes)
    step = Step(
        task.key,
        task.attempt,
        task.steps_started,
        spec.name,
        spec.ranks,
        sum(place.cpus for place in chosen),
        shares_cpus,
        cluster.now,
        places=chosen,
    )
    task.steps_started += 1
    task.steps += (step,)
    cluster.save(task)
    cluster.changes.steps.append(step)
    order = LaunchStep(task.attempt_id, step, spec, payload)
    cluster.effects.orders += ((node, order) for node in nodes)
    return task, step


def _no_room(task: Task, spec: JobSpec, spread: Spread) -> QyardError:
    if places.choose(task.allocation, spec, spread, overlaps=True):
        return QyardError(f"other steps are using the CPUs of job {task.id}", Cause.BUSY)
    nodes = {share.node for share in task.allocation}
    if foreign := set(spread.required_nodes) - nodes:
        message = f"node {quoted(min(foreign))} is not one of job {task.id}"
        return QyardError(message, Cause.UNKNOWN_NODE)
    cpus = spec.cpus or spec.ranks
    if cpus > task.cpus:
        problem = f"asks for {counted(cpus, 'CPU')}, but job {task.id} has {task.cpus}"
    elif spread.least_nodes > len(nodes):
        problem = f"asks for {spread.least_nodes} nodes, but job {task.id} has {len(nodes)}"
    elif spread.least_nodes > spec.ranks:
        problem = f"asks for {spread.least_nodes} nodes, but has {counted(spec.ranks, 'rank')}"
    elif spec.gpus > (most := max(len(share.gpus) for share in task.allocation)):
        problem = f"asks for more GPUs on a node than the {most} of job {task.id}"
    else:
        sizes = ", ".join(f"{share.cpus} on {share.node}" for share in task.allocation[:8])
        problem = f"does not fit the CPUs of job {task.id} in the way that it asks: {sizes}"
    return QyardError(f"the step {problem}", Cause.TOO_MANY_CPUS)


def _host_task(cluster: Cluster, ref: Ref) -> Task:
    task = cluster.any_row(ref)
    if task and task.array and not ref.indices:
        # An array's id is also the number of its last task.
        task = cluster.any_row(Ref(ref.job, (Indices(task.array.last, task.array.last),)))
    if task is None:
        raise QyardError(f"there is no task {ref}", Cause.UNKNOWN_JOB)
    if task.away and task.state in LIVE:
        raise QyardError(f"job {ref} was sent to {task.away.peer}", Cause.WRONG_STATE)
    if task.errand:
        raise QyardError(f"job {ref} has no CPUs, so it can have no steps", Cause.DENIED)
    if task.state not in LIVE or task.stop or task.ending:
        raise QyardError(f"job {ref} has ended or is ending", Cause.ENDED)
    if task.state is State.PENDING:
        raise QyardError(f"job {ref} has not started", Cause.WRONG_STATE)
    return task


def connect(cluster: Cluster, ref: Ref, attachment: Attachment) -> None:
    """Have a running job connect to another command. Its runner decides who gets the stream."""
    task = cluster.any_row(cluster.resolve(ref))
    if task is None or task.state not in LIVE:
        raise QyardError(f"job {ref} has ended", Cause.ENDED)
    if attachment.step is None and not task.spec.attached:
        raise QyardError(f"job {ref} is no session; try: qyard logs -f {ref}", Cause.WRONG_STATE)
    if task.state is State.PENDING:
        raise QyardError(f"job {ref} has not started", Cause.WRONG_STATE)
    node = task.node if attachment.step is None else _node_of_place(task, attachment)
    if all(share.node != node for share in task.held):
        raise QyardError(f"job {ref} is ending", Cause.ENDED)
    check_reachable(cluster, task, [node])
    check_ticket(attachment.ticket)
    check_length("token", len(attachment.driver), bounds.NAME_BYTES)
    cluster.effects.orders.append((node, Connect(task.attempt_id, attachment)))


def _node_of_place(task: Task, attachment: Attachment) -> str:
    for step in task.steps:
        if step.number == attachment.step and 0 <= attachment.place < len(step.places):
            place = step.places[attachment.place]
            if place.outcome is None:
                return place.node
    raise QyardError(f"step {task.id}.{attachment.step} has ended", Cause.ENDED)
