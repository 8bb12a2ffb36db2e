"""`qdel`."""

from collections.abc import Iterator, Sequence

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Options, ignored
from qyard.dialects.sge import control
from qyard.dialects.sge.frontend import grammar, listed, run
from qyard.dialects.sge.selection import Target, chosen, ref_of
from qyard.dialects.sge.values import format_tasks
from qyard.model.actions import Cancel
from qyard.model.errors import Cause
from qyard.model.task import ON_NODE, Task
from qyard.model.text import printable

GRAMMAR = grammar(
    "qdel [OPTION...] JOB[.TASKS]...",
    control.USERS,
    control.TASKS,
    ignored("-f", "", "a job on a host that is down ends when the host is back or is removed"),
)


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qdel, argv, context)


def _qdel(options: Options, context: Context) -> int:
    context.advise(options.warnings)
    user = login(context).user
    owners = printable(",".join(listed(options, "-u") or [user]))
    named = list(control.named_jobs(options, context))
    refs = [ref_of(rows[0], target) for target, rows in named if rows]
    results = iter(context.client.control(Cancel(), refs))
    status = 0
    for target, rows in named:
        result = next(results) if rows else None
        if result and not result.cause:
            context.print(*(f"{user} has {deed}" for deed in _deeds(target, rows)))
            continue
        status = 1
        if result and result.cause is Cause.DENIED:
            lack = "you do not have the necessary privileges to delete the job"
            context.print(f'{user} - {lack} "{rows[0].job}"')
        elif result:
            context.print(control.failure(result, target))
        elif not options.operands:
            context.print(f"There is no job registered for the following users: {owners}")
        elif target.job is None:
            context.print(f"The job {target.word} of user(s) {owners} does not exist")
        else:
            context.print(control.missing(target))
    return status


def _deeds(target: Target, rows: list[Task]) -> Iterator[str]:
    job = rows[0].job
    for name in control.task_names(target, [row for row in rows if row.state in ON_NODE]):
        yield f"registered the {name} for deletion"
    waiting = [run for row in rows if row.state not in ON_NODE for run in chosen(row, target)]
    if waiting and not (target.tasks and rows[0].array):
        yield f"deleted job {job}"
    elif sum(run.count for run in waiting) > 1:
        yield f"deleted job-array tasks {format_tasks(waiting)} of job {job}"
    elif waiting:
        yield f"deleted job-array task {job}.{waiting[0]}"
