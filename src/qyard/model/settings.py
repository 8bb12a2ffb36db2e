"""The settings of a cluster: one typed model, with overrides for single hosts."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec import Struct

from qyard.model import setting_values as values
from qyard.model.errors import QyardError
from qyard.model.indices import Indices
from qyard.model.sets import expanded
from qyard.model.site import Queue
from qyard.model.text import check_identifier, quoted, suggestion
from qyard.model.units import parse_duration, parse_flag, parse_integer, parse_size


class Settings(Struct, frozen=True, omit_defaults=True):
    """The values in force. `KEYS` says what each means."""

    cluster_name: str = "qyard"
    default_queue: str = "batch"
    default_device_queue: str = ""
    forms: tuple[str, ...] = ()
    default_form: str = ""
    queue_alias: dict[str, str] = {}
    peer_queue: dict[str, tuple[str, ...]] = {}
    resource: dict[str, int] = {}
    node_resource: dict[str, dict[str, int]] = {}
    """Follows from `resource` on single hosts: by resource and host, and `*` for the others."""
    host_group: dict[str, tuple[str, ...]] = {}
    user_set: dict[str, tuple[str, ...]] = {}
    account_users: dict[str, tuple[str, ...]] = {}
    quota: dict[str, tuple[str, ...]] = {}
    max_jobs: int = 0
    max_u_jobs: int = 0
    max_load: values.Load | None = None
    ideal_load: values.Load | None = None
    sendmail: str = "/usr/sbin/sendmail"
    cpus: int = 0
    memory: int = 0
    containment: str = "auto"
    kill_grace: int = 10
    tmpdir: str = "/tmp"
    shared_files: bool = True
    usecp: tuple[tuple[str, str, str], ...] = ()
    file_system_group: dict[str, str] = {}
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
    takeover_timeout: int = 5
    preferred_head: str = ""
    features: tuple[str, ...] = ()
    gpus: tuple[str, ...] | None = None
    gpus_per_user: int = 0
    pin_cpus: bool = True
    time_shared: bool = False
    accounting_storage_enforce: tuple[str, ...] = ("limits",)
    placement: str = "pack"
    backfill: str = "shortest"
    backfill_depth: int = 1000
    predict_run_times: bool = True
    size_weight: int = 42 * 3600
    fair_share_weight: int = 5 * 86400
    half_life: int = 7 * 86400
    sort: tuple[str, ...] = ()
    nonprime_sort: tuple[str, ...] | None = None
    max_starve: int = 86400
    time_zone: str = ""
    prime_hours: tuple[values.PrimeHours, ...] | None = None
    holidays: tuple[str, ...] = ()
    dedicated_time: tuple[tuple[str, str], ...] = ()
    dedicated_prefix: str = ""
    primetime_prefix: str = ""
    nonprimetime_prefix: str = ""
    prime_policy: bool = False
    prime_queue: str = "prime"
    cplant_grace: int | None = None
    server_dyn_res: dict[str, str] = {}
    server_dyn_res_alarm: int = 30
    server_dyn_res_interval: int = 30
    submit_filter: str = ""
    submit_filter_timeout: int = 10
    expected_nodes: tuple[str, ...] = ()
    next_job_id: int = 1
    keep_history: int = 0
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
    unset: str = ""
    """What holds by default, where no value says it."""
    joint: str = ","
    """Between the items of a list."""


KEYS = {
    "cluster_name": Key(values.name, "the name by which the cluster is known"),
    "default_queue": Key(values.name, "the queue for jobs that name none"),
    "default_device_queue": Key(
        values.name, "the same for device jobs", unset="the device queue of highest priority"
    ),
    "forms": Key(values.forms, "forms that jobs may name even while no device has them"),
    "default_form": Key(values.name, "the form of device jobs that name none", unset="any"),
    "queue_alias": Key(
        values.name,
        "the queue for jobs that ask for NAME; * stands for any unknown name",
        family=True,
    ),
    "peer_queue": Key(
        values.remote_queues,
        "the queues of peers, as queue@cluster, whose jobs queue NAME takes when it has room",
        family=True,
    ),
    "resource": Key(
        parse_integer, "how many of the counted resource NAME there are", per_host=True, family=True
    ),
    "host_group": Key(values.hosts, "the nodes that @NAME stands for", family=True),
    "user_set": Key(values.members, "the users and %groups that @NAME stands for", family=True),
    "account_users": Key(
        values.selection, "who may use the account NAME, such as *,!@guests", family=True
    ),
    "quota": Key(
        values.quota, "rules such as 'users {*} to cpus=64', joined by ';'", family=True, joint=";"
    ),
    "max_jobs": Key(parse_integer, "the most jobs that wait or run, an array as one; 0 for any"),
    "max_u_jobs": Key(parse_integer, "the same for each user"),
    "max_load": Key(
        values.load,
        "the load at which a node starts no more jobs, such as 16 or 1.75/cpu",
        per_host=True,
        unset="any",
    ),
    "ideal_load": Key(
        values.load, "the load below which it starts them again", per_host=True, unset="as max_load"
    ),
    "sendmail": Key(values.absolute_path, "the program that delivers mail about jobs"),
    "cpus": Key(
        values.cpus,
        "the CPUs that a node offers, in place of those detected",
        per_host=True,
        unset="detected",
    ),
    "memory": Key(
        parse_size,
        "the memory that a node offers, in place of that detected",
        per_host=True,
        unset="detected",
    ),
    "containment": Key(
        partial(values.one_of, ("auto", "subreaper")),
        "auto uses cgroups where allowed; subreaper never does",
        per_host=True,
    ),
    "kill_grace": Key(parse_duration, "the time between TERM and KILL", per_host=True),
    "tmpdir": Key(values.absolute_path, "where each job's private TMPDIR is made", per_host=True),
    "file_system_group": Key(
        values.absolute_path,
        "where a job with a limit for file system group NAME, 0 to 3, gets a directory",
        per_host=True,
        family=True,
    ),
    "shared_files": Key(
        parse_flag,
        "whether a node sees the submit hosts' paths; if not, output is delivered",
        per_host=True,
    ),
    "usecp": Key(
        values.shared_paths,
        "paths that a node shares, and their place there: *:/home /home, login:/data /mnt/data",
        per_host=True,
    ),
    "ijs_reconnect_timeout": Key(
        parse_duration, "how long a session waits for its user to come back", per_host=True
    ),
    "ijs_keepalive_interval": Key(
        parse_duration, "the time between a session's probes; 0 for none"
    ),
    "ijs_keepalive_count": Key(
        partial(parse_integer, least=1, most=1000), "the unanswered probes that end a connection"
    ),
    "ijs_escape_char": Key(values.escape_character, "what begins an escape in a session, or none"),
    "port_range": Key(
        values.ports,
        "where commands listen for their jobs, such as 50100-50200:2,51000",
        per_host=True,
    ),
    "stream_address": Key(
        values.address, "the address at which nodes reach a host's commands", per_host=True
    ),
    "keep_active": Key(
        values.keep_active,
        "whether a shepherd's trace outlasts its job: true, false or error",
        per_host=True,
    ),
    "accounting_log": Key(parse_flag, "whether to keep a daily accounting log in PBS's format"),
    "managers": Key(values.parse_names, "users who may change anything"),
    "operators": Key(
        values.parse_names, "users who may control any job, and start, stop and drain"
    ),
    "submit_hosts": Key(values.parse_names, "the hosts from which jobs are taken; empty for all"),
    "admin_hosts": Key(
        values.parse_names, "the hosts from which the cluster may be changed; empty for all"
    ),
    "prolog": Key(values.absolute_path, "run by the node before each job", per_host=True),
    "epilog": Key(values.absolute_path, "run by the node after each job", per_host=True),
    "health_check": Key(
        values.absolute_path, "run by the node every health_interval", per_host=True
    ),
    "health_interval": Key(values.period, "the time between health checks", per_host=True),
    "script_timeout": Key(
        values.period,
        "how long a prolog, epilog, health check or fence_command may take",
        per_host=True,
    ),
    "node_timeout": Key(values.period, "the silence after which a node of a site is down"),
    "fence_command": Key(
        values.absolute_path, "run with the name of a node that is down; success gives up its jobs"
    ),
    "takeover_timeout": Key(values.period, "the leader's silence after which another head leads"),
    "preferred_head": Key(values.head_name, "the head that takes the lead back when it returns"),
    "features": Key(values.features, "what jobs can ask of a node by name", per_host=True),
    "gpus": Key(
        values.gpus,
        "the GPUs that a node offers, such as 4, a100:2,t4 or none",
        per_host=True,
        unset="detected",
    ),
    "gpus_per_user": Key(parse_integer, "the most GPUs that one user holds at once; 0 for any"),
    "pin_cpus": Key(parse_flag, "whether jobs keep to the CPUs that they are given", per_host=True),
    "time_shared": Key(parse_flag, "whether a node takes jobs beyond its CPUs", per_host=True),
    "accounting_storage_enforce": Key(
        values.enforced,
        "any of associations, limits, safe and qos; or all, or none",
        unset="limits hold, and no account is needed",
    ),
    "placement": Key(
        partial(values.one_of, ("pack", "least_loaded", "submit_host")),
        "which node a job gets: pack, least_loaded, or submit_host and else the least loaded",
    ),
    "backfill": Key(
        partial(values.one_of, ("shortest", "in_order", "off")),
        "which jobs first fill a gap: shortest, in_order, or off for none",
    ),
    "backfill_depth": Key(
        partial(parse_integer, least=1), "how many waiting jobs are tried for a gap"
    ),
    "predict_run_times": Key(parse_flag, "whether plans go by each user's past run times"),
    "size_weight": Key(parse_duration, "the head start of the smallest job over the largest"),
    "fair_share_weight": Key(parse_duration, "the head start of a user who has used nothing"),
    "half_life": Key(parse_duration, "the time in which usage decays to half; 0 for never"),
    "sort": Key(
        values.sort_keys,
        f"an order in place of age and weights: {', '.join(values.SORT_KEYS)}; -KEY descends",
    ),
    "nonprime_sort": Key(values.sort_keys, "the order outside prime time", unset="as sort"),
    "max_starve": Key(
        parse_duration, "the wait after which a job goes ahead of the sort keys; 0 for never"
    ),
    "time_zone": Key(values.time_zone, "that of the next three settings", unset="the server's"),
    "prime_hours": Key(
        values.prime_hours, "such as mon-fri 06:00-17:30, sat 09:00-12:00", unset="always"
    ),
    "holidays": Key(values.dates, "days without prime time, such as 2030-12-25"),
    "dedicated_time": Key(
        values.periods, "times kept for dedicated queues: 2030-01-31T08:00/2030-01-31T17:00"
    ),
    "dedicated_prefix": Key(values.name, "begins the names of the queues for dedicated time"),
    "primetime_prefix": Key(values.name, "begins the names of the queues for prime time"),
    "nonprimetime_prefix": Key(values.name, "begins the names of the queues for non-prime time"),
    "prime_policy": Key(
        parse_flag, "whether prime time is for prime_queue alone, with a cap on node-hours"
    ),
    "prime_queue": Key(values.name, "the queue that prime_policy favours"),
    "cplant_grace": Key(
        values.signed_duration,
        "a job is ended only this long past its limit, and if others wait; negative for never",
        unset="jobs end at their limit",
    ),
    "server_dyn_res": Key(
        values.absolute_path,
        "a command that prints how many of the counted resource NAME are free",
        family=True,
    ),
    "server_dyn_res_alarm": Key(values.period, "how long such a command may take"),
    "server_dyn_res_interval": Key(values.period, "the time between its runs"),
    "submit_filter": Key(
        values.absolute_path, "a program that may amend or refuse each job and each alteration"
    ),
    "submit_filter_timeout": Key(values.period, "how long one run of it may take"),
    "expected_nodes": Key(
        values.parse_names, "hosts that queues and settings may name before they have joined"
    ),
    "next_job_id": Key(values.job_number, "no new job gets a lower id"),
    "keep_history": Key(parse_duration, "how long a job is kept after its end; 0 for good"),
    "label": Key(str, "text that is kept for a dialect or a tool", per_host=True, family=True),
}


_NOT_FOR_NODES = ("expected_nodes", "host_group", "user_set", "account_users", "quota")
"""They can be long, and a node's settings go with every launch."""
_SPELLINGS = {name.replace("_", ""): name for name in KEYS}


def usual_key(key: str) -> str:
    """Other systems write `AccountingStorageEnforce` and `$cplant_grace`."""
    return _SPELLINGS.get(key.lower().lstrip("$").replace("_", ""), key)


def check_key(key: str, host: str) -> Key:
    name, dot, member = key.partition(".")
    known = KEYS.get(name)
    if known is None or (dot and not known.family):
        raise QyardError(f"there is no setting {quoted(key)}{suggestion(name, KEYS)}")
    if known.family and not member:
        raise QyardError(f"write this setting as {name}.NAME")
    if known.family and key != "queue_alias.*":
        check_identifier(name.replace("_", " "), member)
    if name == "file_system_group":
        values.one_of(("0", "1", "2", "3"), member)
    if host and not known.per_host:
        raise QyardError(f"{name} holds for the whole cluster and cannot be set for one host")
    return known


def resolve(assignments: Iterable[Assignment], host: str = "") -> Settings:
    """The values for a host: its own, over those of the cluster, over the defaults."""
    found: dict[str, Any] = {}
    on_nodes: dict[str, dict[str, int]] = {}
    for assignment in sorted(assignments, key=lambda each: each.host):
        if not host and assignment.host and assignment.key.startswith("resource."):
            counts = on_nodes.setdefault(assignment.key.partition(".")[2], {})
            counts[assignment.host] = parse_integer(assignment.value)
        elif assignment.host in ("", host):
            name, _, member = assignment.key.partition(".")
            if host and name in _NOT_FOR_NODES:
                continue
            value = KEYS[name].parse(assignment.value)
            if member:
                found.setdefault(name, {})[member] = value
            else:
                found[name] = value
    for name, counts in on_nodes.items():
        if name not in found.setdefault("resource", {}):
            found["resource"][name] = sum(counts.values())
            counts["*"] = 0
    return Settings(**found, node_resource=on_nodes)


def nodes_of(queue: Queue, settings: Settings, among: Iterable[str]) -> set[str]:
    if not queue.nodes:
        return set(among)
    return expanded(queue.nodes, settings.host_group).intersection(among)


def slots_on(queue: Queue, node: str, settings: Settings) -> int | None:
    if not queue.slots or node in queue.slots:
        return queue.slots.get(node)
    groups = (name for name in queue.slots if node in expanded([name], settings.host_group))
    return queue.slots.get(next(groups, "*"))
