"""A real site whose hosts are state directories of this machine, joined over loopback.

Its users are accounts that every Linux system has, so none is made.
"""

import os
import pwd
import random
import signal
import socket
from contextlib import suppress
from pathlib import Path

from harness import BIN, LAUNCHER, Cluster, Shell, eventually, processes_naming
from qyard import Client

SERVICE, ALICE, BOB, CAROL = "daemon", "bin", "sys", "games"


def free_ports(count):
    """The first of a run, below those that the kernel hands out by itself."""
    while True:
        first = random.SystemRandom().randrange(10000, 30000)
        with suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("", port)).close()
            return first


class User(Shell):
    def __init__(self, directory, environment, name):
        super().__init__(directory, environment)
        self.account = pwd.getpwnam(name)

    def popen(self, *argv, **options):
        ids = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        return super().popen(*argv, **ids | options)

    def submit(self, *argv):
        return self.ok("qyard", "submit", *argv).strip()


class Host(Cluster):
    """Root on one host."""

    def __init__(self, base, work):
        base.mkdir()
        base.chmod(0o755)
        super().__init__(base, own_store=base.name == "head")
        self.directory = work

    def set_up(self, *argv):
        output = self.ok("qyard", "site", *argv)
        self.client = Client(self.home)
        return output

    def user(self, name):
        environment = {"PATH": f"{BIN}:/usr/bin:/bin", "QYARD_HOME": str(self.home), **LAUNCHER}
        return User(self.directory, environment | {"HOME": str(self.directory)}, name)

    def server_log(self):
        return (self.home / "sched_logs" / "server.log").read_text()


class Site:
    def __init__(self, base):
        self.base, self.work = Path(base), Path(base) / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.hosts = []
        self.head = self.host("head")

    def host(self, name):
        self.hosts.append(Host(self.base / name, self.work))
        return self.hosts[-1]

    def create(self, *options):
        if "--single" not in options:
            self.port = free_ports(2)
            options = ("--address", "127.0.0.1", "--port", self.port, "--no-compute", *options)
        if self.head.store_url and "--store" not in options:
            options = (*options, "--store", self.head.store_url)
        self.head.set_up("create", "--service-user", SERVICE, *options)
        self.head.client.configure("kill_grace", "2")
        return self

    def join(self, name, *options):
        host = self.host(name)
        token = self.head.client.issue_token(600).token
        host.set_up("join", token, "--name", name, *(options or ("--cpus", "2")))
        return host

    def node(self, name):
        return next(node for node in self.head.client.status().nodes if node.name == name)

    def await_node(self, name, state):
        eventually(lambda: self.node(name).state == state, f"node {name} to be {state}")

    def tear_down(self):
        try:
            for host in reversed(self.hosts):
                host.client.close()
                host.run("qyard", "down")
            for pid, name in processes_naming(self.base).items():
                with suppress(ProcessLookupError):
                    if name == "qyard-shepherd":
                        os.kill(pid, signal.SIGTERM)  # It ends its job, as at a shutdown.
            eventually(lambda: not processes_naming(self.base), "the site's processes to end")
            for log in self.base.glob("*/state/**/*.log"):
                assert "Traceback" not in (text := log.read_text(errors="replace")), text
        finally:
            for pid in processes_naming(self.base):
                os.kill(pid, signal.SIGKILL)
            self.head.drop_store()
