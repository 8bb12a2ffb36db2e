"""`qrsub`, `qrstat` and `qrdel`. Advance reservation 7 is qyard's R7."""

import re
import time
from collections.abc import Iterator, Sequence

from qyard.command.context import Context
from qyard.command.reservations import warn_of_jobs
from qyard.dialects.environment import login
from qyard.dialects.options import Option, Options, refused
from qyard.dialects.sge import frontend
from qyard.dialects.sge.frontend import Rejection, grammar, items, listed, matches, matches_any
from qyard.dialects.sge.site import Site
from qyard.dialects.sge.values import (
    format_time,
    parse_date,
    parse_slots,
    parse_time,
    reservation_name,
)
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Reservation
from qyard.model.text import printable, quoted

GRAMMARS = {
    "qrsub": grammar(
        "qrsub OPTION...",
        Option("-a", "DATE", "its start, as [[CC]YY]MMDDhhmm[.SS]; by default now"),
        Option("-e", "DATE", "its end"),
        Option("-d", "TIME", "its length"),
        Option("-pe", "NAME SLOTS", "as many whole hosts as hold these slots; by default one"),
        Option("-q", "QUEUE[@HOST],...", "choose among these hosts"),
        Option("-u", "USER,...", "who may submit to it with qsub -ar; by default its maker"),
        Option("-N", "NAME", "a name to show with it"),
        Option("-terse", "", "print only the id"),
        refused("-l -masterq", "VALUE", "a reservation takes whole hosts; choose them with -q"),
        refused("-m -M", "MAIL", "no mail is sent about reservations"),
        refused("-A", "ACCOUNT", "only jobs are charged"),
    ),
    "qrstat": grammar(
        "qrstat [OPTION...]",
        Option("-ar", "ID,...", "all about these"),
        Option("-u", "USER,...", "only those of these users"),
        refused("-xml", "", "qyard reserve has --json"),
    ),
    "qrdel": grammar("qrdel ID..."),
}

_LINE = "{:>7} {:10.10} {:12.12} {:5} {:20} {:20} {}"


def main(argv: Sequence[str], context: Context) -> int:
    body = {"qrsub": _submit, "qrstat": _show, "qrdel": _delete}[context.command]
    return frontend.run(GRAMMARS[context.command], body, argv, context)


def _id(reservation: Reservation) -> str:
    return re.sub(r"^R(?=[0-9]+$)", "", reservation.name)


def _submit(options: Options, context: Context) -> int:
    frontend.no_operands(options)
    start, end = options.parsed("-a", parse_date, 0.0), options.parsed("-e", parse_date, 0.0)
    length = options.parsed("-d", parse_time, 0)
    if not (end or length) or (start and end and length not in (0, end - start)):
        raise QyardError("say when it ends, with either -e or -d")
    start = start or (end - length if end and length else time.time())
    site, patterns = Site(context.client), listed(options, "-q") or ["*"]
    hosts = {node.name: node.cpus for each in patterns for _, node in site.instances(each)}
    if not hosts:
        raise Rejection("-q matches no host", "advance_reservation: no suitable queues")
    parallel = options.last("-pe")
    if parallel and not any(matches(name, parallel.values[0]) for name in site.environments()):
        raise parallel.error(f"there is no parallel environment {quoted(parallel.values[0])}")
    slots = parse_slots(parallel.values[1])[0] if parallel else 1
    count = min(-(-slots // min(hosts.values())), len(hosts)) or 1
    if slots > sum(hosts.values()):
        raise Rejection("the hosts have too few slots", "advance_reservation: no suitable queues")
    users = tuple(map(printable, listed(options, "-u"))) or (login(context).user,)
    note = printable(options.text("-N"))
    wanted = Reservation("", start, end or start + length, tuple(hosts), users, note=note)
    made = context.client.create_reservation(wanted, count)
    warn_of_jobs(context, made)
    number = _id(made.reservation)
    granted = f"Your advance reservation {number} has been granted"
    context.print(number if "-terse" in options else granted)
    return 0


def _fields(each: Reservation) -> dict[str, str]:
    def date(moment: float) -> str:
        return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(moment))

    return {
        "id": _id(each),
        "name": each.note,
        "owner": each.by,
        "state": "r" if each.start <= time.time() else "w",
        "start_time": date(each.start),
        "end_time": date(each.end),
        "duration": format_time(round(each.end - each.start)),
    }


def _details(each: Reservation, site: Site) -> Iterator[str]:
    queue = site.status.settings.default_queue
    members = (node for node in site.status.nodes if not each.nodes or node.name in each.nodes)
    slots = ",".join(f"{queue}@{node.name}={node.cpus}" for node in members)
    fields = _fields(each) | {"granted_slots_list": slots, "acl_list": ",".join(each.users)}
    yield "-" * 80
    yield from (f"{name:30} {value}" for name, value in fields.items())


def _show(options: Options, context: Context) -> int:
    frontend.no_operands(options)
    site = Site(context.client)
    known = {each.name: each for each in site.status.reservations}
    ids, users = listed(options, "-ar"), listed(options, "-u") or ["*"]
    if missing := [word for word in ids if reservation_name(word) not in known]:
        context.print("Following advance reservations do not exist:", printable(", ".join(missing)))
        return 1
    for word in ids:
        context.print(*_details(known[reservation_name(word)], site))
    found = [r for r in known.values() if any(matches_any(u, users) for u in (r.by, *r.users))]
    if found and not ids:
        titles = "ar-id  ", "name", "owner", "state", "start at", "end at", "duration"
        context.print(_LINE.format(*titles), "-" * 90)
        context.print(*(_LINE.format(*_fields(each).values()) for each in found))
    return 0


def _delete(options: Options, context: Context) -> int:
    if not options.operands:
        raise QyardError("no advance reservation is named")
    status = 0
    for word in map(printable, items(" ".join(options.operands))):
        try:
            context.client.remove_reservation(reservation_name(word), cancel=True)
            context.print(f"{login(context).user} has deleted advance_reservation {word}")
        except QyardError as error:
            if error.cause is not Cause.UNKNOWN_RESERVATION:
                raise
            context.print(f'denied: advance_reservation "{word}" does not exist')
            status = 1
    return status
