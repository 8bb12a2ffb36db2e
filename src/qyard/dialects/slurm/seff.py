"""seff: what a job used of what it asked for."""

import time
from collections.abc import Iterator

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Options
from qyard.dialects.slurm import selection
from qyard.dialects.slurm.frontend import CLUSTERS, STANDARD, Failure, command, named_cluster
from qyard.dialects.slurm.jobs import Job
from qyard.dialects.slurm.notation import Calendar, clock
from qyard.model.efficiency import efficiency
from qyard.model.filters import Filter
from qyard.model.task import Task

GRAMMAR = Grammar("seff JOB", (CLUSTERS, *STANDARD))

_NOT_FOUND = 2


def _seff(options: Options, context: Context) -> int:
    found = selection.targets(options.operands, lambda word: Failure(f"Invalid job id: {word}"))
    if len(found) != 1:
        raise Failure(hint="give one job, such as 12 or 12_3")
    named_cluster(options, context)
    rows = list(context.client.tasks(Filter(refs=(found[0].ref,))))
    if not rows:
        raise Failure("Job not found.", status=_NOT_FOUND, bare=True)
    # As in Slurm, an array's own id is that of its last task.
    context.print(*_report(rows[-1], Job(rows[-1], Calendar(context.environment))))
    return 0


def _report(task: Task, job: Job) -> Iterator[str]:
    yield f"Job ID: {task.number}"
    if task.array:
        yield f"Array Job ID: {job.id}"
    yield f"Cluster: {task.owner.cluster}"
    yield f"User/Group: {job.user}/{job.group}"
    result = task.outcome
    status = f" (exit code {0 if result.signal else result.exit_code or 0})" if result else ""
    yield f"State: {job.state}{status}"
    if task.cpus > 1:
        yield f"Nodes: {task.node_count}"
        yield f"Cores per node: {task.cpus // task.node_count}"
    else:
        yield "Cores: 1"
    if (used := efficiency(task, time.time())) is None:
        yield f"Efficiency not available for jobs in the {job.state} state."
        return
    yield f"CPU Utilized: {clock(used.cpu_seconds)}"
    yield f"CPU Efficiency: {used.cpu_share:.2%} of {clock(used.seconds * used.cpus)} core-walltime"
    yield f"Job Wall-clock time: {clock(used.seconds)}"
    yield f"Memory Utilized: {_size(used.peak_memory)}"
    yield f"Memory Efficiency: {used.memory_share or 0:.2%} of {_size(used.memory)}"
    yield from (f"Advice: it {words}" for words in used.advice)


def _size(count: int) -> str:
    power = min(max((count.bit_length() - 1) // 10, 2), 4) if count else 2
    return f"{count / 1024**power:.2f} {'MGT'[power - 2]}B"


main = command(GRAMMAR, _seff)
