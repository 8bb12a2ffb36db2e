"""`qsub -I`: a job at the caller's terminal."""

import signal
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from qyard.client.session import Session, exit_status
from qyard.command.attached import cancelling
from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.command.terminal import forward_x11, interact, part, with_terminal
from qyard.dialects.environment import in_login_shell, login
from qyard.dialects.options import Options, Problem
from qyard.dialects.pbs import submission
from qyard.dialects.pbs.job_options import Attributes
from qyard.model.spec import Submission
from qyard.model.task import Outcome
from qyard.stream.strand import Break

_ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def describe(
    options: Options, script: Script | None, command: Sequence[str], context: Context
) -> tuple[Submission, Attributes]:
    """Without -x, a script gives only its directives."""
    if given := options.last("-J"):
        raise given.error("an interactive job cannot be an array", Problem.REFUSED)
    if "-x" not in options:
        script = None
    if not script:
        if given := options.last("-F"):
            raise given.error("this interactive job runs no script", Problem.REFUSED)
        command = command or _shell_command(options, context)
    for given in options.all("-o", "-e", "-j", "-k", "-z"):
        options.warnings.append(given.warning("ignored: the job is interactive"))
    job, attributes = submission.describe(options, script, command, (), context)
    warnings = job.spec.warnings
    if attributes.fields.get("rerunnable"):
        warnings += ("-r: ignored: an interactive job is never run again",)
    spec = replace(job.spec, rerunnable=False, when_detached="freeze", warnings=warnings)
    if job.payload.argv[1:] == (b"-l",):
        variables = job.payload.variables | in_login_shell(context)
        job = replace(job, payload=replace(job.payload, variables=variables))
    return with_terminal(replace(job, spec=spec), context), attributes


def _shell_command(options: Options, context: Context) -> list[str]:
    shell = submission.chosen_shell(options) or login(context).shell
    if given := options.last("-x"):
        if not options.operands:
            raise given.error("it needs a script or a command to run")
        return [shell, "-c", options.operands[0]]
    if not (context.stdin.isatty() and context.stdout.isatty()):
        raise options.all("-I")[-1].error(
            "standard input and output must be a terminal for interactive job submission",
            Problem.REFUSED,
        )
    return [shell, "-l"]


def run(
    enqueue: Callable[[Callable[[Submission], int]], str], options: Options, context: Context
) -> int:
    """`enqueue` submits the job with the function that it is given, and returns its id."""
    with Session(context.client) as session, cancelling(session) as signals:
        if "-X" in options:
            forward_x11(session, context)
        status = _attend(session, enqueue(session.submit), signals, context)
    return 128 + signals[0] if signals else status


def _attend(session: Session, name: str, signals: list[int], context: Context) -> int:
    def say(*lines: str) -> None:
        context.print(*lines)
        context.stdout.flush()

    say(f"qsub: waiting for job {name} to start")
    started = session.await_start()
    if isinstance(started, Outcome):
        context.warn(f"qsub: job {name} apparently deleted: it {started.detail}")
        return exit_status(started)
    say(f"qsub: job {name} ready", "")
    result = interact(session, context, ending=_ENDING, received=signals)
    if isinstance(result, Break):
        return part(session, result, context)
    say("", f"qsub: job {name} completed")
    return exit_status(result.outcome)
