"""`qsub`."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from qyard.command.context import Context
from qyard.command.scripts import Script, read_script
from qyard.dialects.options import Options
from qyard.dialects.sge import submission
from qyard.dialects.sge.frontend import Rejection, run, unable
from qyard.dialects.sge.placement import unknown_queue
from qyard.dialects.sge.request import invalid_argument, is_yes
from qyard.dialects.sge.resources import COMPLEXES
from qyard.dialects.sge.site import USUAL_ENVIRONMENTS, Site
from qyard.model.actions import Cancel
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Submission
from qyard.model.task import State, Task
from qyard.model.text import printable
from qyard.model.units import format_signal

GRAMMAR = submission.GRAMMAR
FIELDS = {"Resources": COMPLEXES, "Parallel environments that need no set-up": USUAL_ENVIRONMENTS}

MISFITS = (
    Cause.TOO_MANY_CPUS,
    Cause.TOO_MANY_NODES,
    Cause.TOO_MANY_GPUS,
    Cause.UNKNOWN_FEATURE,
    Cause.TOO_MUCH_MEMORY,
    Cause.TOO_MUCH_TIME,
    Cause.TOO_MUCH_RESOURCE,
    Cause.UNKNOWN_NODE,
    Cause.QUEUE_DISABLED,
)


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qsub, argv, context)


def _qsub(given: Options, context: Context) -> int:
    defaults, given = submission.defaults(context), submission.with_files(given, context)
    script, words = None, given.operands
    if not is_yes(submission.gather(defaults, None, given, context), "-b"):
        script, words = script_at(words[0] if words else None, context), words[1:]
    elif not words:
        raise Rejection("give a command after -b y", "qsub: command required for a binary job", 2)
    options = submission.gather(defaults, script, given, context)
    validation = _choice(options, "-w", ("e", "w", "n", "v", "p"))
    sync = _choice(options, "-sync", ("y", "yes", "n", "no", "x", "r"))
    immediate = is_yes(options, "-now")
    site = Site(context.client, starts=True)
    job = submission.build(options, script, words, (), site, context)
    if "-verify" in options:
        from qyard.dialects.sge.job_detail import unsubmitted

        context.print(*unsubmitted(job, context))
        return 0
    try:
        if validation in "vp":
            site.reach().client.examine(job)
            context.print("verification: found suitable queue(s)")
            return 0
        number = context.client.submit(job)
    except QyardError as error:
        raise refusal(error, job) from None
    terse = "-terse" in options
    with nullcontext() if sync == "n" else cancelling(number, context):
        context.print(_receipt(number, job, options))
        context.stdout.flush()
        context.advise(job.spec.warnings)
        if immediate and not _starts_now(number, terse, context):
            return 1
        return 0 if sync == "n" else _synchronise(number, sync == "r", terse, context)


def _choice(options: Options, name: str, allowed: Sequence[str]) -> str:
    given = options.last(name)
    if given and given.value.lower() not in allowed:
        raise invalid_argument(given, f"one of {', '.join(allowed)}")
    return given.value[0].lower() if given else "n"


def script_at(path: str | None, context: Context) -> Script:
    try:
        return read_script(path, context)
    except QyardError as error:
        problem, status = str(error), 1
        if path and path != "-" and not os.access(context.path(path), os.R_OK):
            reason = problem.rpartition(": ")[2]
            problem, status = f"error opening {printable(path)}: {reason}", 14
        elif path in (None, "-") and "empty" in problem:
            problem, status = "no input read from stdin", 4
        original = f"Unable to read script file because of error: {problem}"
        raise Rejection("to run a command and not a script, use -b y", original, status) from None


def refusal(error: QyardError, job: Submission) -> QyardError:
    if error.cause is Cause.UNKNOWN_QUEUE:
        return Rejection(str(error), unknown_queue(job.spec.queue), explain=True)
    if error.cause is Cause.UNKNOWN_RESERVATION:
        reason = f"the advance reservation id {job.spec.reservation.removeprefix('R')} is invalid"
        return Rejection(str(error), unable(reason))
    if error.cause is Cause.TOO_MANY_JOBS:  # Scripts try again after this status.
        return Rejection(str(error), unable(f"job rejected: {error}"), 25)
    if error.cause in MISFITS:
        return Rejection(str(error), unable("error: no suitable queues"), explain=True)
    reason = f"denied: {error}" if error.cause is Cause.DENIED else str(error)
    return Rejection("the job was not submitted", unable(reason))


def _receipt(number: int, job: Submission, options: Options) -> str:
    kind, shown = "job", str(number)
    if given := options.last("-t"):
        tasks = submission.task_range(given)
        kind, shown = "job-array", f"{number}.{tasks.first}-{tasks.last}:{tasks.step}"
    if "-terse" in options:
        return shown
    return f'Your {kind} {shown} ("{printable(job.spec.name)}") has been submitted'


def _starts_now(number: int, terse: bool, context: Context) -> bool:
    if not terse:
        context.warn("Waiting for immediate job to be scheduled.\n")
    if any(row.state is State.PENDING for row in context.client.job(number)):
        context.client.control(Cancel(), [number])
        context.warn("Your qsub request could not be scheduled, try again later.")
        return False
    if not terse:
        context.warn(f"Your immediate job {number} has been successfully scheduled.")
    return True


@contextmanager
def cancelling(number: int, context: Context) -> Iterator[None]:
    """Ctrl+C or TERM deletes the job that is waited for."""
    import signal

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        context.client.close()  # The answer to the wait is still due on this connection.
        with suppress(QyardError):
            context.client.control(Cancel(), [number])
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _synchronise(number: int, until_start: bool, terse: bool, context: Context) -> int:
    client = context.client
    if until_start:
        while all(row.state is State.PENDING for row in client.job(number)):
            time.sleep(0.1)
        return int(not any(row.started for row in client.job(number)))
    client.wait([number])
    statuses = [_report(row, terse, context) for row in client.job(number)]
    return next(filter(None, statuses), 0)


def _report(row: Task, terse: bool, context: Context) -> int:
    assert row.outcome
    outcome = row.outcome
    job = f"{row.job}.{row.indices}" if row.array else str(row.job)
    if outcome.state is State.COMPLETED:
        if not terse:
            context.print(f"Job {job} exited with exit code 0.")
        return 0
    if outcome.signal:
        context.warn(f"Job {job} exited because of signal {format_signal(outcome.signal)}")
        return 1
    if outcome.exit_code:
        context.warn(f"Job {job} exited with exit code {outcome.exit_code}.")
        return outcome.exit_code
    context.warn(f"Unable to run job {job}: it {outcome.detail}")
    return 1
