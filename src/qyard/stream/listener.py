"""Where a command waits for a job's runner to connect. Its ticket is good for one connection from
each place of the step, or for just one.
"""

import _socket
import os
import time
from _operator import _compare_digest
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from qyard.local import sockets
from qyard.local.home import Home
from qyard.local.polling import READ, wait_ready
from qyard.model.settings import Settings
from qyard.model.spec import Ticket
from qyard.stream.conduit import Conduit
from qyard.wire.stream import Open, StreamMessage

if TYPE_CHECKING:
    from qyard.local.site import SiteConfig

_MOST_UNPROVED = 32
_RELAY_DELAY_SECONDS = 0.2
_RELAY_RETRY_SECONDS = 5


class Arrival(NamedTuple):
    conduit: Conduit
    opening: Open
    early: list[StreamMessage]


class Listener:
    def __init__(self, socket: _socket.socket, ticket: Ticket) -> None:
        self._socket, self.ticket = socket, ticket
        self.awaited = {0}
        """The places that have yet to connect."""
        self._unproved: list[Conduit] = []
        self._relayed: Conduit | None = None
        # Most runners connect before this, and their commands never trouble the relay.
        self._relay_due = time.monotonic() + _RELAY_DELAY_SECONDS

    @classmethod
    def local(cls, home: Home) -> "Listener":
        with suppress(FileExistsError):
            os.mkdir(home.streams, 0o700)
        path = os.path.join(home.streams, os.urandom(12).hex())
        return cls(sockets.listen(path), Ticket(os.fsencode(path), os.urandom(32)))

    @classmethod
    def on_network(cls, home: Home, config: "SiteConfig", settings: Settings) -> "Listener":
        from qyard.stream import network

        return cls(*network.listen(home, config, settings))

    def close(self) -> None:
        self._socket.close()
        if not self.ticket.port:
            with suppress(FileNotFoundError):
                os.unlink(self.ticket.address)
        while self._unproved:
            self._unproved.pop().close()

    def accept(self, timeout: float) -> Arrival | None:
        """Strangers are dropped, and change nothing."""
        deadline = time.monotonic() + timeout
        self._wait_at_relay()
        while True:
            interests = {self._socket.fileno(): READ}
            for conduit in self._unproved:
                interests |= conduit.interest
            ready = wait_ready(interests, deadline - time.monotonic())
            for conduit in self._unproved.copy():
                arrivals = conduit.service(ready)
                if not arrivals and not conduit.broken:
                    continue
                self._unproved.remove(conduit)
                first = arrivals[0] if arrivals else None
                genuine = isinstance(first, Open) and _compare_digest(
                    first.token, self.ticket.token
                )
                if genuine and isinstance(first, Open) and first.place in self.awaited:
                    self.awaited.remove(first.place)
                    if conduit is self._relayed:  # Others may be waiting there.
                        self._relayed, self._relay_due = None, 0
                    if not self.awaited:
                        self.close()
                    return Arrival(conduit, first, arrivals[1:])
                conduit.close()
            if self._socket.fileno() in ready:
                with suppress(OSError):
                    self._consider(sockets.accept(self._socket))
            if not ready or time.monotonic() > deadline + 1:
                return None

    def _wait_at_relay(self) -> None:
        absent = self._relayed is None or self._relayed.broken
        if self.ticket.relay and absent and time.monotonic() >= self._relay_due:
            from qyard.stream import network

            self._relay_due = time.monotonic() + _RELAY_RETRY_SECONDS
            with suppress(OSError):
                self._relayed = self._consider(network.to_relay(self.ticket, is_command=True))

    def _consider(self, connection: _socket.socket) -> Conduit:
        if self.ticket.port:
            from qyard.stream import network

            connection = network.secured(connection, self.ticket, server=True)
        self._unproved.append(Conduit(connection, networked=bool(self.ticket.port)))
        if len(self._unproved) >= _MOST_UNPROVED + len(self.awaited):
            self._unproved.pop(self._unproved[0] is self._relayed).close()
        return self._unproved[-1]
