"""Finding out who is at the other end of each connection, and then serving it."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from msgspec.structs import replace

from qyard.engine.cluster import Effects
from qyard.local import sockets
from qyard.local.home import host_name
from qyard.local.identity import user_name
from qyard.local.site import SiteConfig
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.changes import Changes
from qyard.model.errors import Cause, QyardError
from qyard.model.task import Owner
from qyard.server.callers import Callers
from qyard.server.connection import Connection
from qyard.server.directory import Directory
from qyard.server.handlers import Handlers
from qyard.server.heads import term_of
from qyard.server.permissions import LEAST_ROLE
from qyard.server.tokens import Session, Tokens, until_expiry
from qyard.server.turns import Turns
from qyard.server.watch import Watch
from qyard.store.errors import Unreachable
from qyard.wire import site as wire
from qyard.wire import tokens
from qyard.wire.agent import Join
from qyard.wire.news import Follow
from qyard.wire.requests import Done, Hello, Refusal, Wait

if TYPE_CHECKING:
    from qyard.server.authority import Authority

_NAMINGS_AT_ONCE = 4
"""Lookups of strangers' addresses, which must not take the threads that users need."""
_REQUESTS = reduce(or_, LEAST_ROLE)
_OPENINGS = wire.HostProof | wire.Enrol | wire.PeerProof | wire.PeerEnrol


class Gate:
    def __init__(
        self, handlers: Handlers, watch: Watch, directory: Directory, config: SiteConfig | None
    ) -> None:
        self._handlers, self._watch, self._directory = handlers, watch, directory
        self._core = handlers.core
        self._config = config
        self._callers = Callers(self._core, directory, config.identity if config else "local")
        self._tokens = Tokens(self._core, self._callers if config else None)
        self._host = config.host_name if config else host_name()
        # Containers often run under a uid that has no name.
        self._own_name = user_name(os.getuid()) or str(os.getuid())
        self._open: dict[Connection, str] = {}
        """With the name of the host, for those that came over the network."""
        self._sessions: dict[Connection, Session | None] = {}
        """Of those that have shown a token; none if it was refused."""
        self._turns = Turns(on_postgres=self._core.store.database.is_shared)
        self._counts: Counter[object] = Counter()
        self._core.observers.append(self._drop_revoked)

    async def close(self) -> None:
        tasks = [connection.task for connection in self._open]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    @contextmanager
    def _counted(self, key: object, limit: int) -> Iterator[None]:
        if self._counts[key] >= limit:
            raise QyardError(f"the server has reached a limit of {limit:,} connections", Cause.BUSY)
        self._counts[key] += 1
        try:
            yield
        finally:
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]

    @contextmanager
    def _admitted(self, connection: Connection) -> Iterator[None]:
        self._open[connection] = ""
        try:
            yield
        finally:
            del self._open[connection]
            self._sessions.pop(connection, None)

    def _user_slot(self) -> AbstractContextManager[None]:
        """Agents need none, so users cannot keep one from coming back."""
        return self._counted("users", bounds.CONNECTIONS)

    def _drop_revoked(self, changes: Changes, _: Effects) -> None:
        for connection, host in self._open.items() if changes.site else ():
            if host and changes.site and host not in changes.site.members:
                connection.drop()

    async def serve_local(self, connection: Connection) -> None:
        pid, uid, gid = sockets.peer(connection.transport.get_extra_info("socket"))
        if not self._config and uid != os.getuid():
            logging.warning("refused a connection from uid %d", uid)
            raise QyardError(f"this is the personal cluster of {self._own_name}", Cause.DENIED)
        with (
            self._admitted(connection),
            self._counted(uid, bounds.CONNECTIONS_PER_USER),
            self._user_slot() if uid else nullcontext(),
        ):
            may_join = uid == 0 or not self._config
            expected = _REQUESTS | Join if may_join else _REQUESTS
            first = await self._turns.taking(uid, connection.receive(expected))
            if isinstance(first, Join):
                await self._watch.attend(connection, first, pid)
            elif self._config and isinstance(first, Hello) and first.for_token:
                await self._serve_user(connection, self._nobody(connection, uid, self._host), first)
            elif self._config:
                caller = await self._callers.find(wire.Identity(uid, gid, ""), self._host)
                runs_cluster = uid in (0, os.getuid())
                await self._serve_user(
                    connection, replace(caller, runs_cluster=runs_cluster), first
                )
            else:
                owner = Owner("", self._own_name, uid, gid)
                await self._serve_user(
                    connection, Caller(owner, self._host, runs_cluster=True), first
                )

    async def serve_remote(self, authority: "Authority", connection: Connection) -> None:
        address = (connection.transport.get_extra_info("peername") or ["nowhere"])[0]
        address = address.removeprefix("::ffff:")
        try:
            with self._admitted(connection):
                await self._serve_remote(authority, connection, address)
        except QyardError as error:
            name = None
            with suppress(QyardError), self._counted("naming", _NAMINGS_AT_ONCE):
                name = await self._directory.name_of_address(address)
            logging.warning("refused %s, resolved to %s: %s", address, name or "no name", error)
            raise

    async def _serve_remote(
        self, authority: "Authority", connection: Connection, address: str
    ) -> None:
        nonce = os.urandom(16)
        with self._counted(address, bounds.UNPROVED_CONNECTIONS):
            connection.unpacker.limit = bounds.UNPROVED_FRAME_BYTES
            connection.send(wire.Challenge(nonce, time.time(), term_of(self._core)))
            opening = await connection.receive(_OPENINGS)
            invitations = self._handlers.peers.invitations
            assert invitations
            if isinstance(opening, wire.PeerEnrol):
                connection.send(await invitations.enrol(opening, nonce))
                return
            if isinstance(opening, wire.Enrol):
                connection.send(await authority.enrol(opening, nonce, address))
                return
            if isinstance(opening, wire.PeerProof):
                connection.send(invitations.welcome(opening, nonce))
            else:
                connection.send(authority.welcome(connection, opening, nonce))
        sockets.keep_alive(connection.transport.get_extra_info("socket"))
        if isinstance(opening, wire.PeerProof):
            connection.unpacker.limit = bounds.FRAME_BYTES
            await self._handlers.links.serve(opening.name, connection)
            return
        host = self._open[connection] = opening.name
        if opening.for_user:
            hello = await connection.receive(Hello)
            identity = await authority.identify(connection, opening, nonce)
            if hello.for_token:
                caller = self._nobody(connection, identity.uid, host)
            else:
                caller = await self._remote_caller(identity, host)
            connection.unpacker.limit = bounds.FRAME_BYTES
            with self._counted(caller.owner.uid, bounds.CONNECTIONS_PER_USER), self._user_slot():
                await self._serve_user(connection, caller, Hello())
            return
        connection.unpacker.limit = bounds.FRAME_BYTES
        match await connection.receive(Join | wire.Renew | wire.Compare):
            case Join() as join:
                join.machine = replace(join.machine, name=host)
                await self._watch.attend(connection, join, join.pid)
            case wire.Renew() as request:
                connection.send(authority.renew(host, request))
            case wire.Compare() as request:
                connection.send(await authority.compare(request, nonce, address))

    def _nobody(self, connection: Connection, uid: int, host: str) -> Caller:
        """For a process that only carries tokens. It needs no account on the head."""
        self._sessions[connection] = None
        return Caller(Owner("", "", uid, -1), host)

    async def _remote_caller(self, identity: wire.Identity, host: str) -> Caller:
        """Root and the service user run the cluster on every head, whichever leads."""
        is_own = identity.uid == 0 or identity.name == self._own_name
        if not (is_own and host in self._core.cluster.site.heads):
            return await self._callers.find(identity, host)
        if identity.uid:  # A system account seldom has the same uid on two hosts.
            identity = wire.Identity(os.getuid(), os.getgid(), "")
        return replace(await self._callers.find(identity, host), runs_cluster=True)

    async def _serve_user(self, connection: Connection, caller: Caller, request: object) -> None:
        await self._turns.taking(caller.owner.uid, self._exchange(connection, caller, request))
        while True:
            session = self._sessions.get(connection)
            uid = (session.caller if session else caller).owner.uid
            await self._turns.taking(uid, self._exchange(connection, caller))

    async def _exchange(
        self, connection: Connection, caller: Caller, request: object = None
    ) -> None:
        request = request or await connection.receive(_REQUESTS, patient=True)
        name = self._core.cluster.settings.cluster_name
        if caller.owner.cluster != name:
            caller = replace(caller, owner=replace(caller.owner, cluster=name))
        await connection.send_part(await self._reply(connection, caller, request))

    async def _reply(self, connection: Connection, caller: Caller, request: object) -> object:
        if isinstance(request, Hello):
            return Done()
        try:
            if isinstance(request, tokens.SignIn):
                self._sessions[connection] = None
                session = self._sessions[connection] = await self._tokens.sign_in(caller, request)
                return session.reply
            if connection in self._sessions:
                caller = self._tokens.caller_of(self._sessions[connection])
            return await self._answer(connection, caller, request)
        except Unreachable:
            # The command asks again, until the database is back or the lease has run out.
            await asyncio.sleep(min(self._core.cluster.settings.takeover_timeout / 2, 10))
            connection.drop()
            raise
        except QyardError as error:
            if error.cause is Cause.DENIED:
                logging.warning("refused %s on %s: %s", caller.owner.name, caller.host, error)
            return Refusal(error.cause, str(error))
        except TimeoutError:
            raise
        except Exception:
            logging.exception("failed on a %s request", type(request).__name__)
            return Refusal(Cause.STORE, "the server failed on this request; see its log")

    async def _answer(self, connection: Connection, caller: Caller, request: object) -> object:
        if isinstance(request, tokens.Request):
            reply = await self._tokens.answer(request, caller)
            if isinstance(request, tokens.ReplaceTokenKey):
                for other in self._sessions.keys() - {connection}:
                    other.drop()
            return reply
        answer = self._handlers.answer(request, caller, connection.send_part)
        lasts = caller.expires and isinstance(request, Wait | Follow)
        return await (until_expiry(caller, answer) if lasts else answer)
