"""The server's process: `python -m qyard.server HOME`."""

import asyncio
import asyncio.sslproto
import gc
import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from qyard.engine import heads
from qyard.local import daemon
from qyard.local import heads as known_heads
from qyard.local.home import Home, host_name
from qyard.local.site import SiteConfig
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.heads import Head
from qyard.model.settings import Assignment, Settings
from qyard.model.text import printable
from qyard.server import accounting, queue_list
from qyard.server.connection import Connection
from qyard.server.core import Core
from qyard.server.directory import Directory
from qyard.server.doors import Doors, open_doors
from qyard.server.dynamic_resources import DynamicResources
from qyard.server.gate import Gate
from qyard.server.handlers import Handlers
from qyard.server.heads import Heads
from qyard.server.hosting import Hosting
from qyard.server.mail import Mailer
from qyard.server.policy_files import PolicyFiles
from qyard.server.retention import Retention
from qyard.server.routers import Routers
from qyard.server.watch import Watch
from qyard.store.errors import Deposed, Unreachable
from qyard.store.location import locate
from qyard.store.writer import Store

if TYPE_CHECKING:
    import ssl

    from qyard.server.tenure import Tenure

_LAST_MAIL_SECONDS = 5
_TOUCH_SECONDS = 1
_TLS_BUFFER_BYTES = 32 * 1024


async def serve(home: Home, config: SiteConfig | None, ready: Callable[[], None]) -> None:
    daemon.raise_descriptor_limit()
    # Rows hold no cycles, and a full collection takes time in proportion to their number.
    gc.set_threshold(10_000, 20, 1000)
    # A thread that reads the store needs the interpreter back after every row.
    sys.setswitchinterval(0.001)
    doors, context, tenure = open_doors(home, config), None, None
    # On one's own machine, a session that waits for a day takes nothing from anybody.
    presets = (
        [] if config else [Assignment("ijs_reconnect_timeout", "24h", "", "qyard", time.time())]
    )
    database = locate(home, config)
    if config and doors.network:
        from qyard.server.authority import tls_context

        context = tls_context(home, config)
        # asyncio fills a buffer of 256 KiB for each TLS connection, and there may be thousands.
        asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES
    if database.is_shared:
        from qyard.server.standby import take_office
        from qyard.store.election import Election

        name = config.host_name if config else host_name()
        own = printable(home.path)
        where = f"{config.server}:{config.port}" if config and config.server else own
        known = known_heads.load(home)
        seconds = known.takeover_timeout or Settings().takeover_timeout
        is_new = not known.term.store and daemon.inheritance() is None
        election = Election(database, name, where, seconds, *presets, may_create=is_new)
        tenure = await take_office(election, doors, context, ready)
    try:
        with closing(Store(database, *presets, epoch=tenure.epoch if tenure else 0)) as store:
            core = Core(store, tenure)
            if _may_lead(core, config):
                await _lead(core, home, config, doors, context, tenure, ready)
    except (Unreachable, Deposed) as error:
        if tenure:
            tenure.step_down(str(error))
        raise
    finally:
        if tenure:
            tenure.resign()


def _may_lead(core: Core, config: SiteConfig | None) -> bool:
    if config and config.holds_election:
        if config.host_name in core.cluster.site.former_heads:
            logging.error("this host was removed from the heads of its site, so its server stops")
            return False
        _record_office(core, config)
    elif config:
        with core.changing() as cluster:
            heads.rule_alone(cluster, config.host_name)
    return True


def _record_office(core: Core, config: SiteConfig) -> None:
    with core.changing() as cluster:
        heads.take_office(cluster, Head(config.host_name, config.server, config.port))


async def _keep_in_touch(core: Core, config: SiteConfig | None) -> None:
    """So that no request is the first to find out that the database has been restarted."""
    while True:
        settings = core.cluster.settings
        # The loop stands still for as long as it waits, and nodes must not give up on it.
        patience = min(settings.takeover_timeout, settings.node_timeout / 2)
        core.keep_in_touch(patience)
        if config and config.holds_election and core.cluster.site.leader != config.host_name:
            _record_office(core, config)  # The commit of it has failed.
        await asyncio.sleep(_TOUCH_SECONDS)


async def _lead(
    core: Core,
    home: Home,
    config: SiteConfig | None,
    doors: Doors,
    context: "ssl.SSLContext | None",
    tenure: "Tenure | None",
    ready: Callable[[], None],
) -> None:
    loop, directory = asyncio.get_running_loop(), Directory(home)
    core.encrypted = config is not None and config.security == "tls"
    warnings: dict[str, str] = {}
    policy = PolicyFiles(core, home, warnings)
    DynamicResources(core, warnings)
    Routers(core, directory)
    Retention(core)
    handlers = Handlers(core, policy, warnings, Hosting(core, directory, config, warnings))
    mailer, watch = Mailer(core), Watch(core, is_site=bool(config))
    flush_log = accounting.keep_log(core, home)
    queue_list.keep_copy(core, home)
    if tenure:
        tenure.last_words.append(flush_log)
        tenure.loaded(lambda: core.cluster.settings.takeover_timeout)
    await policy.follow()
    gate = Gate(handlers, watch, directory, config)
    connection = partial(Connection, before_sending=core.check_office)
    servers = []
    if doors.local:
        accept = partial(connection, gate.serve_local)
        servers.append(
            await loop.create_unix_server(accept, sock=doors.local, backlog=socket.SOMAXCONN)
        )
    if config and doors.network:
        from qyard.server.authority import Authority
        from qyard.server.invitations import Invitations

        authority = Authority(home, config, core, directory)
        handlers.issue_token = authority.issue_token
        handlers.peers.invitations = Invitations(home, config, core)
        handlers.heads = Heads(core, tenure, authority.verifying_context()) if tenure else None
        remote = await loop.create_server(
            partial(connection, partial(gate.serve_remote, authority)),
            sock=doors.network,
            backlog=socket.SOMAXCONN,
            ssl=context,
            ssl_handshake_timeout=bounds.STALL_SECONDS if context else None,
        )
        servers.append(remote)
    touching = asyncio.create_task(_keep_in_touch(core, config)) if tenure else None
    ready()
    try:
        await asyncio.shield(core.failed)
    finally:
        if tenure and touching:
            tenure.is_stopping = True
            touching.cancel()
        if handlers.heads:
            handlers.heads.close()
        for server in servers:
            server.close()
        if doors.local:
            with suppress(OSError):
                os.unlink(home.socket)
        if not core.failed.done():
            await watch.say_farewell()
        await handlers.links.close()
        await gate.close()
        if tenure:
            with suppress(QyardError):
                await core.committed()
            tenure.resign()
        await mailer.flush(_LAST_MAIL_SECONDS)


if __name__ == "__main__":
    raise SystemExit(daemon.run("server", serve))
