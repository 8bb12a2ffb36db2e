"""Checks of a submission that need no knowledge of the cluster."""

import re
from collections.abc import Callable

from msgspec.msgpack import encode
from msgspec.structs import replace

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import JobSpec, Payload, Submission, Ticket
from qyard.model.text import check_identifier, quoted
from qyard.model.units import format_size

PROCESS_LIMITS = ("as", "core", "cpu", "data", "fsize", "nofile", "nproc", "rss", "stack")

_RANGES = {
    "priority": (-bounds.PRIORITY, bounds.PRIORITY),
    "start_after": (0, bounds.EPOCH_SECONDS),
    "throttle": (0, bounds.COUNT),
    "cpus": (0, bounds.CPUS),
    "memory": (0, bounds.SIZE_BYTES),
    "time_limit": (0, bounds.SECONDS),
    "cpu_time_limit": (0, bounds.SECONDS),
    "ranks": (1, bounds.RANKS),
    "umask": (0, 0o777),
    "nice": (0, 19),
    "copies": (1, bounds.COPIES),
    "stop_signal": (1, 64),
    "retries": (0, bounds.RETRIES),
    "retry_memory_factor": (1, 100),
    "retry_time_factor": (1, 100),
}
_PATHS = ("directory", "stdin", "stdout", "stderr", "report", "shell", "command")


def check_range(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise QyardError(f"{what.replace('_', ' ')} must be {least:,} to {most:,}, not {value}")


def check_length(what: str, length: int, most: int) -> None:
    if length > most:
        limit = format_size(most) if most >= bounds.MIB else f"{most:,} bytes"
        raise QyardError(f"the {what} is larger than the limit of {limit}")


def _check_text(what: str, text: bytes, most: int) -> None:
    check_length(what, len(text), most)
    if b"\0" in text:
        raise QyardError(f"the {what} holds a NUL byte")


def _size(record: object) -> int:
    return len(encoded(record))


def encoded(record: object, encoder: Callable[[object], bytes] = encode) -> bytes:
    """For a part of a job that holds what a user typed."""
    try:
        return encoder(record)
    except UnicodeEncodeError as error:
        raise QyardError(f"{quoted(error.object)} is not valid UTF-8") from None
    except OverflowError:
        raise QyardError("a number in the job is too large") from None


def check_rows(count: int, spec: JobSpec) -> None:
    if count > 1:
        what = "product of the array's separate ranges and the size of its description"
        check_length(what, count * _size(spec), bounds.ROWS_BYTES)


def check_spec(spec: JobSpec) -> None:
    for field, (least, most) in _RANGES.items():
        if not least <= (value := getattr(spec, field)) <= most:
            check_range(field, value, least, most)
    _check_text("job's name", spec.name, bounds.NAME_BYTES)
    _check_text(
        "name of the account or QOS",
        f"{spec.account}{spec.qos}".encode(errors="replace"),
        bounds.NAME_BYTES,
    )
    if not spec.name:
        raise QyardError("the job's name is empty")
    for field in _PATHS:
        if path := getattr(spec, field):
            _check_text(f"path of the {field}", path, bounds.PATH_BYTES)
    if not spec.directory.startswith(b"/"):
        raise QyardError(f"the directory {quoted(spec.directory)} is not an absolute path")
    if spec.moves_files:
        _check_travel(spec)
    notes = (*spec.labels, *spec.labels.values(), *spec.warnings, *spec.mail_to)
    check_length("text of the comments and labels", sum(map(len, notes)), bounds.LABEL_BYTES)
    check_range("the number of dependencies", len(spec.dependencies), 0, bounds.DEPENDENCIES)
    check_length("job's description", _size(replace(spec, dependencies=())), bounds.SPEC_BYTES)
    for name, count in spec.resources.items():
        check_range(f"the count of {quoted(name)}", count, 1, bounds.COUNT)
    for name, limit in spec.process_limits.items():
        if name not in PROCESS_LIMITS:
            raise QyardError(f"{quoted(name)} is not a process limit")
        check_range(f"the process limit {name}", limit, 0, bounds.SIZE_BYTES)
    if spec.limits:
        from qyard.model.ceilings import check_kept

        check_kept(spec.limits)
    if warning := spec.warning_signal:
        check_range("the warning signal", warning.signal, 1, 64)
        check_range("the time of the warning", warning.seconds_before, 0, bounds.SECONDS)
    for address in spec.mail_to:
        if not re.fullmatch(r"\w[\w.+%='-]*(@[\w.-]+)?", address, re.ASCII):
            raise QyardError(f"{quoted(address)} is not a mail address")
    if spec.data is None and (spec.form or spec.copies > 1):
        raise QyardError("only a device job has a form or copies")
    if spec.form:
        check_identifier("form", spec.form)
    if spec.attached and (spec.retries or spec.rerunnable):
        raise QyardError("a job that is attached to a command cannot be run a second time")


def check_device_job(job: Submission) -> None:
    spec, data = job.spec, job.spec.data
    assert data
    check_range("the number of files", len(data.sizes), 1, bounds.DATA_FILES)
    check_length("data", sum(data.sizes), bounds.DATA_BYTES)
    check_length("name of the upload", len(data.upload), bounds.UPLOAD_NAME_BYTES)
    is_whole = data.upload or sum(data.sizes) == len(job.payload.data)
    if min(data.sizes) < 0 or len(data.sizes) != len(job.payload.argv) or not is_whole:
        raise QyardError("the data does not match the list of its files")
    if job.array or job.payload.ticket or spec.attached:
        raise QyardError("a device job can be neither an array nor attached to a command")
    if spec.cpus or spec.memory or spec.gpus or spec.layout or spec.resources or spec.nodes:
        raise QyardError("a device job cannot ask for CPUs, memory, GPUs, nodes or resources")


def _check_travel(spec: JobSpec) -> None:
    staged = (*spec.stage_in, *spec.stage_out)
    check_range("the number of staged paths", len(staged), 0, bounds.STAGED_PATHS)
    for path in (path for each in staged for path in (each.local, each.remote)):
        _check_text("staged path", path, bounds.PATH_BYTES)
        if not path:
            raise QyardError("a staged path is empty")
    for host in (*spec.output_hosts.values(), *(each.host for each in staged)):
        if not re.fullmatch(r"[\w.-]{0,255}", host, re.ASCII):
            raise QyardError(f"{quoted(host)} is not the name of a host")
    odd = spec.output_modes.keys() - {"stdout", "stderr"}
    if odd := odd or spec.output_hosts.keys() - {"stdout", "stderr", "report"}:
        raise QyardError(f"a job has no output {quoted(min(odd))}")


def check_ticket(ticket: Ticket) -> None:
    relay_host, relay_port = ticket.relay or ("", 0)
    _check_text("address of the stream", ticket.address + relay_host.encode(), bounds.PATH_BYTES)
    check_length("ticket", len(ticket.token) + len(ticket.identity), bounds.LABEL_BYTES)
    check_range("the number of other relays", len(ticket.other_relays), 0, 0)
    for port in (ticket.port, relay_port):
        check_range("a port", port, 0, 65535)


def check_payload(payload: Payload) -> None:
    if payload.ticket:
        check_ticket(payload.ticket)
    elif payload.terminal or payload.x11:
        raise QyardError("only a job that is attached to a command can have a terminal or X11")
    if payload.idle and not payload.ticket:
        raise QyardError("a job without a program needs a command that holds it")
    spread = payload.spread
    for count in (spread.least_nodes, spread.most_nodes, spread.most_per_node):
        check_range("a count of nodes or ranks", count, 0, bounds.CPUS)
    if payload.script is None and not (payload.idle or (payload.argv and payload.argv[0])):
        raise QyardError("the job has neither a script nor a command")
    check_length("script", len(payload.script or b""), bounds.SCRIPT_BYTES)
    _check_text("command line", b" ".join(payload.argv), bounds.ARGUMENT_BYTES)
    added = b"".join((*payload.variables, *payload.variables.values(), *payload.notices.values()))
    _check_text("environment", added, bounds.ENVIRONMENT_BYTES - len(payload.environment))
    if any(not name or b"=" in name for name in payload.variables):
        raise QyardError("the name of an environment variable is empty or holds '='")
    for name in payload.files:
        check_identifier("file", name)
    check_length("text of the files", sum(map(len, payload.files.values())), bounds.SCRIPT_BYTES)
    # Those two may be shared by all the jobs of a request, and must not be copied for each.
    size = len(payload.script or b"") + len(payload.environment)
    size += _size(replace(payload, script=None, environment=b""))
    check_length("job's script, environment and files", size, bounds.PAYLOAD_BYTES)
