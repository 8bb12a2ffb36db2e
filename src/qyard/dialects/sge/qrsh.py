"""`qrsh` and `qlogin`."""

import os
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from qyard.client.session import Session, exit_status
from qyard.command.attached import cancelling
from qyard.command.context import Context
from qyard.command.terminal import forward_x11, interact, part, with_terminal
from qyard.dialects.environment import in_login_shell, login
from qyard.dialects.options import Option, Options
from qyard.dialects.sge import inherit, interactive, qsub, submission, transport, variables
from qyard.dialects.sge.frontend import Rejection, grammar, no_operands, run
from qyard.dialects.sge.request import is_yes
from qyard.dialects.sge.site import Site
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Submission
from qyard.model.task import Outcome
from qyard.model.units import parse_integer
from qyard.stream.strand import Break
from qyard.wire.stream import Exit

_SESSION = (
    Option("-pty", "y|n", "whether the job has a terminal; by default only a login shell does"),
    Option("-nostdin", "", "pass on no input"),
    Option("-X", "", "forward X11 to this display"),
    Option("-suspend_remote", "y|n", "Ctrl+Z also stops every process of the job"),
    Option("-reconnect", "JOB", "return to a session of yours that has lost its command"),
)
GRAMMARS = {
    "qrsh": grammar(
        "qrsh [OPTION...] [COMMAND [ARGUMENT...]]",
        *_SESSION,
        Option("-noshell", "", "run the command without a shell"),
        Option("-b", "y|n", "y, the default, runs a command; n sends a script, with its #$ lines"),
        submission.GRAMMAR.by_name["-S"],
        *interactive.OPTIONS,
        Option(
            "-inherit", "", "in a parallel job: qrsh -inherit HOST COMMAND... runs a task there"
        ),
        permute=False,
    ),
    "qlogin": grammar("qlogin [OPTION...]", *_SESSION, *interactive.OPTIONS),
}
_WITH_RECONNECT = ("-reconnect", "-nostdin", "-suspend_remote", "-verbose")


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMARS[context.command], _qrsh, argv, context)


def _qrsh(given: Options, context: Context) -> int:
    if context.command == "qrsh" and "-inherit" in given:
        return inherit.run_task(given, context)
    if "-reconnect" in given:
        return _reconnect(given, context)
    script, words = None, given.operands
    if context.command == "qlogin":
        no_operands(given)
    elif words and not is_yes(given, "-b", True):
        script, words = qsub.script_at(words[0], context), words[1:]
    elif not words and "-noshell" in given:
        raise QyardError("-noshell needs a command")
    options = interactive.gather(given, script, context)
    is_yes(options, "-suspend_remote")  # A bad value must fail before there is a job.
    progress, site = interactive.Progress(options, context), Site(context.client, starts=True)
    if given.operands:
        service, job = "rsh", interactive.build(options, script, words, site, context)
        job = job if script else _through_shell(job, options, context)
    else:
        service = "qlogin" if context.command == "qlogin" else "rlogin"
        name = b"QLOGIN" if service == "qlogin" else b"QRLOGIN"
        job = interactive.build(options, None, [login(context).shell, "-l"], site, context, name)
        job = _running(job, job.spec.shell or job.payload.argv[0], b"-l")
        mended = job.payload.variables | in_login_shell(context)
        job = replace(job, payload=replace(job.payload, variables=mended))
    program = transport.client_program(service, site)
    job = replace(job, spec=transport.on_matching_nodes(job.spec, service, bool(program), site))
    if program:
        from qyard.dialects.sge import external

        job = external.as_starter(job, service, options)
    else:
        job = _for_builtin(job, is_yes(options, "-pty", service != "rsh"), options, context)

    with Session(context.client) as session, cancelling(session) as signals:
        if "-X" in options and not program:
            forward_x11(session, context)
        with interactive.submitting(job, context):
            number = session.submit(job)
        progress.submitted(number, job)
        started = session.await_start()
        if isinstance(started, Outcome):
            context.warn(f"{context.command}: job {number} {started.detail}")
            return exit_status(started)
        progress.started(number)
        way = program[0] if program else transport.BUILTIN
        progress.say(f"Establishing {way} session to host {started.node} ...")
        if program:
            status = external.converse(session, program, service, "-nostdin" in options, context)
        else:
            status = _interact(session, options, signals, context)
    return 128 + signals[0] if signals else status


def _running(job: Submission, *argv: bytes) -> Submission:
    return replace(job, spec=replace(job.spec, shell=b""), payload=replace(job.payload, argv=argv))


def _through_shell(job: Submission, options: Options, context: Context) -> Submission:
    """A single word is a command line. Of several, each arrives as it is."""
    words = job.payload.argv
    named = variables.named(options).get("QRSH_WRAPPER")
    if wrapper := named or context.environment.get("QRSH_WRAPPER"):
        return _running(job, os.fsencode(wrapper), *words)
    if "-noshell" in options:
        return _running(job, *words)
    if len(words) > 1:
        words = tuple(b"'%s'" % word.replace(b"'", b"'\\''") for word in words)
    shell = job.spec.shell or os.fsencode(login(context).shell)
    return _running(job, shell, b"-c", b" ".join(words))


def _for_builtin(job: Submission, terminal: bool, options: Options, context: Context) -> Submission:
    notice = job.spec.stop_signal
    job = with_terminal(job, context) if terminal else job
    stop_signal = notice if "-notify" in options else job.spec.stop_signal
    return replace(job, spec=replace(job.spec, when_detached="freeze", stop_signal=stop_signal))


def _reconnect(options: Options, context: Context) -> int:
    no_operands(options)
    if other := next(
        (each for each in options.given if each.spelling not in _WITH_RECONNECT), None
    ):
        raise other.error("this cannot be combined with -reconnect")
    number = options.parsed("-reconnect", lambda text: parse_integer(text, 1), 0)
    is_yes(options, "-suspend_remote")
    signals: list[int] = []
    with Session(context.client) as session:
        try:
            session.attach(number)
        except QyardError as error:
            if error.cause not in (Cause.WRONG_STATE, Cause.ENDED):
                raise
            original = f"{context.command}: job not in reconnect-wait state"
            raise Rejection(str(error), original, explain=True) from None
        if session.end.opening.x11:
            forward_x11(session, context)
        status = _interact(session, options, signals, context)
    return 128 + signals[0] if signals else status


def _interact(session: Session, options: Options, signals: list[int], context: Context) -> int:
    result = interact(
        session,
        context,
        with_input="-nostdin" not in options,
        suspends=True,
        suspend_remote=is_yes(options, "-suspend_remote"),
        redraw="-reconnect" in options,
        received=signals,
    )
    if isinstance(result, Exit):
        return exit_status(result.outcome)
    if result is Break.SILENT:
        with suppress(OSError):
            context.warn("[session timed out: no keepalive response from remote host]")
    part(session, result, context, f"{context.command} -reconnect")
    return int(result is not Break.LEFT)
