"""One connection to the server: a client's, or from its `Join` on an agent's."""

import asyncio
import logging
import os
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any, cast

from qyard.engine import attempts
from qyard.local import sockets
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.reports import Report
from qyard.model.task import Owner
from qyard.server.handlers import Handlers
from qyard.wire.agent import Join
from qyard.wire.framing import Unpacker, pack
from qyard.wire.requests import REQUESTS, Refusal

_OPENINGS = reduce(or_, REQUESTS, Join)
_SLOW_READER_SECONDS = 60


class Connection(asyncio.Protocol):
    def __init__(self, handlers: Handlers, user: str, others: set["Connection"]) -> None:
        self._handlers = handlers
        self._core = handlers.core
        self._user = user
        self._others = others
        self._unpacker: Unpacker[Any] = Unpacker(_OPENINGS)
        self._serving: asyncio.Task[None] | None = None
        self._stall: asyncio.TimerHandle | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._node = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.pid, uid, self._gid = sockets.peer(transport.get_extra_info("socket"))
        if uid != os.getuid():
            logging.warning("refused a connection from uid %d", uid)
            self._hang_up(QyardError(f"this is the personal cluster of {self._user}", Cause.DENIED))
        elif len(self._others) >= bounds.CONNECTIONS:
            message = f"the server has reached its limit of {bounds.CONNECTIONS:,} connections"
            self._hang_up(QyardError(message, Cause.BUSY))
        else:
            self._others.add(self)
            self._watch_for_stall(True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._others.discard(self)
        self._watch_for_stall(False)
        if self._serving:
            self._serving.cancel()
        if self._core.agents.get(self._node) is self:
            logging.warning("node %s is down", self._node)
            del self._core.agents[self._node]
            with self._core.changing() as cluster:
                attempts.node_disconnected(cluster, self._node)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        self._unpacker.feed(data)
        if self._serving:
            self._hang_up(QyardError("a request was sent before the last one was answered"))
        else:
            self._take_messages()

    def send(self, *messages: object) -> None:
        self._transport.write(b"".join(map(pack, messages)))

    def drop(self) -> None:
        self._transport.abort()

    def _take_messages(self) -> None:
        try:
            while not self._serving and (message := self._unpacker.pop()) is not None:
                self._watch_for_stall(False)
                if self._node:
                    with self._core.changing() as cluster:
                        attempts.reported(cluster, self._node, message)
                elif isinstance(message, Join):
                    self._join(message)
                else:
                    self._serving = asyncio.create_task(self._serve(message))
        except QyardError as error:
            self._hang_up(error)
        else:
            if self._unpacker.buffered and not self._serving:
                self._watch_for_stall(True)

    def _join(self, join: Join) -> None:
        self._node = join.machine.name
        self._unpacker.expect(Report)
        if older := self._core.agents.get(self._node):
            older.drop()
        self._core.agents[self._node] = self
        logging.info("node %s is up, with records of %d attempts", self._node, len(join.reports))
        with self._core.changing() as cluster:
            attempts.node_connected(cluster, join.machine, join.reports)

    async def _serve(self, request: object) -> None:
        caller = Owner(self._core.cluster.settings.cluster_name, self._user, os.getuid(), self._gid)
        try:
            self.send(await self._handlers.answer(request, caller, self._send_part))
        except QyardError as error:
            self.send(Refusal(error.cause, str(error)))
        except TimeoutError:
            self.drop()
        except Exception:
            logging.exception("failed on a %s request", type(request).__name__)
            self.send(Refusal(Cause.STORE, "the server failed on this request; see its log"))
        self._serving = None
        if self._unpacker.buffered and not self._transport.is_closing():
            self._take_messages()

    async def _send_part(self, part: object) -> None:
        self.send(part)
        async with asyncio.timeout(_SLOW_READER_SECONDS):
            await self._writable.wait()

    def _watch_for_stall(self, watch: bool) -> None:
        """The time runs from the start of a frame, so a trickle of bytes does not renew it."""
        if watch and not self._stall:
            stalled = QyardError(f"no whole request arrived within {bounds.STALL_SECONDS} seconds")
            loop = asyncio.get_running_loop()
            self._stall = loop.call_later(bounds.STALL_SECONDS, self._hang_up, stalled)
        elif self._stall and not watch:
            self._stall.cancel()
            self._stall = None

    def _hang_up(self, error: QyardError) -> None:
        with suppress(QyardError):
            self.send(Refusal(error.cause, str(error)))
        self.drop()
