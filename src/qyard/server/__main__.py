"""The server's process: `python -m qyard.server HOME`."""

import asyncio
import gc
import os
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from qyard.local import daemon, sockets
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model import bounds
from qyard.model.settings import Assignment
from qyard.server import accounting, queue_list, service_user
from qyard.server.connection import Connection
from qyard.server.core import Core
from qyard.server.directory import Directory
from qyard.server.dynamic_resources import DynamicResources
from qyard.server.gate import Gate
from qyard.server.handlers import Handlers
from qyard.server.hosting import Hosting
from qyard.server.mail import Mailer
from qyard.server.policy_files import PolicyFiles
from qyard.server.routers import Routers
from qyard.server.watch import Watch
from qyard.store.location import locate
from qyard.store.writer import Store

_LAST_MAIL_SECONDS = 5


async def serve(home: Home, config: SiteConfig | None, ready: Callable[[], None]) -> None:
    daemon.raise_descriptor_limit()
    # Rows hold no cycles, and a full collection takes time in proportion to their number.
    gc.set_threshold(10_000, 20, 1000)
    loop = asyncio.get_running_loop()
    if config:
        service_user.check(home, config)
    local = sockets.full(sockets.listen(home.socket, 0o666 if config else 0o600))
    network = sockets.listen_everywhere(config.port) if config and config.server else None
    if config:
        service_user.become(home, config)
    # On one's own machine, a session that waits for a day takes nothing from anybody.
    presets = (
        [] if config else [Assignment("ijs_reconnect_timeout", "24h", "", "qyard", time.time())]
    )
    with closing(Store(locate(home, config), *presets)) as store:
        core, directory = Core(store), Directory(home)
        core.encrypted = config is not None and config.security == "tls"
        warnings: dict[str, str] = {}
        policy = PolicyFiles(core, home, warnings)
        DynamicResources(core, warnings)
        Routers(core, directory)
        handlers = Handlers(core, policy, warnings, Hosting(core, directory, config))
        mailer, watch = Mailer(core), Watch(core, is_site=bool(config))
        accounting.keep_log(core, home)
        queue_list.keep_copy(core, home)
        await policy.follow()
        gate = Gate(handlers, watch, directory, config)
        accept = partial(Connection, gate.serve_local)
        servers = [await loop.create_unix_server(accept, sock=local, backlog=socket.SOMAXCONN)]
        if config and network:
            from qyard.server.authority import Authority
            from qyard.server.invitations import Invitations

            authority = Authority(home, config, core, directory)
            handlers.issue_token = authority.issue_token
            handlers.peers.invitations = Invitations(home, config, core)
            context = authority.tls_context()
            remote = await loop.create_server(
                partial(Connection, partial(gate.serve_remote, authority)),
                sock=network,
                backlog=socket.SOMAXCONN,
                ssl=context,
                ssl_handshake_timeout=bounds.STALL_SECONDS if context else None,
            )
            servers.append(remote)
        ready()
        try:
            await asyncio.shield(core.failed)
        finally:
            for server in servers:
                server.close()
            with suppress(OSError):
                os.unlink(home.socket)
            if not core.failed.done():
                await watch.say_farewell()
            await handlers.links.close()
            await gate.close()
            await mailer.flush(_LAST_MAIL_SECONDS)


if __name__ == "__main__":
    raise SystemExit(daemon.run("server", serve))
