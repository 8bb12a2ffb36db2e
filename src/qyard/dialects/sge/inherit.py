"""`qrsh -inherit`: a task of the parallel job that calls it, which is how mpirun starts ranks."""

import os

from qyard.client.session import exit_status
from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Options
from qyard.dialects.remote import Launcher, first_word
from qyard.dialects.sge import labels, variables
from qyard.dialects.sge.frontend import Rejection
from qyard.dialects.sge.site import Site
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref, parse_ref
from qyard.model.text import printable

_HONOURED = ("-inherit", "-nostdin", "-noshell", "-verbose", "-V", "-v", "-cwd")


def run_task(options: Options, context: Context) -> int:
    if len(options.operands) < 2:
        raise QyardError("-inherit needs a host and a command")
    others = (given for given in options.given if given.spelling not in _HONOURED)
    context.advise([given.warning("ignored with -inherit") for given in others])
    (host, *words), job = options.operands, _own_job(context)
    try:
        launcher = Launcher(job, context)
        node = launcher.node(host)
        _check_allowed(labels.read(launcher.task.spec, labels.ENVIRONMENT), context)
    except QyardError as error:
        if error.cause is Cause.UNREACHABLE:
            raise
        refusal = f'execution daemon on host "{printable(host)}" didn\'t accept task'
        original = f"error: executing task of job {job.job} failed: {refusal}"
        raise Rejection(str(error), original, explain=True) from None
    own, named = context.environment, variables.named(options)
    launcher.export(own if "-V" in options else {})
    launcher.export({n: own.get(n, "") if value is None else value for n, value in named.items()})
    if "-cwd" in options or "PWD" in named:
        launcher.directory = os.fsencode(context.path(named.get("PWD") or context.directory))
    launcher.variables[b"SGE_PE_TASK_ID"] = b"{step_from_one}.{host}"
    if "-verbose" in options:
        context.warn(f'Starting server daemon at host "{node}"')
    line = " ".join(words)  # Launchers count on a shell reading their quotes.
    argv = words if "-noshell" in options else [login(context).shell, "-c", line]
    ended = launcher.run([node], argv, first_word(line), with_input="-nostdin" not in options)
    return exit_status(ended.outcome)


def _own_job(context: Context) -> Ref:
    number, task = (context.environment.get(name, "") for name in ("JOB_ID", "SGE_TASK_ID"))
    if not number:
        original = (
            'error: "qrsh" called with option "-inherit", but "JOB_ID" not set in environment'
        )
        raise Rejection("this works only inside a parallel job", original)
    return parse_ref(f"{number}_{task}" if task.isdecimal() else number)


def _check_allowed(name: str, context: Context) -> None:
    if not name:
        raise QyardError("the job has no parallel environment: submit it with -pe")
    if Site(context.client).environment(name)["control_slaves"].upper() != "TRUE":
        raise QyardError(f"parallel environment {printable(name)} has control_slaves FALSE")
