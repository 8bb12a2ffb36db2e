"""Unix sockets at paths of any length.

Built on `_socket`, because importing `socket` takes a third as long as starting Python.
"""

import _socket
import os
import struct
from collections.abc import Callable
from contextlib import suppress


def _reach(operation: Callable[[str], None], path: str) -> None:
    # An address holds 107 bytes, so go through a descriptor of the directory.
    directory = os.open(os.path.dirname(path), os.O_PATH)
    try:
        operation(f"/proc/self/fd/{directory}/{os.path.basename(path)}")
    finally:
        os.close(directory)


def limit_sends(connection: _socket.socket, seconds: int) -> None:
    connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, struct.pack("ll", seconds, 0))


def connect(path: str, timeout: int) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        # Python's own timeout would make the call fail at once while the listener's queue is full.
        limit_sends(connection, timeout)
        _reach(connection.connect, path)
    except OSError:
        connection.close()
        raise
    return connection


def listen(path: str) -> _socket.socket:
    """Replaces whatever is at the path."""
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        with suppress(FileNotFoundError):
            os.unlink(path)
        _reach(listener.bind, path)
        os.chmod(path, 0o600)
        listener.listen(_socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


def accept(listener: _socket.socket) -> _socket.socket:
    descriptor, _ = listener._accept()  # type: ignore[attr-defined]
    return _socket.socket(fileno=descriptor)


def peer(connection: _socket.socket) -> tuple[int, int, int]:
    """The pid, uid and gid of the other end, as the kernel knows them."""
    pid, uid, gid = struct.unpack(
        "iII", connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    )
    return pid, uid, gid
