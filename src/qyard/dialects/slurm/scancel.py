"""scancel: cancel or signal jobs and steps."""

import signal
from collections import defaultdict
from collections.abc import Iterator

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.slurm import labels, selection
from qyard.dialects.slurm.frontend import (
    CLUSTERS,
    STANDARD,
    Failure,
    command,
    listed,
    named_cluster,
)
from qyard.dialects.slurm.jobs import Job, Target
from qyard.dialects.slurm.notation import Calendar
from qyard.dialects.slurm.rejections import WORDS
from qyard.dialects.slurm.steps import first_number, names
from qyard.model.actions import Action, Cancel, Result, SendSignal
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, ON_NODE
from qyard.model.text import printable
from qyard.model.units import parse_signal

_FILTERS = (
    Option("-u --user", "USER", "only jobs of this user"),
    Option("--me", "", "only your own jobs"),
    Option("-n --name --jobname", "NAME", "only jobs with this name"),
    Option("-p --partition", "NAME", "only jobs in this queue"),
    Option("-t --state --states", "STATE", "only PENDING, RUNNING or SUSPENDED jobs"),
    Option("-w --nodelist", "NODES", "only jobs on these nodes"),
    Option("--wckey", "TEXT", "only jobs with this key"),
    Option("-A --account", "NAME", "only jobs charged to it"),
    Option("-q --qos", "NAME", "only jobs with it"),
    Option("-R --reservation", "NAME", "only jobs in this reservation"),
)
GRAMMAR = Grammar(
    "scancel [OPTION...] [JOB[_TASK][.STEP]...]",
    (
        *_FILTERS,
        Option("-s --signal", "SIGNAL", "send this to the job's steps, and do not cancel"),
        Option("-b --batch", "", "signal the batch shell alone"),
        Option("-f --full", "", "signal every process of the job"),
        Option("-Q --quiet", "", "say nothing of jobs that have ended"),
        Option("-v --verbose", "", "report each job, and those that are unknown or have ended"),
        CLUSTERS,
        *STANDARD,
        ignored("--ctld", "", "every request goes through the server"),
        ignored("-H --hurry", "", "there are no burst buffers"),
        refused("-i --interactive", "", "check the choice with squeue first"),
    ),
)

_DENIED_STATUS = 210
_GONE = (Cause.UNKNOWN_JOB, Cause.ENDED)
_WORDS = WORDS | {
    Cause.ENDED: "Job/step already completing or completed",
    Cause.WRONG_STATE: "Job is pending execution",
}


def _scancel(options: Options, context: Context) -> int:
    try:
        number = options.parsed("--signal", parse_signal, 0)
    except QyardError:
        raise Failure(
            f"Unknown job signal: {printable(options.text('--signal'))}", bare=True
        ) from None
    targets = selection.targets(options.operands, lambda word: Failure(f"Invalid job id {word}"))
    if not all(word.strip(", ") for word in options.operands):
        raise Failure("Invalid job id ", hint="an argument is empty")
    filters = options.all(*(option.names.split()[0] for option in _FILTERS))
    for given in filters:
        # An unset variable in "scancel -n $NAME" must not choose every job.
        if given.values and not given.value.strip(", "):
            raise given.error("the value is empty")
    if not (targets or filters):
        raise Failure("No job identification provided")
    named_cluster(options, context)
    plan: dict[Action, list[Ref]] = defaultdict(list)
    for action, ref in _plan(targets, bool(filters), number, options, context):
        plan[action].append(ref)
    status = 0
    for action, refs in plan.items():
        for result in context.client.control(action, refs):
            status = max(status, _report(action, result, options, context))
    return status


def _plan(
    targets: list[Target], filtered: bool, number: int, options: Options, context: Context
) -> Iterator[tuple[Action, Ref]]:
    cancels = number in (0, signal.SIGKILL)
    if cancels and not filtered and not any(target.step for target in targets):
        yield from ((Cancel(), target.ref) for target in targets)
        return
    jobs = _select(targets, options, context)
    by_id: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        for known_as in {job.task.job, job.task.number}:
            by_id[known_as].append(job)
    for target in targets or [Target(Ref(0))]:
        named = [job for job in by_id[target.ref.job] if names(target, job)] if targets else jobs
        if cancels and not target.step:
            yield from ((Cancel(), job.task.ref) for job in named)
            continue
        running = [job for job in named if job.task.state in ON_NODE]
        for job in running:
            yield _signal(job, target.step, number or signal.SIGKILL, options), job.task.ref
        if not (running or filtered):
            yield SendSignal(number or signal.SIGKILL, "steps"), target.ref  # To learn why not.


def _signal(job: Job, step: str, number: int, options: Options) -> SendSignal:
    if step.isdigit() and step != job.main_step:
        return SendSignal(number, "steps", int(step) - first_number(job))
    if "--full" in options or job.main_step == "0":
        return SendSignal(number, "all")
    return SendSignal(number, "main" if step == "batch" or "--batch" in options else "steps")


def _unknown_user(name: str) -> None:
    raise Failure(f"Invalid user name: {name}")


def _select(targets: list[Target], options: Options, context: Context) -> list[Job]:
    valid = "Valid job states are PENDING, RUNNING, and SUSPENDED"
    states = selection.states(
        listed(options, "--state"),
        lambda word: Failure(f"Invalid job state specified: {word}", valid, bare=True),
    )
    wanted = Filter(
        refs=tuple(target.ref for target in targets),
        states=LIVE,
        users=selection.users(options, context, _unknown_user),
        queues=selection.queues(options),
        names=selection.job_names(options),
    )
    calendar, passes = Calendar(context.environment), selection.remaining_test(options)
    key = printable(options.text("--wckey"))
    return [
        job
        for job in (Job(task, calendar) for task in context.client.tasks(wanted))
        if passes(job)
        and (not states or job.state in states)
        and (not key or job.label(labels.WCKEY) == key)
    ]


def _report(action: Action, result: Result, options: Options, context: Context) -> int:
    verbose = "--verbose" in options
    if verbose:
        doing = f"Signal {action.signal} to" if isinstance(action, SendSignal) else "Terminating"
        context.warn(f"scancel: {doing} job {result.ref}")
    if result.cause is None:
        return 0
    quiet = "--quiet" in options
    harmless = result.cause in _GONE and (quiet or isinstance(action, Cancel))
    if not harmless or (verbose and not quiet):
        words = _WORDS.get(result.cause, result.message)
        context.warn(f"scancel: error: Kill job error on job id {result.ref}: {words}")
    return 0 if harmless else _DENIED_STATUS if result.cause is Cause.DENIED else 1


main = command(GRAMMAR, _scancel)
