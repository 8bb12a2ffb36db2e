"""A node: the real agent, shepherds and records, with a model of the kernel beneath them."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import msgspec
from simulation.audit import MEMORY
from simulation.kernel import Host, Process
from simulation.network import Socket
from simulation.runners import Handle, Hook, Program

from qyard.local import sockets
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model.site import Machine
from qyard.model.task import Usage
from qyard.node import (
    agent,
    attempt,
    cgroups,
    flock,
    hooks,
    machine,
    processes,
    shepherd,
    shepherd_link,
    wards,
)
from qyard.node.record import RecordFile
from qyard.wire.shepherd import CgroupLayout, Hatch


class Node(Host):
    def __init__(self, kernel, name, cpus, directory, audit):
        super().__init__(kernel, name)
        self.cpus, self.audit = cpus, audit
        self.home = Home(os.path.join(directory, name))
        self.agent = None
        self.boots = 0
        self.synced = {}
        """By path, what a power cut may leave of each record."""
        self.at_record = None
        """Called once, with the shepherd, just before or just after the next record is written."""
        os.makedirs(self.home.path)

    def start_agent(self):
        if self.powered and not (self.agent and self.agent.alive):
            self.agent = Process(self, "agent")
            self.agent.create_task(self._serve())

    async def _serve(self):
        config = SiteConfig(host_name=self.name, server="head")
        await agent.Agent(self.home, config, "").serve(lambda: None)

    def cut_power(self):
        if self.powered:
            super().cut_power()
            for path, content in self.synced.items():
                if self.dice.random() < 0.7 and os.path.exists(path):
                    Path(path).write_bytes(content)

    def boot(self):
        if not self.powered:
            super().boot()
            self.boots += 1
            self.start_agent()

    def living(self, kind):
        return [each for each in self.processes.values() if isinstance(each, kind)]


class _Asleep(BaseException):
    pass


class Listener:
    def __init__(self, host, path):
        self.waiting, self.owner = deque(), None
        self._host, self._path = host, path
        host.listeners[path] = self

    @property
    def readable(self):
        return bool(self.waiting)

    def fileno(self):
        return id(self)

    def close(self):
        del self._host.listeners[self._path]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """The shepherd has its own copy by then."""


class Shepherd(Process):
    """The real one's loop is left wherever it would wait, and entered anew when it would wake."""

    def __init__(self, host, listener):
        super().__init__(host, "shepherd")
        self._listener, self._real, self._alarm = listener, None, None
        self._sockets = {listener.fileno(): listener}
        self.at_exit.append(listener.close)

    def begin(self, hatch):
        self._real = shepherd.Shepherd(hatch, self._listener, os.fsencode(self.host.home.path))
        self.wake()

    def adopt(self, socket):
        self._sockets[socket.fileno()] = socket
        socket.watch(self.wake)
        return socket

    def wake(self):
        if self._alarm:
            self._alarm.cancel()
        if self._real:
            with suppress(_Asleep):
                self._real.serve()
                self.kill()

    def wait_ready(self, interests, timeout):
        ready = {n: 1 for n in interests if n in self._sockets and self._sockets[n].readable}
        if self.alive and (ready or (timeout is not None and timeout <= 0)):
            return ready
        if timeout is not None:
            self._alarm = self.call_later(timeout, self.wake)
        raise _Asleep


def install(kernel, patch):
    """Put the model beneath the real code."""
    _install_sockets(kernel, patch)
    _install_processes(kernel, patch)
    _install_disk(kernel, patch)

    def detect(name, *_):
        node = kernel.current.host
        return Machine(name, node.cpus, MEMORY, f"boot {node.boots}")

    patch(machine, "detect", detect)
    patch(cgroups, "detect", CgroupLayout)
    patch(agent, "has_driver", lambda: False)
    patch(flock, "raise_descriptor_limit", lambda: 1024)


def _install_sockets(kernel, patch):
    def listen(path):
        listener = Listener(kernel.current.host, path)
        listener.owner = Shepherd(kernel.current.host, listener)
        return listener

    def connect(path, timeout):
        if not (listener := kernel.current.host.listeners.get(path)):
            raise ConnectionRefusedError
        ours, theirs = Socket.pair(kernel.current, listener.owner)
        listener.waiting.append(theirs)
        listener.owner.call_later(kernel.current.host.dice.expovariate(2000), listener.owner.wake)
        return ours

    def hatch(zygote, buffers, descriptors):
        node = kernel.current.host
        (owner,) = (each.owner for each in node.listeners.values() if each.fileno() in descriptors)
        order = msgspec.msgpack.decode(buffers[0], type=Hatch)
        owner.call_later(node.dice.expovariate(300), owner.begin, order)

    patch(sockets, "listen", listen)
    patch(sockets, "connect", connect)
    patch(sockets, "full", lambda socket: socket)
    patch(sockets, "accept", lambda listener: listener.owner.adopt(listener.waiting.popleft()))
    patch(sockets, "limit_sends", lambda *_: None)
    patch(shepherd_link, "socket", SimpleNamespace(socket=lambda fileno: fileno, SHUT_WR=1))
    patch(flock, "socket", SimpleNamespace(send_fds=hatch))
    patch(flock.Flock, "_zygote_socket", lambda _: None)
    patch(shepherd, "wait_ready", lambda *arguments: kernel.current.wait_ready(*arguments))


def _install_processes(kernel, patch):
    def descendants(pid):
        """Of the calling shepherd, since no job here has steps."""
        programs = kernel.current.host.living(Program)
        return {each.pid for each in programs if each.parent.parent is kernel.current}

    def with_variable(entry):
        programs = kernel.current.host.living(Program)
        return {each.pid for each in programs if each.variable == entry and kernel.current.alive}

    def send_signal(pids, number):
        for pid in sorted(pids) if kernel.current.alive else ():
            if target := kernel.current.host.processes.get(pid):
                target.take(number)

    for function in (descendants, with_variable, send_signal):
        patch(processes, function.__name__, function)
    for name in ("set_name", "adopt_orphans", "reap"):
        patch(processes, name, lambda *_: None)
    patch(hooks, "Hook", lambda *_: Hook(kernel.current))
    patch(processes, "sample", lambda *_: Usage())
    patch(os, "setsid", lambda: None)
    patch(shepherd, "signal_pipe", lambda *_: 0)
    for module in (shepherd, attempt, wards):
        patch(module, "RunnerHandle", lambda containment: Handle(kernel.current, containment))


def _install_disk(kernel, patch):
    write = RecordFile.write

    def write_or_crash(file, record):
        process = kernel.current
        node = process.host
        strike, node.at_record = node.at_record, None
        if strike and node.dice.random() < 0.5:
            strike = strike(process)
        if process.alive:
            is_new = file._descriptor is None
            write(file, record)
            node.synced.setdefault(os.fsdecode(file._path), b"")
            if is_new:
                process.at_exit.append(lambda: os.close(file._descriptor))
        if strike:
            strike(process)

    def sync(file):
        if kernel.current.alive:
            path = os.fsdecode(file._path)
            kernel.current.host.synced[path] = Path(path).read_bytes()

    patch(RecordFile, "write", write_or_crash)
    patch(RecordFile, "sync", sync)
