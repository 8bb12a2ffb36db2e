"""The agent: it joins the server to the shepherds of one node."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from qyard.local import sockets
from qyard.local.background import off_loop
from qyard.local.home import Home
from qyard.local.hook import run_hook
from qyard.local.polling import clock
from qyard.local.site import SiteConfig
from qyard.model.errors import QyardError
from qyard.model.gpus import offered_gpus
from qyard.model.reports import Report, Steer
from qyard.model.settings import Settings
from qyard.node import cgroups, machine
from qyard.node.allegiance import Allegiance
from qyard.node.flock import Flock
from qyard.node.gpu_watch import GpuWatch, has_driver
from qyard.node.lanes import Lanes
from qyard.node.spool import redirect
from qyard.wire.agent import (
    BusyGpus,
    Configure,
    Farewell,
    ForShepherd,
    Health,
    Join,
    Launch,
    Load,
    Ping,
    Pong,
    ToAgent,
)
from qyard.wire.framing import Unpacker, pack

if TYPE_CHECKING:
    from qyard.auth.call import Call

_FIRST_RETRY_SECONDS = 0.01
_LONGEST_RETRY_SECONDS = 0.5
_LONGEST_NETWORK_RETRY_SECONDS = 2
_CONNECT_SECONDS = 1
_LOOKOUT_SECONDS = 0.75
_FIRST_HEARTBEAT_SECONDS = 5
_LOAD_SECONDS = 5
"""As often as the kernel works it out."""
_BATCH_SECONDS = 0.006

Chore = Coroutine[None, None, None]


class _Uplink(asyncio.Protocol):
    def __init__(self, on_messages: Callable[[list[ToAgent]], None]) -> None:
        self._on_messages = on_messages
        self._unpacker: Unpacker[ToAgent] = Unpacker(ToAgent)
        self.lost = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()

    def data_received(self, data: bytes) -> None:
        self._unpacker.feed(data)
        try:
            messages = list(iter(self._unpacker.pop, None))
        except QyardError as error:
            logging.error("%s", error)
            self.transport.abort()
        else:
            self._on_messages(messages)

    def send(self, *messages: object) -> None:
        if not self.transport.is_closing():
            self.transport.write(b"".join(map(pack, messages)))


class Agent:
    def __init__(self, home: Home, config: SiteConfig | None, label: str) -> None:
        """`label` tells apart the nodes of a personal cluster that has several."""
        layout = cgroups.detect()
        spool = os.path.join(home.spool, label).rstrip("/")
        self._home = home
        self._remote = config if config and config.dials else None
        self.allegiance = Allegiance(home)
        self._machine = replace(
            machine.detect(config.host_name if config else label, spool, layout),
            compute=config is None or config.compute,
            output_spool=os.fsencode(home.output),
            relay=(config.server, config.relay_port) if config and config.server else None,
        )
        self._flock = Flock(home, spool, layout, self._pass_on)
        self._lanes = Lanes(self._report)
        self._gpus = GpuWatch(home) if self._machine.compute and has_driver() else None
        self._busy_gpus: frozenset[str] = frozenset()
        self._unsent: list[Report] = []
        self._uplink: _Uplink | None = None
        self._call: Call | None = None
        self._chores: list[asyncio.Task[None]] = []
        self._contact = 0.0
        """A time, by this node's clock, after which the server is known to have heard from it."""
        self._answered = 0.0
        self._configure = Configure(Settings(), _FIRST_HEARTBEAT_SECONDS if self._remote else 0)
        """The latest. Its timeout also holds for a `Join`, which may get no answer."""
        self._overloaded = False
        self._complaint = ""

    async def serve(self, ready: Callable[[], None]) -> None:
        polling = None
        try:
            await self._flock.gather(warm=self._machine.compute)
            if self._gpus:
                await self._gpus.look()
                self._note_gpus(self._gpus)
                polling = asyncio.create_task(self._poll_gpus(self._gpus))
            ready()
            await self._stay_connected()
        finally:
            if self._gpus:
                self._gpus.close()
            if polling:
                polling.cancel()
            await self._flock.disband()

    async def _stay_connected(self) -> None:
        longest = _LONGEST_NETWORK_RETRY_SECONDS if self._remote else _LONGEST_RETRY_SECONDS
        delay = _FIRST_RETRY_SECONDS
        # Once its directory has been deleted, any server that appears there is another cluster's.
        directory = os.open(self._home.path, os.O_PATH)
        while os.fstat(directory).st_nlink:
            began = clock()
            try:
                await self._attend()
            except (OSError, QyardError) as error:
                if self._remote and str(error) != self._complaint:
                    self._complaint = str(error)
                    logging.error("%s", error)
            if clock() - began > longest:
                delay = _FIRST_RETRY_SECONDS
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LOOKOUT_SECONDS if self.allegiance.known.heads else longest)

    async def _attend(self) -> None:
        """One connection to the server, from the `Join` that tells all to its loss."""
        uplink = _Uplink(self._hear)
        if self._remote:
            from qyard.auth.dial import dial

            call = self._call = await dial(self._home, self._remote)
            call.writer.transport.set_protocol(uplink)
            uplink.connection_made(call.writer.transport)
        else:
            connection = sockets.full(sockets.connect(self._home.socket, _CONNECT_SECONDS))
            await asyncio.get_running_loop().create_unix_connection(lambda: uplink, sock=connection)
        self._uplink, self._complaint = uplink, ""
        self._contact = self._answered = clock()
        uplink.send(Join(self._machine, self._flock.reports(), os.getpid(), self._busy_gpus))
        self._set_chores(self._keeping_touch(usual_silence=0))
        try:
            await uplink.lost.wait()
        finally:
            self._uplink = None
            self.allegiance.lose_leader()
            self._lanes.forget_held()
            uplink.transport.abort()
            self._set_chores([])
        logging.warning("lost the server; running jobs carry on")

    def _pass_on(self, report: Report) -> None:
        following = self._lanes.next_after(report) if report.outcome else None
        if following is None:
            self._report(report)
            return
        # Its CPU has work, so the report can wait for others and share their commit.
        if not self._unsent:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._report)
        self._unsent.append(report)
        self._flock.follow(report, following)

    def _report(self, *reports: Report) -> None:
        unsent, self._unsent = self._unsent, []
        if self._uplink:
            self._uplink.send(*unsent, *reports)

    def _hear(self, messages: list[ToAgent]) -> None:
        orders: list[ForShepherd] = []
        for message in messages:
            if isinstance(message, Configure) and not self.allegiance.accepts(message.leadership):
                assert self._uplink
                self._uplink.transport.abort()
                return
            if isinstance(message, Configure | Pong | Farewell):
                self._flock.deliver(orders)
                orders = []
                self._heed(message)
                continue
            if isinstance(message, Launch | Steer):
                redirect(message.task)
            if isinstance(message, Launch):
                message.contact = self._contact
                message.gpus = offered_gpus(self._machine.gpus, message.settings)
            if self._lanes.admits(message):
                orders.append(message)
        self._flock.deliver(orders)

    def _heed(self, message: Configure | Pong | Farewell) -> None:
        if isinstance(message, Farewell):
            self._flock.renew_leases(None)
            return
        self._answered = clock()
        if isinstance(message, Pong):
            self._contact = message.sent
        self._flock.renew_leases(self._contact)
        if isinstance(message, Configure):
            self._configure = message
            chores = self._keeping_touch(usual_silence=message.heartbeat)
            if self._machine.compute:
                chores += self._check_health(message.settings), self._watch_load(message.settings)
            self._set_chores(chores)

    def _set_chores(self, chores: list[Chore]) -> None:
        for chore in self._chores:
            chore.cancel()
        self._chores = [*map(asyncio.create_task, chores)]

    def _keeping_touch(self, usual_silence: float) -> list[Chore]:
        chores = [self._beat(self._configure)] if self._configure.heartbeat else []
        if self._remote and len(self.allegiance.known.heads) > 1:
            chores.append(self._look_for_successor(self._remote, usual_silence))
        return chores

    async def _beat(self, configure: Configure) -> None:
        while self._uplink:
            if clock() - self._answered > configure.settings.node_timeout:
                self._uplink.transport.abort()
            self._uplink.send(Ping(clock()))
            await asyncio.sleep(configure.heartbeat)

    async def _look_for_successor(self, config: SiteConfig, usual_silence: float) -> None:
        """A leader that is only slow is kept: it is left once another has proved to be later."""
        from qyard.auth.dial import dial

        while uplink := self._uplink:
            await asyncio.sleep(_LOOKOUT_SECONDS)
            if clock() - self._answered > usual_silence + _LOOKOUT_SECONDS:
                with suppress(QyardError):
                    (await dial(self._home, config, after=self._call)).close()
                    uplink.transport.abort()

    async def _poll_gpus(self, watch: GpuWatch) -> None:
        while True:
            await watch.pause()
            await watch.look()
            known, busy = self._machine.gpus, self._busy_gpus
            self._note_gpus(watch)
            if self._uplink and known != watch.gpus:
                self._uplink.transport.abort()  # The next `Join` tells of them.
            elif self._uplink and busy != self._busy_gpus:
                self._uplink.send(BusyGpus(self._busy_gpus))

    def _note_gpus(self, watch: GpuWatch) -> None:
        self._machine = replace(self._machine, gpus=watch.gpus)
        self._busy_gpus = watch.unavailable()

    async def _watch_load(self, settings: Settings) -> None:
        cpus, told = settings.cpus or self._machine.cpus, None
        while settings.max_load and self._uplink:
            most = settings.max_load.on(cpus)
            if self._overloaded and settings.ideal_load:
                most = min(most, settings.ideal_load.on(cpus))
            self._overloaded = os.getloadavg()[0] >= most
            if told != self._overloaded:
                self._uplink.send(Load(told := self._overloaded))
            await asyncio.sleep(_LOAD_SECONDS)

    async def _check_health(self, settings: Settings) -> None:
        argv, variables = [settings.health_check], {"QYARD_NODE": self._machine.name}
        check = partial(run_hook, "health check", argv, variables, settings.script_timeout)
        while True:
            with suppress(QyardError):
                problem = await off_loop("the health check", check, None) if argv[0] else ""
                if self._uplink:
                    self._uplink.send(Health(problem))
            if not argv[0]:
                return
            await asyncio.sleep(settings.health_interval)
