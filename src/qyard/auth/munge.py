"""Credentials of the host's own `munged`, through libmunge."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable

_OPTION_SOCKET = 8


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise QyardError(
            "this site uses MUNGE, which is not installed here", Cause.DENIED
        ) from None
    library.munge_ctx_create.restype = ctypes.c_void_p
    library.munge_ctx_strerror.restype = library.munge_strerror.restype = ctypes.c_char_p
    return library


@contextmanager
def _context(socket: str) -> Iterator[tuple[ctypes.c_void_p, ctypes.c_void_p]]:
    """A context, and a pointer for libmunge to allocate its answer at."""
    library = _library()
    context, answer = ctypes.c_void_p(library.munge_ctx_create()), ctypes.c_void_p()
    try:
        if socket:
            library.munge_ctx_set(context, _OPTION_SOCKET, os.fsencode(socket))
        yield context, answer
    finally:
        library.free(answer)
        library.munge_ctx_destroy(context)


def _check(code: int, context: ctypes.c_void_p, where: str) -> None:
    if code:
        text = _library().munge_ctx_strerror(context) or _library().munge_strerror(code)
        raise QyardError(f"MUNGE on {where}: {printable(text)}", Cause.DENIED)


def encode(payload: bytes, socket: str) -> bytes:
    with _context(socket) as (context, credential):
        code = _library().munge_encode(ctypes.byref(credential), context, payload, len(payload))
        _check(code, context, "this host")
        return ctypes.string_at(credential)


def decode(credential: bytes, socket: str) -> tuple[bytes, int, int]:
    """The payload, uid and gid. Expired and replayed ones have these too, and are refused."""
    length, uid, gid = ctypes.c_int(), ctypes.c_uint32(), ctypes.c_uint32()
    with _context(socket) as (context, payload):
        results = map(ctypes.byref, (payload, length, uid, gid))
        _check(_library().munge_decode(credential, context, *results), context, "the server")
        return ctypes.string_at(payload, length.value) if payload else b"", uid.value, gid.value
