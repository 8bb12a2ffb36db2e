"""salloc: hold resources while a command runs here.

The job itself only waits to be told the command's exit status.
"""

import os
import signal
import subprocess
import threading
from contextlib import suppress

from msgspec.structs import replace

from qyard.client.inherited import without_job_variables
from qyard.client.jobs import command_summary, packed
from qyard.client.session import Session
from qyard.command.attached import cancelling, plain_sink
from qyard.command.context import Context
from qyard.dialects.environment import DEFAULT_PATH, login, with_commands
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.slurm import job_options, labels, request, variables
from qyard.dialects.slurm.allocation import IMMEDIATE, X11, allocate, inform, wants_x11
from qyard.dialects.slurm.frontend import command
from qyard.formats import hostlist
from qyard.model import templates
from qyard.model.spec import Payload, Submission
from qyard.model.task import State, Task
from qyard.model.text import printable
from qyard.model.units import parse_signal

GRAMMAR = Grammar(
    "salloc [OPTION...] [COMMAND [ARGUMENT...]]",
    (
        IMMEDIATE,
        X11,
        Option("-K --kill-command", "[SIGNAL]", "signal the command if the job ends before it"),
        *job_options.JOB_OPTIONS,
        ignored("--bell --no-bell", "", "the bell is never rung"),
        refused("--no-shell", "", "an allocation lasts as long as its command; use sbatch"),
    ),
    permute=False,
)

_VARIABLES = {f"SALLOC_{ending}": name for ending, name in job_options.SHARED_VARIABLES.items()}
_PLACEHOLDER = (b"/bin/sh", b"-c", b'read status; exit "${status:-1}"')


def _salloc(given: Options, context: Context) -> int:
    options = job_options.from_environment(GRAMMAR, _VARIABLES, context.environment).then(given)
    argv = options.operands or [context.environment.get("SHELL") or login(context).shell]
    on_revocation = job_options.value_of(
        options, "--kill-command", lambda text: parse_signal(text or "TERM"), 0
    )
    summary = command_summary(list(map(os.fsencode, argv)))
    spec = request.describe(options, context, "salloc", name=b"interactive", command=summary)
    if wants_x11(options):
        spec = replace(spec, labels=spec.labels | {labels.X11: b"1"})
    payload = Payload(
        argv=_PLACEHOLDER,
        environment=packed({"PATH": DEFAULT_PATH}),
        notices={state.value: b"" for state in State},
    )
    with Session(context.client) as session, cancelling(session):
        job = Submission(spec, payload, holds=request.holds(options))
        task = allocate(session, job, options, context)
        inform(options, context, f"Granted job allocation {task.job}")
        try:
            child = subprocess.Popen(
                argv, env=_environment(task, options, context), cwd=spec.directory
            )
        except OSError as error:
            context.warn(f'salloc: error: Unable to exec command "{printable(argv[0])}"')
            inform(options, context, f"Relinquishing job allocation {task.job}")
            session.cancel()
            return 127 if isinstance(error, FileNotFoundError) else 126
        _hold(session, task, child, on_revocation, options, context)
    return _status(child)


def _environment(task: Task, options: Options, context: Context) -> dict[str, str]:
    shares = task.allocation
    known = templates.facts(task) | {
        b"hosts": hostlist.compress(share.node for share in shares).encode(),
        b"cpus_per_node": hostlist.repeats(share.cpus for share in shares).encode(),
        b"slots_per_node": hostlist.repeats(share.slots for share in shares).encode(),
    }
    added = variables.of_allocation() | variables.of_request(task.spec, options, context)
    own = {"HYDRA_ENV": "none", **without_job_variables(context.environment)}  # As in a job.
    return with_commands(own, context) | {
        name.decode(): os.fsdecode(templates.expand(template, known))
        for name, template in added.items()
        if not template.endswith(b"_if_any}") or templates.expand(template, known)
    }


def _status(child: subprocess.Popen[bytes]) -> int:
    code = child.wait()
    return 128 - code if code < 0 else code


def _hold(
    session: Session,
    task: Task,
    child: subprocess.Popen[bytes],
    on_revocation: int,
    options: Options,
    context: Context,
) -> None:
    """Until both the command and the job have ended."""
    # The terminal sends its own signals to the command as well.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: child.send_signal(received))
    reader, writer = os.pipe()

    def report() -> None:
        os.write(writer, b"%d\n" % _status(child))

    threading.Thread(target=report, daemon=True).start()
    outcome = session.relay(reader, plain_sink(context)).outcome
    with suppress(OSError):  # The terminal may have hung up.
        if outcome.state in (State.COMPLETED, State.FAILED):
            inform(options, context, f"Relinquishing job allocation {task.job}")
        elif outcome.state is State.TIMEOUT:
            message = "has exceeded its time limit and its allocation has been revoked."
            context.warn(f"salloc: Job {task.job} {message}")
        else:
            context.warn(f"salloc: Job allocation {task.job} has been revoked.")
    if on_revocation:
        child.send_signal(on_revocation)
    child.wait()


main = command(GRAMMAR, _salloc, submits=True)
