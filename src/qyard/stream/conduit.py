"""What both ends of a stream share: messages over a socket that never blocks, and the window."""

import _socket

from qyard.local.polling import READ, WRITE
from qyard.model.errors import QyardError
from qyard.wire.framing import pack
from qyard.wire.link import Link
from qyard.wire.stream import WINDOW, Consumed, Data, StreamMessage

CHUNK = 1 << 16


class Conduit:
    """A sender reads its source only while it has credit, so a slow reader fills no buffer."""

    def __init__(self, socket: _socket.socket) -> None:
        socket.setblocking(False)
        self._link: Link[StreamMessage] = Link(socket, StreamMessage)
        self._outgoing = bytearray()
        self.descriptor = socket.fileno()
        self.credit = WINDOW
        self.broken = False

    @property
    def flushed(self) -> bool:
        return not self._outgoing

    @property
    def interest(self) -> dict[int, int]:
        return {} if self.broken else {self.descriptor: READ | (WRITE if self._outgoing else 0)}

    def close(self) -> None:
        self._link.close()

    def send(self, message: StreamMessage) -> None:
        if self.broken:
            return
        if isinstance(message, Data):
            self.credit -= len(message.data)
        self._outgoing += pack(message)
        self._flush()

    def service(self, ready: dict[int, int]) -> list[StreamMessage]:
        """Do what the socket is ready for, and return what arrived, apart from credit."""
        events = 0 if self.broken else ready.get(self.descriptor, 0)
        if events & WRITE:
            self._flush()
        if not events & ~WRITE:
            return []
        try:
            arrivals = self._link.arrivals()
        except BlockingIOError:
            return []
        except (OSError, QyardError):
            self.broken = True
            self._outgoing.clear()
            return []
        self.credit += sum(each.count for each in arrivals if isinstance(each, Consumed))
        return [each for each in arrivals if not isinstance(each, Consumed)]

    def _flush(self) -> None:
        try:
            del self._outgoing[: self._link.socket.send(self._outgoing, _socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            # What the other end sent before it left is still to be read.
            self._outgoing.clear()
