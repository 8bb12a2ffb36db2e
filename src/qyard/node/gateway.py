"""How the commands of a host reach a server on another.

They connect to a Unix socket here, as they would on the head node. For each, the agent opens a
connection with the host's certificate and passes bytes both ways without reading them. Under the
cluster key it also signs who the kernel says is calling, so that no user ever reads a key.
"""

import asyncio
import logging
import os
import socket
import time
from collections import Counter
from functools import partial

from qyard.auth import keys
from qyard.auth.dial import dial, renew_certificate
from qyard.local import sockets
from qyard.local.background import off_loop
from qyard.local.home import Home
from qyard.local.identity import look_up, user_name
from qyard.local.site import SiteConfig
from qyard.local.splice import splice
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.users import is_site_id, portable
from qyard.wire.framing import pack
from qyard.wire.requests import Refusal
from qyard.wire.site import Identity

_LOOKUP_SECONDS = 5
_DAY = 86400
_RENEW_AFTER_SECONDS = 180 * _DAY


class Gateway:
    def __init__(self, home: Home, config: SiteConfig) -> None:
        self._home, self._config = home, config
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

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        _, uid, gid = sockets.peer(writer.get_extra_info("socket"))
        self._counts[uid] += 1
        try:
            if self._counts[uid] > bounds.CONNECTIONS_PER_USER:
                raise QyardError("you have too many connections to the server", Cause.BUSY)
            identify = partial(self._identify, uid, gid)
            user = await off_loop("the lookup of your name", identify, _LOOKUP_SECONDS)
            call = await dial(self._home, self._config, user)
            await splice(reader, writer, call.reader, call.writer)
        except QyardError as error:
            writer.write(pack(Refusal(error.cause, str(error))))
        except asyncio.CancelledError:
            pass  # The agent is stopping; asyncio would log the cancellation as a failure.
        finally:
            self._counts[uid] -= 1
            writer.close()
