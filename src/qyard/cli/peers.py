"""`qyard peer`."""

import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.queues import print_queues
from qyard.cli.views import print_json, print_table
from qyard.client.cluster_json import queue_json
from qyard.command.context import Context
from qyard.model.destinations import queue_towards
from qyard.model.errors import QyardError
from qyard.model.setting_values import one_of, period
from qyard.model.site import Peer
from qyard.model.text import printable, quoted
from qyard.model.units import format_moment, parse_flag
from qyard.wire.peers import PeerStatus

_RIGHTS = ("submit", "pull", "operate")


def _rights(text: str) -> dict[str, bool]:
    given = {one_of((*_RIGHTS, "none"), word) for word in text.replace(",", " ").split() or [text]}
    return {f"may_{right}": right in given for right in _RIGHTS}


def _add_rights(parser: Parser, default: str | None) -> None:
    about = "submit: it may send jobs here; pull: it may take waiting jobs from here; "
    about += "operate: its operators count as such for the jobs that it sent; or none"
    about += f" (default: {default})" * bool(default)
    parser.add_argument("--allow", type=checked(_rights), metavar="RIGHTS", help=about)
    about = "whether its users who are not mapped are those of the same name here (default: yes)"
    parser.add_argument("--same-names", type=checked(parse_flag), metavar="yes|no", help=about)


def _changes(options: Namespace) -> dict[str, Any]:
    named = {} if options.same_names is None else {"same_names": options.same_names}
    return {**(options.allow or {}), **named}


def _state(status: PeerStatus) -> str:
    if status.linked:
        return "connected"
    if until := status.peer.invited_until:
        return "invited" if until > time.time() else "expired"
    return "unreachable"


def _allowed(peer: Peer) -> list[str]:
    return [right for right in _RIGHTS if getattr(peer, f"may_{right}")]


def _to_json(status: PeerStatus) -> dict[str, Any]:
    return {
        "name": status.peer.name,
        "state": _state(status),
        "address": status.address or None,
        "problem": status.problem or None,
        "allow": _allowed(status.peer),
        "same_names": status.peer.same_names,
        "users": status.peer.users,
        "jobs_there": status.sent,
        "jobs_here": status.guests,
    }


def _cells(status: PeerStatus) -> list[str]:
    peer = status.peer
    users = [f"{theirs}={ours}" for theirs, ours in peer.users.items()]
    return [
        peer.name,
        _state(status),
        printable(status.address) or "dials in",
        ",".join(_allowed(peer)) or "none",
        str(status.sent),
        str(status.guests),
        ", ".join(["same names"] * peer.same_names + users) or "nobody",
    ]


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("peer list", context, "List the clusters that this one trusts.", "", "--json")
    parser.add_json()
    as_json, found = parser.parse(argv).json, context.client.peers.list()
    if as_json:
        print_json(context, list(map(_to_json, found)))
        return 0
    titles = "PEER", "STATE", "ADDRESS", "MAY", "OURS THERE", "THEIRS HERE", "USERS"
    print_table(context, titles, map(_cells, found))
    for each in found:
        if each.problem:
            context.print(f"{each.peer.name}: {printable(each.problem)}")
    return 0


def _queues(argv: Sequence[str], context: Context) -> int:
    about = "List the queues of a peer that takes jobs from here, with their state and limits."
    parser = Parser("peer queues", context, about, "north", "north --json")
    parser.add_argument("name", metavar="CLUSTER")
    parser.add_json()
    options = parser.parse(argv)
    there, own = context.client.peers.survey(printable(options.name)), context.client.status()
    settings = replace(own.settings, default_queue=there.default_queue)
    status = replace(own, queues=there.queues, settings=settings)
    if options.json:
        print_json(context, [queue_json(each, status, there.counts) for each in there.queues])
    else:
        print_queues(context, status, there.counts)
    return 0


def _invite(argv: Sequence[str], context: Context) -> int:
    about = "Print an invitation for the cluster of that name. It works once: pass it on privately."
    parser = Parser("peer invite", context, about, "laptop", "north --allow submit,pull")
    parser.add_argument("name", metavar="CLUSTER", help="its cluster_name")
    _add_rights(parser, "submit")
    parser.add_argument(
        "--lifetime", type=checked(period), default=86400, metavar="TIME", help="default: 1d"
    )
    options, peers = parser.parse(argv), context.client.peers
    if all(each.peer.name != options.name for each in peers.list()):
        options.allow = options.allow or _rights("submit")
    token = peers.invite(printable(options.name), options.lifetime, _changes(options))
    context.print(token.token)
    until = format_moment(token.expires)
    if context.stderr.isatty():
        context.warn(
            f"Until {until}, a manager of {options.name} can give it to: qyard peer accept"
        )
    return 0


def _accept(argv: Sequence[str], context: Context) -> int:
    about = "Accept another cluster's invitation. This server then keeps a connection to it."
    parser = Parser("peer accept", context, about, "qyp1-...", "qyp1-... --allow submit")
    parser.add_argument("invitation", metavar="INVITATION")
    _add_rights(parser, "none")
    options = parser.parse(argv)
    context.client.start()
    status = context.client.peers.accept(
        printable("".join(options.invitation.split())), _changes(options)
    )
    name = status.peer.name
    context.print(
        f"{name} is {_state(status)}. To send it a job: qyard submit -q {queue_towards(name)} ..."
    )
    return 0


def _set(argv: Sequence[str], context: Context) -> int:
    examples = "north --allow submit,pull", "north --same-names no"
    parser = Parser("peer set", context, "Change what a peer may do here.", *examples)
    parser.add_argument("name", metavar="CLUSTER")
    _add_rights(parser, None)
    options = parser.parse(argv)
    if not (changes := _changes(options)):
        parser.error("nothing to change: give an option, such as --allow submit")
    context.client.peers.edit(printable(options.name), changes)
    return 0


def _pair(text: str) -> tuple[str, str]:
    theirs, equals, ours = printable(text).partition("=")
    if not equals:
        raise QyardError(f"{quoted(text)} is not written THEIRS=OURS")
    return theirs, ours


def _map(argv: Sequence[str], context: Context) -> int:
    about = "Say as whom the jobs of a peer's users run here. THEIRS= bars a user."
    parser = Parser("peer map", context, about, "north ana=asmith bo=guest", "north eve=")
    parser.add_argument("name", metavar="CLUSTER")
    parser.add_argument("pairs", nargs="+", type=checked(_pair), metavar="THEIRS=OURS")
    options = parser.parse(argv)
    context.client.peers.edit(printable(options.name), {"users": dict(options.pairs)})
    return 0


def _unmap(argv: Sequence[str], context: Context) -> int:
    parser = Parser("peer unmap", context, "Take users of a peer out of its map.", "north ana bo")
    parser.add_argument("name", metavar="CLUSTER")
    parser.add_argument("users", nargs="+", type=printable, metavar="THEIRS")
    options = parser.parse(argv)
    context.client.peers.edit(printable(options.name), {"users": dict.fromkeys(options.users)})
    return 0


def _remove(argv: Sequence[str], context: Context) -> int:
    parser = Parser("peer remove", context, "End the trust in a cluster.", "north")
    parser.add_argument("name", metavar="CLUSTER")
    about = "even with live jobs: ours there count as lost, and theirs here run on"
    parser.add_argument("--force", action="store_true", help=about)
    options = parser.parse(argv)
    context.client.peers.remove(printable(options.name), force=options.force)
    return 0


_VERBS: dict[str, Verb] = {
    "list": (_list, "list the peers"),
    "queues": (_queues, "list a peer's queues"),
    "invite": (_invite, "make an invitation for another cluster"),
    "accept": (_accept, "accept another cluster's invitation"),
    "set": (_set, "change what a peer may do here"),
    "map": (_map, "say who its users are here"),
    "unmap": (_unmap, "take users out of its map"),
    "remove": (_remove, "end the trust in it"),
}


def peer(argv: Sequence[str], context: Context) -> int:
    return dispatch("peer", _VERBS, argv, context, answering=("queues", "invite", "accept"))
