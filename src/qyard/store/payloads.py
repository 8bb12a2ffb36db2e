"""Payloads as blobs named by their digest, so that equal scripts and environments are kept once."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from qyard.model.spec import Payload

_decode = msgspec.msgpack.Decoder(Payload).decode


def digest_of(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


_digest_of_shared = lru_cache(maxsize=4)(digest_of)
"""The jobs of one request have the very same bytes, which a look-up does not read again."""


def take_apart(payload: Payload, blobs: dict[bytes, bytes]) -> bytes:
    """Add a payload's blobs, and return the digest from which it can be put together."""

    def keep(data: bytes, shared: bool = True) -> bytes:
        digest = _digest_of_shared(data) if shared else digest_of(data)
        blobs[digest] = data
        return digest

    script = None if payload.script is None else keep(payload.script)
    outline = replace(payload, script=script, environment=keep(payload.environment))
    return keep(msgspec.msgpack.encode(outline), shared=False)


def put_together(digest: bytes, blob: Callable[[bytes], bytes]) -> Payload:
    outline = _decode(blob(digest))
    script = None if outline.script is None else blob(outline.script)
    return replace(outline, script=script, environment=blob(outline.environment))
