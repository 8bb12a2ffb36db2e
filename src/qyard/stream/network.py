"""A stream between two hosts of a site, in the site's security mode."""

import _socket
import os
import socket
from typing import cast

from qyard.local import sockets
from qyard.local.site import SiteConfig
from qyard.model.spec import Ticket


def listen(config: SiteConfig, token: bytes) -> tuple[_socket.socket, Ticket]:
    if config.head:
        # The name by which the nodes know the head may be its loopback address here.
        address, listener = config.server, sockets.listen_everywhere(0)
    else:
        family, _, _, _, server = socket.getaddrinfo(config.server, config.port)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(server)  # Sends nothing; it only finds the interface that leads there.
            address = probe.getsockname()[0]
        listener = socket.create_server((address, 0), family=family)
    identity = b""
    if config.security == "tls":
        from qyard.auth.certificates import new_authority

        identity = b"".join(new_authority("qyard stream"))
    return listener, Ticket(address.encode(), token, listener.getsockname()[1], identity)


def connect(ticket: Ticket, timeout: float) -> _socket.socket:
    connection = socket.create_connection((os.fsdecode(ticket.address), ticket.port), timeout)
    return secured(connection, ticket, server=False)


def secured(connection: _socket.socket, ticket: Ticket, *, server: bool) -> _socket.socket:
    sockets.keep_alive(connection)
    if not ticket.identity:
        return connection
    from qyard.auth.tls import StreamSocket

    return cast(_socket.socket, StreamSocket(connection, ticket.identity, server=server))
