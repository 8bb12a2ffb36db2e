"""Locks that the kernel frees when their holder dies, so none is ever stale."""

import fcntl
import os
import struct

_FLOCK = struct.Struct("hhqqi")


def acquire(path: str, *, wait: bool) -> int:
    """The lock lasts until the descriptor is closed. Raises `BlockingIOError` if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def holder(path: str) -> int | None:
    """The pid of the process that holds the lock, which must not be the caller."""
    try:
        with open(path, "rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, _, _, _, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)
