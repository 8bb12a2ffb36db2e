"""How the two ends of a delivery find each other: both dial a relay, and the node's end waits."""

import hmac
import socket
import time
from contextlib import suppress
from itertools import cycle
from typing import TypeVar

from msgspec.structs import replace

from qyard.auth import tls
from qyard.local import sockets
from qyard.local.polling import READ, wait_ready
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Ticket
from qyard.stream import network
from qyard.wire.framing import Unpacker, pack
from qyard.wire.parcels import Hail, ParcelMessage

SILENCE_SECONDS = 300
"""A receiver is silent while it syncs a large file."""
PAUSE_SECONDS = 0.5
_FIRST_PAUSE_SECONDS = 0.01
_HAIL_SECONDS = 20
_FRAME_BYTES = 1 << 20

Message = TypeVar("Message")


class Line:
    def __init__(self, connection: socket.socket, ticket: Ticket, *, server: bool) -> None:
        """Returns once each end has shown the other the ticket."""
        self._socket = connection
        self._unpacker: Unpacker[ParcelMessage] = Unpacker(ParcelMessage)
        self._unpacker.limit = _FRAME_BYTES
        try:
            if connection.family != socket.AF_UNIX:
                sockets.keep_alive(connection)
            connection.settimeout(_HAIL_SECONDS)
            if ticket.identity:
                context = tls.context(ticket.identity, ticket.identity, server=server)
                self._socket = context.wrap_socket(connection, server_side=server)
            self._hail(ticket, server)
            self._socket.settimeout(SILENCE_SECONDS)
        except BaseException:
            self.close()
            raise

    def _hail(self, ticket: Ticket, server: bool) -> None:
        # Under TLS the key is the proof, and a bridge leaves the two ends with different tokens.
        token = b"" if ticket.identity else ticket.token
        if not server:
            self.send(Hail(token))
        if not hmac.compare_digest(self.expect(Hail).token, token):
            raise ConnectionResetError(0, "a stranger answered")
        if server:
            self.send(Hail(token))

    def be_patient(self) -> None:
        """For an end that a person may keep waiting."""
        self._socket.settimeout(None)

    def close(self) -> None:
        self._socket.close()

    def send(self, message: ParcelMessage) -> None:
        self._socket.sendall(pack(message))

    def receive(self) -> ParcelMessage:
        try:
            while (message := self._unpacker.pop()) is None:
                if not (data := self._socket.recv(1 << 18)):
                    raise ConnectionResetError(0, "the other end hung up")
                self._unpacker.feed(data)
        except QyardError as error:
            raise ConnectionResetError(0, str(error)) from None
        return message

    def expect(self, kind: type[Message]) -> Message:
        if not isinstance(message := self.receive(), kind):
            raise ConnectionResetError(0, "the other end spoke out of turn")
        return message


def for_call(ticket: Ticket, label: str) -> Ticket:
    return replace(ticket, token=hmac.digest(ticket.token, label.encode(), "sha256"))


def by_relay(ticket: Ticket) -> list[Ticket]:
    """The end that waits does so at the relays of all heads, and the other tries them in turn."""
    return [replace(ticket, relay=each) for each in (ticket.relay, *ticket.other_relays)]


def wait_at_relay(ticket: Ticket, seconds: float) -> socket.socket:
    """Until the other end speaks."""
    failure: OSError = ConnectionResetError(0, "the relay hung up")
    deadline, waiting = time.monotonic() + seconds, dict[int, socket.socket]()
    try:
        for each in by_relay(ticket):
            try:
                connection = network.to_relay(each, is_command=True)
                waiting[connection.fileno()] = connection
                sockets.keep_alive(connection)
            except OSError as error:
                failure = error
        while waiting:
            if not (ready := wait_ready(dict.fromkeys(waiting, READ), deadline - time.monotonic())):
                raise TimeoutError
            connection = waiting.pop(min(ready))
            with suppress(OSError):
                if connection.recv(1, socket.MSG_PEEK):
                    return connection
            connection.close()
        raise failure
    finally:
        for connection in waiting.values():
            connection.close()


def _on_one_machine(ticket: Ticket, seconds: float, on_node: bool) -> socket.socket:
    """There is no relay, so the node's end listens, under a name that only the ticket gives."""
    name = b"\0qyard-" + hmac.digest(ticket.token, b"address", "sha256").hex().encode()
    with socket.socket(socket.AF_UNIX) as end:
        end.settimeout(seconds)
        if not on_node:
            end.connect(name)
            return end.dup()
        end.bind(name)
        end.listen()
        return end.accept()[0]


def meet(ticket: Ticket, seconds: float, *, on_node: bool) -> Line:
    deadline, why, relays = time.monotonic() + seconds, "", cycle(by_relay(ticket))
    pause = _FIRST_PAUSE_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        try:
            if not ticket.relay:
                return Line(_on_one_machine(ticket, left, on_node), ticket, server=on_node)
            if on_node:
                return Line(wait_at_relay(ticket, left), ticket, server=True)
            return Line(network.to_relay(next(relays), is_command=False), ticket, server=False)
        except OSError as error:
            unreached = isinstance(error, ConnectionRefusedError | socket.gaierror)
            why = (
                f"; the relay cannot be reached: {error.strerror}"
                if unreached and ticket.relay
                else ""
            )
            time.sleep(pause)
            pause = min(1.5 * pause, PAUSE_SECONDS)
    raise QyardError(f"the other host did not answer in {seconds:.0f} s{why}", Cause.UNREACHABLE)
