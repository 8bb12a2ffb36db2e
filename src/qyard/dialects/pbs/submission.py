"""From qsub's options and a script's `#PBS` lines to a job."""

import os
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from qyard.client.jobs import checked_directory, command_summary, default_name, packed
from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.dialects import posix
from qyard.dialects.directives import Syntax, read_directives, split_words
from qyard.dialects.environment import login, past_profile, reads_profile, with_commands
from qyard.dialects.options import Grammar, Option, Options, Problem, ignored, refused
from qyard.dialects.pbs import job_environment, job_options, labels, outputs
from qyard.dialects.pbs.frame import COMMON
from qyard.dialects.pbs.ids import Server, running_server
from qyard.local.home import host_name
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, parse_array
from qyard.model.spec import Hold, JobSpec, Payload, Submission
from qyard.model.task import State
from qyard.model.text import quoted

GRAMMAR = Grammar(
    "qsub [OPTION...] [SCRIPT | - | -- COMMAND...]",
    (
        *job_options.OPTIONS,
        Option("-q", "QUEUE[@SERVER]", "the queue"),
        Option("-J -t", "INDICES[%MOST]", "an array, such as 0-9, 1-9:2 or 1,5-9%2"),
        Option("-h", "", "hold it until qrls"),
        Option("-v", "NAME[=VALUE],...", "pass on these variables"),
        Option("-V", "", "pass on the whole environment"),
        Option("-S", "SHELL", "runs a script that has no #! line; the shell of -I"),
        Option("-F", "ARGUMENTS", "the script's arguments"),
        Option("-d", "DIRECTORY", "start there, not in the home directory; also the default of -w"),
        Option("-w", "DIRECTORY", "PBS_O_WORKDIR, where the default output files go"),
        Option("-C", "PREFIX", "what marks a directive, in place of #PBS or $PBS_DPREFIX"),
        Option("-z", "", "do not print the id"),
        Option("-I", "", "a login shell, or the command after --, at this terminal"),
        Option("-x", "", "with -I, run the operand: a script, or a command line for the shell"),
        Option("-X", "", "with -I, forward X11 to this display"),
        *COMMON,
        ignored("-f", "", "qsub never goes into the background"),
        ignored("-b", "SECONDS", "qsub starts a cluster that is not running"),
        refused("-L", "REQUEST", "write the request with -l"),
        refused("-D", "DIRECTORY", "a job cannot change its root directory"),
        refused("-T", "SCRIPT", "a job has no prologue of its own; put it into the script"),
    ),
)

_NOTICES: dict[str, bytes] = {
    State.TIMEOUT: b"=>> PBS: job killed: time limit exceeded: it {detail}",
    State.OUT_OF_MEMORY: b"=>> PBS: job killed: mem exceeded limit: it {detail}",
}


def from_script(
    script: Script, arguments: Sequence[str], array: tuple[Indices, ...], context: Context
) -> Submission:
    options = with_directives(script, Options(GRAMMAR), context)
    if given := options.last("-I"):
        raise given.error("only qsub starts an interactive job", Problem.REFUSED)
    job, attributes = describe(options, script, arguments, array, context)
    if attributes.depend.before:
        raise QyardError("depend=before changes other jobs, which only qsub does")
    if "@" in options.text("-q"):
        job = addressed(job, options, running_server(context))
    if attributes.block:
        warnings = (*job.spec.warnings, "-W block=true: only qsub waits for the job")
        return replace(job, spec=replace(job.spec, warnings=warnings))
    return job


def addressed(job: Submission, options: Options, server: Server) -> Submission:
    """With the server of `-q`. A script from another site names one that is no peer."""
    try:
        queue = server.destination(text) if "@" in (text := options.text("-q")) else job.spec.queue
    except QyardError:
        other = quoted(text.partition("@")[2])
        warning = f"-q: there is no server {other}, so the job stays on {server.name}"
        return replace(job, spec=replace(job.spec, warnings=(*job.spec.warnings, warning)))
    return replace(job, spec=replace(job.spec, queue=queue))


def with_directives(script: Script, command_line: Options, context: Context) -> Options:
    prefix = command_line.text("-C", context.environment.get("PBS_DPREFIX", "#PBS"))
    syntax = Syntax(prefix=prefix, indented=True, continuation=True, variables=outputs.VARIABLES)
    directives = read_directives(script, syntax, GRAMMAR)
    directives.warnings += (
        given.warning("ignored: it works only on the command line")
        for given in directives.all("-C", "--help", "--version")
    )
    return directives.then(command_line)


def describe(
    options: Options,
    script: Script | None,
    arguments: Sequence[str],
    array: tuple[Indices, ...],
    context: Context,
) -> tuple[Submission, job_options.Attributes]:
    """Without a script, `arguments` are a command."""
    if (given := options.last("-X", "-x")) and "-I" not in options:
        raise given.error("it is only for an interactive job; add -I", Problem.REFUSED)
    attributes = job_options.Attributes(options, context)
    warnings = options.warnings + attributes.warnings
    given = options.last("-J")
    own_array, throttle = given.parsed(parse_array) if given else ((), 0)
    array = array or own_array
    if "throttle" in attributes.fields and not array:
        raise QyardError("-W max_run_subjobs needs an array: add -J")
    words = given.parsed(split_words) if (given := options.last("-F")) else []
    argv = tuple(map(os.fsencode, (*words, *arguments)))

    def directory(path: str) -> bytes:
        return checked_directory(os.fsencode(context.path(path)))

    start = options.parsed("-d", directory, b"")
    workdir = options.parsed("-w", directory, start or os.fsencode(context.directory))
    paths, join = outputs.output_fields(options, bool(array), workdir, context)
    home = os.fsencode(login(context).home)
    if not start and not os.path.isdir(home):
        warnings.append("the home directory does not exist, so the job starts in the current one")
        start = workdir
    named = posix.exported(options, context, warnings)
    variables = job_environment.environment(options, os.fsdecode(workdir), context)
    if script and "-V" not in options and _lacks_modules(script.text):
        warnings.append("no login files are read, so 'module' is unknown: use #!/bin/bash -l or -V")
    shell = chosen_shell(options)
    if shell:
        variables["SHELL"] = shell

    remembered = attributes.labels | {labels.WORKDIR: workdir, labels.HOST: host_name().encode()}
    if join == "eo":
        remembered[labels.JOIN] = b"eo"
    holds: tuple[Hold, ...] = ("user",) if "-h" in options or attributes.depend.on else ()
    if attributes.depend.on:
        expected = attributes.depend.on + len(attributes.fields["dependencies"])
        # The hold of -h must outlast the last of them.
        remembered[labels.DEPENDENCIES_EXPECTED] = b"%d" % (expected + ("-h" in options))
    if named:
        remembered[labels.EXPORTED] = os.fsencode(",".join(named))
    path = os.fsencode(script.path) if script else b""
    fields: dict[str, Any] = {
        "name": default_name(path) if path else b"STDIN",
        "command": path if script else command_summary(argv),
        "directory": start or home,
        "queue": options.text("-q").partition("@")[0],
        "throttle": throttle,
        "rerunnable": True,
        "umask": context.umask,
        "mail_events": ("fail",) if "-M" in options else (),
        "shell": os.fsencode(shell) if script and _shell_applies(shell, script) else b"",
    }
    for name, field in (("stagein", "stage_in"), ("stageout", "stage_out")):
        fields[field] = outputs.staged(attributes.staged[name], bool(array), workdir)
    fields.update(paths, **attributes.fields)
    spec = JobSpec(**fields, labels=remembered, warnings=tuple(warnings))
    payload = Payload(
        argv=argv,
        script=script.text if script else None,
        environment=packed(with_commands(variables | named, context)),
        variables=job_environment.templates(attributes.request, bool(array), named, context),
        files=job_environment.files(attributes.request),
        notices=_NOTICES,
    )
    return Submission(spec, past_profile(payload, context), array, holds), attributes


def chosen_shell(options: Options) -> str:
    """Of `-S path[@host],...`, the one for any host."""
    return min(options.text("-S").split(","), key=lambda entry: "@" in entry).partition("@")[0]


def _lacks_modules(script: bytes) -> bool:
    """Whether it calls `module` before it has read any file that could define that."""
    first = b"module " in script and re.search(rb"(?m)^[ \t]*(module|source|\.|eval) ", script)
    return bool(first and first[1] == b"module") and not reads_profile(script)


def _shell_applies(shell: str, script: Script) -> bool:
    """PBS has the shell start the script, so `#!` wins; but where PBS runs, sh is mostly bash."""
    plain = re.match(rb"#! ?/bin/sh\s*\n", script.text) and shell.endswith("/bash")
    return bool(plain) or not script.text.startswith(b"#!")
