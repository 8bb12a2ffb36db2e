"""A job's description, read as the options of sbatch or the keys of `scontrol update`."""

import os
import re
from collections.abc import Callable, Iterator
from threading import Lock
from typing import Annotated, Any

from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict, replace

from qyard.command.scripts import clean_script
from qyard.dialects import registry
from qyard.dialects.options import Options
from qyard.dialects.slurm import queueing, submission, values
from qyard.dialects.slurm.rest.exchange import Exchange
from qyard.dialects.slurm.rest.records import Number
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Submission
from qyard.model.text import quoted
from qyard.model.units import format_moment, parse_flag, parse_integer
from qyard.model.validation import check_range

Fields = dict[str, str]
"""Those that have a value, as text."""

_TEXTS = {
    **{name: f"--{name}" for name in ("account", "array", "comment", "dependency", "licenses")},
    **{name: f"--{name}" for name in ("partition", "qos", "reservation", "wckey", "distribution")},
    "name": "--job-name",
    "nodes": "--nodes",
    "constraints": "--constraint",
    "mail_user": "--mail-user",
    "standard_input": "--input",
    "standard_output": "--output",
    "standard_error": "--error",
    "prefer": "--prefer",
    "cpu_frequency": "--cpu-freq",
    "account_gather_frequency": "--acctg-freq",
    "burst_buffer": "--bb",
    "container": "--container",
    "clusters": "--clusters",
    "tres_per_socket": "--gpus-per-socket",
}
_NUMBERS = {
    "tasks": "--ntasks",
    "tasks_per_node": "--ntasks-per-node",
    "cpus_per_task": "--cpus-per-task",
    "minimum_cpus_per_node": "--mincpus",
    "ntasks_per_tres": "--ntasks-per-gpu",
    "memory_per_node": "--mem",
    "memory_per_cpu": "--mem-per-cpu",
    "time_limit": "--time",
    "priority": "--priority",
    "nice": "--nice",
    "temporary_disk_per_node": "--tmp",
    "time_minimum": "--time-min",
    "tasks_per_core": "--ntasks-per-core",
    "tasks_per_socket": "--ntasks-per-socket",
    "threads_per_core": "--threads-per-core",
    "cores_per_socket": "--cores-per-socket",
    "sockets_per_node": "--sockets-per-node",
    "required_switches": "--switches",
    "wait_all_nodes": "--wait-all-nodes",
    "deadline": "--deadline",
    "core_specification": "--core-spec",
    "thread_specification": "--thread-spec",
}
_LISTS = {
    "required_nodes": "--nodelist",
    "excluded_nodes": "--exclude",
    "mail_type": "--mail-type",
    "open_mode": "--open-mode",
    "profile": "--profile",
}
_SWITCHES = {
    "hold": ("--hold", ""),
    "exclusive": ("--exclusive", ""),
    "oversubscribe": ("--oversubscribe", ""),
    "overcommit": ("--overcommit", ""),
    "requeue": ("--requeue", "--no-requeue"),
    "contiguous": ("--contiguous", ""),
    "reboot": ("--reboot", ""),
    "kill_on_node_fail": ("", "--no-kill"),
}
_ZERO_COUNTS = ("memory_per_node", "priority", "kill_warning_delay", "user_id", "group_id")
"""In the other numbers, zero is "not asked for"."""

_OWN_TEXTS = ("script", "current_working_directory", "kill_warning_signal", "user_id", "group_id")
_TRES = ("tres_per_job", "tres_per_node", "tres_per_task", "cpus_per_tres", "memory_per_tres")
_OWN_NUMBERS = (
    "begin_time",
    "minimum_nodes",
    "maximum_nodes",
    "minimum_cpus",
    "kill_warning_delay",
)
_OWN_LISTS = ("shared", "kill_warning_flags")

IGNORED = (
    *("admin_comment", "allocation_node_list", "allocation_node_port", "cpu_binding"),
    *("cpu_binding_flags", "delay_boot", "distribution_plane_size", "extra", "flags", "mcs_label"),
    *("maximum_cpus", "memory_binding", "memory_binding_type", "minimum_boards_per_node"),
    *("minimum_sockets_per_board", "network", "oom_kill_step", "power_flags", "rlimits"),
    *("segment_size", "site_factor", "spank_environment", "tasks_per_board", "tres_bind"),
    *("tres_freq", "wait_for_switch", "memory_update_margin", "memory_update_delay"),
)
REFUSED = (
    *("batch_features", "cluster_constraint", "container_id", "container_type", "crontab"),
    *("end_time", "hetjob_group", "immediate", "job_id", "reserve_ports", "selinux_context"),
    *("step_id", "x11", "x11_magic_cookie", "x11_target_host", "x11_target_port", "resv_mpi_ports"),
)

_TYPES: dict[str, Any] = {
    **dict.fromkeys((*_TEXTS, *_OWN_TEXTS, *_TRES), str | int),
    **dict.fromkeys((*_NUMBERS, *_OWN_NUMBERS), Number | int | str),
    **dict.fromkeys((*_LISTS, *_OWN_LISTS), list[str] | str),
    **dict.fromkeys(_SWITCHES, bool | int | str),
    "exclusive": list[str] | bool | str,
    "argv": list[str],
    "environment": list[str] | dict[str, str],
}
_NOTES = dict.fromkeys(IGNORED, "Ignored, with a warning") | dict.fromkeys(REFUSED, "Refused")

Description: Any = defstruct(
    "job_description",
    [(name, kind | None, None) for name, kind in _TYPES.items()]
    + [(name, Annotated[Any, Meta(description=note)], None) for name, note in _NOTES.items()],
    forbid_unknown_fields=True,
)

_building = Lock()
"""The first job of a personal cluster installs the dialect's commands, which two must not do."""


class Submit(Struct, forbid_unknown_fields=True):
    job: Annotated[Description | None, Meta(examples=[{"script": "#!/bin/sh\ntrue"}])] = None
    script: str = ""
    jobs: Annotated[list[Description], Meta(description="Refused, unless it is one")] = []


def _is_empty(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_empty, value.values()))
    return not value


def _text(name: str, value: object) -> str:
    if isinstance(value, Number):
        unlimited = "0" if name == "time_limit" else ""
        return unlimited if value.infinite else _text(name, value.number) if value.set else ""
    if isinstance(value, list):
        return _text(name, ",".join(value)) if value else ""
    if name == "exclusive" and value in ("user", "mcs", "topo"):
        return "yes"
    if name in _SWITCHES:
        return "yes" if parse_flag(str(value)) else "no"
    is_unset = value == 0 and name not in (*_ZERO_COUNTS, *_TEXTS, "time_limit")
    return "" if is_unset else str(value)


def _fields(description: Struct, exchange: Exchange) -> Fields:
    fields = {}
    for name, value in asdict(description).items():
        if name in REFUSED and not _is_empty(value):
            raise QyardError(f"{name}: this field is not supported")
        if name in IGNORED and not _is_empty(value):
            exchange.advise([f"{name}: ignored, because qyard has no such setting"])
        if isinstance(value, Number) and value.number and not (value.set or value.infinite):
            exchange.advise([f'{name}: ignored, because it lacks "set": true'])
        if name in _TYPES and value is not None and name not in ("argv", "environment"):
            try:
                fields[name] = _text(name, value)
            except QyardError as error:
                raise QyardError(f"{name}: {error}") from None
    return fields


def _gres(text: str) -> str:
    """From `gres/gpu:a100=2` or `gres:gpu:a100:2`."""
    return re.sub(r"(^|,)gres[/:]", r"\1", text).replace("=", ":")


def _of_gpus(name: str, text: str) -> str:
    kind, _, rest = _gres(text).partition(":")
    if kind != "gpu" or "," in rest:
        raise QyardError(f"{name}: {quoted(text)} is not GPUs such as gres/gpu:2")
    return rest or "1"


def _whole(fields: Fields, name: str) -> int:
    try:
        return parse_integer(fields.get(name, "0"), 0, bounds.EPOCH_SECONDS)
    except QyardError as error:
        raise QyardError(f"{name}: {error}") from None


def _words(fields: Fields) -> Iterator[tuple[str, str]]:
    """Each with the name of the field that it comes from."""
    for_gpus = dict(zip(_TRES, ("--gpus", "", "", "--cpus-per-gpu", "--mem-per-gpu"), strict=True))
    for name, text in fields.items():
        if name in _SWITCHES:
            yield name, _SWITCHES[name][text == "no"]
        elif name == "mail_type":
            kinds = text.replace("TIME=100%", "TIME_LIMIT").replace("DEPENDENCY", "DEPEND")
            yield name, "--mail-type=" + re.sub(r"TIME=([0-9]+)%", r"TIME_LIMIT_\1", kinds)
        elif option := _TEXTS.get(name) or _NUMBERS.get(name) or _LISTS.get(name):
            yield name, f"{option}={text}"
        elif option := for_gpus.get(name):
            yield name, f"{option}={_of_gpus(name, text)}"
    if gres := fields.get("tres_per_node"):
        yield "tres_per_node", f"--gres={_gres(gres)}"
    for item in filter(None, fields.get("tres_per_task", "").split(",")):
        is_cpu = item.startswith(("cpu=", "cpu:"))
        count = item[4:] if is_cpu else _of_gpus("tres_per_task", item)
        yield "tres_per_task", f"--{'c' if is_cpu else 'g'}pus-per-task={count}"
    least, most = _whole(fields, "minimum_nodes"), _whole(fields, "maximum_nodes")
    if least or most:
        yield "minimum_nodes", f"--nodes={least or 1}-{most or least}"
    if (cpus := _whole(fields, "minimum_cpus")) > max(_whole(fields, "tasks"), 1):
        nodes = least or values.count(fields.get("nodes", "1").partition("-")[0])
        each = max(-(-cpus // nodes), _whole(fields, "minimum_cpus_per_node"))
        yield "minimum_cpus", f"--mincpus={each}"
    if shared := fields.get("shared", "").lower():
        if shared not in ("none", "user", "mcs", "topo", "oversubscribe"):
            raise QyardError(f"shared: {quoted(shared)} is not none, user or oversubscribe")
        yield "shared", "--oversubscribe" if shared == "oversubscribe" else "--exclusive"
    if signal := fields.get("kill_warning_signal"):
        whom = "B:" * ("BATCH_JOB" in fields.get("kill_warning_flags", "").upper())
        yield (
            "kill_warning_signal",
            f"--signal={whom}{signal}@{fields.get('kill_warning_delay', 60)}",
        )


def _environment(given: list[str] | dict[str, str] | None) -> dict[str, str]:
    if isinstance(given, dict):
        return given
    for entry in given or ():
        if "=" not in entry:
            raise QyardError(f"environment: {quoted(entry)} is not NAME=VALUE")
    return dict(entry.partition("=")[::2] for entry in given or ())


def submit(request: Submit, exchange: Exchange) -> int:
    descriptions = [*filter(None, [request.job]), *request.jobs]
    if len(descriptions) != 1:
        raise QyardError("give one description, as `job`; there are no heterogeneous jobs")
    (description,), user = descriptions, exchange.user
    fields = {name: text for name, text in _fields(description, exchange).items() if text}
    if fields.get("user_id", user.name) not in (user.name, str(user.uid)):
        raise QyardError("user_id: a job runs as the user of the token", Cause.DENIED)
    if "group_id" in fields:
        exchange.advise(["group_id: ignored, because a job has its user's own group"])
    script = clean_script((request.script or fields.get("script", "")).encode(), "")
    exchange.advise(script.warnings)
    if registry.dialect_of(script.text):
        exchange.advise(["script: its directives are not read; give them as fields of the job"])
    options = Options(submission.GRAMMAR)
    for name, word in _words(fields):
        options = options.then(submission.GRAMMAR.parse([word] * bool(word), name))
    queueing.chosen_cluster(options, exchange)
    exchange.environment = exchange.login.environment | _environment(description.environment)
    exchange.directory = exchange.login.path(fields.get("current_working_directory", ""))
    program, *arguments = description.argv or [""]
    with _building:
        title = os.path.basename(os.fsencode(program)) or b"slurmrestd"
        job = submission.batch_job(options, script, arguments, (), exchange, title)
    job = replace(job, spec=replace(job.spec, start_after=_begin(fields.get("begin_time", "0"))))
    exchange.advise(job.spec.warnings)
    number = _offer(job, options, exchange.client.submit)
    if job.spec.priority > 0:
        exchange.advise(exchange.client.job_summary(number).task.spec.warnings)
    return number


def _begin(text: str) -> float:
    moment = parse_integer(text) if text.isdecimal() else values.moment(text)
    check_range("begin_time", moment, 0, bounds.EPOCH_SECONDS)
    return moment


def _offer(job: Submission, options: Options, send: Callable[[Submission], int]) -> int:
    """With the server's own refusal in place of sbatch's words for it."""
    refusals: list[QyardError] = []

    def attempt(each: Submission) -> int:
        try:
            return send(each)
        except QyardError as error:
            refusals.append(error)
            raise

    try:
        return queueing.offer(job, options, attempt)
    except QyardError:
        raise refusals[-1] from None


_KEYS = {
    **{name: name.title() for name in ("name", "partition", "account", "comment", "dependency")},
    **{name: name.title() for name in ("licenses", "priority", "nice", "requeue")},
    "qos": "QOS",
    "wckey": "WCKey",
    "reservation": "ReservationName",
    "time_limit": "TimeLimit",
    "begin_time": "StartTime",
    "nodes": "NumNodes",
    "minimum_nodes": "NumNodes",
    "minimum_cpus": "NumCPUs",
    "minimum_cpus_per_node": "MinCPUsNode",
    "cpus_per_task": "CPUsPerTask",
    "tasks": "NumTasks",
    "tasks_per_node": "TasksPerNode",
    "memory_per_node": "MinMemoryNode",
    "memory_per_cpu": "MinMemoryCPU",
    "tres_per_node": "TresPerNode",
    "constraints": "Features",
    "required_nodes": "ReqNodeList",
    "excluded_nodes": "ExcNodeList",
    "mail_user": "MailUser",
    "mail_type": "MailType",
    "standard_output": "StdOut",
    "standard_error": "StdErr",
    "current_working_directory": "WorkDir",
}
_CLEARABLE = ("comment", "dependency", "licenses", "constraints", "reservation", "wckey")


def update(description: Struct, exchange: Exchange) -> tuple[dict[str, str], bool | None]:
    """The settings for `scontrol update`, and whether the job is to be held or released."""
    fields = {
        n: text for n, text in _fields(description, exchange).items() if text or n in _CLEARABLE
    }
    hold = {"yes": True, "no": False}.get(fields.pop("hold", ""))
    if fields.get("priority") == "0":
        hold = bool(fields.pop("priority"))
    given = [*fields, *(name for name in ("argv", "environment") if getattr(description, name))]
    if fixed := [name for name in given if name not in _KEYS]:
        raise QyardError(f"{fixed[0]}: this cannot be changed; these can: hold, {', '.join(_KEYS)}")
    readers: dict[str, Callable[[str], str]] = {
        "begin_time": lambda text: format_moment(_begin(text)).replace(" ", "T"),
        "tres_per_node": _gres,
        "current_working_directory": exchange.login.path,
    }
    return {_KEYS[name]: readers.get(name, str)(text) for name, text in fields.items()}, hold
