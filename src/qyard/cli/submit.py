"""`qyard submit`, and how it and its like describe a job."""

import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from qyard.cli.job_options import add_job_options, flag_of, spec_changes
from qyard.cli.parser import Parser, checked
from qyard.client.inherited import without_job_variables
from qyard.client.job_shape import shaped
from qyard.client.jobs import check_needs, default_name, job_of_fields, packed
from qyard.command.context import Context
from qyard.command.scripts import Script, read_script
from qyard.dialects import registry
from qyard.model.errors import QyardError
from qyard.model.indices import parse_array
from qyard.model.spec import Submission, unpack_environment
from qyard.model.templates import expand_path
from qyard.model.text import quoted

if TYPE_CHECKING:
    from qyard.dialects.reader import ScriptReader

USAGE = "[OPTION...] (SCRIPT [ARGUMENT...] | -- COMMAND...)"


def submit(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "submit",
        context,
        "Queue a job and print its id. The script is copied now; '-' or no script reads stdin.\n"
        "The job has this directory and environment, and writes qyard-ID.out. A script with\n"
        "#SBATCH, #PBS, #$ or #@$ lines is read as that scheduler would; these options win.",
        "train.sh",
        "--cpus 4 --memory 8G --time 2h -- python train.py --epochs 10",
        "--gpus 1 train.sh",
        "--nodes 3 --ranks-per-node 8 -- mpirun ./solver",
        "--array 1-1000%20 --output logs/{index}.log sweep.sh",
        "--afterok 12,13 --retry 2 --memory 4G --retry-memory 2 merge.sh",
        usage=USAGE,
    )
    parser.add_json()
    options, job = describe(parser, argv, context, attached=False)
    number = context.client.submit(job)
    context.print(f'{{"id": "{number}"}}' if options.json else str(number))
    # The server may add to them, and only a terminal is told.
    spec = job.spec
    changed = (spec.priority > 0 or spec.limits or spec.process_limits) and context.stderr.isatty()
    context.advise((context.client.job(number)[0] if changed else job).spec.warnings)
    return 0


def describe(
    parser: Parser,
    argv: Sequence[str],
    context: Context,
    *,
    attached: bool,
    default_command: Sequence[str] = (),
) -> tuple[Namespace, Submission]:
    parser.add_argument("words", nargs="*", metavar="SCRIPT", help="and its arguments")
    parser.add_argument(
        "-E", "--env", action="append", default=[], metavar="NAME=VALUE", help="set a variable"
    )
    parser.add_argument(
        "--clean-env", action="store_true", help="pass on only HOME, PATH, USER and the like"
    )
    if attached:
        parser.set_defaults(array=None, hold=False)
    else:
        about = "such as 1-100, 0-20:5 or 1,4,7%%2; each task has $QYARD_TASK_INDEX"
        parser.add_argument(
            "-a", "--array", type=checked(parse_array), metavar="INDICES", help=about
        )
        parser.add_argument("--hold", action="store_true", help="do not start until released")
    add_job_options(parser)
    parser.unknown_hint = "; put -- before a command, or before a script's own options"
    end = argv.index("--") if "--" in argv else len(argv)
    options, rest = parser.parse(argv[:end]), list(argv[end + 1 :])
    changes = spec_changes(options, context)
    for field in changes.keys() & {"limits", "process_limits"}:
        changes[field] = {name: n for name, n in changes[field].items() if n is not None}
    hosts = changes.pop("output_hosts", {})
    indices, throttle = options.array or ((), 0)
    if throttle:
        changes.setdefault("throttle", throttle)
    script = None
    if not options.words:
        rest = rest or list(default_command)
    if options.words or not rest:
        if not options.words and (end < len(argv) or context.stdin.isatty()):
            parser.error("give a script, or -- and a command")
        script = _read(options.words[0] if options.words else None, context)
        rest = options.words[1:] + rest
    if script and (dialect := registry.dialect_of(script.text)):
        context.dialect = dialect
        read: ScriptReader = registry.load(context.dialect, "submission").from_script
        job = _overridden(read(script, rest, indices, context), changes, options, context, attached)
    else:
        fields: dict[str, Any] = {
            "directory": changes.get("directory") or context.directory,
            "umask": context.umask,
        }
        fields |= (_script_fields(script) if script else {}) | shaped(changes)
        environment = _environment(without_job_variables(context.environment), options, context)
        job = job_of_fields(
            rest,
            environment=environment,
            array=indices,
            hold=options.hold,
            attached=attached,
            **fields,
        )
        if job.spec.layout:
            from qyard.client.mpi import for_mpirun

            job = replace(job, payload=for_mpirun(job.payload))
    if any(hosts.values()) or job.spec.output_hosts:
        named = {kind: host for kind, host in (job.spec.output_hosts | hosts).items() if host}
        job = replace(job, spec=replace(job.spec, output_hosts=named))
    _check_use(job)
    if context.stderr.isatty():
        from qyard.cli.habits import doubts

        context.advise(doubts(argv[:end], job.spec))
    return options, job


def _overridden(
    job: Submission, changes: dict[str, Any], options: Namespace, context: Context, attached: bool
) -> Submission:
    """The command line wins over the directives."""
    spec, payload = job.spec, job.payload
    if attached:
        spec = replace(
            spec,
            attached=True,
            stdout=b"",
            stderr=b"",
            rerunnable=False,
            requeue_on_exit=(),
            hold_on_exit=(),
        )
    for merged in changes.keys() & {"labels", "resources", "limits", "process_limits"}:
        changes[merged] = getattr(spec, merged) | changes[merged]
    if options.env or options.clean_env:
        inherited = unpack_environment(payload.environment).items()
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in inherited}
        payload = replace(payload, environment=packed(_environment(environment, options, context)))
    holds = ("user",) if options.hold else job.holds
    return Submission(replace(spec, **shaped(changes, spec)), payload, job.array, holds)


def _read(given: str | None, context: Context) -> Script:
    try:
        return read_script(given, context)
    except QyardError as error:
        if given and (_is_program(given, context) or "binary" in str(error)):
            raise QyardError(f"{error}; to run it as a command, put -- before it") from None
        raise


def _script_fields(script: Script) -> dict[str, Any]:
    path = os.fsencode(script.path)
    name = default_name(path) if path else b"stdin"
    return {
        "script": script.text,
        "name": name,
        "command": path,
        "warnings": tuple(script.warnings),
    }


def _is_program(name: str, context: Context) -> bool:
    from shutil import which

    return not os.path.exists(context.path(name)) and bool(which(name))


def _environment(
    environment: Mapping[str, str], options: Namespace, context: Context
) -> Mapping[str, str]:
    if options.clean_env:
        basics = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TZ", "USER")
        environment = {name: environment[name] for name in basics if name in environment}
    for entry in options.env:
        name, given, value = entry.partition("=")
        if not given and name not in context.environment:
            raise QyardError(f"--env {quoted(name)}: give NAME=VALUE, or a variable that is set")
        environment = {**environment, name: value if given else context.environment[name]}
    return environment


def _check_use(job: Submission) -> None:
    """Refuse what would have no effect, or is sure to fail at the start."""
    check_needs(job, flag_of)
    spec = job.spec
    here = (kind for kind in ("stdout", "stderr", "report") if kind not in spec.output_hosts)
    for template in filter(None, (getattr(spec, kind) for kind in here)):
        path = expand_path(template, spec.directory, {b"name": spec.name})
        if path.endswith(b"/") or os.path.isdir(path):
            raise QyardError(
                f"the output {quoted(template, 200)} is a directory: name a file in it"
            )
