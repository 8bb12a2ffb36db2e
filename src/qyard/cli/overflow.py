"""`qyard overflow`."""

import os
from argparse import SUPPRESS
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.model.destinations import queue_towards
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.setting_values import period
from qyard.model.site import Queue, Slurm
from qyard.model.task import LIVE, State
from qyard.model.text import printable, quoted, unknown
from qyard.model.units import or_none
from qyard.node.slurm.shell import OutOfReach, Shell, real_commands
from qyard.wire.accounts import Reconfigure
from qyard.wire.requests import Assign, Status

_QUEUE = "overflow"


def _leads_to(destination: str, name: str) -> bool:
    return destination.endswith(f"@{name}")


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("overflow list", context, "List the Slurm clusters that jobs can go to.", "")
    parser.add_json()
    as_json, status = parser.parse(argv).json, context.client.status()
    counts: Counter[tuple[str, bool]] = Counter()
    for task in context.client.tasks(Filter(states=LIVE)) if status.slurms else ():
        if task.away:
            counts[task.away.peer, task.state is State.PENDING] += task.count
    found: list[dict[str, Any]] = [
        asdict(slurm)
        | {"running": counts[slurm.name, False], "pending": counts[slurm.name, True]}
        | {"queues": [queue.name for queue in _queues_to(status, slurm.name)]}
        for slurm in status.slurms
    ]
    if as_json:
        print_json(context, found)
        return 0
    rows = (
        (
            each["name"],
            printable(f"ssh {each['ssh']}" if each["ssh"] else each["commands"] or "local"),
            *(str(each[state]) for state in ("running", "pending")),
            ",".join(each["queues"]) or "-",
        )
        for each in found
    )
    print_table(context, ("SLURM", "THROUGH", "RUNNING", "PENDING", "QUEUES"), rows)
    return 0


def _queues_to(status: Status, name: str) -> list[Queue]:
    return [q for q in status.queues if any(_leads_to(each, name) for each in q.destinations)]


def _slurm(status: Status, name: str) -> Slurm:
    known = {each.name: each for each in status.slurms}
    if name not in known:
        raise unknown("Slurm", name, known)
    return known[name]


def _mapping(text: str) -> tuple[str, str]:
    here, equals, there = text.partition("=")
    if not equals:
        raise QyardError(f"{quoted(text)} is not HERE=THERE, or HERE= to drop it")
    return here, there


def _fields(parser: Parser, argv: Sequence[str]) -> dict[str, Any]:
    add = partial(parser.add_argument, default=SUPPRESS, type=or_none)
    parser.add_argument("name", metavar="NAME", help="what it is called here")
    add("--ssh", metavar="[USER@]HOST", help="its login host; default: its commands are local")
    add("--ssh-options", metavar="TEXT", help="such as --ssh-options='-p 2222 -J gate'")
    add("--commands", metavar="DIRECTORY", help="where sbatch is, if a login shell cannot tell")
    add("--account", help="the account there for every job")
    add("--options", metavar="TEXT", help="more for sbatch, such as --options='--qos=low'")
    add(
        "--directory",
        dest="directories",
        type=checked(_mapping),
        action="append",
        metavar="HERE=THERE",
        help="what a directory is called there; over ssh, your home leads to your home",
    )
    add("--host", help="the host of this cluster that talks to it; default: the server's")
    about = "the longest pause between two looks at the jobs; default: 1m"
    add("--poll-time", type=checked(period), metavar="TIME", help=about)
    return vars(parser.parse(argv))


def _edited(slurm: Slurm, fields: dict[str, Any]) -> Slurm:
    paths = slurm.directories | dict(fields.pop("directories", ()))
    return replace(slurm, **fields, directories={a: b for a, b in paths.items() if b})


def _partitions(slurm: Slurm, context: Context) -> list[str]:
    variables = {os.fsencode(a): os.fsencode(b) for a, b in context.environment.items()}
    with Shell(slurm, variables) as shell:
        reply = shell.call("sinfo", "--noheader", "--format=%R")
    if reply.status:
        raise OutOfReach(reply.complaint)
    return list(dict.fromkeys(map(printable, reply.output.split())))


def _add(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "overflow add",
        context,
        "Let jobs go to an existing Slurm cluster: with --queue @NAME or PARTITION@NAME always,\n"
        f"and with --queue {_QUEUE} when they cannot start here at once.",
        "big --ssh me@login.example.org",
        "big --ssh login --partition gpu --account lab42 --default",
    )
    parser.add_argument("--partition", default="", help="for overflow; default: Slurm's own")
    parser.add_argument("--default", action="store_true", help=f"make {_QUEUE} the default queue")
    parser.add_argument("--no-check", action="store_true", help="do not try to reach it now")
    fields = _fields(parser, argv)
    partition, is_default, unchecked = map(fields.pop, ("partition", "default", "no_check"))
    slurm = _edited(Slurm(fields.pop("name")), fields)
    if not (slurm.ssh or slurm.commands or slurm.host):
        slurm = replace(slurm, commands=real_commands(context.environment.get("PATH", "")))
    context.client.start()
    status, name = context.client.status(), slurm.name
    if any(each.name == name for each in status.slurms):
        raise QyardError(f"{name} exists already; 'qyard overflow set' changes it")
    queues, destination = {each.name: each for each in status.queues}, f"{partition}@{name}"
    local = (status.settings.default_queue,)
    pipe = queues.get(_QUEUE) or Queue(_QUEUE, "pipe", destinations=local, on_demand=True)
    pipe = replace(pipe, destinations=(*pipe.destinations, destination))
    direct = Queue(queue_towards(name), "pipe", destinations=(destination,))
    settings = [Assign("default_queue", _QUEUE)] * is_default
    request = Reconfigure(queues=[direct, pipe], assignments=settings, slurms=[slurm])
    context.client.accounts.reconfigure(replace(request, dry_run=True))
    if not (unchecked or slurm.host):
        try:
            partitions = _partitions(slurm, context)
        except OutOfReach as error:
            raise QyardError(f"cannot reach {name}: {error} (--no-check adds it anyway)") from None
        if partition and partition not in partitions:
            raise unknown("partition", partition, partitions)
        context.warn(f"{name} answers, and has the partitions {', '.join(partitions)}.")
    context.client.accounts.reconfigure(request)
    choice = "" if is_default else f" --queue {_QUEUE}"
    context.warn(f"To run here if there is room, else there: qyard submit{choice} ...")
    context.warn(f"To run there:                             qyard submit --queue @{name} ...")
    return 0


def _set(argv: Sequence[str], context: Context) -> int:
    parser = Parser("overflow set", context, "Change how a Slurm is used.", "big --account lab7")
    fields = _fields(parser, argv)
    slurm = _slurm(context.client.status(), fields.pop("name"))
    if not fields:
        parser.error("nothing to change: give an option, such as --account lab7")
    context.client.accounts.reconfigure(Reconfigure(slurms=[_edited(slurm, fields)]))
    return 0


def _named(verb: str, about: str, argv: Sequence[str], context: Context) -> tuple[Status, Slurm]:
    parser = Parser(f"overflow {verb}", context, about, "big")
    parser.add_argument("name", metavar="NAME")
    name, status = parser.parse(argv).name, context.client.status()
    return status, _slurm(status, name)


def _check(argv: Sequence[str], context: Context) -> int:
    about = "Reach a Slurm from this host as your jobs would, and print its partitions."
    context.print(*_partitions(_named("check", about, argv, context)[1], context))
    return 0


def _give_up(argv: Sequence[str], context: Context) -> int:
    about = "End as lost the jobs in a Slurm that is out of reach. They may still run there."
    context.client.give_up_jobs(_named("give-up", about, argv, context)[1].name)
    return 0


def _remove(argv: Sequence[str], context: Context) -> int:
    about = "Forget a Slurm that has no jobs from here, and the queues that were made for it."
    status, slurm = _named("remove", about, argv, context)
    request = Reconfigure(removed_slurms=[slurm.name])
    for queue in _queues_to(status, slurm.name):
        left = tuple(each for each in queue.destinations if not _leads_to(each, slurm.name))
        is_idle = queue.name == _QUEUE and len(left) == 1 and "@" not in left[0]
        if is_idle or queue.name == queue_towards(slurm.name):
            request.removed_queues.append(queue.name)
            if is_idle and status.settings.default_queue == _QUEUE:
                request.assignments.append(Assign("default_queue", left[0]))
        else:
            request.queues.append(replace(queue, destinations=left))
    context.client.accounts.reconfigure(request)
    return 0


_VERBS: dict[str, Verb] = {
    "list": (_list, "list the Slurm clusters that jobs can go to"),
    "add": (_add, "add one, with queues that lead to it"),
    "set": (_set, "change how it is reached and used"),
    "check": (_check, "try to reach it"),
    "give-up": (_give_up, "end its jobs as lost while it is out of reach"),
    "remove": (_remove, "forget it"),
}


def overflow(argv: Sequence[str], context: Context) -> int:
    return dispatch("overflow", _VERBS, argv, context, answering=("check",))
