"""X11 over a stream. The job gets a cookie of its own; the real one never leaves the command."""

import hmac
import os
import re
import socket
import struct
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count

from qyard.local import sockets
from qyard.local.polling import READ, WRITE
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.stream.conduit import CHUNK
from qyard.wire.stream import X11, Data

_PROTOCOL = b"MIT-MAGIC-COOKIE-1"
_SOCKETS = "/tmp/.X11-unix/X"
_DISPLAYS = range(10, 1000)
_ANY_HOST = 0xFFFF
_HEADER_BYTES = 12
_SETUP_BYTES = _HEADER_BYTES + 20 + 16
"""With the protocol's name padded to four bytes, and the cookie."""
_LONGEST_BACKLOG = 32 << 20
_TRIAL_SECONDS = 3


class _Client:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.setup: bytes | None = b""
        """What has arrived of its first packet; None once that was accepted."""
        self.pending = bytearray()


class ProxyDisplay:
    """On the node. It stays the same for every command that attaches."""

    def __init__(self, directory: bytes) -> None:
        self._cookie = os.urandom(16)
        self._clients: dict[int, _Client] = {}
        self._numbers = count(1)
        self._path = ""
        number, self._listeners = self._claim_display()
        authority = directory + b"/.Xauthority-%d" % number
        fields = (b"", b"%d" % number, _PROTOCOL, self._cookie)
        with open(os.open(authority, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(struct.pack(">H", _ANY_HOST))
            file.writelines(struct.pack(">H", len(field)) + field for field in fields)
        name = b":%d.0" % number
        self.variables = {b"DISPLAY": name, b"QYARD_DISPLAY": name, b"XAUTHORITY": authority}

    def _claim_display(self) -> tuple[int, list[socket.socket]]:
        """Clients try the abstract name first, so holding it keeps anyone else from posing."""
        for number in _DISPLAYS:
            path = f"{_SOCKETS}{number}"
            if os.path.lexists(path):
                continue
            try:
                listeners = [socket.create_server(f"\0{path}", family=socket.AF_UNIX)]
            except OSError:
                continue
            with suppress(OSError):
                listeners.append(socket.create_server(path, family=socket.AF_UNIX))
                self._path = path
            return number, listeners
        raise OSError(0, "no display number is free")

    def interests(self, *, reading: bool) -> dict[int, int]:
        wanted = {listener.fileno(): READ for listener in self._listeners}
        for client in self._clients.values():
            if events := (READ if reading else 0) | (WRITE if client.pending else 0):
                wanted[client.socket.fileno()] = events
        return wanted

    def service(self, ready: dict[int, int], *, attached: bool) -> Iterator[Data]:
        for number, client in list(self._clients.items()):
            if events := ready.get(client.socket.fileno()):
                yield from self._serve(number, client, events)
        for listener in self._listeners:
            if listener.fileno() in ready:
                connection = listener.accept()[0]
                connection.setblocking(False)
                if attached and sockets.peer(connection)[1] == os.getuid():
                    self._clients[next(self._numbers)] = _Client(connection)
                else:
                    connection.close()

    def _serve(self, number: int, client: _Client, events: int) -> Iterator[Data]:
        try:
            if client.pending:
                with suppress(BlockingIOError):
                    del client.pending[: client.socket.send(client.pending)]
            if not events & ~WRITE:
                return
            data = client.socket.recv(CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data and client.setup is not None:
            client.setup += data
            if len(client.setup) < _SETUP_BYTES:
                return
            shown = client.setup[_SETUP_BYTES - 16 : _SETUP_BYTES]
            data = client.setup if hmac.compare_digest(shown, self._cookie) else b""
            client.setup = None if data else client.setup
        if not data:
            self._clients.pop(number).socket.close()
        if client.setup is None:
            yield Data(X11, number, data)

    def deliver(self, message: Data) -> None:
        if client := self._clients.get(message.rank):
            client.pending += message.data
            if not message.data or len(client.pending) > _LONGEST_BACKLOG:
                with suppress(OSError):
                    client.socket.send(client.pending)
                    client.socket.shutdown(socket.SHUT_RDWR)  # `service` then finds it closed.

    def drop_clients(self) -> None:
        while self._clients:
            self._clients.popitem()[1].socket.close()

    def close(self) -> None:
        self.drop_clients()
        for listener in self._listeners:
            listener.close()
        with suppress(OSError):
            os.unlink(self._path)


class LocalDisplay:
    """At the command. Raises `QyardError` if there is no display to forward."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        display = environment.get("DISPLAY", "")
        parts = re.fullmatch(r"(.*):([0-9]{1,4})(?:\.[0-9]+)?", display)
        if not parts:
            raise QyardError(f"DISPLAY is {quoted(display) if display else 'not set'}")
        self._host, self._number = parts[1], int(parts[2])
        self._cookie = self._find_cookie(environment)
        self._connections: dict[int, socket.socket] = {}
        self._newest = 0
        # It stays open, since an X server may reset itself when its last client leaves.
        self._trial = self._try_cookie(display)

    def _try_cookie(self, display: str) -> socket.socket:
        """Else a stale cookie or a dead display would show only as programs that fail."""
        header = struct.pack(">cxHHHHxx", b"B", 11, 0, len(_PROTOCOL), len(self._cookie))
        try:
            connection = self._connect(_TRIAL_SECONDS)
        except OSError:
            raise QyardError(f"display {quoted(display)} cannot be reached") from None
        try:
            connection.sendall(header + _PROTOCOL + b"\0\0" + self._cookie)
            is_accepted = connection.recv(1) == b"\1"
        except OSError as error:
            is_accepted = isinstance(error, TimeoutError)  # A slow one may still work.
        if not is_accepted:
            connection.close()
            raise QyardError(f"display {quoted(display)} refuses the cookie that xauth has for it")
        return connection

    def _find_cookie(self, environment: Mapping[str, str]) -> bytes:
        # A display that ssh forwards is named localhost, and filed as a local one.
        name = f"{'' if self._host == 'localhost' else self._host}:{self._number}"
        try:
            listed = subprocess.run(
                ["xauth", "list", name], capture_output=True, env=environment, check=False
            )
        except OSError:
            raise QyardError("xauth is not installed") from None
        if found := re.search(rb"%s +([0-9a-f]{32})\b" % _PROTOCOL, listed.stdout):
            return bytes.fromhex(found[1].decode())
        raise QyardError(f"xauth has no {_PROTOCOL.decode()} for display {quoted(name)}")

    def interests(self) -> dict[int, int]:
        return {connection.fileno(): READ for connection in self._connections.values()}

    def route(self, message: Data) -> tuple[socket.socket | None, bytes]:
        """Where a message goes and what to write there, which may block."""
        data = message.data
        if message.rank > self._newest:
            self._newest = message.rank
            with suppress(OSError):
                self._connections[message.rank] = self._connect()
            data = data[: _SETUP_BYTES - 16] + self._cookie + data[_SETUP_BYTES:]
        return self._connections.get(message.rank), data

    def _connect(self, seconds: float | None = None) -> socket.socket:
        if self._host not in ("", "unix"):
            return socket.create_connection((self._host, 6000 + self._number), seconds)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(seconds)
        path = f"{_SOCKETS}{self._number}"
        if connection.connect_ex(path) and connection.connect_ex(f"\0{path}"):
            connection.close()
            raise ConnectionRefusedError
        return connection

    def service(self, ready: dict[int, int]) -> Iterator[Data]:
        for number, connection in list(self._connections.items()):
            if connection.fileno() in ready:
                try:
                    data = connection.recv(CHUNK)
                except OSError:
                    data = b""
                if not data:
                    del self._connections[number]  # It closes once no write is waiting for it.
                yield Data(X11, number, data)
