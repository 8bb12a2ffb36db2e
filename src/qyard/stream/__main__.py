"""The relay: `python -m qyard.stream HOME`. It joins two ends that cannot reach each other.

Each sends a byte, 1 for the command, and the digest of their ticket's token. The relay keeps no
state and holds no key; under TLS it sees only ciphertext.
"""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from qyard.local import daemon, identity, sockets
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.local.splice import splice
from qyard.model import bounds

_GREETING_BYTES = 33
_LOOK_SECONDS = 0.05
_LOOKS = 100

_Ends = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Relay:
    def __init__(self) -> None:
        self._commands: dict[bytes, asyncio.Future[_Ends]] = {}
        self._counts: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address = (writer.get_extra_info("peername") or [""])[0]
        self._counts[address] += 1
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                if self._counts[address] <= bounds.CONNECTIONS_PER_USER:
                    await self._meet(reader, writer)
                    return
            writer.close()
        finally:
            self._counts[address] -= 1
            if not self._counts[address]:
                del self._counts[address]

    async def _meet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        sockets.keep_alive(writer.get_extra_info("socket"))
        greeting = await asyncio.wait_for(reader.readexactly(_GREETING_BYTES), bounds.STALL_SECONDS)
        digest = greeting[1:]
        if greeting[0]:
            await self._await_runner(digest, reader, writer)
            return
        for _ in range(_LOOKS):  # The command comes only after it has waited for a direct call.
            if digest in self._commands:
                break
            await asyncio.sleep(_LOOK_SECONDS)
        if (command := self._commands.pop(digest, None)) and not command.done():
            command.set_result((reader, writer))
        else:
            writer.close()

    async def _await_runner(
        self, digest: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        runner = self._commands[digest] = asyncio.get_running_loop().create_future()
        gone = asyncio.create_task(reader.read(1))  # A command says nothing until it is spoken to.
        try:
            await asyncio.wait([runner, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            if self._commands.get(digest) is runner:
                del self._commands[digest]
        await asyncio.gather(gone, return_exceptions=True)
        if runner.done():
            await splice(reader, writer, *runner.result())
        writer.close()


async def serve(_: Home, config: SiteConfig | None, ready: Callable[[], None]) -> None:
    assert config
    daemon.raise_descriptor_limit()
    listener = sockets.listen_everywhere(config.relay_port)
    user = identity.account("nobody")
    identity.become(user, user.pw_gid)
    await asyncio.start_server(Relay().serve, sock=listener, backlog=socket.SOMAXCONN)
    ready()
    await asyncio.Event().wait()


if __name__ == "__main__":
    raise SystemExit(daemon.run("relay", serve))
