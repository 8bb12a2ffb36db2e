"""The two ends of a transfer, in either direction. Everything here runs as the job's owner."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from qyard.local import site, sockets
from qyard.local.home import Home
from qyard.model.delivery import Item, Receipt
from qyard.model.errors import Cause, QyardError
from qyard.model.settings import Settings
from qyard.model.spec import Ticket
from qyard.model.text import printable
from qyard.node.packing import pieces
from qyard.node.unpacking import Unpacking
from qyard.stream import network
from qyard.stream.meeting import Line
from qyard.wire.parcels import Done, End, Piece, Shortcut, Start, Taken

_DIRECT_SECONDS = 3


def broken(error: OSError) -> QyardError:
    reason = printable(str(error.strerror or error))
    return QyardError(f"the connection broke: {reason}", Cause.UNREACHABLE)


def copy(source: Item, target: Item, spool: bytes, *, repeat: bool) -> tuple[Receipt, Unpacking]:
    """Within one host."""
    unpacking = Unpacking(target, spool, repeat=repeat)
    with suppress(OSError):
        if os.path.samefile(source.path, target.path):
            return Receipt(source.position), unpacking
    inside = os.path.join(os.path.realpath(source.path), b"")
    if source.kind != "report" and os.path.realpath(target.path).startswith(inside):
        return Receipt(source.position, "it would be copied into itself", True), unpacking
    return unpacking.take(pieces(source)), unpacking


def send(line: Line, item: Item) -> Receipt:
    line.send(Start(item.position))
    for piece in pieces(item):
        line.send(piece)
    receipt = line.expect(Receipt)
    return Receipt(item.position, printable(receipt.problem[:500]), receipt.lasting)


def receive(line: Line, items: Sequence[Item], spool: bytes, *, repeat: bool) -> list[Receipt]:
    """Those that the sender has."""
    unpackings = {item.position: Unpacking(item, spool, repeat=repeat) for item in items}
    receipts = []
    while isinstance(next_up := line.receive(), Start) and next_up.position in unpackings:
        arriving = _arriving(line)
        receipts.append(unpackings[next_up.position].take(arriving))
        for _ in arriving:
            pass
        line.send(receipts[-1])
    if not isinstance(next_up, Done):
        raise ConnectionResetError(0, "the other end spoke out of turn")
    for receipt in receipts:
        if not receipt.problem:
            unpackings[receipt.position].forget()
    line.send(Done())
    return receipts


def _arriving(line: Line) -> Iterator[Piece]:
    try:
        while isinstance(piece := line.receive(), Piece):
            yield piece
            if isinstance(piece, End):
                return
        raise ConnectionResetError(0, "the other end spoke out of turn")
    except OSError as error:
        raise broken(error) from None  # Not to be taken for a failure of the disk.


def finish(line: Line) -> None:
    with suppress(OSError):
        line.send(Done())
        line.expect(Done)


def ask_shortcut(line: Line, wanted: bool) -> Line:
    """On the node: leave the relay if the other end can be reached without it."""
    line.send(Shortcut() if wanted else Taken(False))
    if not wanted or not (ticket := line.expect(Shortcut).ticket):
        return line
    try:
        address = os.fsdecode(ticket.address), ticket.port
        connection = socket.create_connection(address, _DIRECT_SECONDS)
    except OSError:
        line.send(Taken(False))
        return line
    line.send(Taken(True))
    return Line(connection, ticket, server=False)


def offer_shortcut(line: Line, home: bytes, settings: Settings) -> Line:
    if not isinstance(line.receive(), Shortcut):
        return line
    try:
        own = Home(os.fsdecode(home))
        listener, ticket = network.listen(own, site.load(own), settings)
    except (OSError, QyardError):
        line.send(Shortcut())
        return line
    with sockets.full(listener) as listening:
        line.send(Shortcut(replace(ticket, relay=None)))
        if not line.expect(Taken).taken:
            return line
        listening.settimeout(_DIRECT_SECONDS)
        return Line(listening.accept()[0], ticket, server=True)


def the_ticket(tickets: Sequence[Ticket]) -> Ticket:
    if not tickets or not tickets[0].relay:
        raise QyardError("there is no relay at which to meet the other host")
    return tickets[0]
