"""Cluster queues, with their calendars, thresholds and subordinates."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qyard.dialects.sge import translation
from qyard.dialects.sge.attributes import NONE
from qyard.dialects.sge.importing.calendars import period_of
from qyard.dialects.sge.importing.reading import Handler, Reading
from qyard.dialects.sge.importing.records import Record
from qyard.dialects.sge.resources import COMPLEXES, full_name, join
from qyard.dialects.sge.site import OFFERS, STOCK_QUEUE
from qyard.dialects.sge.translation import names, overrides, pairs
from qyard.dialects.sge.values import parse_memory, parse_time
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.sets import expanded
from qyard.model.setting_values import load, one_of, selection
from qyard.model.units import parse_integer

_LIMITS = ("cpu", "fsize", "data", "stack", "core", "rss", "vmem")
_REASONS: dict[str, Handler] = {
    **dict.fromkeys(("nsuspend", "suspend_interval", "min_cpu_interval", "notify", "shell")),
    **dict.fromkeys(("user_lists", "xuser_lists", "projects", "xprojects")),
    **dict.fromkeys(("load_thresholds", "subordinate_list")),
    **{f"{kind}_{name}": "a job has the limits it asks for" for name in _LIMITS for kind in "sh"},
    **dict.fromkeys(("prolog", "epilog"), "these are settings of nodes, and run as root"),
    **dict.fromkeys(
        (f"{verb}_method" for verb in ("starter", "suspend", "resume", "terminate")),
        "jobs are started, suspended and ended in one way only",
    ),
    "suspend_thresholds": "load suspends no job",
    "priority": "a queue sets no nice value",
    "processors": "a job is bound to the cores of its slots",
    "ckpt_list": "no checkpoints are taken",
    "rerun": "only a job can say this: put -r y in sge_request",
    "owner_list": "only operators control a queue",
    "s_rt": "only a job's own s_rt sends a warning",
}


def read_queues(reading: Reading) -> None:
    site = reading.site
    reading.each("queue", partial(_queue, reading))
    queues = {name: it for name, it in reading.of_kind("queue").items() if name in site.queues}
    order = sorted(queues, key=lambda name: (_number(queues[name]), name != STOCK_QUEUE, name))
    for name in order:  # A job that names no queue tries them in this order.
        site.queues[name] = site.queues.pop(name)
    _subordinate(reading, queues)
    _thresholds(reading, queues)

    def is_special(name: str) -> bool:
        queue = site.queues[name]
        asked_for = pairs(queue.labels.get(OFFERS, b"").decode()).keys() & reading.declared.keys()
        forced = any(reading.declared[each].requestable == "FORCED" for each in asked_for)
        takes_batch = "BATCH" in queues[name].values.get("qtype", "BATCH").upper()
        return forced or not (takes_batch and queue.started and any(queue.slots.values()))

    if order:
        site.set("default_queue", min(order, key=is_special))


def _number(record: Record) -> int:
    text = record.values.get("seq_no", "0").partition(",")[0].strip()
    return int(text) if text.isdecimal() and len(text) < 12 else 0


def _queue(reading: Reading, record: Record) -> None:
    site = reading.site
    change = partial(site.change_queue, record.name)
    change(slots={"*": 1})

    def usual(key: str, read: Callable[[str], object]) -> Callable[[str], None]:
        def handle(text: str) -> None:
            value, others = overrides(text)
            if others:
                site.omit(f"{key}: one value holds on all hosts, also on {', '.join(others)}")
            read(value)

        return handle

    def hostlist(text: str) -> None:
        hosts = tuple(dict.fromkeys(map(reading.host, names(text))))
        if not hosts:
            site.omit("hostlist: the queue has no host, so it is disabled")
        change(nodes=() if "*" in hosts else hosts, enabled=bool(hosts))

    def only(holds: Callable[[str], bool], reason: str) -> Callable[[str], None]:
        def check(text: str) -> None:
            if not holds(text):
                raise QyardError(reason)

        return check

    environments = reading.of_kind("parallel environment").keys()
    handlers: dict[str, Callable[[str], object]] = {
        "seq_no": partial(parse_integer, least=0),
        "h_rt": lambda text: change(max_time=parse_time(text)),
        "initial_state": lambda text: change(
            started=one_of(("default", "enabled", "disabled"), text) != "disabled"
        ),
        "calendar": lambda text: names(text) and change(period=period_of(reading, text)),
        "complex_values": lambda text: change(labels=_offers(reading, text)),
        "qtype": only(
            lambda text: set(names(text.upper())) == {"BATCH", "INTERACTIVE"},
            "every queue takes batch and interactive jobs",
        ),
        "pe_list": only(
            lambda text: environments <= set(names(text)),
            "every queue offers every parallel environment",
        ),
        "tmpdir": only(
            lambda text: text == "/tmp", "this is a setting of nodes: qyard config set tmpdir PATH"
        ),
        "shell_start_mode": only(
            lambda text: text.lower() in ("unix_behavior", "none"),
            "a script's #! line counts, and not the queue's shell: put -S in sge_request",
        ),
        "h_vmem": only(
            lambda text: not parse_memory(text),
            "a queue's max_memory is for a whole job and is reserved, so it is not set for you",
        ),
    }
    reading.honour(
        record,
        _REASONS
        | {key: usual(key, read) for key, read in handlers.items()}
        | {"hostlist": hostlist}
        | {"slots": lambda text: change(slots=translation.slots(text, reading.host))},
    )
    change(**_access(reading, record))
    change(**translation.queue_defaults(reading.declared, reading.members_of("resource")))


def _offers(reading: Reading, text: str) -> dict[str, bytes]:
    """Flags and strings, by which a job chooses the queue."""
    found = {}
    for written, value in pairs(text).items():
        name = full_name(written, reading.declared)
        own = reading.declared.get(name)
        is_text = own.type.endswith(("BOOL", "STRING")) if own else not value[:1].isdigit()
        if is_text and name not in COMPLEXES and not (own and own.is_counted):
            found[name] = value
        elif name != "exclusive":
            reading.site.omit(f"complex_values: a queue has only flags and strings, so no {name}")
    return {OFFERS: join(found).encode()} if found else {}


def _access(reading: Reading, record: Record) -> dict[str, Any]:
    """With the lists of the global configuration, which hold for every queue."""
    site, cluster = reading.site, reading.of_kind("configuration").get("global")
    lists: dict[str, list[str]] = {}
    for key in ("user_lists", "xuser_lists", "projects", "xprojects"):
        lists[key], read = [], reading.user_sets if "user" in key else names
        for source in filter(None, (cluster, record)):
            with reading.at(source, key):
                value, others = overrides(source.values.get(key, NONE))
                selection(",".join(found := read(value)))
                if found and lists[key] and key[0] != "x":
                    site.omit(f"{key}: the queue's list takes the place of the cluster's")
                    lists[key] = []
                lists[key] += found
                for host, own in others.items():
                    if set(names(own)) != set(names(value)):
                        site.omit(f"{key}: the queue's usual list holds on {host} too")
    needed = cluster and cluster.values.get("enforce_project", "").lower() in ("true", "1")
    admitted = lists["projects"] or ["*"] * bool(needed)
    return {
        "users": tuple(lists["user_lists"]),
        "excluded_users": tuple(lists["xuser_lists"]),
        "accounts": translation.selection(admitted, lists["xprojects"]),
    }


def _subordinate(reading: Reading, records: dict[str, Record]) -> None:
    site = reading.site
    below: list[tuple[str, str]] = []
    for name, record in records.items():
        with reading.at(record, "subordinate_list"):
            value, others = overrides(record.values.get("subordinate_list", NONE))
            lower = {
                q for each in (value, *others.values()) for q in translation.subordinates(each)
            }
            below += ((name, each) for each in lower if each in records)
            if absent := sorted(lower - records.keys()):
                site.omit(f"subordinate_list: the files lack the queue {', '.join(absent)}")
            if lower & records.keys():
                raise QyardError(
                    "in part: a job is suspended only when one of a higher queue needs its CPUs"
                )
    for _ in range(min(len(records), bounds.PRIORITY)):
        for upper, name in below:
            priority = min(site.queues[name].priority, site.queues[upper].priority - 1)
            site.change_queue(name, preempt="suspend", priority=max(priority, -len(records)))


def _thresholds(reading: Reading, records: dict[str, Record]) -> None:
    """A node has one, so it gets the most lenient of its queues'."""
    site = reading.site
    groups = {n: tuple(names(text)) for n, text in reading.members_of("host_group").items()}
    wishes: dict[str, dict[str, str | None]] = {}
    """By host, or for all under an empty name, and then by queue."""
    for name, record in records.items():
        hosts = expanded(site.queues[name].nodes, groups) if site.queues[name].nodes else None
        own: dict[str, str | None] = dict.fromkeys(["", *site.nodes] if hosts is None else hosts)
        with reading.at(record, "load_thresholds"):
            value, others = overrides(record.values.get("load_thresholds", NONE))
            own = dict.fromkeys(own, translation.max_load(value))
            for target in sorted(others, key=lambda each: not each.startswith("@")):
                there = own.keys() & expanded([reading.host(target)], groups)
                own |= dict.fromkeys(there, translation.max_load(others[target]))
        for host, wish in own.items():
            wishes.setdefault(host, {})[name] = wish
    chosen = {}
    overruled: set[str] = set()
    for host, own in wishes.items():
        given = [wish for wish in own.values() if wish]
        chosen[host] = max(given, key=lambda it: load(it)[::-1]) if len(given) == len(own) else ""
        overruled.update(name for name, wish in own.items() if wish and wish != chosen[host])
    everywhere = chosen.get("", "") if all(chosen.values()) else ""
    everywhere = next(iter(chosen.values())) if len(set(chosen.values())) == 1 else everywhere
    for host, value in ({"": everywhere} | {h: v for h, v in chosen.items() if h}).items():
        if value and (not host or value != everywhere):
            site.set("max_load", value, host)
    for name in sorted(overruled):
        with reading.at(records[name], "load_thresholds"):
            raise QyardError("a node has one threshold, the most lenient of its queues'")
