"""The keys that a command keeps for itself when its terminal is raw. No I/O."""

from collections.abc import Iterator
from enum import Enum

CTRL_Z = 0x1A


class Escape(Enum):
    DISCONNECT = ord(".")
    SUSPEND = CTRL_Z
    HELP = ord("?")


class Escapes:
    """The escape character counts only at the start of a line. Without one, nothing does."""

    def __init__(self, character: str) -> None:
        self._character = ord(character) if character else None
        self._at_line_start = True
        self._pending = False

    def feed(self, typed: bytes) -> Iterator[bytes | Escape]:
        plain = bytearray()
        for byte in typed:
            pending, self._pending = self._pending, False
            if pending and byte != self._character and byte in _ESCAPES:
                yield from (bytes(plain), Escape(byte))
                plain.clear()
                continue
            if not pending and self._at_line_start and byte == self._character:
                self._pending = True
                continue
            if pending and self._character is not None and byte != self._character:
                plain.append(self._character)
            plain.append(byte)
            self._at_line_start = byte in b"\r\n"
        yield bytes(plain)


_ESCAPES = {escape.value for escape in Escape}
