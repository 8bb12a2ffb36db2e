"""The agent's connection to a shepherd, which may be of an older release and greets first."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress

from qyard.model.errors import QyardError
from qyard.model.reports import Report
from qyard.wire.framing import Unpacker, pack
from qyard.wire.shepherd import Greeting


class ShepherdLink:
    """Works on the loop's descriptors directly, so it can be used the moment it is made."""

    def __init__(
        self,
        descriptor: int,
        on_messages: Callable[[list[Greeting | Report]], None],
        on_close: Callable[[], None],
    ) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)
        self._unpacker: Unpacker[Greeting | Report] = Unpacker(Greeting | Report, takes_older=True)
        self._on_messages = on_messages
        self._on_close = on_close
        self._outgoing = bytearray()
        self._awaits_room = False
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)

    def queue(self, message: object) -> None:
        self._outgoing += pack(message, self._unpacker.version)

    def flush(self) -> None:
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # Reading finds out that it is closed.
        if self._outgoing and not self._awaits_room:
            self._loop.add_writer(self._socket, self.flush)
        elif self._awaits_room and not self._outgoing:
            self._loop.remove_writer(self._socket)
        self._awaits_room = bool(self._outgoing)

    def end_sending(self) -> None:
        self.flush()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
            self._unpacker.feed(data)
            messages = list(iter(self._unpacker.pop, None))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        except QyardError as error:
            logging.error("%s", error)
            data = b""
        if data:
            self._on_messages(messages)
            return
        self.close()
        self._on_close()

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
