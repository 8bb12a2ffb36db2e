"""TLS 1.3 between holders of one authority's certificates. Host names play no part in it."""

import _socket
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from qyard.local import sockets
from qyard.model.errors import QyardError

_CERTIFICATE = "-----BEGIN CERTIFICATE-----"


def context(identity: bytes, authority: bytes, *, server: bool) -> ssl.SSLContext:
    """`identity` is a private key and its certificate. The other end must show one too."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    made.minimum_version = ssl.TLSVersion.TLSv1_3
    made.check_hostname = False
    made.verify_mode = ssl.CERT_REQUIRED
    if server:
        made.num_tickets = 0
    try:
        text = authority.decode()
        made.load_verify_locations(cadata=text[text.index(_CERTIFICATE) :])
        with open(os.memfd_create("identity"), "wb", buffering=0) as file:  # ssl reads only files.
            file.write(identity)
            made.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    except (ssl.SSLError, ValueError) as error:
        raise QyardError(f"a key or certificate is damaged: {error}") from None
    return made


def verifying(authority: bytes) -> ssl.SSLContext:
    """For a peer, which has no certificate of that authority's and proves itself with a key."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.minimum_version = ssl.TLSVersion.TLSv1_3
    made.check_hostname = False
    try:
        made.load_verify_locations(cadata=authority.decode())
    except (ssl.SSLError, ValueError) as error:
        raise QyardError(f"a certificate is damaged: {error}") from None
    return made


def unverified() -> ssl.SSLContext:
    """For a host that knows no authority yet. What it then says is sealed by its join token."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.check_hostname = False
    made.verify_mode = ssl.CERT_NONE
    return made


@contextmanager
def _as_plain_socket() -> Iterator[None]:
    try:
        yield
    except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
        raise BlockingIOError from None


@lru_cache(maxsize=1)
def _stream_context(identity: bytes, server: bool) -> ssl.SSLContext:
    """A command shakes hands with each node of a step, so this is on the path of every launch."""
    made = context(identity, identity, server=server)
    made.set_ecdh_curve("prime256v1")  # Measured at a quarter of the time of the default.
    return made


class StreamSocket:
    """A stream's socket under TLS. Both ends hold the one key, which came with the ticket."""

    def __init__(self, plain: _socket.socket, identity: bytes, *, server: bool) -> None:
        timeout = plain.gettimeout()
        whole = sockets.full(plain)
        whole.settimeout(timeout)
        self._socket = _stream_context(identity, server).wrap_socket(
            whole, server_side=server, do_handshake_on_connect=not server
        )
        self.fileno = self._socket.fileno
        self.close = self._socket.close
        self.setblocking = self._socket.setblocking

    def send(self, data: bytearray, _flags: int = 0) -> int:
        with _as_plain_socket():
            return self._socket.send(data)

    def recv(self, size: int) -> bytes:
        with _as_plain_socket():
            return self._socket.recv(size)
