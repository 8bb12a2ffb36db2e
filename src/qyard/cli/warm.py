"""The process that `qyard.launcher` starts, and whose forks run commands for it.

It runs none itself. It keeps a fork ready, tells a launcher if its fork was killed, and learns
from the forks what to have ready for later ones.
"""

import _socket
import fcntl
import gc
import marshal
import os
import signal
import sys
import sysconfig
import time
from contextlib import suppress
from typing import NamedTuple

from qyard import launcher
from qyard.cli import warm_fork, warm_lessons
from qyard.local import sockets
from qyard.local.polling import READ, clock, wait_ready

_MOST_LESSONS = 2000
_SPARE_SECONDS = 0.05
"""A fork that is busy for no longer is usually free before the next caller comes."""
_UNUSED_SECONDS = 30
"""Many logins run one command and leave."""


class Child(NamedTuple):
    pid: int
    link: _socket.socket
    caller: list[int]
    """The connection of the launcher that it serves, if any."""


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
        self._listener.setblocking(False)
        self._inode = os.stat(path).st_ino
        self._children: dict[int, Child] = {}
        self._free: set[int] = set()
        self._dismissed: set[int] = set()
        self._spare = -1
        """Of the free ones, the one that has yet to run a command."""
        self._lessons: list[warm_lessons.Lesson] = []
        self._known = set(warm_lessons.known())
        self._is_open = True

    def serve(self, idle: int, alarm: int) -> None:
        deadline, listener = clock() + min(idle, _UNUSED_SECONDS), self._listener.fileno()
        self._fork()
        while self._is_open and self._learn() and clock() < deadline:
            waited = [*self._children, self._server, alarm, *[listener] * (not self._free)]
            patience = deadline - clock() if self._free else _SPARE_SECONDS
            ready = wait_ready(dict.fromkeys(waited, READ), patience)
            if self._server in ready or (alarm in ready and self._is_ended(alarm)):
                break
            for link in ready.keys() & self._children.keys():
                self._hear(link)
                if link in self._children:
                    deadline = clock() + idle
            soon_free = ready and any(child.caller for child in self._children.values())
            if not self._free and (listener in ready or not soon_free):
                self._fork()

    def finish(self) -> None:
        """Commands that have begun go on to their end."""
        with suppress(OSError):
            if os.stat(self._path).st_ino == self._inode:
                os.unlink(self._path)
        self._listener.close()
        self._dismiss(*self._children)
        signal.set_wakeup_fd(-1)
        callers = (each for child in self._children.values() for each in child.caller)
        warm_fork.close_all_but(*self._children, *callers)  # With the lock, for a successor.
        while self._children:
            for link in wait_ready(dict.fromkeys(self._children, READ)):
                self._hear(link)

    def _is_ended(self, alarm: int) -> bool:
        return signal.SIGTERM in os.read(alarm, 4096) or not os.path.exists(self._path)

    def _fork(self) -> None:
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        if not (pid := os.fork()):
            try:
                warm_fork.Fork(theirs, self._sources.are_current, self._known).serve(self._listener)
            finally:
                os._exit(0)
        theirs.close()
        self._spare = ours.fileno()
        self._children[self._spare] = Child(pid, ours, [])
        self._free.add(self._spare)

    def _dismiss(self, *links: int) -> None:
        """They take no further caller."""
        for link in links:
            self._children[link].link.shutdown(_socket.SHUT_WR)
            self._free.discard(link)
            self._dismissed.add(link)

    def _hear(self, link: int) -> None:
        child = self._children[link]
        try:
            message, descriptors = warm_fork.receive(child.link, 1 << 18)
        except ConnectionResetError:
            message, descriptors = b"", []
        self._free.discard(link)
        if link == self._spare:
            self._spare = -1
            self._is_open &= bool(message) or link in self._dismissed  # Else all would fail so.
        if message == warm_fork.BUSY:
            child.caller.extend(descriptors)
        elif message == warm_fork.FREE:
            self._take_back(link)
        elif message == warm_fork.OUTDATED:
            self._is_open = False
        elif message:
            self._lessons += marshal.loads(message)
        else:
            self._reap(link)

    def _take_back(self, link: int) -> None:
        child = self._children[link]
        while child.caller:
            os.close(child.caller.pop())
        if link not in self._dismissed:
            with suppress(ConnectionError):
                warm_fork.send(child.link, warm_fork.FREE, self._listener)
            self._free.add(link)
            if self._spare in self._free:
                self._dismiss(self._spare)

    def _reap(self, link: int) -> None:
        child = self._children.pop(link)
        self._dismissed.discard(link)
        child.link.close()
        status = os.waitpid(child.pid, 0)[1]
        for caller in child.caller:
            if os.WIFSIGNALED(status):
                with suppress(OSError):
                    os.write(caller, launcher.KILLED + os.WTERMSIG(status).to_bytes(4))
            os.close(caller)

    def _learn(self) -> bool:
        """Says whether to go on: what is loaded is of one version, and has not grown too much."""
        lessons = [each for each in self._lessons if each not in self._known]
        self._lessons.clear()
        if not lessons:
            return True
        began = time.time_ns()
        for lesson in lessons:
            warm_lessons.learn(lesson)
        self._known.update(lessons, warm_lessons.known())
        self._dismiss(*self._children)
        gc.collect()
        gc.freeze()
        return self._sources.note(began) and len(self._known) < _MOST_LESSONS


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
