"""A host's connection to its server."""

import asyncio
import hmac
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

from qyard.auth import keys, tls
from qyard.local import sockets
from qyard.local.background import off_loop
from qyard.local.home import Home
from qyard.local.site import SiteConfig, write_file
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.wire.framing import Unpacker, pack
from qyard.wire.requests import Refusal
from qyard.wire.site import Challenge, HostProof, Identity, Renew, Renewed, Welcome

DIAL_SECONDS = 8

Reply = TypeVar("Reply")


class Call:
    """An open connection, for as long as each side speaks in turn."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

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


async def open_call(
    server: str, port: int, context: ssl.SSLContext | None
) -> tuple[Call, Challenge]:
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
        return call, await call.ask(None, Challenge)
    except BaseException:
        call.close()
        raise


def host_context(home: Home, config: SiteConfig) -> ssl.SSLContext | None:
    if config.security == "plain":
        return None
    identity = keys.host_secret(home, keys.HOST_CERTIFICATE)
    return tls.context(identity, keys.host_secret(home, keys.AUTHORITY), server=False)


async def prove_host(
    call: Call, challenge: Challenge, home: Home, config: SiteConfig, user: Identity | None = None
) -> None:
    """Each end shows that it knows this host's key."""
    key = keys.host_secret(home, keys.HOST_KEY)
    proof = HostProof(config.host_name, os.urandom(16), b"", user is not None)
    if user and config.auth == "key":
        cluster_key = keys.host_secret(home, keys.CLUSTER_KEY)
        proof.user_token = keys.user_token(cluster_key, challenge.nonce, user)
    proof.signature = keys.host_signature(key, challenge.nonce, proof)
    welcome = await call.ask(proof, Welcome)
    if not hmac.compare_digest(
        welcome.signature, keys.server_signature(key, challenge.nonce, proof)
    ):
        raise QyardError("what answered is not this site's server", Cause.DENIED)


async def dial(home: Home, config: SiteConfig, user: Identity | None = None) -> Call:
    """Connect as this host, or on behalf of one of its users."""
    async with reaching(config.server, config.port):
        call, challenge = await open_call(config.server, config.port, host_context(home, config))
        try:
            await prove_host(call, challenge, home, config, user)
        except BaseException:
            call.close()
            raise
        return call


async def renew_certificate(home: Home, config: SiteConfig) -> bytes:
    """With a new private key, which never leaves this host."""
    from qyard.auth.certificates import new_key_pair

    private, public = new_key_pair()
    call = await dial(home, config)
    try:
        async with reaching(config.server, config.port):
            certificate = (await call.ask(Renew(public), Renewed)).certificate
    finally:
        call.close()
    write_file(home.file(f"node_priv/{keys.HOST_CERTIFICATE}"), private + certificate)
    return certificate
