"""The server's process: `python -m qyard.server HOME`."""

import asyncio
import gc
import os
import pwd
import socket
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from qyard.local import daemon, sockets
from qyard.local.home import Home
from qyard.server import accounting
from qyard.server.connection import Connection
from qyard.server.core import Core
from qyard.server.handlers import Handlers
from qyard.server.mail import Mailer
from qyard.store.writer import Store

_LAST_MAIL_SECONDS = 5


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())  # Containers often run under a uid that has no entry.


async def serve(home: Home, ready: Callable[[], None]) -> None:
    daemon.raise_descriptor_limit()
    # Rows hold no cycles, and a full collection takes time in proportion to their number.
    gc.set_threshold(10_000, 20, 1000)
    user = _user_name()
    with closing(Store(home.store)) as store:
        core = Core(store)
        handlers, mailer = Handlers(core), Mailer(core)
        accounting.keep_log(core, home)
        connections: set[Connection] = set()
        server = await asyncio.get_running_loop().create_unix_server(
            lambda: Connection(handlers, user, connections),
            sock=socket.socket(fileno=sockets.listen(home.socket).detach()),
            backlog=socket.SOMAXCONN,
        )
        ready()
        try:
            await asyncio.shield(core.failed)
        finally:
            server.close()
            Path(home.socket).unlink(missing_ok=True)
            await core.committed()
            for connection in list(connections):
                connection.drop()
            await mailer.flush(_LAST_MAIL_SECONDS)


if __name__ == "__main__":
    raise SystemExit(daemon.run("server", serve))
