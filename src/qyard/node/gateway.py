"""How the commands of a host reach a server on another.

They connect to a Unix socket here, as they would on the head node. For each, the agent opens a
connection with the host's certificate and passes bytes both ways without reading them. Under the
cluster key it also signs who the kernel says is calling, so that no user ever reads a key.
Where heads hold an election it does so on them too, and keeps a command waiting for a new leader.
"""

import asyncio
import logging
import os
import socket
import time
from collections import Counter
from functools import partial

from qyard.auth import keys
from qyard.auth.call import Call
from qyard.auth.dial import dial, renew_certificate
from qyard.local import sockets
from qyard.local.background import off_loop
from qyard.local.home import Home
from qyard.local.identity import look_up, user_name
from qyard.local.polling import clock
from qyard.local.site import SiteConfig
from qyard.local.splice import splice
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import Term
from qyard.model.users import is_site_id, portable
from qyard.node.allegiance import Allegiance
from qyard.wire.framing import pack
from qyard.wire.requests import Refusal
from qyard.wire.site import Identity

_LOOKUP_SECONDS = 5
_REDIAL_SECONDS = 0.3
_DAY = 86400
_RENEW_AFTER_SECONDS = 180 * _DAY


class Gateway:
    def __init__(self, home: Home, config: SiteConfig, allegiance: Allegiance) -> None:
        self._home, self._config, self._allegiance = home, config, allegiance
        self._calls: set[Call] = set()
        allegiance.on_new_term = self._hang_up_before
        self._counts: Counter[int] = Counter()

    async def open(self) -> asyncio.Server:
        listener = sockets.full(sockets.listen(self._home.socket, 0o666))
        return await asyncio.start_unix_server(self._serve, sock=listener, backlog=socket.SOMAXCONN)

    async def keep_certificate_fresh(self) -> None:
        path = self._home.file(f"node_priv/{keys.HOST_CERTIFICATE}")
        while True:
            try:
                if time.time() - os.stat(path).st_mtime > _RENEW_AFTER_SECONDS:
                    await renew_certificate(self._home, self._config)
                    logging.info("renewed this host's certificate")
            except (OSError, QyardError) as error:
                logging.error("cannot renew this host's certificate: %s", error)
            await asyncio.sleep(_DAY)

    def _identify(self, uid: int, gid: int) -> Identity:
        if self._config.identity == "clientIds" and is_site_id(uid) and (entry := look_up(uid)):
            return Identity(uid, gid, entry.name, portable(entry))
        return Identity(uid, gid, user_name(uid) or "")

    def _hang_up_before(self, term: Term) -> None:
        """A leader that is frozen or cut off closes nothing itself."""
        for call in self._calls:
            if call.term.is_before(term):
                call.close()

    async def _dial(self, user: Identity) -> Call:
        began, allegiance = clock(), self._allegiance
        while True:
            try:
                return await dial(self._home, self._config, user)
            except QyardError as error:
                elects = self._config.holds_election or allegiance.known.heads
                passing = elects and error.cause is Cause.UNREACHABLE
                if not (passing and allegiance.expects_leader(began)):
                    raise
            await asyncio.sleep(_REDIAL_SECONDS)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        _, uid, gid = sockets.peer(writer.get_extra_info("socket"))
        self._counts[uid] += 1
        try:
            if self._counts[uid] > bounds.CONNECTIONS_PER_USER:
                raise QyardError("you have too many connections to the server", Cause.BUSY)
            identify = partial(self._identify, uid, gid)
            user = await off_loop("the lookup of your name", identify, _LOOKUP_SECONDS)
            self._calls.add(call := await self._dial(user))
            try:
                await splice(reader, writer, call.reader, call.writer)
            finally:
                self._calls.remove(call)
        except QyardError as error:
            writer.write(pack(Refusal(error.cause, str(error))))
        except asyncio.CancelledError:
            pass  # The agent is stopping; asyncio would log the cancellation as a failure.
        finally:
            self._counts[uid] -= 1
            writer.close()
