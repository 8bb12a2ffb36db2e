"""One seed's history: a cluster, its users and its faults, then peace, and the audit."""

import logging
import os
import re
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

from simulation import nodes
from simulation.audit import ENDLESS, Audit
from simulation.faults import Faults
from simulation.heads import Heads
from simulation.kernel import Kernel, Violation
from simulation.network import Network
from simulation.users import Users

_TROUBLED_SECONDS = 40
_CALM_SECONDS = 1200


class Summary(NamedTuple):
    digest: str
    starts: int
    faults: Counter


class _Log(logging.Handler):
    """The daemons catch their own bugs and log them."""

    def __init__(self, kernel):
        super().__init__()
        self._kernel = kernel

    def emit(self, record):
        if record.exc_info:
            self._kernel.crashed(record.exc_info[1])
        elif self._kernel.current and self._kernel.current.alive:
            line = re.sub(r"/dev/shm/[\w-]+", "", record.getMessage())
            self._kernel.note(f"{self._kernel.current}: {line}")


@contextmanager
def _modelled(kernel):
    with ExitStack() as stack:

        def patch(owner, name, stand_in):
            stack.enter_context(mock.patch.object(owner, name, stand_in))

        patch(time, "time", kernel.wall_time)
        patch(time, "monotonic", kernel.uptime)
        patch(time, "clock_gettime", kernel.uptime)
        patch(time, "sleep", lambda _: None)
        patch(os, "urandom", lambda size: kernel.current.host.dice.randbytes(size))
        patch(logging.root, "handlers", [_Log(kernel)])
        stack.callback(logging.root.setLevel, logging.root.level)
        logging.root.setLevel(logging.INFO)
        nodes.install(kernel, patch)
        yield patch


@contextmanager
def staged(seed, show=None):
    """Head nodes on which no server has started yet, with their kernel, network and directory."""
    kernel = Kernel(seed, show)
    # Syncs cost nothing there, and what a power cut loses is modelled.
    with tempfile.TemporaryDirectory(prefix="qyard-test-", dir="/dev/shm") as directory:
        heads = Heads(kernel, Network(kernel, Counter()), directory)
        with _modelled(kernel) as patch:
            heads.install(patch)
            try:
                yield heads
            finally:
                kernel.dismantle()
                heads.close()


def live(seed, show=None, kinds=None):
    """Raises `Violation` for the first promise that is broken."""
    with staged(seed, show) as heads:
        audit = Audit(heads.kernel)
        try:
            _play(heads, audit, kinds)
        except Violation as violation:
            violation.add_note(f"To see it again: bin/prove simulation {seed} --show")
            raise
        return Summary(heads.kernel.digest.hexdigest(), len(audit.started), heads.network.faults)


def _play(heads, audit, kinds):
    kernel, network, directory = heads.kernel, heads.network, os.path.dirname(heads.home.path)
    dice = kernel.dice("site")
    names = ("n1", "n2", "n3")[: dice.randint(2, 3)]
    hosts = [nodes.Node(kernel, name, dice.randint(2, 3), directory, audit) for name in names]
    users, faults = Users(kernel, heads, audit), Faults(kernel, network, heads, hosts, audit)
    audit.stored_rows = heads.stored_rows
    settings = {"node_timeout": 8, "kill_grace": 2}
    if dice.random() < 0.25:
        settings["fence_command"] = "/fence"
    for hook in ("prolog", "epilog"):
        if dice.random() < 0.15:
            settings[hook] = f"/{hook}"
    heads.elect = dice.random() < 0.6
    heads.start()
    for node in hosts:
        node.start_agent()
    users.set_up(settings, lease=dice.choice((0, 6, 12)))
    kernel.run(1)

    users.work(_TROUBLED_SECONDS)
    faults.plan(_TROUBLED_SECONDS, kinds)
    kernel.run(_TROUBLED_SECONDS)
    faults.cease()
    while left := ["a command waits"] * users.busy or audit.unfinished() or audit.running:
        if kernel.now > _TROUBLED_SECONDS + _CALM_SECONDS:
            kernel.fail(ENDLESS, left[0])
        heads.start()
        if not users.busy:
            users.release_all()
        kernel.run(10)
    audit.close(heads.stores[-1].load().next_job)
    kernel.run(0)
