"""Running the application on a socket."""

import asyncio
import errno
import ipaddress
import socket
import ssl
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from qyard.local.home import Home
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted
from qyard.web.app import App

_LAST_REQUESTS_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        both = address[0] == "::"
        listener = socket.create_server(address, family=family, dualstack_ipv6=both)
        # Else each body waits 40 ms behind its headers. asyncio does this only to its own sockets.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (socket.gaierror, UnicodeError):
        raise QyardError(f"there is no host or address {quoted(host)}") from None
    except OSError as error:
        why = {
            errno.EADDRINUSE: "it is taken; choose another with --port, or 0 for any",
            errno.EADDRNOTAVAIL: "that is no address of this host",
            errno.EACCES: "only root may use it; choose one above 1023",
        }.get(error.errno or 0, error.strerror)
        raise QyardError(f"cannot listen on port {port} of {printable(host)}: {why}") from None


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def address_of(listener: socket.socket, host: str, *, secure: bool) -> str:
    address, port = listener.getsockname()[:2]
    if ipaddress.ip_address(address).is_unspecified:
        host = socket.gethostname()
    return f"http{'s' * secure}://{f'[{host}]' if ':' in host else host}:{port}/"


class _Connection(H11Protocol):
    """uvicorn waits for ever for a request, so silent strangers could keep all the connections."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._deadline:
            self._deadline.cancel()

    def _await_request(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(bounds.HTTP_HEADER_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if not self.cycle or self.cycle.response_complete:
            self.transport.close()


class Server(uvicorn.Server):
    def __init__(self, home: Home, certificate: str | None, key: str | None) -> None:
        self._app = App(home)
        config = uvicorn.Config(
            self._app,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=bounds.HTTP_CONNECTIONS,
            h11_max_incomplete_event_size=bounds.TOKEN_BYTES + 32 * 1024,
            timeout_graceful_shutdown=_LAST_REQUESTS_SECONDS,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except OSError as error:
            why = "they are no pair in PEM" if isinstance(error, ssl.SSLError) else error.strerror
            raise QyardError(f"cannot use the certificate and the key: {why}") from None
        super().__init__(config)
        self.when_ready: Callable[[], None] = lambda: None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.when_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.streams.closing.set()
        await super().shutdown(sockets)
