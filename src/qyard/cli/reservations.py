"""`qyard reserve`."""

import time
from argparse import SUPPRESS
from collections.abc import Sequence
from functools import partial
from typing import Any

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.client.cluster_json import reservation_json
from qyard.client.job_words import parse_hosts
from qyard.command.context import Context
from qyard.command.reservations import warn_of_jobs
from qyard.formats import hostlist
from qyard.model.errors import QyardError
from qyard.model.setting_values import parse_names, period
from qyard.model.site import Reservation
from qyard.model.text import printable
from qyard.model.units import format_duration, format_moment, parse_integer, parse_moment


def _audience(reservation: Reservation) -> str:
    names = [*reservation.users, *(f"account {name}" for name in reservation.accounts)]
    return printable(", ".join(["maintenance"] * reservation.is_maintenance + names))


def print_reservations(context: Context, found: Sequence[Reservation]) -> None:
    rows = (
        (
            each.name,
            "active" if each.start <= time.time() else "ahead",
            format_moment(each.start),
            format_moment(each.end),
            format_duration(round(each.end - each.start)),
            hostlist.compress(each.nodes) or "all",
            _audience(each),
            each.note,
        )
        for each in found
    )
    titles = "RESERVATION", "STATE", "START", "END", "LENGTH", "NODES", "FOR", "NOTE"
    print_table(context, titles, rows)


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("reserve list", context, "List the reservations.", "", "--json")
    parser.add_json()
    as_json = parser.parse(argv).json
    found = context.client.status().reservations
    if as_json:
        print_json(context, list(map(reservation_json, found)))
    else:
        print_reservations(context, found)
    return 0


def _names(text: str) -> tuple[str, ...]:
    if not (names := parse_names(text)):
        raise QyardError("the list is empty; for nobody, write none")
    return () if text.lower() == "none" else names


def _nodes(text: str) -> list[str]:
    """An unset variable in a script must not close the whole cluster."""
    if not (nodes := parse_hosts(text)) and text.lower() != "all":
        raise QyardError("the list is empty; for every node, write all")
    return nodes


def _fields(parser: Parser, argv: Sequence[str]) -> dict[str, Any]:
    add = partial(parser.add_argument, default=SUPPRESS)
    moment = checked(partial(parse_moment, now=time.time()))
    parser.add_argument("name", type=printable, metavar="NAME")
    add("--start", type=moment, metavar="WHEN", help="such as now, +2h or 2030-01-31T08:00")
    ending = partial(parser.add_mutually_exclusive_group().add_argument, default=SUPPRESS)
    ending(
        "--end", metavar="WHEN", help="when it and its jobs end; 12:00 or +2h count from --start"
    )
    about = "how long it lasts, such as 4h"
    ending("-t", "--time", dest="length", type=checked(period), metavar="TIME", help=about)
    count = checked(partial(parse_integer, least=1))
    add("-N", "--nodes", dest="count", type=count, metavar="N", help="have so many nodes chosen")
    about = "these nodes, or with --nodes those to choose from; default: all"
    add("--on", dest="nodes", type=checked(_nodes), metavar="NODES", help=about)
    for who in ("users", "accounts"):
        add(f"--{who}", type=checked(_names), help="whose jobs may run in it: a list, or none")
    add("--note", type=printable, metavar="TEXT", help="shown with it")
    fields = vars(parser.parse(argv))
    if "end" in fields:
        fields["end"] = parse_moment(fields["end"], fields.get("start", time.time()))
    return fields


def _create(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "reserve create",
        context,
        "Keep whole nodes for the jobs that have --reservation NAME, from now or from --start.\n"
        "With no users or accounts it is a maintenance window, in which nothing runs.",
        "course --start 2030-01-31T08:00 --time 4h --nodes 2 --users ada,bea",
        "upgrade --start 22:00 --time 2h --note 'new kernel'",
    )
    fields = _fields(parser, argv)
    fields.setdefault("start", time.time())
    if "length" in fields:
        fields["end"] = fields["start"] + fields.pop("length")
    if "end" not in fields:
        parser.error("say when it ends, with --time or --end")
    count = fields.pop("count", 0)
    warn_of_jobs(context, context.client.create_reservation(Reservation(**fields), count))
    return 0


def _set(argv: Sequence[str], context: Context) -> int:
    about = "Change a reservation. With a new start alone, it keeps its length."
    parser = Parser("reserve set", context, about, "course --time 6h", "upgrade --start +1d")
    changes = _fields(parser, argv)
    name, count = changes.pop("name"), changes.pop("count", 0)
    if not (changes or count):
        parser.error("nothing to change: give an option, such as --time 6h")
    warn_of_jobs(context, context.client.edit_reservation(name, changes, count))
    return 0


def _delete(argv: Sequence[str], context: Context) -> int:
    parser = Parser("reserve delete", context, "Delete reservations.", "course", "--cancel course")
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--cancel", action="store_true", help="and cancel the jobs that name them")
    options = parser.parse(argv)
    for name in options.names:
        context.client.remove_reservation(printable(name), cancel=options.cancel)
    return 0


_VERBS: dict[str, Verb] = {
    "list": (_list, "list the reservations"),
    "create": (_create, "make a reservation or a maintenance window"),
    "set": (_set, "change its time, nodes or users"),
    "delete": (_delete, "delete it"),
}


def reserve(argv: Sequence[str], context: Context) -> int:
    return dispatch("reserve", _VERBS, argv, context)
