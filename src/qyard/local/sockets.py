"""Sockets: Unix ones at paths of any length, and the few options that TCP ones need.

Built on `_socket`, because importing `socket` takes a third as long as starting Python.
"""

import _socket
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket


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


def listen(path: str, mode: int = 0o600) -> _socket.socket:
    """Replaces whatever is at the path."""
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        with suppress(FileNotFoundError):
            os.unlink(path)
        _reach(listener.bind, path)
        os.chmod(path, mode)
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


def keep_alive(connection: _socket.socket) -> None:
    """Send small messages at once, and find out within two minutes that a host has vanished."""
    connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
    for option, value in (
        (_socket.TCP_NODELAY, 1),
        (_socket.TCP_KEEPIDLE, 60),
        (_socket.TCP_KEEPINTVL, 10),
        (_socket.TCP_KEEPCNT, 6),
    ):
        connection.setsockopt(_socket.IPPROTO_TCP, option, value)


def full(bare: _socket.socket) -> "socket.socket":
    """The same socket, as asyncio wants it."""
    import socket

    return socket.socket(fileno=bare.detach())


def listen_everywhere(port: int) -> "socket.socket":
    """On TCP, at every address of this host."""
    import socket

    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, dualstack_ipv6=both)
