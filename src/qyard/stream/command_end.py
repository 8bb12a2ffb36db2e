"""The end of a stream that a command holds: it listens, and the job's runner connects."""

import os
import time
from _operator import _compare_digest
from collections.abc import Callable
from contextlib import suppress

from qyard.local import sockets
from qyard.local.home import Home
from qyard.local.polling import READ, wait_ready
from qyard.model.spec import Ticket
from qyard.model.task import Task
from qyard.stream.conduit import CHUNK, Conduit
from qyard.wire.stream import STDIN, Consumed, Data, Exit, Open, StreamMessage

Sink = Callable[[int, int, bytes], None]
"""Takes a channel, a rank (-1 for qyard's own words) and output."""

_FOREGROUND_POLL_SECONDS = 0.5
_MOST_UNPROVED = 32


class CommandEnd:
    def __init__(self, home: Home) -> None:
        self._path = ""
        token = os.urandom(16)
        if home.is_site:
            from qyard.local import site

            config = site.load(home)
        if home.is_site and config.server:
            from qyard.stream import network

            self._listener, self.ticket = network.listen(config, token)
        else:
            with suppress(FileExistsError):
                os.mkdir(home.streams, 0o700)
            self._path = os.path.join(home.streams, os.urandom(12).hex())
            self._listener = sockets.listen(self._path)
            self.ticket = Ticket(os.fsencode(self._path), token)
        self._unproved: list[Conduit] = []
        self._conduit: Conduit | None = None
        self._early: list[StreamMessage] = []

    def close(self) -> None:
        self._stop_listening()
        if self._conduit:
            self._conduit.close()

    def accept(self, timeout: float) -> Task | None:
        """The task, once its runner has connected and shown the ticket."""
        deadline = time.monotonic() + timeout
        while True:
            interests = {self._listener.fileno(): READ}
            for conduit in self._unproved:
                interests |= conduit.interest
            ready = wait_ready(interests, deadline - time.monotonic())
            if not ready:
                return None
            for conduit in self._unproved.copy():
                arrivals = conduit.service(ready)
                if not arrivals and not conduit.broken:
                    continue
                self._unproved.remove(conduit)
                first = arrivals[0] if arrivals else None
                if isinstance(first, Open) and _compare_digest(first.token, self.ticket.token):
                    self._conduit, self._early = conduit, arrivals[1:]
                    self._stop_listening()
                    return first.task
                conduit.close()
            if self._listener.fileno() in ready:
                with suppress(OSError):
                    self._take_connection()

    def _take_connection(self) -> None:
        connection = sockets.accept(self._listener)
        if self.ticket.port:
            from qyard.stream import network

            connection = network.secured(connection, self.ticket, server=True)
        self._unproved.append(Conduit(connection))
        if len(self._unproved) > _MOST_UNPROVED:
            self._unproved.pop(0).close()

    def relay(self, stdin: int | None, sink: Sink) -> Exit | None:
        """Carry bytes both ways until the job ends. None if the stream broke before that."""
        conduit = self._conduit
        assert conduit
        if stdin is None:
            conduit.send(Data(STDIN, 0, b""))
        arrivals = self._early
        while True:
            for message in arrivals:
                if isinstance(message, Exit):
                    conduit.close()
                    return message
                if isinstance(message, Data):
                    sink(message.channel, message.rank, message.data)
                    conduit.send(Consumed(len(message.data)))
            if conduit.broken:
                return None
            interests, timeout = conduit.interest, None
            if stdin is not None and _in_background(stdin):
                timeout = _FOREGROUND_POLL_SECONDS
            elif stdin is not None and conduit.credit > 0:
                interests[stdin] = READ
            ready = wait_ready(interests, timeout)
            if stdin in ready and not _in_background(stdin):
                data = _read(stdin)
                conduit.send(Data(STDIN, 0, data))
                stdin = stdin if data else None
            arrivals = conduit.service(ready)

    def _stop_listening(self) -> None:
        self._listener.close()
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        while self._unproved:
            self._unproved.pop().close()


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, CHUNK)
    except OSError:
        return b""  # Such as the write-only stdin that nohup leaves.


def _in_background(descriptor: int) -> bool:
    """Reading the terminal from the background would stop this process."""
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:
        return False
