"""A batch script and its #SBATCH lines as a job."""

import os
from collections.abc import Sequence

from qyard.client.inherited import without_job_variables
from qyard.client.jobs import command_summary, default_name, packed
from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.dialects.directives import Syntax, read_directives
from qyard.dialects.environment import login_environment, past_profile, with_commands
from qyard.dialects.options import Grammar, Option, Options, refused
from qyard.dialects.slurm import job_options, request, variables
from qyard.model.indices import Indices, parse_array
from qyard.model.spec import Payload, Submission

SYNTAX = Syntax(prefix="#SBATCH")

GRAMMAR = Grammar(
    "sbatch [OPTION...] [SCRIPT [ARGUMENT...]]",
    (
        Option("--wrap", "COMMAND", "run a shell command in place of a script"),
        Option("-a --array", "INDICES", "such as 0-9, 1,4,7 or 0-99:3%2"),
        Option("--parsable", "", "print the id alone"),
        Option("-W --wait", "", "wait for the end, and exit with the job's status"),
        Option("--requeue", "", "the job may be run again, as by default"),
        Option("--no-requeue", "", "the job is never run again"),
        Option("--get-user-env", "[MODE]", "add HOME, USER, LOGNAME, SHELL and PATH if missing"),
        Option("--ignore-pbs", "", "do not read #PBS lines, as always"),
        *job_options.FILE_OPTIONS,
        *job_options.JOB_OPTIONS,
        refused("--x11", "[WHICH]", "a batch job has no display; use srun --x11"),
        refused("--export-file", "FILE", "set the variables with --export"),
    ),
    permute=False,
)

_VARIABLES = {
    f"SBATCH_{ending}": name
    for ending, name in {
        **job_options.SHARED_VARIABLES,
        "ARRAY_INX": "--array",
        "ERROR": "--error",
        "EXPORT": "--export",
        "INPUT": "--input",
        "JOB_NAME": "--job-name",
        "NO_REQUEUE": "--no-requeue",
        "OPEN_MODE": "--open-mode",
        "OUTPUT": "--output",
        "REQUEUE": "--requeue",
        "WAIT": "--wait",
    }.items()
}


def from_script(
    script: Script, arguments: Sequence[str], array: tuple[Indices, ...], context: Context
) -> Submission:
    options = script_options(script, context)
    if trial := options.last("--test-only"):
        raise trial.error("only sbatch does this; remove it, and use qyard check")
    for given in options.all("--wait", "--clusters"):
        options.warnings.append(given.warning("ignored: only sbatch does this"))
    if (queues := options.last("--partition")) and len(request.partitions(options)) > 1:
        options.warnings.append(queues.warning("the first is used: only sbatch tries the others"))
    return batch_job(options, script, arguments, array, context, b"sbatch")


def script_options(script: Script, context: Context) -> Options:
    """Its directives, overridden by the SBATCH_ variables."""
    options = read_directives(script, SYNTAX, GRAMMAR)
    if misplaced := options.last("--wrap"):
        raise misplaced.error("it belongs on the command line, in place of a script")
    if not script.text.startswith(b"#!"):
        options.warnings.append("line 1: there is no #!, which Slurm itself needs; a shell runs it")
    return options.then(job_options.from_environment(GRAMMAR, _VARIABLES, context.environment))


def batch_job(
    options: Options,
    script: Script,
    arguments: Sequence[str],
    array: tuple[Indices, ...],
    context: Context,
    name: bytes,
) -> Submission:
    """`name` is for a script that has no path."""
    own_array, throttle = job_options.value_of(options, "--array", parse_array, ((), 0))
    array = array or own_array
    path, words = os.fsencode(script.path), tuple(map(os.fsencode, arguments))
    files = request.files(options, array=bool(array), step=False)
    files.setdefault("stdout", b"slurm-{job}_{index}.out" if array else b"slurm-{job}.out")
    spec = request.describe(
        options,
        context,
        "sbatch",
        name=default_name(path) if path else name,
        command=path and b" ".join((path, command_summary(words))).rstrip(b" "),
        throttle=throttle,
        rerunnable=options.last("--requeue", "--no-requeue") is options.last("--requeue"),
        **files,
    )
    environment = variables.exported(options, without_job_variables(context.environment), context)
    if "--get-user-env" in options:
        environment = login_environment(context) | environment
    payload = Payload(
        argv=words,
        script=script.text,
        environment=packed(with_commands(environment, context)),
        variables=variables.of_allocation()
        | variables.of_request(spec, options, context)
        | variables.of_process(spec, step=False)
        | variables.of_batch(array),
        notices=variables.notices(step=False),
    )
    return Submission(spec, past_profile(payload, context), array, request.holds(options))
