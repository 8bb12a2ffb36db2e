"""The excesses at the web server."""

import asyncio
import socket
from types import SimpleNamespace

import msgspec
from promises.excesses import excess

from qyard.auth import access_tokens
from qyard.local.home import Home
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.web import reading
from qyard.web.following import LogRange
from qyard.web.pool import Pool
from qyard.web.serving import Server
from qyard.web.writing import Streams

excess("TOKEN_BYTES", "longer than")(lambda rig, n, _: access_tokens.decode("x" * n, b"key", 0))


@excess("HTTP_BODY_BYTES", "body is larger")
def _(rig, n, _):
    async def endless():
        while True:
            yield bytes(n // 100)

    asyncio.run(reading.content(SimpleNamespace(headers={}, stream=endless)))


@excess("HTTP_LOG_BYTES", "<= 1048576")
def _(rig, n, _):
    try:
        msgspec.convert({"limit": n}, LogRange)
    except msgspec.ValidationError as error:
        raise QyardError(str(error)) from None


def _open_streams(uids):
    streams = Streams()
    for uid in uids:
        streams.admit(uid)


excess("HTTP_STREAMS", "500 streams are open")(lambda rig, n, _: _open_streams(range(n)))
excess("HTTP_STREAMS_PER_USER", "you have 20")(lambda rig, n, _: _open_streams([1000] * n))


@excess("HTTP_REQUESTS_PER_USER", "200 requests under way")
def _(rig, n, directory):
    async def wait_in_turn(pool):
        async with pool.turn(SimpleNamespace(uid=1000)):
            await asyncio.sleep(0)

    async def flood():
        pool = Pool(Home(str(directory)))
        await asyncio.gather(*(wait_in_turn(pool) for _ in range(n)))

    asyncio.run(flood())


@excess("HTTP_CONNECTIONS", "503 Service Unavailable")
def _(rig, n, directory):
    """At a twentieth of the limit, which needs no more descriptors than every user has."""
    bounds.HTTP_CONNECTIONS //= 20
    n = bounds.HTTP_CONNECTIONS + 1

    async def crowd(listener):
        server = Server(Home(str(directory)), None, None)
        serving = asyncio.create_task(server.serve([listener]))
        calls = [await asyncio.open_connection(*listener.getsockname()) for _ in range(n)]
        reader, writer = calls[-1]
        while len(server.server_state.connections) < n:
            await asyncio.sleep(0.01)
        writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        status = await reader.readline()
        serving.cancel()
        raise QyardError(status.decode().strip())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(crowd(listener))
