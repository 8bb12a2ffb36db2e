"""Messages over a blocking socket."""

import _socket
from typing import Any, Generic

from qyard.wire.framing import Message, Unpacker, pack


class Link(Generic[Message]):
    def __init__(self, socket: _socket.socket, expected: Any) -> None:
        self.socket = socket
        self.unpacker: Unpacker[Message] = Unpacker(expected)

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def send(self, message: object) -> None:
        self.socket.sendall(pack(message), _socket.MSG_NOSIGNAL)

    def receive(self) -> Message:
        """Wait for the next message."""
        while (message := self.unpacker.pop()) is None:
            self._read()
        return message

    def arrivals(self) -> list[Message]:
        """Read once from a socket that is ready, and return the messages that this completes."""
        self._read()
        return self.buffered()

    def buffered(self) -> list[Message]:
        """Those that came along with one that `receive` returned."""
        return list(iter(self.unpacker.pop, None))

    def _read(self) -> None:
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionResetError("the other end closed the connection")
        self.unpacker.feed(data)
