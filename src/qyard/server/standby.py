"""A server that does not lead: it asks for the lease, and sends callers to the one that has it."""

import asyncio
import logging
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from qyard.local import daemon
from qyard.local.background import off_loop
from qyard.local.polling import clock
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.server.connection import Connection
from qyard.server.doors import Doors
from qyard.server.tenure import Tenure
from qyard.store.election import Election
from qyard.store.errors import StoreError, Unreachable
from qyard.wire.site import StandBy

_ASK_SECONDS = 0.25


class _Candidate:
    def __init__(self, election: Election, *, has_yielded: bool) -> None:
        self._election = election
        self._greeting = StandBy(None, has_database=False, has_yielded=has_yielded)
        self._news = self._holder = ""

    async def win(
        self,
        listener: socket.socket | None,
        context: ssl.SSLContext | None,
        ready: Callable[[], None],
    ) -> float:
        """Returns when the lease was asked for."""
        server, has_told, can_refuse = None, False, daemon.inheritance() is None
        if listener:
            server = await asyncio.get_running_loop().create_server(
                lambda: Connection(self._turn_away),
                sock=listener.dup(),
                backlog=socket.SOMAXCONN,
                ssl=context,
                ssl_handshake_timeout=bounds.STALL_SECONDS if context else None,
            )
        try:
            while True:
                try:
                    if asked_at := await off_loop("the election", self._campaign, None):
                        return asked_at
                except StoreError as error:
                    if can_refuse and not (listener and isinstance(error, Unreachable)):
                        raise
                    self._greeting.leader, self._greeting.has_database = None, False
                    self._tell(logging.ERROR, f"standing by: {error}")
                if can_refuse and not listener:
                    raise QyardError(f"another server uses this store: {self._holder}")
                if not has_told:
                    ready()
                    has_told, can_refuse = True, False
                await asyncio.sleep(_ASK_SECONDS)
        finally:
            if server:
                server.close()

    def _campaign(self) -> float | None:
        # This connects, which may take longer than a lease lasts.
        leader, where = self._election.leader(), None
        asked_at = clock()
        if self._election.campaign():
            return asked_at
        with suppress(ValueError):
            host, _, port = leader.address.rpartition(":")
            where = (host, int(port)) if leader.seconds_left > 0 else None
        self._greeting.leader, self._greeting.has_database = where, True
        self._holder = f"{leader.holder}, at {leader.address}"
        self._tell(logging.INFO, f"standing by for {self._holder}")
        return None

    def _tell(self, level: int, news: str) -> None:
        if news != self._news:
            self._news = news
            logging.log(level, "%s", news)

    async def _turn_away(self, connection: Connection) -> None:
        connection.send(self._greeting)


async def take_office(
    election: Election,
    doors: Doors,
    context: ssl.SSLContext | None,
    ready: Callable[[], None],
) -> Tenure:
    """Stand by until the lease is won."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
    candidate = _Candidate(election, has_yielded=doors.has_yielded)
    asked_at = await candidate.win(doors.network, context, ready)
    logging.info("this server leads, in epoch %d", election.epoch)
    return Tenure(election, asked_at, doors.start_afresh)
