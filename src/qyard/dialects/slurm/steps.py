"""The steps of a job as Slurm lists them: its own program first, then those of srun."""

from collections.abc import Iterable

from msgspec import Struct

from qyard.dialects.slurm.jobs import STATE_NAMES, Job, Target
from qyard.formats import hostlist
from qyard.model.task import Outcome, State, Step, Usage
from qyard.model.text import printable


class JobStep(Struct, frozen=True):
    job: Job
    number: str
    name: str
    tasks: int
    cpus: int
    started: float
    outcome: Outcome | None
    usage: Usage
    hosts: tuple[str, ...]

    @property
    def nodes(self) -> str:
        return hostlist.compress(self.hosts)

    @property
    def id(self) -> str:
        return f"{self.job.id}.{self.number}"

    @property
    def state(self) -> str:
        if self.outcome is None:
            return STATE_NAMES[self.job.task.state]
        stopped = self.outcome.state in (State.SIGNALLED, State.TIMEOUT)
        unstarted = self.outcome.state is State.LAUNCH_FAILED and self.outcome.exit_code is None
        return "CANCELLED" if stopped or unstarted else STATE_NAMES[self.outcome.state]

    @property
    def elapsed(self) -> int:
        if self.number == self.job.main_step:
            return self.job.elapsed
        return max(
            int((self.outcome.at if self.outcome else self.job.calendar.now) - self.started), 0
        )

    def matches(self, targets: Iterable[Target]) -> bool:
        return any(
            names(target, self.job) and target.step in ("", self.number) for target in targets
        )


def names(target: Target, job: Job) -> bool:
    ref, task = target.ref, job.task
    if ref.indices:
        return ref.job == task.job and any(map(task.indices.overlap, ref.indices))
    return ref.job in (task.job, task.number)


def first_number(job: Job) -> int:
    """The number shown for the first step that is started inside the job."""
    return int(job.main_step == "0")


def steps_of(job: Job, steps: Iterable[Step]) -> list[JobStep]:
    """Those of the latest attempt."""
    task, found = job.task, []
    if task.started is None:
        return []
    if main := job.main_step:
        name = "batch" if main == "batch" else job.name
        size = job.spec.ranks, task.allocation[0].cpus if task.allocation else task.cpus
        found.append(
            JobStep(job, main, name, *size, task.started, task.outcome, task.usage, (task.node,))
        )
    for step in steps:
        if step.attempt == task.attempt:
            number, name = str(step.number + first_number(job)), printable(step.name)
            hosts = tuple(place.node for place in step.places) or (task.node,)
            course = step.started, step.outcome, step.usage
            found.append(JobStep(job, number, name, step.ranks, step.cpus, *course, hosts))
    return found
