"""Issuing the tokens with which users sign in, and finding out whom one stands for.

Nothing is kept of a token. The key derives from the store, so every head has the same.
"""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable
from importlib import import_module
from typing import NamedTuple

from msgspec.structs import replace

from qyard.engine import access
from qyard.local.identity import look_up
from qyard.model import bounds
from qyard.model.access import Caller, Role
from qyard.model.errors import Cause, QyardError
from qyard.model.text import quoted
from qyard.model.users import Entry
from qyard.model.validation import check_range
from qyard.server import permissions
from qyard.server.callers import Callers
from qyard.server.core import Core
from qyard.wire import tokens as wire
from qyard.wire.requests import Done


class Session(NamedTuple):
    caller: Caller
    reply: wire.SignedIn
    salt: bytes


def _ended(how: str) -> QyardError:
    return QyardError(f"the token {how}; 'qyard token' makes a new one", Cause.BAD_TOKEN)


async def until_expiry(caller: Caller, answer: Awaitable[object]) -> object:
    """For a request that may go on for ever."""
    try:
        async with asyncio.timeout(caller.expires - time.time()) as limit:
            return await answer
    except TimeoutError:
        if limit.expired():
            raise _ended("has expired") from None
        raise


class Tokens:
    def __init__(self, core: Core, callers: Callers | None) -> None:
        """A personal cluster has no `callers`: its one user is the one who connected."""
        self._core, self._callers = core, callers
        self._loaded = False

    async def _load(self) -> None:
        """PyJWT brings `cryptography` with it, which is too slow to import on the loop."""
        if not self._loaded:
            await asyncio.to_thread(import_module, "qyard.auth.access_tokens")
            self._loaded = True

    def _key(self) -> bytes:
        from qyard.auth.keys import sign

        site = self._core.cluster.site
        return sign(site.secret, "access tokens", site.token_salt)

    async def sign_in(self, carrier: Caller, request: wire.SignIn) -> Session:
        """`carrier` opened the connection, and lends the token nothing but its host."""
        await self._load()
        from qyard.auth.access_tokens import decode

        salt = self._core.cluster.site.token_salt
        claims = decode(request.token, self._key(), time.time())
        try:
            caller, entry = await self._named(carrier, claims.user, claims.entry, claims.plain)
            if request.user not in ("", claims.user):
                self._check_naming(caller, request.user)
                caller, entry = await self._named(carrier, request.user, None, claims.plain)
        except QyardError as error:
            cause = Cause.BAD_TOKEN if error.cause is Cause.DENIED else error.cause
            raise QyardError(str(error), cause) from None
        caller = replace(caller, expires=claims.expires)
        role = access.role_of(self._core.cluster, caller)
        home, shell = entry.home or "/", entry.shell or "/bin/sh"
        name = self._core.cluster.settings.cluster_name
        reply = wire.SignedIn(entry.name, entry.uid, role, claims.expires, home, shell, name)
        return Session(caller, reply, salt)

    def caller_of(self, session: Session | None) -> Caller:
        """For each request, because a connection can outlast its token."""
        cluster = self._core.cluster
        if session is None:
            raise _ended("was refused")
        if session.salt != cluster.site.token_salt:
            raise _ended("has been revoked")
        if session.caller.expires <= time.time():
            raise _ended("has expired")
        owner = replace(session.caller.owner, cluster=cluster.settings.cluster_name)
        return replace(session.caller, owner=owner)

    async def _named(
        self, carrier: Caller, name: str, told: Entry | None, plain: bool
    ) -> tuple[Caller, Entry]:
        if self._callers is None:
            owner = carrier.owner
            if name != owner.name:
                raise QyardError(f"this is the personal cluster of {owner.name}", Cause.DENIED)
            own = await asyncio.to_thread(look_up, owner.uid)
            home, shell = os.path.expanduser("~"), own.shell if own else ""
            return carrier, Entry(name, owner.uid, owner.gid, "", home, shell, ())
        caller, entry = await self._callers.named(name, told, carrier.host)
        caller = replace(caller, plain=plain)
        is_own = entry.uid in (0, os.getuid()) and access.may_have_role(self._core.cluster, caller)
        return replace(caller, runs_cluster=is_own), entry

    def _check_naming(self, caller: Caller, name: str) -> None:
        if not caller.runs_cluster:
            what = f"get a token for {quoted(name)}, or act as them"
            if caller.owner.uid:
                raise QyardError(f"only root and the service user may {what}", Cause.DENIED)
            access.require(self._core.cluster, caller, Role.MANAGER, what)

    async def answer(self, request: wire.Request, caller: Caller) -> object:
        permissions.check(self._core.cluster, caller, request)
        await self._load()
        if isinstance(request, wire.IssueAccessToken):
            return await self._issue(request, caller)
        if isinstance(request, wire.GetTokenKey):
            if not caller.may_hold_secrets:
                message = "only root or the service user on the head node may read the token key"
                raise QyardError(message, Cause.DENIED)
            return wire.TokenKey(self._key())
        with self._core.changing() as cluster:
            cluster.site.token_salt = os.urandom(16)
            cluster.changes.site = cluster.site  # Nothing in the engine is derived from it.
        await self._core.committed()
        logging.warning("%s revoked all tokens", caller.owner.name)
        return Done()

    async def _issue(self, request: wire.IssueAccessToken, caller: Caller) -> wire.AccessToken:
        from qyard.auth.access_tokens import Claims, encode

        check_range("a token's lifetime in seconds", request.seconds, 1, bounds.TOKEN_SECONDS)
        cluster, user = self._core.cluster, caller
        if request.user not in ("", caller.owner.name):
            self._check_naming(caller, request.user)
            user, _ = await self._named(caller, request.user, request.entry, False)
            logging.warning("%s got a token for %s", caller.owner.name, user.owner.name)
        # On any other host than the head, the service user is an ordinary one.
        is_namesake = caller.owner.uid == os.getuid() != 0
        plain = not caller.runs_cluster and (
            is_namesake or not access.may_have_role(cluster, caller)
        )
        now = time.time()
        expires = int(min(now + request.seconds + 0.999, caller.expires or float("inf")))
        entry = user.entry if self._callers and self._callers.trusts_entries else None
        token = encode(Claims(user.owner.name, expires, entry, plain), self._key(), now)
        return wire.AccessToken(token, user.owner.name, expires)
