"""Frames: two magic bytes, the protocol's version, a length, and one MessagePack message."""

from collections.abc import Callable
from functools import cache
from struct import Struct as Layout
from typing import Any, Generic, TypeVar

import msgspec

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted
from qyard.model.validation import check_length

Revision = tuple[Callable[[Any], Any], Callable[[Any], Any]]
"""Turns a message, as plain MessagePack values, into that of the next version; and back."""

REVISIONS: list[Revision] = []
"""The first leads from version 1 to 2. A new field with a default needs none."""
VERSION = 1 + len(REVISIONS)

_MAGIC = b"qy"
_HEADER = Layout(">2sHI")
_encoder = msgspec.msgpack.Encoder()
_decoder_of = cache(msgspec.msgpack.Decoder)

Message = TypeVar("Message")


def pack(message: object, version: int = 0) -> bytes:
    """In this release's version, or for the shepherd of an older one in that."""
    try:
        body = _encoder.encode(message)
    except UnicodeEncodeError as error:
        raise QyardError(f"{quoted(error.object)} is not valid UTF-8") from None
    except OverflowError:
        raise QyardError("a number in the request is too large") from None
    if 0 < version < VERSION:
        body = _revised(body, [back for _, back in reversed(REVISIONS[version - 1 :])])
    check_length("request", len(body), bounds.FRAME_BYTES)
    return _HEADER.pack(_MAGIC, version or VERSION, len(body)) + body


def _revised(body: bytes | bytearray, steps: list[Callable[[Any], Any]]) -> bytes:
    message = msgspec.msgpack.decode(body)
    for step in steps:
        message = step(message)
    return _encoder.encode(message)


def version_of(start: bytes) -> int:
    """Of the frame that begins so; 0 if none does."""
    is_frame = start.startswith(_MAGIC) and len(start) >= _HEADER.size
    return int(_HEADER.unpack_from(start)[1]) if is_frame else 0


class Unpacker(Generic[Message]):
    """Bytes in, messages out. After a `QyardError` the connection is of no further use."""

    def __init__(self, expected: Any, *, takes_older: bool = False) -> None:
        self._buffer = bytearray()
        self._oldest = 1 if takes_older else VERSION
        self.version = VERSION
        """Of the latest message, as it was sent."""
        self.limit = bounds.FRAME_BYTES
        self.expect(expected)

    def expect(self, expected: Any) -> None:
        self._decoder: msgspec.msgpack.Decoder[Message] = _decoder_of(expected)

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def pop(self) -> Message | None:
        """The next message, once all of it has arrived."""
        buffer = self._buffer
        if not buffer:
            return None
        if not _MAGIC.startswith(buffer[:2]):
            raise QyardError("what was sent is not qyard's protocol")
        if len(buffer) < _HEADER.size:
            return None
        _, version, length = _HEADER.unpack_from(buffer)
        if not self._oldest <= version <= VERSION:
            raise QyardError(
                f"the two ends speak versions {version} and {VERSION} of the protocol; after an "
                "upgrade, restart the cluster with 'qyard down' and 'qyard up'"
            )
        check_length("frame", length, self.limit)
        end = _HEADER.size + length
        if len(buffer) < end:
            return None
        body = buffer[_HEADER.size : end]
        del buffer[:end]
        self.version = version
        try:
            if version < VERSION:
                steps = [forward for forward, _ in REVISIONS[version - 1 :]]
                return self._decoder.decode(_revised(body, steps))
            return self._decoder.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise QyardError(f"a message is malformed: {printable(str(error)[:200])}") from None
