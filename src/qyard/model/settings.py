"""The settings of a cluster: one typed model, with overrides for single hosts."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, parse_indices
from qyard.model.text import check_identifier, quoted, suggestion
from qyard.model.units import parse_duration, parse_flag, parse_integer, parse_size


class Settings(Struct, frozen=True, omit_defaults=True):
    """The values in force. `KEYS` says what each means."""

    cluster_name: str = "qyard"
    default_queue: str = "batch"
    queue_alias: dict[str, str] = {}
    resource: dict[str, int] = {}
    sendmail: str = "/usr/sbin/sendmail"
    cpus: int = 0
    memory: int = 0
    containment: str = "auto"
    kill_grace: int = 10
    tmpdir: str = "/tmp"
    ijs_reconnect_timeout: int = 0
    ijs_keepalive_interval: int = 60
    ijs_keepalive_count: int = 3
    ijs_escape_char: str = "~"
    port_range: tuple[Indices, ...] = ()
    stream_address: str = ""
    keep_active: str = "false"
    accounting_log: bool = True
    managers: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    submit_hosts: tuple[str, ...] = ()
    admin_hosts: tuple[str, ...] = ()
    prolog: str = ""
    epilog: str = ""
    health_check: str = ""
    health_interval: int = 300
    script_timeout: int = 60
    node_timeout: int = 60
    fence_command: str = ""
    label: dict[str, str] = {}


class Assignment(Struct, frozen=True, omit_defaults=True):
    """One setting as somebody wrote it."""

    key: str
    value: str
    host: str = ""
    by: str = ""
    at: float = 0


class Key(Struct, frozen=True):
    parse: Callable[[str], object]
    meaning: str
    per_host: bool = False
    family: bool = False
    """Is written `key.NAME`, once for each name."""


def _name(text: str) -> str:
    check_identifier("queue or cluster", text)
    return text


def _absolute_path(text: str) -> str:
    if not text.startswith("/") or "\0" in text or len(text) > bounds.PATH_BYTES:
        raise QyardError(f"{quoted(text)} is not an absolute path")
    return text


def _containment(text: str) -> str:
    if text.lower() not in ("auto", "subreaper"):
        raise QyardError(f"{quoted(text)} is neither auto nor subreaper")
    return text.lower()


def parse_names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.replace(",", " ").split()))
    for name in names:
        if not re.fullmatch(r"\w[\w.@$-]{0,252}", name):
            raise QyardError(f"{quoted(name)} is not the name of a user, group or host")
    return names


def _period(text: str) -> int:
    if not (seconds := parse_duration(text)):
        raise QyardError("this time must be at least one second")
    return seconds


def _escape_character(text: str) -> str:
    if text.lower() != "none" and not re.fullmatch(r"[!-~]", text):
        raise QyardError(f"{quoted(text)} is neither one visible character nor none")
    return text if len(text) == 1 else ""


def _ports(text: str) -> tuple[Indices, ...]:
    if text.lower() == "none":
        return ()
    with suppress(QyardError):
        ranges = parse_indices(text)
        if ranges[0].first > 0 and ranges[-1].last < 65536:
            return ranges
    raise QyardError(f"{quoted(text)} is not a list of ports such as 50100-50200:2,51000")


def _address(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9:][A-Za-z0-9.:-]{0,252}", text):
        raise QyardError(f"{quoted(text)} is not the name or address of a host")
    return text


def _cpus(text: str) -> int:
    return parse_integer(text, 1, bounds.CPUS)


KEYS = {
    "cluster_name": Key(_name, "the name by which the cluster is known"),
    "default_queue": Key(_name, "the queue for jobs that name none"),
    "queue_alias": Key(
        _name, "the queue for jobs that ask for NAME; * stands for any unknown name", family=True
    ),
    "resource": Key(parse_integer, "how many of the counted resource NAME there are", family=True),
    "sendmail": Key(_absolute_path, "the program that delivers mail about jobs"),
    "cpus": Key(_cpus, "the CPUs that a node offers, in place of those detected", per_host=True),
    "memory": Key(
        parse_size, "the memory that a node offers, in place of that detected", per_host=True
    ),
    "containment": Key(
        _containment, "auto uses cgroups where allowed; subreaper never does", per_host=True
    ),
    "kill_grace": Key(parse_duration, "the time between TERM and KILL", per_host=True),
    "tmpdir": Key(_absolute_path, "where each job's private TMPDIR is made", per_host=True),
    "ijs_reconnect_timeout": Key(
        parse_duration, "how long a session waits for its user to come back", per_host=True
    ),
    "ijs_keepalive_interval": Key(
        parse_duration, "the time between a session's probes; 0 for none"
    ),
    "ijs_keepalive_count": Key(
        partial(parse_integer, least=1, most=1000), "the unanswered probes that end a connection"
    ),
    "ijs_escape_char": Key(_escape_character, "what begins an escape in a session, or none"),
    "port_range": Key(
        _ports, "where commands listen for their jobs, such as 50100-50200:2,51000", per_host=True
    ),
    "stream_address": Key(
        _address, "the address at which nodes reach a host's commands", per_host=True
    ),
    "keep_active": Key(
        lambda text: "error" if text.lower() == "error" else str(parse_flag(text)).lower(),
        "whether a shepherd's trace outlasts its job: true, false or error",
        per_host=True,
    ),
    "accounting_log": Key(parse_flag, "whether to keep a daily accounting log in PBS's format"),
    "managers": Key(parse_names, "users who may change anything"),
    "operators": Key(parse_names, "users who may control any job, and start, stop and drain"),
    "submit_hosts": Key(parse_names, "the hosts from which jobs are taken; empty for all"),
    "admin_hosts": Key(
        parse_names, "the hosts from which the cluster may be changed; empty for all"
    ),
    "prolog": Key(_absolute_path, "run by the node before each job", per_host=True),
    "epilog": Key(_absolute_path, "run by the node after each job", per_host=True),
    "health_check": Key(_absolute_path, "run by the node every health_interval", per_host=True),
    "health_interval": Key(_period, "the time between health checks", per_host=True),
    "script_timeout": Key(
        _period, "how long a prolog, epilog, health check or fence_command may take", per_host=True
    ),
    "node_timeout": Key(_period, "the silence after which a node of a site is down"),
    "fence_command": Key(
        _absolute_path, "run with the name of a node that is down; success gives up its jobs"
    ),
    "label": Key(str, "text that is kept for a dialect or a tool", per_host=True, family=True),
}


def check_key(key: str, host: str) -> Key:
    name, dot, member = key.partition(".")
    known = KEYS.get(name)
    if known is None or (dot and not known.family):
        raise QyardError(f"there is no setting {quoted(key)}{suggestion(name, KEYS)}")
    if known.family and not member:
        raise QyardError(f"write this setting as {name}.NAME")
    if known.family and key != "queue_alias.*":
        check_identifier(name.replace("_", " "), member)
    if host and not known.per_host:
        raise QyardError(f"{name} holds for the whole cluster and cannot be set for one host")
    return known


def resolve(assignments: Iterable[Assignment], host: str = "") -> Settings:
    """The values for a host: its own, over those of the cluster, over the defaults."""
    values: dict[str, Any] = {}
    for assignment in sorted(assignments, key=lambda each: each.host):
        if assignment.host in ("", host):
            name, _, member = assignment.key.partition(".")
            value = KEYS[name].parse(assignment.value)
            if member:
                values.setdefault(name, {})[member] = value
            else:
                values[name] = value
    return Settings(**values)
