"""`qyard queue`."""

from argparse import SUPPRESS, BooleanOptionalAction
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.client.cluster_json import queue_json, queue_load
from qyard.client.job_words import limit_of, parse_hosts, parse_resources
from qyard.command.context import Context
from qyard.model import bounds, ceilings
from qyard.model.filters import Count, Filter
from qyard.model.setting_values import members
from qyard.model.site import Queue
from qyard.model.task import LIVE
from qyard.model.text import printable
from qyard.model.units import (
    format_duration,
    format_size,
    or_none,
    parse_duration,
    parse_integer,
    parse_size,
)
from qyard.wire.requests import Status

_LIMITS: dict[str, tuple[str, Callable[[str], int], Callable[[int], str], str]] = {
    "run_limit": ("N", parse_integer, str, "jobs that may run at once"),
    "user_run_limit": ("N", parse_integer, str, "jobs of one user that may run at once"),
    "cpu_limit": ("N", parse_integer, str, "CPUs that its jobs may use at once"),
    "default_cpus": ("N", parse_integer, str, "for jobs that ask for none"),
    "max_cpus": ("N", parse_integer, str, "for one job"),
    "max_nodes": ("N", parse_integer, str, "for one job"),
    "default_memory": ("SIZE", parse_size, format_size, "for jobs that ask for none"),
    "max_memory": ("SIZE", parse_size, format_size, "for one job; the default if there is none"),
    "default_time": ("TIME", parse_duration, format_duration, "for jobs that ask for none"),
    "max_time": (
        "TIME",
        parse_duration,
        format_duration,
        "for one job; the default if there is none",
    ),
    "retry_wait": ("TIME", parse_duration, format_duration, "the longest pause between two tries"),
    "retry_time": ("TIME", parse_duration, format_duration, "for how long to go on trying"),
}

_SWITCHES = {
    "pipe_only": "take jobs only from pipe queues",
    "check": "of a pipe queue: refuse a job that no destination would take and run",
    "stay_wait": "of a pipe queue: keep a job until its start time",
    "transparent": "of a pipe queue: pass a job on as it is submitted",
    "on_demand": "route a job only when it could start at once",
}

_LEASE_SECONDS = 3600
_PERIODS = ("any", "prime", "nonprime", "dedicated")


def _name_or_none(text: str) -> str:
    return printable(or_none(text))


def _list_or_all(text: str) -> list[str]:
    return [] if text.lower() == "all" else text.replace(",", " ").split()


def _nodes(text: str) -> list[str]:
    groups = [word for word in text.split(",") if word.startswith("@")]
    others = ",".join(word for word in text.split(",") if word not in groups)
    return groups + (parse_hosts(others) if others or not groups else [])


def _slots(text: str) -> dict[str, int | None]:
    entries = (word.rpartition("=") for word in text.split(","))
    return {
        nodes or "*": None if count.lower() == "none" else parse_integer(count)
        for nodes, _, count in entries
    }


def _routing(queue: Queue) -> list[str]:
    words = [f"pipe to {' '.join(queue.destinations) or 'nowhere'}"] * (queue.kind == "pipe")
    words += [f"network to {queue.host or 'any host'}"] * (queue.kind == "network")
    words += [f"to devices {','.join(queue.devices) or 'none'}"] * (queue.kind == "device")
    words += [field.replace("_", " ") for field in _SWITCHES if getattr(queue, field)]
    return words + [f"router {printable(queue.router)}"] * bool(queue.router)


def print_queues(context: Context, status: Status, counts: Sequence[Count]) -> None:
    rows = []
    for each in status.queues:
        limits = [
            f"{field.replace('_', ' ')} {show(value)}"
            for field, (_, _, show, _) in _LIMITS.items()
            if (value := getattr(each, field))
        ]
        for kind in ("nodes", "users", "groups", "excluded_users", "accounts"):
            if names := getattr(each, kind):
                limits.append(f"{kind.replace('_', ' ')} {','.join(names)}")
        limits += [f"slots on {nodes} {count}" for nodes, count in each.slots.items()]
        for kind in ("default", "max"):
            limits += [f"{kind} {n} {c}" for n, c in getattr(each, f"{kind}_resources").items()]
            for name, value in getattr(each, f"{kind}_limits").items():
                limits.append(f"{kind} {name} {ceilings.CEILINGS[name].unit.show(value)}")
        limits += ["slave"] * each.slave + [f"master of {each.slave_queue}"] * bool(
            each.slave_queue
        )
        for field in ("qos", "period", "preempt"):
            if (word := getattr(each, field)) != getattr(Queue(""), field):
                limits.append(f"{field} {word}")
        limits[:0] = _routing(each)
        if each.lease:
            limits.append(f"lease {format_duration(each.lease)}")
        rows.append(
            (
                each.name + (" (default)" if each.name == status.settings.default_queue else ""),
                ("enabled, " if each.enabled else "disabled, ")
                + ("started" if each.started else "stopped"),
                str(each.priority),
                *map(str, queue_load(each, counts)),
                ", ".join(limits) or "-",
            )
        )
    print_table(context, ("QUEUE", "STATE", "PRIORITY", "RUNNING", "PENDING", "LIMITS"), rows)


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("queue list", context, "List the queues.", "", "--json")
    parser.add_json()
    as_json = parser.parse(argv).json
    status, counts = (
        context.client.status(),
        context.client.counts(Filter(states=LIVE, errands=True)),
    )
    if as_json:
        print_json(context, [queue_json(each, status, counts) for each in status.queues])
    else:
        print_queues(context, status, counts)
    return 0


def _attributes(
    parser: Parser, argv: Sequence[str], context: Context
) -> tuple[str, dict[str, Any]]:
    add = partial(parser.add_argument, default=SUPPRESS)
    parser.add_argument("name", metavar="QUEUE")
    priority = checked(partial(parse_integer, least=-bounds.PRIORITY))
    add("--priority", type=priority, metavar="N", help="jobs of a higher queue start first")
    for field, (metavar, parse, _, about) in _LIMITS.items():
        add(
            f"--{field.replace('_', '-')}",
            type=checked(limit_of(parse)),
            metavar=metavar,
            help=about,
        )
    for kind, about in (("default", "for jobs that ask for none"), ("max", "for one job")):
        add(
            f"--{kind}-resource",
            dest=f"{kind}_resources",
            type=checked(parse_resources),
            action="extend",
            metavar="NAME=N",
            help=f"of a counted resource, {about}; 0 lifts it",
        )
        add(
            f"--{kind}-limit",
            dest=f"{kind}_ceilings",
            type=checked(ceilings.parse),
            action="extend",
            metavar="NAME=VALUE",
            help=f"one of 'qyard limits', {about}",
        )
    add("--slave", action=BooleanOptionalAction, help="it only runs parts of a master's jobs")
    about = "where all but the first part of its jobs run, or none"
    add("--slave-queue", type=_name_or_none, metavar="QUEUE", help=about)
    add("--qos", type=_name_or_none, help="whose limits hold for all its jobs, or none")
    add("--period", type=str.lower, choices=_PERIODS, help="when its jobs may start")
    about = "what becomes of its jobs when one of a higher queue needs their room"
    add("--preempt", type=str.lower, choices=("never", "suspend", "requeue"), help=about)
    about = "where its jobs run: a list such as n[1-4],big,@group, or all"
    add("--on", dest="nodes", type=checked(_nodes), metavar="NODES", help=about)
    add("--slots", type=checked(_slots), help="its CPUs on each node, such as 8,@big=32,n1=none")
    add("--accounts", type=_list_or_all, help="whose jobs it takes, such as a,b or '!c', or all")
    add("--excluded-users", type=checked(members), help="who may not submit to it, or none")
    for who in ("users", "groups"):
        add(f"--{who}", type=_list_or_all, help="who may submit to it: a list, or all")
    lease = "rerunnable jobs out of reach for so long are killed and requeued; default: 1h"
    add(
        "--lease",
        type=checked(limit_of(parse_duration)),
        nargs="?",
        const=_LEASE_SECONDS,
        metavar="TIME",
        help=lease,
    )
    about = "make it a network queue, which delivers to HOST, HOST@CLUSTER, @CLUSTER or any"
    add("--network", dest="host", nargs="?", const="any", metavar="HOST", help=about)
    about = "make it a pipe queue, which tries these in turn: QUEUE, QUEUE@CLUSTER or @CLUSTER"
    add("--pipe", dest="destinations", nargs="+", metavar="DESTINATION", help=about)
    for field, about in _SWITCHES.items():
        add(f"--{field.replace('_', '-')}", action=BooleanOptionalAction, help=about)
    about = "of a pipe queue: prints the destinations to try for a job; or none"
    add("--router", type=_name_or_none, metavar="COMMAND", help=about)
    about = "make it a device queue, which tries these in turn: a list, or none"
    add("--devices", type=_name_or_none, help=about)
    changes = vars(parser.parse(argv))
    if "devices" in changes:
        changes |= {"kind": "device", "devices": changes["devices"].replace(",", " ").split()}
    if "host" in changes:
        host = printable(changes["host"])
        changes |= {"kind": "network", "host": "" if host.lower() == "any" else host}
    if "destinations" in changes:
        changes["destinations"] = (
            printable(" ".join(changes["destinations"])).replace(",", " ").split()
        )
        changes["kind"] = "pipe"
    for field in changes.keys() & {"default_resources", "max_resources"}:
        changes[field] = {name: count or None for name, count in changes[field]}
        settings = context.client.status().settings
        for name, count in changes[field].items():
            if count and name not in (*settings.resource, *settings.server_dyn_res):
                parser.error(f"there is no such resource yet: qyard config set resource.{name} N")
    for kind in ("default", "max"):
        changes |= ceilings.queue_changes(kind, dict(changes.pop(f"{kind}_ceilings", ())))
    return changes.pop("name"), changes


def _create(argv: Sequence[str], context: Context) -> int:
    example = "short --priority 10 --max-time 30m --run-limit 4"
    parser = Parser(
        "queue create",
        context,
        "Create a queue, enabled and started.",
        example,
        "out --pipe short batch@north",
    )
    context.client.create_queue(*_attributes(parser, argv, context))
    return 0


def _set(argv: Sequence[str], context: Context) -> int:
    about = "Change a queue. 'none' lifts a limit. Jobs that it already has keep their sizes."
    parser = Parser(
        "queue set", context, about, "batch --default-time 1h", "short --run-limit none"
    )
    name, changes = _attributes(parser, argv, context)
    if not changes:
        parser.error("nothing to change: give an option, such as --max-time 1h")
    context.client.edit_queue(name, changes)
    return 0


def _for_each(verb: str, about: str, changes: dict[str, bool] | None) -> Verb:
    def command(argv: Sequence[str], context: Context) -> int:
        parser = Parser(f"queue {verb}", context, f"{about.capitalize()}.", "short")
        parser.add_argument("names", nargs="+", metavar="QUEUE")
        for name in parser.parse(argv).names:
            if changes:
                context.client.edit_queue(name, changes)
            else:
                context.client.remove_queue(name)
        return 0

    return command, about


_VERBS: dict[str, Verb] = {
    "list": (_list, "list the queues"),
    "create": (_create, "create a queue"),
    "set": (_set, "change a queue's priority, defaults and limits"),
    "enable": _for_each("enable", "take new jobs", {"enabled": True}),
    "disable": _for_each("disable", "refuse new jobs, and run those it has", {"enabled": False}),
    "start": _for_each("start", "run its jobs", {"started": True}),
    "stop": _for_each("stop", "start no more jobs, and go on taking them", {"started": False}),
    "delete": _for_each("delete", "delete an empty queue", None),
}


def queue(argv: Sequence[str], context: Context) -> int:
    return dispatch("queue", _VERBS, argv, context)
