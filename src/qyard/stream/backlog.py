"""A job's output that no command has taken yet, and the last of what one has."""

import os
from collections import deque

from qyard.wire.framing import Unpacker, pack
from qyard.wire.stream import X11, Data, Numbered

_SCROLLBACK_BYTES = 128 * 1024
_SCROLLBACK_MESSAGES = 8192
_SPILL_BYTES = 1 << 30
_READ_BYTES = 1 << 18


class Scrollback:
    def __init__(self) -> None:
        self.messages: deque[Data] = deque()
        self._size = 0

    def keep(self, messages: list[Numbered]) -> None:
        for message in messages:
            if isinstance(message, Data) and message.channel != X11:
                tail = Data(message.channel, message.rank, message.data[-_SCROLLBACK_BYTES:])
                self.messages.append(tail)
                self._size += len(tail.data)
        while self._size > _SCROLLBACK_BYTES or len(self.messages) > _SCROLLBACK_MESSAGES:
            self._size -= len(self.messages.popleft().data)


class Spill:
    """A queue in a nameless file, for a job that runs on while nobody reads."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._file: int | None = None
        self._written = self._read = 0
        self._unpacker: Unpacker[Numbered] = Unpacker(Numbered)
        self._unwritten: deque[Numbered] = deque()
        self._length = 0

    def __bool__(self) -> bool:
        return self._length > 0

    @property
    def has_room(self) -> bool:
        return not self._unwritten and self._written < _SPILL_BYTES

    def push(self, message: Numbered) -> None:
        self._length += 1
        if self._unwritten or not self._write(pack(message)):
            self._unwritten.append(message)

    def pop(self) -> Numbered:
        self._length -= 1
        while (message := self._unpacker.pop()) is None:
            if self._file is None or self._read == self._written:
                message = self._unwritten.popleft()
                break
            data = os.pread(self._file, min(_READ_BYTES, self._written - self._read), self._read)
            self._read += len(data)
            self._unpacker.feed(data)
        if not self._length:
            self.close()
        return message

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._written, self._read = None, 0, 0

    def _write(self, frame: bytes) -> bool:
        try:
            if self._file is None:
                path = self._directory + b"/.output-" + os.urandom(8).hex().encode()
                self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                os.unlink(path)
            whole = os.pwrite(self._file, frame, self._written) == len(frame)
        except OSError:
            return False
        self._written += len(frame) * whole
        return whole
