"""`qsub`."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.command.scripts import Script, read_script
from qyard.dialects.options import Options
from qyard.dialects.pbs import depend, frame, job_options, resources, submission
from qyard.dialects.pbs.ids import Server, running_server
from qyard.formats.accounting_fields import exit_status
from qyard.model.errors import QyardError
from qyard.model.spec import Submission
from qyard.model.task import State
from qyard.model.text import quoted

GRAMMAR = submission.GRAMMAR
FIELDS = {
    "Resources, beside the site's counted ones": resources.HONOURED,
    "Resources that are not supported": tuple(resources.REFUSED),
}

_DELETED_UNRUN = 3


def main(argv: Sequence[str], context: Context) -> int:
    end = argv.index("--") if "--" in argv else len(argv)
    return frame.run(GRAMMAR, partial(_submit, argv[end + 1 :]), argv[:end], context)


def _submit(command: Sequence[str], options: Options, context: Context) -> int:
    if len(options.operands) > (0 if command else 1):
        raise frame.UsageError(
            f"{quoted(options.operands[-1])} is one word too many; a script's arguments go in -F"
        )
    script = None
    if not command and _names_script(options, context):
        script = read_script(options.operands[0] if options.operands else None, context)
        options = submission.with_directives(script, options, context)
    if "-I" in options:
        return _interact(script, command, options, context)
    job, attributes = submission.describe(options, script, command, (), context)
    number, name = _enqueue(job, attributes, context.client.submit, options, context)
    return _await(job, number, name, context) if attributes.block else 0


def _names_script(options: Options, context: Context) -> bool:
    """Torque's -x takes a command line as well, and -I reads nothing from stdin."""
    if not options.operands:
        return not options.last("-I", "-x", "-X")
    if "-x" not in options:
        return True
    try:
        with open(context.path(options.operands[0]), "rb") as file:
            return file.read(1) == b"#"
    except OSError:
        return False


def _interact(
    script: Script | None, command: Sequence[str], options: Options, context: Context
) -> int:
    from qyard.dialects.pbs import interactive

    job, attributes = interactive.describe(options, script, command, context)
    return interactive.run(
        lambda submit: _enqueue(job, attributes, submit, options, context)[1], options, context
    )


def _enqueue(
    job: Submission,
    attributes: job_options.Attributes,
    submit: Callable[[Submission], int],
    options: Options,
    context: Context,
) -> tuple[int, str]:
    """The job's number and its id."""
    server = running_server(context)
    job = submission.addressed(job, options, server)
    queues, reservations = server.status.queues, server.status.reservations
    if job.spec.queue in {each.name for each in reservations} - {each.name for each in queues}:
        job = replace(job, spec=replace(job.spec, queue="", reservation=job.spec.queue))
    depend.check(server, context.client, attributes.depend)
    try:
        number = submit(job)
    except QyardError as error:
        if frame.is_over_limits(error.cause):
            raise QyardError(f"{error}\n{_about_limits(job, server)}", error.cause) from None
        raise
    name = f"{number}{'[]' if job.array else ''}.{server.name}"
    if not options.last("-z", "-I"):
        context.print(name)
    lowered = job.spec.priority > 0 and context.stderr.isatty()  # Then the server may warn too.
    context.advise((context.client.job(number)[0].spec if lowered else job.spec).warnings)
    depend.tell_followers(context.client, attributes.depend, number)
    return number, name


def _about_limits(job: Submission, server: Server) -> str:
    status = server.status
    asked = job.spec.queue or status.settings.default_queue
    dedicated = [q.name for q in status.queues if q.period == "dedicated" and q.name != asked]
    shown = [queue.name for queue in status.queues if queue.name in (asked, *dedicated)]
    advice = f"To see the limits: {' '.join(['qstat -Q -f', *shown])}"
    if dedicated:
        advice += f"\nThe job may belong in dedicated time: qsub -q {dedicated[0]}"
    return advice


def _await(job: Submission, number: int, name: str, context: Context) -> int:
    context.stdout.flush()
    context.client.wait([number])
    rows = context.client.job(number)
    if job.array:
        return int(any(task.state is not State.COMPLETED for task in rows))
    outcome = rows[0].outcome
    if outcome is None or rows[0].started is None:
        context.warn(f"qsub: job {name} was deleted before it ran")
        return _DELETED_UNRUN
    return exit_status(outcome, torque=frame.is_torque(context)) % 256
