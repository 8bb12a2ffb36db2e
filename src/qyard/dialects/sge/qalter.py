"""`qalter`."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Option, Options, refused
from qyard.dialects.sge import control
from qyard.dialects.sge.frontend import Rejection, caller, grammar, run
from qyard.dialects.sge.job_options import ALTERABLE
from qyard.dialects.sge.qhold import change_holds, not_owner, parse_holds
from qyard.dialects.sge.request import Request
from qyard.dialects.sge.selection import Target, ref_of
from qyard.dialects.sge.site import Site
from qyard.model.actions import Alter
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Condition, JobSpec
from qyard.model.task import State, Task

GRAMMAR = grammar(
    "qalter OPTION... JOB[.TASKS]...",
    *ALTERABLE,
    Option("-h", "KINDS", "u, o or s sets that kind of hold; U, O or S removes it; n removes all"),
    Option("-w", "v|p", "say whether the job could start now"),
    control.USERS,
    control.TASKS,
    refused("-v", "NAME=VALUE,...", "a job's environment is fixed at submission"),
    refused("-V", "", "a job's environment is fixed at submission"),
)

_CHANGED = {
    "-A": "account",
    "-P": "project",
    "-a": "start time",
    "-cwd -wd": "working directory",
    "-e": "stderr path list",
    "-i": "stdin path list",
    "-R": "reservation behaviour",
    "-ar": "advance reservation",
    "-j": "output merge behaviour",
    "-l": "hard resource list",
    "-m": "mail options",
    "-M": "mail list",
    "-N": "job name",
    "-hold_jid": "job id hold list",
    "-hold_jid_ad": "job id array hold list",
    "-notify": "notify behaviour",
    "-o": "stdout path list",
    "-pe": "parallel environment",
    "-q": "hard queue list",
    "-r": "restart behaviour",
    "-S": "shell list",
    "-ac -sc -dc": "context",
    "-tc": "task concurrency",
}


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qalter, argv, context)


def _qalter(options: Options, context: Context) -> int:
    context.advise(options.warnings)
    if not options.warnings and all(each.spelling in ("-u", "-t") for each in options.given):
        raise QyardError("give an option that says what to change; see qalter -help")
    if options.text("-w", "v") not in ("v", "p"):
        raise QyardError("-w takes v or p")
    holds = parse_holds(options.text("-h")) if "-h" in options else []
    site, status = Site(context.client).reach(), 0
    for target, rows in control.named_jobs(options, context):
        if not rows:
            context.print(control.missing(target))
            status = 1
        elif (
            _alter(options, target, rows, site, context)
            or change_holds(holds, target, rows, context)
            or ("-w" in options and _verify(rows[0].job, context))
        ):
            status = 1
    return status


def _alter(options: Options, target: Target, rows: list[Task], site: Site, context: Context) -> int:
    row = next((row for row in rows if row.state is State.PENDING), rows[0])
    request = Request(options, row.array is not None, site, context)
    try:
        spec = request.apply(row.spec)
    except Rejection as rejection:
        raise QyardError(str(rejection)) from None
    if row.state is not State.PENDING and not spec.total_memory:
        spec = replace(spec, memory=row.spec.memory)  # What a job has been given, it keeps.
    context.advise(request.warnings)
    if changes := _changes(row.spec, spec):
        (result,) = context.client.control(Alter(changes), [ref_of(row, target)])
        if result.cause:
            user = login(context).user
            foreign = result.cause is Cause.DENIED and row.owner.name != user
            if result.cause is Cause.DENIED and not foreign and changes.get("priority", 0) > 0:
                context.print(f'denied: "{user}" must be operator to increase job priority')
                return 1
            context.print(
                not_owner(row.job, context) if foreign else control.failure(result, target)
            )
            return 1
    context.print(*_receipts(options, row.job, spec, context))
    return 0


def _changes(before: JobSpec, after: JobSpec) -> dict[str, Any]:
    old = asdict(before)
    return {
        field: dict.fromkeys(old[field]) | value if isinstance(value, dict) else value
        for field, value in asdict(after).items()
        if value != old[field]
    }


def _receipts(options: Options, job: int, spec: JobSpec, context: Context) -> Iterator[str]:
    if "-p" in options:
        yield f"{caller(context)} sets scheduling priority of job {job} to {spec.priority}"
    for names, what in _CHANGED.items():
        if options.last(*names.split()):
            yield f"modified {what} of job {job}"
            if names == "-pe":
                yield f"modified slot range of job {job}"
            elif names == "-hold_jid":
                jobs = [str(d.job) for d in spec.dependencies if d.condition is Condition.ENDED]
                yield f"   blocking jobs: {','.join(jobs) or 'NONE'}"
                yield "   exited jobs:   NONE"


def _verify(job: int, context: Context) -> int:
    rows = context.client.job(job)
    obstacles = {f"Job {job} {row.waiting.detail}": 0 for row in rows if row.waiting}
    verdict = "no suitable queues" if obstacles else "job is already running"
    context.print(*obstacles, f"verification: {verdict}")
    return int(bool(obstacles))
