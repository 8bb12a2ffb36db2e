"""The real server on the real store, and the way to it. Elections and logins are modelled."""

import asyncio
import os
from contextlib import closing
from types import SimpleNamespace

from simulation.kernel import Host, Process
from simulation.network import Transport

from qyard.auth import dial
from qyard.local import sockets
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model.access import Caller
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import Head
from qyard.model.task import Owner
from qyard.server import watch
from qyard.server.callers import Callers
from qyard.server.connection import Connection
from qyard.server.core import Core
from qyard.server.directory import Directory
from qyard.server.gate import Gate
from qyard.server.handlers import Handlers
from qyard.server.hosting import Hosting
from qyard.server.policy_files import PolicyFiles
from qyard.store.election import Election
from qyard.store.errors import Deposed, StoreError
from qyard.store.sqlite import SQLite
from qyard.store.writer import Store

USERS = {0: "root", 1000: "ada", 1001: "bea", 1002: "cy", 1003: "di", 1004: "ed"}
_DIAL_SECONDS = 2


class Server(Process):
    def __init__(self, host, heads):
        super().__init__(host, "server")
        self._heads = heads
        self.gate = self.core = self._watch = None
        self.create_task(self._serve())

    async def _serve(self):
        home, config = self._heads.home, SiteConfig(host_name="head", head=True)
        # Under one name each wins at once, so the database's own clock plays no part.
        with closing(Election(SQLite(home.store), "head", "", 1)) as election:
            store = Store(home.store, epoch=election.campaign())
        self._heads.stores.append(store)
        self.core, directory = Core(store, self if self._heads.elect else None), Directory(home)
        if self._heads.elect:
            with self.core.changing() as cluster:
                hosts = self._heads.hosts
                cluster.site.heads = {each.name: Head(each.name, each.name, 1) for each in hosts}
                cluster.site.leader = self.host.name
                cluster.site_changed()
        policy = PolicyFiles(self.core, home, {})
        hosting = Hosting(self.core, directory, config, {})
        self._watch = watch.Watch(self.core, is_site=True)
        self.gate = Gate(Handlers(self.core, policy, {}, hosting), self._watch, directory, config)
        try:
            await asyncio.shield(self.core.failed)
        except StoreError:
            self.kill()

    def check(self):
        """With `step_down`, in place of `Tenure`, which keeps threads."""
        if self is not self._heads.leader:
            self.step_down("its lease has run out")

    def step_down(self, why):
        if self.alive:
            self.kernel.note(f"{self} steps down: {why}")
            self.kill()
            self.kernel.after(0.5, self._heads.start)
        raise Deposed("store")

    async def stop(self):
        self.gate = None
        await self._watch.say_farewell()
        self.kill()

    def accept(self, socket):
        if self.gate:
            transport = Transport(socket)
            connection = Connection(self.gate.serve_local, self.core.check_office)
            connection.connection_made(transport)
            transport.set_protocol(connection)
        else:
            socket.close()


class Heads:
    def __init__(self, kernel, network, directory):
        self.kernel, self.network = kernel, network
        self.hosts = [Host(kernel, "head1"), Host(kernel, "head2")]
        self.home = Home(os.path.join(directory, "head"))
        self.servers, self.stores = [], []
        self.at_commit = None
        """Called once in place of the next commit, with the server and a function that commits."""
        self.fence = None
        self.elect = False
        """Otherwise a server starts only when the last has died."""
        os.makedirs(self.home.path)

    @property
    def leader(self):
        return self.servers[-1]

    def start(self):
        """Unless there is a leader."""
        if not (self.servers and self.leader.alive):
            self.take_over()

    def depose(self, server):
        if server is self.leader:
            self.take_over()
            server.call_later(0.25, server.check)

    def take_over(self):
        host = self.hosts[len(self.servers) % 2]
        host.cut_power()
        host.boot()
        self.kernel.note(f"a server starts on {host.name}")
        self.servers.append(Server(host, self))

    async def reach(self, least_epoch=0):
        """A transport to any server that listens, be it a deposed one."""
        client = self.kernel.current
        await asyncio.sleep(client.host.dice.expovariate(500))
        listening = (each for each in self.servers[-2:] if each.alive and each.gate)
        if not (living := [each for each in listening if each.core.store.epoch >= least_epoch]):
            raise QyardError("nothing listens", Cause.UNREACHABLE)
        server = client.host.dice.choice(living)
        if server.frozen or not self.network.joins(client.host, server.host):
            await asyncio.sleep(_DIAL_SECONDS)
            raise QyardError("it gives no answer", Cause.UNREACHABLE)
        ours, theirs = self.network.connect(client, server)
        server.call_soon(server.accept, theirs)
        return Transport(ours)

    def install(self, patch):
        kernel, commit = self.kernel, Store.commit

        def commit_or_crash(store, *arguments):
            server = kernel.current

            def for_real():
                if server.alive:
                    commit(store, *arguments)

            strike, self.at_commit = self.at_commit, None
            strike(server, for_real) if strike else for_real()

        async def dial_any(home, config, *, after=None):
            transport = await self.reach(after.epoch + 1 if after else 0)
            epoch = transport.get_extra_info("socket").peer.process.core.store.epoch
            writer = SimpleNamespace(transport=transport)
            return SimpleNamespace(writer=writer, close=transport.abort, epoch=epoch)

        async def find(_, identity, host):
            name = USERS[identity.uid]
            return Caller(Owner("", name, identity.uid, identity.gid), host)

        def credentials(socket):
            uid = next((uid for uid, name in USERS.items() if name == socket.peer.process.name), 0)
            return socket.peer.process.pid, uid, uid

        async def run_fence(what, call, timeout):
            return await self.fence(call.args[1][1])

        patch(Store, "commit", commit_or_crash)
        patch(dial, "dial", dial_any)
        patch(Callers, "find", find)
        patch(sockets, "peer", credentials)
        patch(watch, "off_loop", run_fence)

    def stored_rows(self, job):
        store = self.stores[-1]
        live = [task for task in store.load().tasks if task.job == job]
        return sorted([*live, *store.ended_rows(job, None, False)], key=lambda task: task.key)

    def close(self):
        for store in self.stores:
            store.close()
