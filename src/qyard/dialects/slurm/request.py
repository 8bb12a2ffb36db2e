"""From the options of sbatch, srun or salloc to what the job asks for."""

import os
import re
from typing import Any

from qyard.command.context import Context
from qyard.dialects.options import Given, Options
from qyard.dialects.slurm import labels, values
from qyard.dialects.slurm.frontend import Failure, listed
from qyard.dialects.slurm.job_options import ABSENT, read, value_of
from qyard.dialects.slurm.rejections import BAD_GRES, Rejection
from qyard.formats import hostlist, slurm_time
from qyard.model.bounds import MIB
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Hold, JobSpec, MailEvent
from qyard.model.templates import expand_path
from qyard.model.text import quoted
from qyard.model.units import format_duration, format_size, parse_flag
from qyard.model.validation import check_spec

Fields = dict[str, Any]
"""Of a `JobSpec`."""

_ONE_NODE = "a job runs on one node"


def describe(options: Options, context: Context, command: str, /, **given: Any) -> JobSpec:
    """`given` has the fields that are the command's own, and the default for the name."""
    _refuse_absent(options)
    fields: Fields = {"umask": context.umask, **given}
    fields["name"] = os.fsencode(options.text("--job-name")) or given["name"]
    fields["queue"] = partitions(options)[0]
    fields["labels"] = _labels(options, command)
    fields |= _size(options, context, fields["queue"], fields["labels"])
    fields |= _timing(options) | _placement(options) | _mail(options)
    fields["directory"] = _directory(options, context)
    spec = JobSpec(**fields, warnings=tuple(options.warnings))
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


def tasks(options: Options) -> int:
    """0 if no option says."""
    per_node = value_of(options, "--ntasks-per-node", values.count, 0)
    return value_of(options, "--ntasks", values.count, per_node)


def cpus_per_task(options: Options) -> int:
    return value_of(options, "--cpus-per-task", values.count, 0)


def files(options: Options, *, array: bool, step: bool) -> Fields:
    fields: Fields = {"append": value_of(options, "--open-mode", _appends, False)}
    for field, name in (("stdin", "--input"), ("stdout", "--output"), ("stderr", "--error")):
        text = options.text(name)
        if text and not (step and text == "all"):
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
        labels.TASKS: str(tasks(options) or ""),
        labels.CPUS_PER_TASK: str(cpus_per_task(options) or ""),
    }
    return {key: os.fsencode(text) for key, text in texts.items() if text}


def _size(options: Options, context: Context, queue: str, kept: dict[str, bytes]) -> Fields:
    count, each = tasks(options), cpus_per_task(options)
    cpus = (1 if "--overcommit" in options else count or 1) * (each or 1) if count or each else 0
    cpus = max(cpus, value_of(options, "--mincpus", values.count, 0))
    fields: Fields = {"cpus": cpus, "exclusive": "--exclusive" in options}
    if given := _memory_option(options, context):
        memory = read(given, values.memory)
        if not values.is_slurm_memory(given.value):
            note = f"read as {format_size(memory)}; Slurm itself needs {memory // MIB}M"
            options.warnings.append(given.warning(note))
        if not memory:
            return fields | _whole_memory(context, queue)
        if given is options.last("--mem-per-cpu"):
            kept[labels.MEMORY_PER_CPU] = b"%d" % (memory // MIB)
            fields["cpus"] = cpus or 1
            memory *= fields["cpus"]
        fields["memory"] = memory
    return fields


def _memory_option(options: Options, context: Context) -> Given | None:
    """One of the two may override the other from the command line, but not stand beside it."""
    whole, per_cpu = options.last("--mem"), options.last("--mem-per-cpu")
    if whole and per_cpu and whole.origin[:4] == per_cpu.origin[:4]:
        raise Failure(
            f"{context.command}: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually "
            "exclusive.",
            bare=True,
            hint=per_cpu.warning("remove it, or else --mem"),
            quiet=not per_cpu.origin,
        )
    return options.last("--mem", "--mem-per-cpu")


def _whole_memory(context: Context, name: str) -> Fields:
    try:
        status = context.client.status()
    except QyardError as error:
        if error.cause is not Cause.UNREACHABLE:
            raise
        return {"exclusive": True}  # No node is known yet, and this asks for all of any.
    queues = {queue.name: queue for queue in status.queues}
    queue = queues.get(name or status.settings.default_queue)
    allowed = queue.nodes if queue else ()
    sizes = [node.memory for node in status.nodes if not allowed or node.name in allowed]
    memory = min(sizes, default=0)
    return {"memory": min(memory, (queue and queue.max_memory) or memory)}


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


def _fewest_nodes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9})(?:-[0-9]{1,9})?", text.strip())
    if not match or not int(match[1]):
        raise QyardError(f"{quoted(text)} is not a number of nodes such as 1 or 1-4")
    return int(match[1])


def _placement(options: Options) -> Fields:
    if (given := options.last("--nodes")) and read(given, _fewest_nodes) > 1:
        raise _unsupported(given, _ONE_NODE, "Node count specification invalid")
    if (given := options.last("--ntasks-per-node")) and read(given, values.count) < tasks(options):
        why = f"{tasks(options)} tasks would need several nodes, and {_ONE_NODE}"
        raise _unsupported(given, why, "Node count specification invalid")
    nodes = tuple(dict.fromkeys(value_of(options, "--nodelist", hostlist.expand, ())))
    if (given := options.last("--nodelist")) and len(nodes) > 1:
        raise _unsupported(given, _ONE_NODE, "Node count specification invalid")
    resources = value_of(options, "--gres", values.counted_resources, dict[str, int]())
    gpus = any(name.lower().removeprefix("gres:").split(":")[0] == "gpu" for name in resources)
    if (given := options.last("--gres")) and gpus:
        raise Failure(BAD_GRES, hint=given.warning("GPUs are not supported: this cluster has none"))
    return {
        "nodes": nodes,
        "excluded_nodes": tuple(value_of(options, "--exclude", hostlist.expand, ())),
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
