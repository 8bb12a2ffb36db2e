"""The agent's process: `python -m qyard.node HOME`. It joins the server to the shepherds."""

import asyncio
import logging
from collections.abc import Callable

from qyard.local import daemon, sockets
from qyard.local.home import Home
from qyard.model.reports import Report
from qyard.node import cgroups, machine
from qyard.node.flock import Flock
from qyard.node.peer import Peer
from qyard.wire.agent import Join, ToNode

_FIRST_RETRY_SECONDS = 0.01
_LONGEST_RETRY_SECONDS = 0.5
_CONNECT_SECONDS = 1


class Agent:
    def __init__(self, home: Home) -> None:
        layout = cgroups.detect()
        self._home = home
        self._machine = machine.detect(home, layout)
        self._flock = Flock(home, layout, self._pass_on)
        self._server: Peer | None = None

    async def serve(self, ready: Callable[[], None]) -> None:
        try:
            await self._flock.gather()
            ready()
            await self._stay_connected()
        finally:
            await self._flock.disband()

    async def _stay_connected(self) -> None:
        loop = asyncio.get_running_loop()
        delay = _FIRST_RETRY_SECONDS
        while True:
            began = loop.time()
            await self._attend()
            if loop.time() - began > _LONGEST_RETRY_SECONDS:
                delay = _FIRST_RETRY_SECONDS
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LONGEST_RETRY_SECONDS)

    async def _attend(self) -> None:
        """One connection to the server, from the `Join` that tells all to its loss."""
        try:
            connection = sockets.connect(self._home.socket, _CONNECT_SECONDS)
        except OSError:
            return
        lost = asyncio.Event()
        self._server = Peer(connection.detach(), ToNode, self._flock.deliver, lost.set)
        self._server.queue(Join(self._machine, self._flock.reports()))
        self._server.flush()
        try:
            await lost.wait()
        finally:
            self._server.close()
            self._server = None
        logging.warning("lost the server; running jobs carry on")

    def _pass_on(self, report: Report) -> None:
        if self._server:
            self._server.queue(report)
            self._server.flush()


async def serve(home: Home, ready: Callable[[], None]) -> None:
    await Agent(home).serve(ready)


if __name__ == "__main__":
    raise SystemExit(daemon.run("agent", serve))
