"""The one connection to each peer: dialling it, keeping it alive, and passing its messages on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

from msgspec.structs import replace

from qyard.engine import errands, peering, peers
from qyard.engine.cluster import Effects
from qyard.model.actions import Result
from qyard.model.ceilings import by_nodes
from qyard.model.changes import Changes
from qyard.model.errors import Cause, QyardError
from qyard.model.peering import (
    Addresses,
    Answer,
    Command,
    Enforcement,
    Offer,
    PeerMessage,
    Ping,
    Prospectus,
    Survey,
    Surveyed,
)
from qyard.model.site import Contact, Enforced, Peer
from qyard.server import surveys
from qyard.server.connection import Connection
from qyard.server.core import Core
from qyard.server.hosting import Hosting
from qyard.server.nodes import node_status
from qyard.wire.framing import Unpacker, pack

_PING_SECONDS = 3
_SILENT_PINGS = 5
_LONGEST_REDIAL_SECONDS = 5
_MOST_UNREAD = 100_000
_SURVEY_SECONDS = 15

Reply = TypeVar("Reply", Answer, Surveyed)


class _Link:
    def __init__(self, peer: Peer, transport: asyncio.WriteTransport, unpacker: Unpacker[Any]):
        self.peer, self.transport, self.unpacker = peer, transport, unpacker
        self.inbox: asyncio.Queue[PeerMessage] = asyncio.Queue()
        self.heard = 0
        self.enforced: list[Enforced] = []
        self.told: list[Enforced] = []
        """What its nodes enforce, and what it has been told of ours."""
        self.heads: tuple[tuple[str, int], ...] = ()
        """Those of ours that it has been told of."""
        self.answers: dict[int, asyncio.Future[Answer | Surveyed]] = {}

    def hear(self, message: PeerMessage) -> None:
        self.heard += 1
        self.inbox.put_nowait(message)
        if self.inbox.qsize() > _MOST_UNREAD:
            self.drop()

    def drop(self) -> None:
        if not self.transport.is_closing():
            self.transport.abort()

    def send(self, *messages: PeerMessage) -> None:
        if not self.transport.is_closing():
            self.transport.write(b"".join(map(pack, messages)))


Obey = Callable[[str, Command], Awaitable[Result]]


class PeerLinks:
    def __init__(self, core: Core, hosting: Hosting) -> None:
        self._core, self._hosting = core, hosting
        self._links: dict[str, _Link] = {}
        self._diallers: dict[tuple[str, Contact], asyncio.Task[None]] = {}
        self._obeying: set[asyncio.Task[None]] = set()
        self._numbers = count(1)
        self.problems: dict[str, str] = {}
        """Why the last try to reach each failed."""
        self.obey: Obey
        core.observers.append(self._observe)
        self._follow_site()

    async def close(self) -> None:
        self._core.observers.remove(self._observe)
        for task in self._diallers.values():
            task.cancel()
        await asyncio.gather(*self._diallers.values(), return_exceptions=True)

    def _observe(self, changes: Changes, effects: Effects) -> None:
        if changes.site:
            self._follow_site()
            self._tell_of_site()
        for name, message in effects.post:
            if link := self._links.get(name):
                try:
                    link.send(
                        self._with_payload(message) if isinstance(message, Offer) else message
                    )
                except QyardError as error:
                    logging.error("a message to %s was not sent: %s", name, error)

    def _tell_of_site(self) -> None:
        cluster = self._core.cluster
        nodes = sorted(cluster.capacities) if self._links else ()
        groups = by_nodes(node_status(cluster, name, None) for name in nodes)
        heads = tuple(head.where for head in cluster.site.heads.values())
        for link in self._links.values():
            if link.told != groups:
                link.told = groups
                link.send(Enforcement(groups))
            if link.heads != heads and not link.peer.contact:
                link.heads = heads
                link.send(Addresses(heads))

    def enforced_by(self, name: str) -> list[Enforced]:
        return self._links[name].enforced if name in self._links else []

    def _with_payload(self, offer: Offer) -> Offer:
        """Without one it is refused for good, which ends a job whose script is damaged."""
        try:
            payload = self._core.store.payload(offer.rows[0].payload)
        except QyardError as error:
            logging.error("%s", error)
            return offer
        key = errands.key_of(self._core.cluster, offer.rows[0], payload)
        return replace(offer, payload=replace(payload, key=key))

    def _follow_site(self) -> None:
        peers = self._core.cluster.site.peers
        for name, link in self._links.items():
            if name not in peers or peers[name].pact != link.peer.pact:
                link.drop()
        wanted = {(name, peer.contact) for name, peer in peers.items() if peer.contact}
        for key in self._diallers.keys() - wanted:
            self._diallers.pop(key).cancel()
            self.problems.pop(key[0], None)
        for key in wanted - self._diallers.keys():
            self._diallers[key] = asyncio.create_task(self._keep_dialling(*key))

    async def _keep_dialling(self, name: str, contact: Contact) -> None:
        pause = 0.0
        while True:
            try:
                await self._dial(name, contact)
                pause = 0
            except QyardError as error:
                if self.problems.get(name) != str(error):
                    logging.warning("peer %s: %s", name, error)
                self.problems[name] = str(error)
            pause = min(2 * pause or 0.25, _LONGEST_REDIAL_SECONDS)
            await asyncio.sleep(pause)

    async def _dial(self, name: str, contact: Contact) -> None:
        from qyard.auth import pacts  # A cluster without peers has no use for its memory.

        call = await pacts.dial(self._core.cluster.settings.cluster_name, contact)
        unpacker: Unpacker[PeerMessage] = Unpacker(PeerMessage)

        async def listen(hear: Callable[[PeerMessage], None]) -> None:
            call.writer.write(pack(Ping()))
            with suppress(OSError):
                while data := await call.reader.read(1 << 18):
                    unpacker.feed(data)
                    for message in iter(unpacker.pop, None):
                        hear(message)

        await self._attend(name, call.writer.transport, unpacker, listen)

    async def serve(self, name: str, connection: Connection) -> None:
        """For a peer that has dialled, and proved who it is."""
        listen = partial(connection.listen, PeerMessage)
        await connection.receive(PeerMessage)  # By its ping, it has read all before.
        await self._attend(name, connection.transport, connection.unpacker, listen)

    async def _attend(
        self,
        name: str,
        transport: asyncio.WriteTransport,
        unpacker: Unpacker[Any],
        listen: Callable[[Callable[[PeerMessage], None]], Awaitable[None]],
    ) -> None:
        if (peer := self._core.cluster.site.peers.get(name)) is None:
            transport.abort()
            return
        if old := self._links.get(name):
            old.drop()
        link = self._links[name] = _Link(peer, transport, unpacker)
        self.problems.pop(name, None)
        logging.info("peer %s is connected", name)
        with self._core.changing() as cluster:
            peering.link_up(cluster, name)
        self._tell_of_site()
        helpers = [asyncio.create_task(work(link)) for work in (self._read, self._ping)]
        try:
            await listen(link.hear)
        finally:
            link.drop()
            for task in helpers:
                task.cancel()
            for answer in link.answers.values():
                if not answer.done():
                    answer.set_exception(QyardError("the link broke", Cause.UNREACHABLE))
            if self._links.get(name) is link:
                del self._links[name]
                logging.warning("peer %s is disconnected", name)
                with self._core.changing() as cluster:
                    peering.link_down(cluster, name)

    def _is_current(self, link: _Link) -> bool:
        """After a failed commit the engine knows of no link, and both ends must begin anew."""
        name = link.peer.name
        return self._links.get(name) is link and name in self._core.cluster.traffic.linked

    async def _ping(self, link: _Link) -> None:
        silent, seen = 0, (0, 0)
        while silent < _SILENT_PINGS and self._is_current(link):
            await asyncio.sleep(_PING_SECONDS)
            link.send(Ping())
            before, seen = seen, (link.heard, link.unpacker.buffered)
            silent = silent + 1 if seen == before else 0
        link.drop()

    async def _read(self, link: _Link) -> None:
        name = link.peer.name
        try:
            while (message := await link.inbox.get()) and self._is_current(link):
                match message:
                    case Offer():
                        await self._hosting.consider(name, message, partial(self._is_current, link))
                    case Command():
                        self._obeying.add(task := asyncio.create_task(self._obey(link, message)))
                        task.add_done_callback(self._obeying.discard)
                    case Survey(number=number):
                        told = surveys.prospectus_for(self._core, name)
                        await self._core.committed()
                        link.send(Surveyed(number, told))
                    case Answer(number=number) | Surveyed(number=number):
                        if (answer := link.answers.get(number)) and not answer.done():
                            answer.set_result(message)
                    case Enforcement(groups=groups):
                        link.enforced = groups
                    case Addresses(heads=heads):
                        with self._core.changing() as cluster:
                            peers.learn_heads(cluster, name, heads)
                    case Ping():
                        pass
                    case _:
                        with self._core.changing() as cluster:
                            peering.receive(cluster, name, message)
        except QyardError as error:
            logging.error("dropped peer %s: %s", name, error)
        finally:
            link.drop()

    async def _obey(self, link: _Link, command: Command) -> None:
        link.send(Answer(command.number, await self.obey(link.peer.name, command)))

    async def ask(self, name: str, command: Command, seconds: float) -> Result:
        if answer := await self._call(name, command, Answer, seconds):
            return answer.result
        message = f"{name} gave no answer, so the action may or may not have been taken"
        raise QyardError(message, Cause.BUSY)

    async def survey(self, name: str) -> Prospectus:
        if answer := await self._call(name, Survey(0), Surveyed, _SURVEY_SECONDS):
            return surveys.fit_to_show(name, answer.prospectus)
        raise QyardError(f"{name} gave no answer", Cause.BUSY)

    async def _call(
        self, name: str, question: Command | Survey, kind: type[Reply], seconds: float
    ) -> Reply | None:
        if (link := self._links.get(name)) is None:
            raise QyardError(f"{name} is unreachable", Cause.BUSY)
        number = next(self._numbers)
        link.answers[number] = asyncio.get_running_loop().create_future()
        try:
            link.send(replace(question, number=number))
            answer = await asyncio.wait_for(link.answers[number], seconds)
            return answer if isinstance(answer, kind) else None
        except (TimeoutError, QyardError):
            return None
        finally:
            del link.answers[number]
