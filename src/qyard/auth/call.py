"""A connection to a server's port, up to its greeting."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from qyard.local import sockets
from qyard.local.background import off_loop
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import Address, Term
from qyard.model.text import printable
from qyard.wire.framing import Unpacker, pack
from qyard.wire.requests import Refusal
from qyard.wire.site import Challenge, StandBy

DIAL_SECONDS = 8
_GREETING: Any = Challenge | StandBy

Reply = TypeVar("Reply")


class Call:
    """An open connection, for as long as each side speaks in turn."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.address: Address = ("", 0)
        self.term = Term()
        """Of the server, once it has greeted as one in office."""

    async def ask(self, message: object | None, expected: type[Reply]) -> Reply:
        if message is not None:
            self.writer.write(pack(message))
        unpacker: Unpacker[Reply | Refusal] = Unpacker(expected | Refusal)
        while (reply := unpacker.pop()) is None:
            data = await self.reader.read(1 << 16)
            if not data:
                raise ConnectionResetError(0, "it closed the connection")
            unpacker.feed(data)
        if isinstance(reply, Refusal):
            raise QyardError(f"the server refuses: {reply.message}", reply.cause)
        return reply

    def close(self) -> None:
        self.writer.transport.abort()


@asynccontextmanager
async def reaching(server: str, port: int) -> AsyncIterator[None]:
    """Puts a deadline on an exchange, and the server's address into its failures."""
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            yield
    except OSError as error:
        reason = "it gives no answer" if isinstance(error, TimeoutError) else error.strerror
        if isinstance(error, ConnectionRefusedError):
            reason = "nothing listens on that port"
        message = f"cannot reach the server at {server}:{port}: {printable(reason or 'it hung up')}"
        raise QyardError(message, Cause.UNREACHABLE) from None


async def greet(
    server: str, port: int, context: ssl.SSLContext | None
) -> tuple[Call, Challenge | StandBy]:
    found = await off_loop(
        f"the lookup of {server}",
        lambda: socket.getaddrinfo(os.fsencode(server), port, type=socket.SOCK_STREAM),
        None,
    )
    addresses = [str(entry[4][0]) for entry in found]
    while True:
        try:
            call = Call(*await asyncio.open_connection(addresses.pop(0), port, ssl=context))
            break
        except OSError:
            if not addresses:
                raise
    try:
        sockets.keep_alive(call.writer.get_extra_info("socket"))
        call.address = server, port
        if isinstance(greeting := await call.ask(None, _GREETING), Challenge):
            call.term = greeting.term
        return call, greeting
    except BaseException:
        call.close()
        raise
