"""Keeping in touch with agents, and what follows when one falls silent: leases and fencing."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from qyard.engine import attempts, membership
from qyard.engine.cluster import Cluster, Effects
from qyard.local.background import off_loop
from qyard.model.changes import Changes
from qyard.model.errors import QyardError
from qyard.model.gpus import offered_gpus
from qyard.model.reports import Report
from qyard.model.settings import Settings
from qyard.server.connection import Connection
from qyard.server.core import AgentLink, Core
from qyard.server.heads import leadership_of
from qyard.wire.agent import BusyGpus, Configure, Farewell, FromAgent, Join, Load, Ping, Pong

_BEATS_PER_TIMEOUT = 4
_REVIEW_SECONDS = 0.5
_SOON_SECONDS = 0.2


class Watch:
    def __init__(self, core: Core, *, is_site: bool) -> None:
        self._core = core
        self._is_site = is_site
        self._loop = asyncio.get_running_loop()
        self._began = time.monotonic()
        self._heard: dict[str, float] = {}
        self._silences: dict[str, asyncio.TimerHandle] = {}
        self._configured: dict[str, Configure] = {}
        self._followed: dict[str, Settings] = {}
        """By which each was configured. Any edit of queues or settings makes new ones."""
        self._leadership = leadership_of(core)
        self._busy_gpus: dict[str, frozenset[str]] = {}
        self._fencing: dict[str, asyncio.Task[None]] = {}
        self._next_review: asyncio.TimerHandle | None = None
        core.observers.append(self._follow_site)
        self._review()

    def _label(self, name: str) -> str:
        member = self._core.cluster.site.members.get(name)
        return f"node {name} (#{member.number if member else 0})"

    async def attend(self, connection: Connection, join: Join, pid: int) -> None:
        core, name = self._core, join.machine.name
        if older := core.agents.get(name):
            older.drop()
        link = core.agents[name] = AgentLink(pid, connection.send, connection.drop)
        logging.info("%s is up, with records of %d attempts", self._label(name), len(join.reports))
        try:
            with core.changing() as cluster:
                attempts.node_connected(cluster, join.machine, join.reports)
                self._set_gpus_aside(cluster, name, join.busy_gpus)
            self._configured.pop(name, None)
            self._configure(name)
            await connection.listen(FromAgent, partial(self._hear, name, link))
        finally:
            if core.agents.get(name) is link:
                self._lose(name)
            self._review_soon()

    def _lose(self, name: str) -> None:
        del self._core.agents[name]
        if name in self._configured and not self._configured[name].heartbeat:
            self._heard[name] = time.monotonic()  # Its connection was the only sign of life.
        if silence := self._silences.pop(name, None):
            silence.cancel()
        with self._core.changing() as cluster:
            attempts.node_disconnected(cluster, name)
            jobs = len(cluster.hosts[name].tasks) if name in cluster.hosts else 0
        logging.error("NODE DOWN: %s; the state of %d jobs is unknown", self._label(name), jobs)

    def _hear(self, name: str, link: AgentLink, message: FromAgent) -> None:
        if self._core.agents.get(name) is not link or name not in self._core.cluster.hosts:
            return
        with self._core.changing() as cluster:
            if isinstance(message, Report):
                attempts.reported(cluster, name, message)
            elif isinstance(message, Ping):
                membership.suspend_leases(cluster, name, False)
                self._expect_more(name)
                link.send(Pong(message.sent))
            elif isinstance(message, Load):
                membership.load_reported(cluster, name, message.overloaded)
            elif isinstance(message, BusyGpus):
                self._set_gpus_aside(cluster, name, message.ids)
            else:
                if message.problem:
                    logging.warning("%s: %s", self._label(name), message.problem)
                membership.health_reported(cluster, name, message.problem)

    def _set_gpus_aside(self, cluster: Cluster, name: str, ids: frozenset[str]) -> None:
        self._busy_gpus[name] = ids
        offered = offered_gpus(cluster.site.nodes[name].machine.gpus, cluster.hosts[name].settings)
        membership.gpus_busy(cluster, name, (n for n, gpu in enumerate(offered) if gpu.id in ids))

    def _expect_more(self, name: str) -> None:
        self._heard[name] = time.monotonic()
        if silence := self._silences.pop(name, None):
            silence.cancel()
        if self._is_site:
            timeout = self._core.cluster.settings.node_timeout
            self._silences[name] = self._loop.call_later(timeout, self._core.agents[name].drop)

    def _configure(self, name: str) -> None:
        cluster = self._core.cluster
        host = cluster.hosts[name]
        self._followed[name] = host.settings
        periods = [queue.lease for queue in cluster.site.queues.values()]
        periods += [task.lease for task in host.tasks.values()]
        periods.append(cluster.settings.node_timeout if self._is_site else 0)
        if len(cluster.site.heads) > 1:  # By the missing answers, agents know to look for another.
            periods.append(2 * cluster.settings.takeover_timeout)
        heartbeat = min(filter(None, periods), default=0) / _BEATS_PER_TIMEOUT
        wanted = Configure(host.settings, heartbeat, leadership_of(self._core))
        if self._configured.get(name) != wanted:
            self._configured[name] = wanted
            self._expect_more(name)
            self._core.agents[name].send(wanted)

    def _follow_site(self, changes: Changes, _: Effects) -> None:
        if not changes.site:
            return
        hosts, leadership = self._core.cluster.hosts, leadership_of(self._core)
        if leadership != self._leadership:
            self._leadership = leadership
            self._followed.clear()
        for name in self._core.agents.keys() & hosts.keys():
            if self._followed.get(name) is not hosts[name].settings:
                self._configure(name)
                if busy := self._busy_gpus.get(name):  # It may now offer them in other positions.
                    with self._core.changing() as cluster:
                        self._set_gpus_aside(cluster, name, busy)
        self._review_soon()

    def _review_soon(self) -> None:
        """Nodes come and go in thousands, and a review looks at all of them."""
        self._next_review = self._next_review or self._loop.call_later(_SOON_SECONDS, self._review)

    def _review(self) -> None:
        """Repeats itself for as long as a node that is down has jobs that time may free."""
        cluster, now = self._core.cluster, time.monotonic()
        again = False
        for name, host in cluster.hosts.items():
            if host.connected or not host.tasks:
                continue
            silent = now - self._heard.get(name, self._began)
            if membership.overdue(cluster, name, silent):
                with self._core.changing():
                    membership.expire_leases(cluster, name, silent)
            shared = any(task.parts for task in host.tasks.values())
            if shared and membership.stranded(cluster, name, silent):
                with self._core.changing():
                    membership.stop_stranded(cluster, name, silent)
            fences = bool(cluster.settings.fence_command) and name in cluster.capacities
            if fences and silent >= cluster.settings.node_timeout and name not in self._fencing:
                self._fencing[name] = asyncio.create_task(self._fence(name))
            again = again or fences or shared or any(task.lease for task in host.tasks.values())
        self._next_review = self._loop.call_later(_REVIEW_SECONDS, self._review) if again else None

    async def _fence(self, name: str) -> None:
        from qyard.local.hook import run_hook

        settings, heard = self._core.cluster.settings, self._heard.get(name)
        argv = [settings.fence_command, name]
        fence = partial(run_hook, "fence command", argv, {}, settings.script_timeout)
        self._core.check_office()
        try:
            if problem := await off_loop("the fence command", fence, None):
                raise QyardError(problem)
            logging.warning("%s is fenced", self._label(name))
            if self._heard.get(name) == heard:  # Else it was back meanwhile, with newer jobs.
                with self._core.changing() as cluster:
                    membership.give_up_jobs(
                        cluster, name, f"was given up when node {name} was fenced"
                    )
        except QyardError as error:
            logging.error("%s is not fenced: %s", self._label(name), error)
            await asyncio.sleep(settings.node_timeout)
        finally:
            del self._fencing[name]

    async def say_farewell(self) -> None:
        """Before a planned stop, however long it may last."""
        known = self._core.agents.keys() & self._core.cluster.hosts.keys()
        names = [name for name in known if self._configured[name].heartbeat]
        with suppress(QyardError):
            with self._core.changing() as cluster:
                for name in names:
                    membership.suspend_leases(cluster, name, True)
                # From here on no ping is heard that would take the suspension back.
                links = [self._core.agents.pop(name) for name in names]
                for name in names:
                    attempts.node_disconnected(cluster, name)
            await self._core.committed()
            for link in links:
                link.send(Farewell())
