"""`qyard run`, `qyard shell` and `qyard attach`."""

import os
import signal
import time
from collections.abc import Sequence

from msgspec.structs import replace

from qyard.cli.parser import Parser, checked
from qyard.cli.submit import USAGE, describe
from qyard.client.session import Session, exit_status
from qyard.command.attached import cancelling
from qyard.command.context import Context
from qyard.command.terminal import forward_x11, interact, part, with_terminal
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import parse_ref
from qyard.model.spec import Submission
from qyard.model.task import ON_NODE, Outcome, Task
from qyard.model.text import printable
from qyard.model.units import format_duration
from qyard.stream.strand import Break
from qyard.wire.stream import Exit


def _add_x11(parser: Parser) -> None:
    parser.add_argument("-X", "--x11", action="store_true", help="forward X11 to this display")


def run(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "run",
        context,
        "Queue a job, pass on its input and output, and exit with its status. Ctrl+C cancels it.\n"
        "If this terminal goes away the job runs on, and 'qyard attach' returns to it.",
        "-- hostname",
        "--cpus 8 --memory 16G -- make -j8",
        "-- sort < words.txt",
        usage=USAGE,
    )
    _add_x11(parser)
    options, job = describe(parser, argv, context, attached=True)
    job = replace(job, spec=replace(job.spec, when_detached="run"))
    return _start(job, context, x11=options.x11, term_cancels=True)


def shell(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "shell",
        context,
        "Queue a shell, or another program, with a terminal. At the start of a line, ~. leaves\n"
        "and ~? lists the escapes. It is frozen while you are away; 'qyard attach' returns.",
        "--cpus 4 --memory 16G",
        "--keep-running -- ipython",
        usage="[OPTION...] [-- COMMAND...]",
    )
    _add_x11(parser)
    parser.add_argument(
        "--keep-running", action="store_true", help="do not freeze it while you are away"
    )
    default = [context.environment.get("SHELL") or "/bin/sh"]
    options, job = describe(parser, argv, context, attached=True, default_command=default)
    if any(field in options for field in ("stdin", "stdout", "stderr")):
        parser.error("a shell's input and output are its terminal")
    job = replace(
        job, spec=replace(job.spec, when_detached="run" if options.keep_running else "freeze")
    )
    return _start(with_terminal(job, context), context, x11=options.x11, term_cancels=False)


def _start(job: Submission, context: Context, *, x11: bool, term_cancels: bool) -> int:
    context.advise(job.spec.warnings)
    told: list[object] = [None]

    def tell_why(task: Task) -> None:
        if task.waiting and task.waiting.obstacle != told[-1] and context.stderr.isatty():
            told.append(task.waiting.obstacle)
            context.warn(f"qyard: job {task.id} {task.waiting.detail}")

    with Session(context.client) as session, cancelling(session) as signals:
        if x11:
            forward_x11(session, context)
        number = session.submit(job)
        started = session.await_start(tell_why)
        if isinstance(started, Outcome):
            context.warn(f"qyard: job {number} {started.detail}")
            status = exit_status(started)
        else:
            ending = (signal.SIGINT, signal.SIGQUIT, *[signal.SIGTERM] * term_cancels)
            result = interact(
                session, context, with_input=not job.spec.stdin, ending=ending, received=signals
            )
            status = _status(session, result, context)
    return 128 + signals[0] if signals else status


def _status(session: Session, result: Exit | Break, context: Context) -> int:
    return (
        exit_status(result.outcome) if isinstance(result, Exit) else part(session, result, context)
    )


def attach(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "attach",
        context,
        "Return to a session of yours, from any host. Without an id: to your only one, or if\n"
        "there are several, list them.",
        "",
        "12 --force",
        "12 --watch",
    )
    parser.add_argument("id", nargs="?", type=checked(parse_ref), metavar="ID")
    how = parser.add_mutually_exclusive_group()
    for flag, about in (
        ("force", "take it over from a command that is still attached"),
        ("watch", "only see its output; Ctrl+C leaves"),
        ("list", "only list your sessions"),
    ):
        how.add_argument(f"--{flag}", dest="mode", action="store_const", const=flag, help=about)
    parser.add_json()
    options = parser.parse(argv)
    ref = options.id
    if ref is None or options.mode == "list" or options.json:
        rows = context.client.tasks(Filter(states=ON_NODE, refs=(ref,) if ref else ()))
        mine = [task for task in rows if task.spec.attached and task.owner.uid == os.getuid()]
        if len(mine) > 1 or options.mode == "list" or options.json:
            _list(context, mine, options.json)
            return 0
        if not mine:
            raise QyardError("you have no session that is running")
        ref = mine[0].ref
    signals: list[int] = []
    with Session(context.client) as session:
        session.attach(ref, options.mode or "attach")
        if session.end.opening.x11 and not session.watching:
            forward_x11(session, context)
        status = _status(
            session, interact(session, context, redraw=True, received=signals), context
        )
    return 128 + signals[0] if signals and not session.watching else status


def _list(context: Context, sessions: list[Task], as_json: bool) -> None:
    from qyard.cli.views import print_json, print_table

    if as_json:
        found = [
            {
                "id": task.id,
                "name": os.fsdecode(task.spec.name),
                "node": task.node,
                "attached": not task.detached,
            }
            for task in sessions
        ]
        print_json(context, found)
        return
    rows = (
        (
            task.id,
            printable(task.spec.name),
            task.node,
            format_duration(task.elapsed(time.time())),
            "detached" if task.detached else "attached",
        )
        for task in sessions
    )
    print_table(context, ("ID", "NAME", "NODE", "TIME", "STATE"), rows)
