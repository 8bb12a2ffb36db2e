"""Reading what qconf prints of a cluster, for `qyard import sge`."""

import os
from collections.abc import Sequence
from functools import partial

from qyard.dialects.sge import complexes, quota_sets, translation, transport
from qyard.dialects.sge.attributes import numbered_lines
from qyard.dialects.sge.host_objects import GLOBAL
from qyard.dialects.sge.importing.people import read_people
from qyard.dialects.sge.importing.queues import read_queues
from qyard.dialects.sge.importing.reading import Handler, Reading, says_nothing
from qyard.dialects.sge.importing.records import ROSTERS, Record, records
from qyard.dialects.sge.queue_objects import Environments
from qyard.dialects.sge.resources import COMPLEXES, full_name
from qyard.dialects.sge.site import ENVIRONMENT_LABEL, ENVIRONMENT_RESOURCE
from qyard.dialects.sge.translation import STOCK_COMPLEXES, names, pairs
from qyard.dialects.sge.values import parse_time
from qyard.formats.migration.inventory import File, Inventory
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_integer

_NOT_CONFIGURATION = (
    *("version", "backup_date", "arch", "ports", "sge_root", "sge_cell", "cluster_name"),
    *("arseqnum", "act_qmaster", "bootstrap", "shadow_masters"),
)
"""Among the files of save_sge_config."""
_OTHER_FILES = {
    "sge_request": "copy it into the cluster's state directory on each submit host",
    "host_aliases": "copy it into the cluster's state directory on the head node",
    "accounting": "give it to --history",
}
_UNUSABLE = {
    "": "this is nothing that qconf prints",
    "open quota set": "this resource quota set has no closing brace",
    "queue instance": "this is a queue on one host: dump the cluster queue, without @",
    "checkpointing environment": "no checkpoints are taken",
}
_UNNAMED = ("complexes", "quota set", "share", *ROSTERS.values())
_CONFIGURATION: dict[str, Handler] = {
    **dict.fromkeys(("min_uid", "min_gid"), "users are not kept out by their number"),
    **dict.fromkeys(("max_aj_tasks", "max_aj_instances"), "only -tc limits an array"),
    **dict.fromkeys(("qmaster_params", "execd_params"), "those that qyard has are set with qconf"),
    **dict.fromkeys(
        transport.KEYS,
        lambda text: _refuse_if(
            text != transport.BUILTIN, "the builtin transport is used; qconf can set another"
        ),
    ),
    "jsv_url": "a verifier must be rewritten as a submit_filter",
    "load_sensor": "use health_check for a node, or server_dyn_res for licences",
    "auto_user_default_project": "a user has a default account only once they are given one",
    "shell_start_mode": None,  # Each queue has its own.
    "enforce_user": lambda text: _refuse_if(
        text.lower() == "true", "use accounting_storage_enforce"
    ),
}
_FOR_QUEUES = ("user_lists", "xuser_lists", "projects", "xprojects", "enforce_project")


def read(files: Sequence[File], site: Inventory) -> None:
    reading = Reading(site)
    for file in files:
        _collect(reading, file)
    if not reading.records:
        raise QyardError("the files hold nothing that qconf prints, such as qconf -sq all.q")
    for kind, read_one in (
        ("complexes", _complexes),
        ("host group", _host_group),
        ("host", _host),
        ("configuration", _configuration),
        ("scheduler", _scheduler),
        ("parallel environment", _environment),
        ("calendar", _calendar),
        ("quota set", _quota_set),
        *((kind, _roster) for kind in ROSTERS.values()),
    ):
        reading.each(kind, partial(read_one, reading))
    read_people(reading)
    read_queues(reading)
    site.omissions[:] = sorted(set(site.omissions))


def _refuse_if(condition: bool, reason: str) -> None:
    if condition:
        raise QyardError(reason)


def _collect(reading: Reading, file: File) -> None:
    site, base = reading.site, os.path.basename(file.path)
    if base in _NOT_CONFIGURATION or base.endswith(".err"):
        return
    with site.at(file.path):
        if base == "jobseqnum":
            site.raise_next_job(str(parse_integer(file.text.strip()) + 1))
            return
        if base in _OTHER_FILES:
            said = (line for _, line in numbered_lines(file.text) if line[:1] not in "#")
            _refuse_if(any(said), _OTHER_FILES[base])
            return
        found = records(file.path, file.text)
        _refuse_if(bool(found) and not any(each.kind for each in found), _UNUSABLE[""])
        for record in found:
            with site.at(file.path, record.line):
                _refuse_if(record.kind in _UNUSABLE, _UNUSABLE.get(record.kind, ""))
                known = reading.records.setdefault(record.kind, {})
                key = str(len(known)) if record.kind in _UNNAMED else record.name
                if first := known.get(key):
                    where = f"{first.path}:{first.line}"
                    raise QyardError(f"this {record.kind} is already defined at {where}")
                known[key] = record


def _complexes(reading: Reading, record: Record) -> None:
    site = reading.site
    for number, line in record.lines:
        with site.at(record.path, number):
            written, own = complexes.parse_line(line)
            name = full_name(written, {})
            if name in STOCK_COMPLEXES:
                is_changed = own.is_counted and name != "slots"
                _refuse_if(is_changed, f"{name}: no job can ask for it, and it is not counted")
                continue
            reading.declared[name] = own
            known = COMPLEXES.get(name)
            if not known or own.default_count or own.shortcut not in (known.shortcut, name):
                site.set(f"label.{complexes.LABEL}{name}", " ".join(own))
            if known and known.use == "gpu":
                site.omit(f"{written}: in part: it counts GPUs on each host, and not for each slot")
            elif (reason := own.shortfall()) and (not known or own.requestable != "YES"):
                site.omit(f"{written}: {reason}")


def _host_group(reading: Reading, record: Record) -> None:
    define = partial(reading.site.set, f"host_group.{record.name.removeprefix('@')}")
    define("none")

    def hostlist(text: str) -> None:
        define(",".join(map(reading.host, names(text))) or "none")

    reading.honour(record, {"hostlist": hostlist})


def _host(reading: Reading, record: Record) -> None:
    site = reading.site
    host = "" if record.name == GLOBAL else reading.host(record.name)

    def complex_values(text: str) -> None:
        features = []
        for written, value in pairs(text).items():
            with reading.at(record, "complex_values"):
                name = full_name(written, reading.declared)
                assumed = [name] * (value.isdecimal() and not reading.declared)
                found = translation.host_settings(f"{name}={value}", reading.declared, assumed)
                for key, setting in found.items():
                    if not (host or key.startswith("resource.")):
                        raise QyardError(f"the whole cluster has only consumables, so no {name}")
                    if key == "features":
                        features.append(setting)
                        setting = ",".join(features)
                    elif key == "memory" and (key, host) in site.settings:
                        both = f"h_vmem={setting},mem_free={site.settings[key, host]}"
                        setting = translation.host_settings(both, {})[key]
                    site.set(key, setting, host)
                    if key.startswith(("resource.", "features")) and name not in reading.declared:
                        kind = "a feature" if key == "features" else "a consumable"
                        site.omit(
                            f"complex_values: no line of qconf -sc has {name}: taken as {kind}"
                        )

    def closed(kind: str, admits: bool, text: str) -> None:
        entries = reading.user_sets(text) if kind == "users" else names(text)
        if entries:
            whom = ",".join(f"{'!' * admits}{each}" for each in entries)
            reading.add_rule("host_access", f"{kind} {whom} nodes {host or '*'} to jobs=0")

    reading.honour(
        record,
        {
            **dict.fromkeys(("load_values", "processors")),
            **dict.fromkeys(("load_scaling", "usage_scaling"), "nothing is scaled"),
            "report_variables": "there is no reporting file",
            "complex_values": complex_values,
            "user_lists": partial(closed, "users", True),
            "xuser_lists": partial(closed, "users", False),
            "projects": partial(closed, "accounts", True),
            "xprojects": partial(closed, "accounts", False),
        },
    )


def _configuration(reading: Reading, record: Record) -> None:
    site = reading.site
    host = "" if record.name == GLOBAL else reading.host(record.name)

    def program(key: str, text: str) -> None:
        if not says_nothing(text):
            if not text.startswith("root@/") or " " in text:
                raise QyardError(
                    "here it would run as root and without arguments, so it is not set"
                )
            site.set(key, text.removeprefix("root@"), host)

    def plain(key: str, text: str) -> None:
        if not says_nothing(text):
            site.set(key, text, host)

    reading.honour(
        record,
        _CONFIGURATION
        | {key: partial(program, key) for key in ("prolog", "epilog")}
        | {key: partial(plain, key) for key in ("max_jobs", "max_u_jobs", "port_range")}
        | {"max_unheard": lambda text: site.set("node_timeout", str(parse_time(text)), host)}
        | ({} if host else dict.fromkeys(_FOR_QUEUES)),
        "this concerns Grid Engine's own daemons and tools",
    )


def _scheduler(reading: Reading, record: Record) -> None:
    def maxujobs(text: str) -> None:
        if count := parse_integer(text):
            reading.add_rule("maxujobs", f"users {{*}} to jobs={count}")

    def halftime(text: str) -> None:
        reading.site.set("half_life", f"{parse_integer(text)}h")

    weights = (key for key in record.values if "weight" in key or "share" in key)
    reading.honour(
        record,
        dict.fromkeys(weights, "jobs are ordered by age, size and fair share, without tickets")
        | {"maxujobs": maxujobs, "halftime": halftime, "algorithm": None},
        "the scheduler has no such parameter",
    )


def _environment(reading: Reading, record: Record) -> None:
    site, values = reading.site, dict(Environments.defaults)

    def keep(key: str, text: str) -> None:
        values[key] = Environments.checked(key, text)

    def program(text: str) -> None:
        _refuse_if(
            text.lower() not in ("none", "/bin/true"), "nothing is run around a parallel job"
        )

    reading.honour(
        record,
        {key: partial(keep, key) for key in Environments.effective}
        | dict.fromkeys(("start_proc_args", "stop_proc_args"), program)
        | dict.fromkeys(("user_lists", "xuser_lists"), "everybody may use a parallel environment")
        | dict.fromkeys(("job_is_first_task", "urgency_slots", "accounting_summary")),
        "a parallel environment has only slots, allocation_rule and control_slaves",
    )
    lines = (f"{key} {values[key]}" for key in Environments.effective)
    site.set(f"label.{ENVIRONMENT_LABEL}{record.name}", "\n".join(lines))
    site.set(f"resource.{ENVIRONMENT_RESOURCE}{record.name}", values["slots"])


def _calendar(reading: Reading, record: Record) -> None:
    """Its week is read for the queues that name it."""
    reading.honour(
        record,
        {
            "year": "list days without prime time in holidays, and closures as reservations",
            "week": lambda text: _refuse_if(
                "suspended" in text.lower(), "in part: no job starts then, but none is suspended"
            ),
        },
    )


def _quota_set(reading: Reading, record: Record) -> None:
    site, found = reading.site, quota_sets.read_set(record.lines)
    _refuse_if(not found.enabled, f"resource quota set {found.name} is disabled, and is left out")
    _refuse_if(found.name in reading.members_of("quota"), f"{found.name} is already defined")
    groups = [name.removeprefix("@") for name in reading.of_kind("host group")]
    known = quota_sets.Vocabulary(reading.declared, reading.members_of("resource"), groups)
    for number, text in found.limits:
        with site.at(record.path, number):
            rule = quota_sets.read_rule(text, known, site.omit)
            for kind, each in rule.filters.items():
                for name in (entry.removeprefix("!") for entry in each.entries):
                    if name.startswith("@"):
                        _ = reading.host(name) if kind == "nodes" else reading.user_sets(name[1:])
            reading.add_rule(found.name, str(rule))


def _roster(reading: Reading, record: Record) -> None:
    site, key = reading.site, record.kind
    for number, name in record.lines:
        with site.at(record.path, number):
            _refuse_if(name.startswith("@"), f"{quoted(name)}: name the members of a group")
            member = name.partition(".")[0] if key.endswith("hosts") else name
            site.set(key, ",".join(filter(None, (site.settings.get((key, "")), member))))
