"""From qsub's options and a script's `#@$` or `#QSUB` lines to a job."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from qyard.client.inherited import without_job_variables
from qyard.client.jobs import default_name, packed
from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.dialects import registry
from qyard.dialects.directives import Syntax, read_directives
from qyard.dialects.environment import login, login_environment, with_commands
from qyard.dialects.nqs import frame, job_options
from qyard.dialects.options import Option, Options
from qyard.local.home import host_name
from qyard.model.indices import Indices
from qyard.model.spec import JobSpec, Payload, Submission
from qyard.model.task import State

GRAMMAR = frame.grammar(
    "qsub [OPTION...] [SCRIPT]",
    *job_options.OPTIONS,
    Option("-x", "", "pass on the whole environment"),
    Option("-z", "", "do not print the id"),
    Option("-d", "", "delete the script once the request is queued"),
    Option("-hold", "", "hold it until qrls"),
    Option("-h", "", "show the options"),
)
REQUEST_ID = b"{origin_job}.{origin}"

_SYNTAX = Syntax(
    prefix="#@$", spellings=registry.NQS_MARK, indented=True, needs_dash=True, bare_ends=True
)
_REMEMBERED = ("HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ")
_NOTICES: dict[str, bytes] = dict.fromkeys(
    (State.TIMEOUT, State.OUT_OF_MEMORY, State.SIGNALLED, State.CANCELLED),
    b"NQS: request %s {detail}" % REQUEST_ID,
)


def from_script(
    script: Script, arguments: Sequence[str], array: tuple[Indices, ...], context: Context
) -> Submission:
    options = with_directives(script, Options(GRAMMAR))
    options.warnings += (each.warning("only qsub deletes the script") for each in options.all("-d"))
    return describe(options, script, arguments, array, context)


def with_directives(script: Script, command_line: Options) -> Options:
    directives = read_directives(script, _SYNTAX, GRAMMAR)
    directives.warnings += (
        given.warning("ignored: it works only on the command line")
        for given in directives.all("-h", "--help", "--version")
    )
    # The command line wins, also where its option only contradicts the script's.
    for own, others in ((("-eo",), ("-e", "-ke", "-re")), (("-e", "-ke", "-re"), ("-eo",))):
        beaten = directives.all(*others) if command_line.last(*own) else []
        directives.given = [given for given in directives.given if given not in beaten]
    return directives.then(command_line)


def describe(
    options: Options,
    script: Script,
    arguments: Sequence[str],
    array: tuple[Indices, ...],
    context: Context,
) -> Submission:
    warnings = options.warnings.copy()
    fields = {"queue": context.environment.get("QSUB_QUEUE", "")}
    fields |= job_options.fields(options, warnings)
    fields |= job_options.output_fields(options, bool(array), context)
    variables = {
        b"QSUB_REQID": REQUEST_ID,
        b"QSUB_REQNAME": b"{name}",
        b"QUEUENAME": b"{queue}",
        b"QSUB_NODEFILE": b"{tmpdir}/.nodefile",
    }
    own = environment("QSUB_", context, everything="-x" in options)
    job = assemble(script, arguments, array, fields, warnings, own, variables, context)
    return replace(job, holds=("user",)) if "-hold" in options else job


def environment(prefix: str, context: Context, *, everything: bool) -> dict[str, str]:
    """That of a login, and under `prefix` what it was at the submission."""
    basics = login_environment(context)
    origin = {**basics, **context.environment}
    return {
        **basics,
        **(without_job_variables(context.environment) if everything else {}),
        **{prefix + name: origin[name] for name in _REMEMBERED if name in origin},
        f"{prefix}WORKDIR": context.directory,
        f"{prefix}HOST": host_name(),
        "ENVIRONMENT": "BATCH",
    }


def assemble(
    script: Script,
    arguments: Sequence[str],
    array: tuple[Indices, ...],
    given: Mapping[str, Any],
    warnings: list[str],
    environment: Mapping[str, str],
    variables: dict[bytes, bytes],
    context: Context,
) -> Submission:
    """`given` has the fields of `JobSpec` that options set."""
    start, path = login(context).home, os.fsencode(script.path)
    if not os.path.isdir(start):
        warnings.append("the home directory does not exist, so it starts in the current one")
        start = context.directory
    fields: dict[str, Any] = {
        "name": default_name(path) if path else b"STDIN",
        "command": path,
        "directory": os.fsencode(start),
        "rerunnable": True,
        "umask": context.umask,
        **{k: job_options.default_path(k, bool(array), context) for k in ("stdout", "stderr")},
        **given,
    }
    for field in fields.keys() & {"limits", "process_limits"}:
        fields[field] = {name: value for name, value in fields[field].items() if value is not None}
    payload = Payload(
        argv=tuple(map(os.fsencode, arguments)),
        script=script.text,
        environment=packed(with_commands(environment, context)),
        notices=_NOTICES,
    )
    if fields.get("layout"):
        from qyard.client.mpi import for_mpirun

        payload = for_mpirun(payload)
    files = payload.files | {"nodefile": b"{each_node}{host}\n"}
    payload = replace(payload, variables=payload.variables | variables, files=files)
    return Submission(JobSpec(**fields, warnings=tuple(warnings)), payload, array)


def enqueue(job: Submission, context: Context, *, silent: bool) -> None:
    announce(context.client.submit(job), job.spec.queue, context, silent=silent)


def announce(number: int, asked_queue: str, context: Context, *, silent: bool) -> None:
    if silent and not context.stderr.isatty():
        return
    task = context.client.job(number)[0]
    if not silent:
        queue = asked_queue if "@" in asked_queue else task.spec.queue
        context.print(f"Request {number}.{task.owner.cluster} submitted to queue: {queue}.")
    context.advise(task.spec.warnings)
