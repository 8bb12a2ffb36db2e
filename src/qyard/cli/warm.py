"""The process that `qyard.launcher` starts, and whose forks run commands for it.

It runs none itself, so each starts from the same state. One fork is always ready. A fork says
which modules its command had to import, and later forks then have them.
"""

import _socket
import fcntl
import gc
import os
import select
import signal
import sys
import sysconfig
import time
from contextlib import suppress
from typing import NamedTuple

from qyard import launcher
from qyard.cli import warm_fork
from qyard.local import sockets
from qyard.local.polling import READ, clock, wait_ready

_UNUSED_SECONDS = 30
"""Many logins run one command and leave."""


class Fork(NamedTuple):
    pid: int
    link: _socket.socket
    """Brings a copy of its caller's connection, and at the end the names of modules."""
    caller: list[int]


class Sources:
    """The files of the loaded modules that an edit or an upgrade of packages can change."""

    def __init__(self) -> None:
        self._library = sysconfig.get_path("stdlib") + os.sep
        self._stamps: dict[bytes, tuple[int, int]] = {}

    def note(self, since: int) -> bool:
        """Says whether those that are new were left alone since before they were loaded."""
        for module in list(sys.modules.values()):
            path = vars(module).get("__file__") if hasattr(module, "__dict__") else None
            if not path or (path.startswith(self._library) and "-packages" not in path):
                continue
            if (name := os.fsencode(path)) not in self._stamps:
                try:
                    status = os.stat(name)
                except OSError:
                    return False
                self._stamps[name] = status.st_ino, status.st_ctime_ns
                if since <= status.st_ctime_ns <= time.time_ns():
                    return False
        return True

    def are_current(self) -> bool:
        try:
            for name, (inode, changed) in self._stamps.items():
                status = os.stat(name)
                if status.st_ctime_ns != changed or status.st_ino != inode:
                    return False
        except OSError:
            return False
        return True


class Warm:
    def __init__(self, path: str, server: int, sources: Sources) -> None:
        self._path, self._server, self._sources = path, server, sources
        self._listener = sockets.listen(path)
        self._inode = os.stat(path).st_ino
        self._forks: dict[int, Fork] = {}
        self._spare: Fork | None = None
        self._wanted: list[str] = []
        self._is_open = True

    def serve(self, idle: int, alarm: int) -> None:
        deadline = clock() + min(idle, _UNUSED_SECONDS)
        while self._is_open and self._learn():
            self._spare = self._spare or self._fork()
            waited = dict.fromkeys((*self._forks, self._server, alarm), READ)
            ready = wait_ready(waited, deadline - clock())
            if not ready or self._server in ready or (alarm in ready and self._is_ended(alarm)):
                break
            for descriptor in ready.keys() & self._forks.keys():
                self._hear(self._forks[descriptor])
                deadline = clock() + idle

    def finish(self) -> None:
        """Commands that have begun go on to their end."""
        with suppress(OSError):
            if os.stat(self._path).st_ino == self._inode:
                os.unlink(self._path)
        self._listener.close()
        self._dismiss_spare()
        signal.set_wakeup_fd(-1)
        # The lock among them, so that a successor can start.
        warm_fork.close_all_but(*self._forks, *(n for f in self._forks.values() for n in f.caller))
        while self._forks:
            for descriptor in wait_ready(dict.fromkeys(self._forks, READ)):
                self._hear(self._forks[descriptor])

    def _is_ended(self, alarm: int) -> bool:
        return signal.SIGTERM in os.read(alarm, 4096) or not os.path.exists(self._path)

    def _fork(self) -> Fork:
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        if not (pid := os.fork()):
            try:
                warm_fork.serve_one(self._listener, theirs, self._sources.are_current)
            finally:
                os._exit(1)
        theirs.close()
        fork = self._forks[ours.fileno()] = Fork(pid, ours, [])
        return fork

    def _dismiss_spare(self) -> None:
        """Unless it has just taken a caller."""
        if self._spare:
            self._spare.link.shutdown(_socket.SHUT_WR)
            self._spare = None

    def _hear(self, fork: Fork) -> None:
        message, descriptors = warm_fork.receive(fork.link, select.PIPE_BUF * 16)
        if fork is self._spare:
            self._spare = None
            self._is_open = self._is_open and bool(message)
        if descriptors:
            fork.caller.extend(descriptors)
        elif message == warm_fork.OUTDATED:
            self._is_open = False
        elif message:
            self._wanted += message.decode().split()
        else:
            self._reap(fork)

    def _reap(self, fork: Fork) -> None:
        del self._forks[fork.link.fileno()]
        fork.link.close()
        status = os.waitpid(fork.pid, 0)[1]
        for caller in fork.caller:
            if os.WIFSIGNALED(status):
                with suppress(OSError):
                    os.write(caller, launcher.KILLED + os.WTERMSIG(status).to_bytes(4))
            os.close(caller)

    def _learn(self) -> bool:
        """Says whether what is loaded is still of one version."""
        names = [name for name in self._wanted if name not in sys.modules]
        self._wanted.clear()
        if not names:
            return True
        began = time.time_ns()
        for name in names:
            with suppress(Exception):  # The command that needs it will meet the same error.
                __import__(name)
        self._dismiss_spare()
        gc.collect()
        gc.freeze()
        return self._sources.note(began)


def main() -> None:
    name, idle, directory, server, began = map(int, sys.argv[2:])
    warm_fork.set_name("qyard-warm")
    sources = Sources()
    is_as_asked = name == launcher.name_of(launcher.kind(os.getpid()))
    if not is_as_asked or not sources.note(began) or wait_ready({server: READ}, 0):
        return
    alarm, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in (signal.SIGIO, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with suppress(OSError):  # Without it, the process lasts until it is idle.
        fcntl.fcntl(directory, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_MULTISHOT)
    gc.freeze()
    try:
        warm = Warm(f"/proc/self/fd/{directory}/{name}", server, sources)
    except OSError:
        return
    try:
        with suppress(OSError):  # No more processes or descriptors: commands can do without.
            warm.serve(idle, alarm)
    finally:
        warm.finish()
    os._exit(0)


if __name__ == "__main__":
    main()
