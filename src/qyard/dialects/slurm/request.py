"""From the options of sbatch, srun or salloc to what the job asks for."""

import os
from typing import Any

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects.options import Given, Options
from qyard.dialects.slurm import hardware, labels, sizing, values
from qyard.dialects.slurm.frontend import listed
from qyard.dialects.slurm.job_options import ABSENT, read, value_of
from qyard.dialects.slurm.rejections import Rejection
from qyard.dialects.slurm.shape import Shape
from qyard.formats import slurm_time
from qyard.model.errors import QyardError
from qyard.model.spec import Hold, JobSpec, MailEvent
from qyard.model.templates import expand_path
from qyard.model.text import printable, quoted
from qyard.model.units import format_duration, parse_flag
from qyard.model.validation import check_spec

Fields = dict[str, Any]
"""Of a `JobSpec`."""


def describe(options: Options, context: Context, command: str, /, **given: Any) -> JobSpec:
    """`given` has the fields that are the command's own, and the default for the name."""
    spec = unsized(options, context, command, **given)
    spec, shape = sizing.sized(spec, sizing.read_shape(options, context), options, context)
    kept = {} if shape == Shape() else {labels.SHAPE: shape.label}
    return replace(spec, labels=spec.labels | kept, warnings=tuple(options.warnings))


def unsized(options: Options, context: Context, command: str, /, **given: Any) -> JobSpec:
    _refuse_absent(options)
    fields: Fields = {"umask": context.umask, **given}
    fields["name"] = os.fsencode(options.text("--job-name")) or given["name"]
    fields["queue"] = partitions(options)[0]
    fields |= {field: printable(options.text(f"--{field}")) for field in ("account", "qos")}
    fields["labels"] = _labels(options, command)
    fields |= _timing(options) | _placement(options, context) | _mail(options)
    fields["directory"] = _directory(options, context)
    spec = JobSpec(**fields)
    check_spec(spec)
    for template in filter(None, (spec.stdout, spec.stderr)):
        path = expand_path(template, spec.directory, {b"name": spec.name})
        if path.endswith(b"/") or os.path.isdir(path):
            raise QyardError(f"the output {quoted(path, 200)} is a directory: name a file in it")
    return spec


def partitions(options: Options) -> list[str]:
    return [name.strip() for name in options.text("--partition").split(",") if name] or [""]


def holds(options: Options) -> tuple[Hold, ...]:
    return ("user",) if "--hold" in options or options.text("--priority") == "0" else ()


def files(options: Options, *, array: bool, step: bool) -> Fields:
    fields: Fields = {"append": value_of(options, "--open-mode", _appends, False)}
    for field, name in (("stdin", "--input"), ("stdout", "--output"), ("stderr", "--error")):
        text = options.text(name)
        if text and not (step and text in ("all", "0" * (field == "stdin"))):
            fields[field] = values.file_pattern(text, array=array, step=step)
    return fields


def _appends(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise QyardError(f"{quoted(text)} is neither append nor truncate")
    return text[0].lower() == "a"


def _unsupported(given: Given, why: str, words: str) -> Rejection:
    return Rejection(words, given.warning(f"{quoted(given.value)} is not supported: {why}"))


def _refuse_absent(options: Options) -> None:
    for names, (why, words) in ABSENT.items():
        given = options.last(names.split()[0])
        if given and given.value.rpartition(":")[2] not in ("", "0"):
            raise _unsupported(given, why, words)


def _labels(options: Options, command: str) -> dict[str, bytes]:
    texts = {
        labels.COMMAND: command,
        labels.COMMENT: options.text("--comment"),
        labels.WCKEY: options.text("--wckey"),
    }
    return {key: os.fsencode(text) for key, text in texts.items() if text}


def _timing(options: Options) -> Fields:
    limit = value_of(options, "--time", slurm_time.time_limit, 0)
    if (given := options.last("--time")) and not slurm_time.is_slurm_time_limit(given.value):
        note = f"read as {format_duration(limit)}; Slurm itself needs {limit // 60}"
        options.warnings.append(given.warning(note))
    if (given := options.last("--kill-on-invalid-dep")) and not read(given, parse_flag):
        note = "ignored: a job whose dependency can never be met is always cancelled"
        options.warnings.append(given.warning(note))
    awaited, any_one = value_of(options, "--dependency", values.dependencies, ((), False))
    priority = value_of(options, "--nice", values.niceness, 0)
    if options.text("--priority") != "0":
        priority = value_of(options, "--priority", values.priority, priority)
    return {
        "time_limit": limit,
        "start_after": value_of(options, "--begin", values.moment, 0),
        "dependencies": awaited,
        "any_dependency": any_one,
        "priority": priority,
        "warning_signal": value_of(options, "--signal", values.warning_signal, None),
    }


def _placement(options: Options, context: Context) -> Fields:
    value_of(options, "--distribution", values.is_cyclic, False)
    _, resources = value_of(options, "--gres", hardware.gres, (None, dict[str, int]()))
    return {
        "exclusive": "--exclusive" in options,
        "reservation": printable(options.text("--reservation")),
        "features": value_of(options, "--constraint", hardware.constraint, ()),
        "excluded_nodes": sizing.hosts(options, context, "--exclude"),
        "resources": resources
        | value_of(options, "--licenses", values.counted_resources, dict[str, int]()),
    }


def _mail(options: Options) -> Fields:
    events: list[MailEvent] = []
    for given in options.all("--mail-type"):
        wanted, unsent = read(given, values.mail_events)
        events = [] if given.value.upper() == "NONE" else events + wanted
        if unsent:
            options.warnings.append(given.warning(f"no mail is sent for {', '.join(unsent)}"))
    addresses = tuple(dict.fromkeys(listed(options, "--mail-user")))
    try:
        check_spec(JobSpec(name=b"job", directory=b"/", mail_to=addresses))
    except QyardError as error:
        # Shared scripts often hold a placeholder here.
        options.warnings.append(options.all("--mail-user")[-1].warning(f"ignored: {error}"))
        return {}
    return {"mail_events": tuple(dict.fromkeys(events)), "mail_to": addresses}


def _directory(options: Options, context: Context) -> bytes:
    given = options.last("--chdir")
    if given is None:
        return os.fsencode(context.directory)
    path = os.fsencode(context.path(given.value))
    if not os.path.isdir(path):
        problem = f"the directory {quoted(path, 200)} does not exist"
        if not options.last("--dependency", "--hold", "--begin"):
            raise given.error(problem)
        options.warnings.append(given.warning(f"{problem} yet"))
    return os.path.realpath(path) if b".." in path else os.path.normpath(path)
