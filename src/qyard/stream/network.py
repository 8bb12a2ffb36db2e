"""A stream between two hosts of a site, in the site's security mode."""

import _socket
import errno
import hashlib
import os
import socket
from collections.abc import Callable
from itertools import chain
from typing import cast

from qyard.local import heads, sockets
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import relay_of
from qyard.model.indices import format_indices
from qyard.model.settings import Settings
from qyard.model.spec import Ticket

_DIRECT_SECONDS = 3
_RELAY_SECONDS = 2
_HANDSHAKE_SECONDS = 30


def listen(home: Home, config: SiteConfig, settings: Settings) -> tuple[_socket.socket, Ticket]:
    leader = heads.addresses(heads.load(home), config)[0]
    if config.head or settings.stream_address:
        # The name by which the nodes know this host may not be one of its own addresses here.
        address = settings.stream_address or config.server
        listener = first_free(sockets.listen_everywhere, settings)
    else:
        family, _, _, _, server = socket.getaddrinfo(*leader)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(server)  # Sends nothing; it only finds the interface that leads there.
            address = probe.getsockname()[0]
        listener = first_free(
            lambda port: socket.create_server((address, port), family=family), settings
        )
    identity = b""
    if config.security == "tls":
        from qyard.auth.certificates import new_authority

        identity = b"".join(new_authority("qyard stream"))
    port, relay = listener.getsockname()[1], relay_of(leader)
    return listener, Ticket(address.encode(), os.urandom(32), port, identity, relay)


def first_free(bind: Callable[[int], socket.socket], settings: Settings) -> socket.socket:
    ranges = settings.port_range
    for port in chain.from_iterable(each.expand() for each in ranges) if ranges else [0]:
        try:
            return bind(port)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise QyardError(f"no port of port_range {format_indices(ranges)} is free", Cause.BUSY)


def connect(ticket: Ticket) -> _socket.socket:
    """Straight to the command if that can be done, and else through the relay."""
    try:
        address = os.fsdecode(ticket.address), ticket.port
        return secured(socket.create_connection(address, _DIRECT_SECONDS), ticket, server=False)
    except OSError:
        if not ticket.relay:
            raise
    return secured(to_relay(ticket, is_command=False), ticket, server=False)


def to_relay(ticket: Ticket, *, is_command: bool) -> socket.socket:
    """The relay learns a digest of the token, which lets it in nowhere."""
    assert ticket.relay
    connection = socket.create_connection(ticket.relay, _RELAY_SECONDS)
    connection.sendall(bytes([is_command]) + hashlib.sha256(ticket.token).digest())
    return connection


def secured(connection: _socket.socket, ticket: Ticket, *, server: bool) -> _socket.socket:
    sockets.keep_alive(connection)
    if not ticket.identity:
        return connection
    from qyard.auth.tls import StreamSocket

    connection.settimeout(_HANDSHAKE_SECONDS)
    return cast(_socket.socket, StreamSocket(connection, ticket.identity, server=server))
