"""`pbs_rsub`, `pbs_rstat` and `pbs_rdel`."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from qyard.command.context import Context
from qyard.command.reservations import warn_of_jobs
from qyard.dialects import posix
from qyard.dialects.environment import login
from qyard.dialects.options import Grammar, Option, Options, refused
from qyard.dialects.pbs import frame, render, values
from qyard.dialects.pbs.ids import Server
from qyard.dialects.pbs.resources import Request
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Reservation
from qyard.model.spec import Chunk, JobSpec
from qyard.model.text import counted, printable, quoted
from qyard.wire.requests import NodeStatus

GRAMMARS = {
    "pbs_rsub": Grammar(
        "pbs_rsub OPTION... [--hosts HOST...]",
        (
            Option("-R", "DATE", "its start, as [[[[CC]YY]MM]DD]hhmm[.SS]"),
            Option("-E", "DATE", "its end"),
            Option("-D", "TIME", "its length; give two of these three"),
            Option("-l", "RESOURCES", "as for qsub; each chunk takes a whole node"),
            Option("-U", "USER,...", "who may submit to it with qsub -q; by default its maker"),
            Option("-N", "NAME", "a name to show with it"),
            Option("-I", "SECONDS", "wait for the confirmation, which is always at once"),
            Option("--hosts", "", "keep the hosts that follow for maintenance"),
            *frame.COMMON,
            refused("-r", "RULE", "make each occurrence by itself"),
            refused("-G -H", "LIST", "only users can be named"),
            refused("-m -M", "MAIL", "no mail is sent about reservations"),
            refused("-W --job", "VALUE", "a job cannot be turned into a reservation"),
        ),
    ),
    "pbs_rstat": Grammar(
        "pbs_rstat [-B | -f | -S] [ID...]",
        (
            Option("-B", "", "only the ids"),
            Option("-f -F", "", "all attributes"),
            Option("-S", "", "a line for each, as by default"),
            *frame.COMMON,
        ),
    ),
    "pbs_rdel": Grammar("pbs_rdel ID...", frame.COMMON),
}

_LINE = "{:10} {:8} {:8.8} {:5} {:>17} / {} / {:17}"


def main(argv: Sequence[str], context: Context) -> int:
    body = {"pbs_rsub": _submit, "pbs_rstat": _show, "pbs_rdel": _delete}[context.command]
    return frame.run(GRAMMARS[context.command], body, argv, context)


def _submit(options: Options, context: Context) -> int:
    upkeep, server = "--hosts" in options, Server(context)
    if upkeep != bool(options.operands):
        raise frame.UsageError("hosts are named after --hosts, and nowhere else")
    request = Request(options.all("-l"))
    asked = JobSpec(name=b"", directory=b"", **request.fields())
    context.advise(request.warnings)
    start, end = _period(options, asked.time_limit, context)
    if upkeep and "-l" in options:
        raise frame.UsageError("--hosts takes whole hosts, so it cannot be used with -l")
    nodes, count = (tuple(map(printable, options.operands)), 0) if upkeep else _nodes(asked, server)
    users = [user.lstrip("+").partition("@")[0] for user in posix.split_list(options.text("-U"))]
    wanted = Reservation(
        "",
        start,
        end,
        nodes,
        tuple(map(printable, users)) or (login(context).user,),
        note=printable(options.text("-N")),
        maintenance=upkeep,
    )
    made = context.client.create_reservation(wanted, count)
    warn_of_jobs(context, made)
    context.print(f"{made.reservation.name}.{server.name} CONFIRMED")
    return 0


def _period(options: Options, walltime: int, context: Context) -> tuple[float, float]:
    moment = partial(posix.moment, now=time.time())
    start, end = options.parsed("-R", moment, 0.0), options.parsed("-E", moment, 0.0)
    duration = partial(values.duration, warn=lambda note: context.advise([note]))
    length = options.parsed("-D", duration, walltime)
    if [start, end, length].count(0) > 1 or (start and end and length not in (0, end - start)):
        raise frame.UsageError("give two of -R, -E and -D")
    return start or end - length, end or start + length


def _nodes(asked: JobSpec, server: Server) -> tuple[tuple[str, ...], int]:
    """Those to choose from, and how many: a whole one for each chunk."""
    if asked.resources:
        raise QyardError(f"{quoted(min(asked.resources))} cannot be reserved: only nodes can")
    chunks = asked.layout.chunks if asked.layout else (Chunk(cpus=asked.cpus),)
    named = {chunk.node for chunk in chunks} if asked.layout else set(asked.nodes)
    if "" in named and len(named) > 1:
        raise QyardError("name the host of every chunk, or of none")

    def holds(node: NodeStatus, chunk: Chunk) -> bool:
        features = (*chunk.features, *asked.features)
        return (
            node.cpus >= chunk.cpus
            and node.memory >= chunk.memory + asked.memory
            and len(node.gpus) >= chunk.gpus + asked.gpus
            and all(set(choices) & set(node.settings.features) for choices in features)
        )

    fitting = [
        node.name
        for node in server.status.nodes
        if (node.name in named or not any(named))
        and all(holds(node, chunk) for chunk in chunks if chunk.node in ("", node.name))
    ]
    count = len(named) if any(named) else sum(chunk.count for chunk in chunks)
    if len(fitting) < count:
        message = (
            f"it needs {counted(count, 'whole node')} of that kind, and there are {len(fitting)}"
        )
        raise QyardError(message, Cause.TOO_MANY_CPUS)
    return tuple(fitting), count


def _named(text: str, server: Server) -> Reservation:
    for each in server.status.reservations:
        rest = text.removeprefix(each.name)
        if not rest or (rest != text and rest[0] in ".@" and server.answers_to(rest[1:])):
            return each
    raise QyardError(f"there is no reservation {quoted(text)}", Cause.UNKNOWN_RESERVATION)


def _show(options: Options, context: Context) -> int:
    server = Server(context)
    found = [_named(text, server) for text in options.operands] or server.status.reservations
    if "-B" in options:
        context.print(*(f"Resv ID: {each.name}.{server.name}" for each in found))
    elif "-f" in options:
        named = ((f"{each.name}.{server.name}", _attributes(each, server)) for each in found)
        context.print(*render.full("Resv ID: ", named, indent=0))
    elif found:
        context.print(*_table(found, server))
    return 0


def _table(found: list[Reservation], server: Server) -> Iterator[str]:
    now = time.time()
    yield _LINE.format("Resv ID", "Queue", "User", "State", "Start", "Duration", "End")
    yield "-" * 69
    for each in found:
        owner, state = ",".join(each.users) or each.by, "RN" if each.start <= now else "CO"
        period = _near(each.start, now), round(each.end - each.start), _near(each.end, now)
        yield _LINE.format(f"{each.name}.{server.name}", each.name, owner, state, *period)


def _near(moment: float, now: float) -> str:
    then = time.localtime(moment)
    day = "Today" if then[:3] == time.localtime(now)[:3] else "%b %d %Y"
    return time.strftime(f"{day} %H:%M", then)


def _attributes(each: Reservation, server: Server) -> render.Attributes:
    members = [node for node in server.status.nodes if not each.nodes or node.name in each.nodes]
    return {
        "Reserve_Name": each.note or "NULL",
        "Reserve_Owner": each.by,
        "reserve_state": "RESV_RUNNING" if each.start <= time.time() else "RESV_CONFIRMED",
        "reserve_start": float(each.start),
        "reserve_end": float(each.end),
        "reserve_duration": round(each.end - each.start),
        "queue": each.name,
        "Resource_List": {"ncpus": sum(node.cpus for node in members), "nodect": len(members)},
        "resv_nodes": "+".join(f"({node.name}:ncpus={node.cpus})" for node in members),
        "Authorized_Users": ",".join(each.users) or None,
        "server": server.name,
    }


def _delete(options: Options, context: Context) -> int:
    if not options.operands:
        raise frame.UsageError("no reservation is named")
    server, status = Server(context), 0
    for text in options.operands:
        try:
            context.client.remove_reservation(_named(text, server).name, cancel=True)
        except QyardError as error:
            status = frame.complain(context, error.cause, str(error))
    return status
