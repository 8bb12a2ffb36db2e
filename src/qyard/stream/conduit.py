"""One connection of a stream: messages over a socket that never blocks."""

import _socket

from qyard.local.polling import READ, WRITE, clock, wait_ready
from qyard.model.errors import QyardError
from qyard.wire.framing import Unpacker, pack
from qyard.wire.stream import StreamMessage

CHUNK = 1 << 18
_READS_PER_TURN = 64


class Conduit:
    def __init__(self, socket: _socket.socket, *, networked: bool) -> None:
        socket.setblocking(False)
        self._socket = socket
        self.unpacker: Unpacker[StreamMessage] = Unpacker(StreamMessage)
        self._outgoing = bytearray()
        self.descriptor = socket.fileno()
        self.networked = networked
        """Without a network, it breaks only when the other process has gone."""
        self.broken = False
        self.heard_at = self.probed_at = clock()

    @property
    def backlog(self) -> int:
        return len(self._outgoing)

    @property
    def interest(self) -> dict[int, int]:
        return {} if self.broken else {self.descriptor: READ | (WRITE if self._outgoing else 0)}

    def close(self) -> None:
        self.broken = True
        self._outgoing.clear()
        self._socket.close()

    def await_close(self, seconds: float) -> None:
        """Go on sending until the other end has closed. What still arrives is dropped."""
        deadline = clock() + seconds
        while not self.broken and clock() < deadline:
            self.service(wait_ready(self.interest, deadline - clock()))

    def send(self, *messages: StreamMessage) -> None:
        if not self.broken:
            for message in messages:
                self._outgoing += pack(message)
            self._flush()

    def service(self, ready: dict[int, int]) -> list[StreamMessage]:
        """Do what the socket is ready for, and return what arrived."""
        events = 0 if self.broken else ready.get(self.descriptor, 0)
        if events & WRITE:
            self._flush()
        if not events & ~WRITE:
            return []
        ended = not self._read()
        try:
            arrivals = list(iter(self.unpacker.pop, None))
        except QyardError:
            arrivals, ended = [], True
        if ended:
            self.close()
        return arrivals

    def _read(self) -> bool:
        try:
            for _ in range(_READS_PER_TURN):  # TLS gives one record at a time.
                data = self._socket.recv(CHUNK)
                self.heard_at = clock()
                self.unpacker.feed(data)
                if len(data) < 1024 or self.unpacker.buffered > CHUNK:
                    return bool(data)
        except BlockingIOError:
            pass
        except OSError:
            return False
        return True

    def _flush(self) -> None:
        try:
            while self._outgoing:
                del self._outgoing[: self._socket.send(self._outgoing, _socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # What the other end sent before it left is still to be read.
