"""Programs started inside a running task's allocation, and commands that attach to one."""

from qyard.engine.cluster import Cluster
from qyard.engine.controls import check_reachable
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Indices, Ref
from qyard.model.reports import Connect, LaunchStep
from qyard.model.spec import Attachment, JobSpec, Payload
from qyard.model.task import LIVE, State, Step, Task
from qyard.model.text import counted
from qyard.model.validation import check_length, check_payload, check_spec, check_ticket


def start_step(
    cluster: Cluster, ref: Ref, spec: JobSpec, payload: Payload, shares_cpus: bool
) -> tuple[Task, Step]:
    """Steps that do not share CPUs take turns: the refusal is BUSY until enough are free."""
    check_spec(spec)
    check_payload(payload)
    task = _host_task(cluster, cluster.resolve(ref))
    cpus = spec.cpus or spec.ranks
    if cpus > task.cpus:
        raise QyardError(
            f"the step asks for {counted(cpus, 'CPU')}, but job {task.id} has {task.cpus}",
            Cause.TOO_MANY_CPUS,
        )
    if task.state is State.SUSPENDED:
        raise QyardError(f"job {task.id} is suspended", Cause.BUSY)
    check_reachable(cluster, [task])
    taken = sum(step.cpus for step in task.steps if not step.shares_cpus)
    if not shares_cpus and taken + cpus > task.cpus:
        raise QyardError(f"other steps are using the CPUs of job {task.id}", Cause.BUSY)
    step = Step(
        task.key,
        task.attempt,
        task.steps_started,
        spec.name,
        spec.ranks,
        cpus,
        shares_cpus,
        cluster.now,
    )
    task.steps_started += 1
    task.steps += (step,)
    cluster.save(task)
    cluster.changes.steps.append(step)
    cluster.order(task, LaunchStep(task.attempt_id, step, spec, payload))
    return task, step


def _host_task(cluster: Cluster, ref: Ref) -> Task:
    task = cluster.any_row(ref)
    if task and task.array and not ref.indices:
        # An array's id is also the number of its last task.
        task = cluster.any_row(Ref(ref.job, (Indices(task.array.last, task.array.last),)))
    if task is None:
        raise QyardError(f"there is no task {ref}", Cause.UNKNOWN_JOB)
    if task.state not in LIVE or task.stop:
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
    if attachment.step not in (None, *(step.number for step in task.steps)):
        raise QyardError(f"step {ref}.{attachment.step} has ended", Cause.ENDED)
    check_reachable(cluster, [task])
    check_ticket(attachment.ticket)
    check_length("token", len(attachment.driver), bounds.NAME_BYTES)
    cluster.order(task, Connect(task.attempt_id, attachment))
