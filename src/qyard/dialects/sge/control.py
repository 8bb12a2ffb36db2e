"""What the commands that act on jobs have in common."""

from collections.abc import Iterator

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Option, Options
from qyard.dialects.sge import selection
from qyard.dialects.sge.frontend import listed
from qyard.dialects.sge.selection import Target
from qyard.model.actions import Result
from qyard.model.errors import Cause, QyardError
from qyard.model.task import Task

USERS = Option("-u", "USER,...", "all jobs of these users, or those of theirs that are named")
TASKS = Option("-t", "FIRST-LAST:STEP", "only these tasks")

Named = tuple[Target, list[Task]]


def named_jobs(options: Options, context: Context) -> Iterator[Named]:
    """Each job with the live rows that have tasks named. No rows: the target names nothing."""
    users = listed(options, "-u")
    wanted = selection.targets(options) or ([Target("*")] if users else [])
    if not wanted:
        raise QyardError(f"name a job, or users with -u; see {context.command} -help")
    found = selection.find(context.client, wanted, users or [login(context).user])
    for target, rows in zip(wanted, found, strict=True):
        jobs = selection.by_job(row for row in rows if selection.chosen(row, target))
        for own in jobs.values():
            yield target, own
        if not jobs:
            yield (target if rows else Target(target.word, target.job)), []


def missing(target: Target) -> str:
    if target.tasks:
        return f'job "{target.word}" task "{target.tasks[0]}" does not exist'
    return f'denied: job "{target.word}" does not exist'


def failure(result: Result, target: Target) -> str:
    if result.cause in (Cause.UNKNOWN_JOB, Cause.ENDED):
        return missing(target)
    return f"denied: {result.message}"


def task_names(target: Target, rows: list[Task]) -> Iterator[str]:
    """`job 12`, or `job-array task 12.3` for each task."""
    for row in rows:
        for run in selection.chosen(row, target):
            for index in run.expand():
                yield f"job-array task {row.job}.{index}" if row.array else f"job {row.job}"
