"""A fork of the warm process: it becomes as its caller is, and runs the command.

A fresh fork spends most of a short command's time on copying the pages that it touches. So one
whose command has succeeded and left nothing behind stays for a moment, in case another follows.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import gc
import marshal
import os
import posix
import resource
import sys
import time
from collections.abc import Callable, Set
from contextlib import suppress
from io import BufferedReader, BufferedWriter, FileIO, TextIOWrapper
from itertools import pairwise
from typing import Any

from qyard import launcher
from qyard.cli import main as native
from qyard.cli import warm_lessons
from qyard.command.context import run_here
from qyard.dialects.launch import main_of
from qyard.local import sockets
from qyard.local.home import Home
from qyard.local.polling import READ, clock, wait_ready

BUSY, FREE, OUTDATED = b"+", b"-", b"!"
"""What a fork tells its parent, besides lessons. BUSY comes with the caller's connection, and
FREE is answered with the listening socket."""

_SIGNALS = [each for each in range(1, 32) if each not in (_signal.SIGKILL, _signal.SIGSTOP)]
_STREAMS = ("stdin", "stdout", "stderr")
_OUT_OF_THE_WAY = 128
"""Lower numbers that the caller has closed must be closed here too."""
_STAY_SECONDS = 2
_LIFE_SECONDS = 10
"""From its first command. No name that it has looked up is remembered for longer."""
_GROWTH_KIB = 8 << 10


def set_name(name: str) -> None:
    with open("/proc/self/comm", "wb", buffering=0) as file:
        file.write(name.encode())


def close_all_but(*kept: int) -> None:
    """And but the standard three."""
    for low, high in pairwise([2, *sorted(kept), (1 << 31) - 1]):
        if high > low + 1:
            os.closerange(low + 1, high)


def send(connection: _socket.socket, message: bytes, attached: _socket.socket) -> None:
    packed = attached.fileno().to_bytes(4, sys.byteorder)
    connection.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])


def receive(connection: _socket.socket, size: int) -> tuple[bytes, list[int]]:
    room = _socket.CMSG_SPACE(4 * (launcher.MOST_DESCRIPTORS + 2))
    message, extras, _, _ = connection.recvmsg(size, room)
    return message, [each for _, _, packed in extras for each in memoryview(packed).cast("i")]


class Fork:
    def __init__(
        self, link: _socket.socket, current: Callable[[], bool], known: Set[warm_lessons.Lesson]
    ) -> None:
        self._link, self._current, self._known = link, current, known
        self._kind = launcher.kind(os.getpid())
        self._own_streams = [getattr(sys, name) for name in _STREAMS]
        self._largest = _peak_kib() + _GROWTH_KIB

    def serve(self, listener: _socket.socket) -> None:
        close_all_but(listener.fileno(), self._link.fileno())
        _signal.set_wakeup_fd(-1)
        patience, retires = None, 0.0
        while self._await_caller(listener, patience):
            patience, retires = _STAY_SECONDS, retires or clock() + _LIFE_SECONDS
            is_clean = self._attend()
            if lessons := [each for each in warm_lessons.known() if each not in self._known]:
                self._link.send(marshal.dumps(lessons))
            if lessons or not is_clean or clock() > retires or _peak_kib() > self._largest:
                return
            # Until its launcher has gone, a signal that was meant for the last command may come.
            if not wait_ready({self._caller.fileno(): READ}, _STAY_SECONDS):
                return
            self._caller.close()
            set_name("qyard-warm")
            self._link.send(FREE)
            if not (descriptors := receive(self._link, 1)[1]):
                return
            listener = _socket.socket(fileno=descriptors[0])

    def _await_caller(self, listener: _socket.socket, patience: float | None) -> bool:
        for number in _SIGNALS:
            _signal.signal(number, _signal.SIG_IGN)  # Which drops any that is pending.
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        waited = dict.fromkeys((listener.fileno(), self._link.fileno()), READ)
        while (ready := wait_ready(waited, patience)) and self._link.fileno() not in ready:
            with suppress(BlockingIOError):
                self._caller = sockets.accept(listener)
                listener.close()
                _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
                send(self._link, BUSY, self._caller)
                return True
        return False

    def _attend(self) -> bool:
        """Says whether a command ran, succeeded, and left the process as it found it."""
        if not (pid := launcher.peer_of_kind(self._caller, self._kind)):
            return False
        if not self._current():
            self._link.send(OUTDATED)
            return False
        self._caller.send(launcher.READY + os.getpid().to_bytes(4))
        size, descriptors = receive(self._caller, 4)
        body = self._caller.recv(int.from_bytes(size), _socket.MSG_WAITALL)
        request, umask, ignored, blocked = marshal.loads(body)
        home, dialect, command, argv, environment, numbers = request
        try:
            lifeline = self._take_descriptors(descriptors, numbers)
            os.umask(umask)
            os.sched_setaffinity(0, os.sched_getaffinity(pid))
            if list(environment.items()) != list(posix.environ.items()):
                os.environb.clear()
                os.environb.update(environment)
            time.tzset()
            set_name("qyard-command")
        except (OSError, ValueError):
            self._caller.send(launcher.DECLINED + bytes(4))
            return False
        _signal.signal(_signal.SIGINT, _signal.default_int_handler)
        for number in ignored:
            _signal.signal(number, _signal.SIG_IGN)
        status = _run(Home(home), dialect, command, argv, blocked)
        _let_go(numbers, lifeline)
        self._caller.send(launcher.EXITED + (status & 0xFF).to_bytes(4))
        if status:
            return False
        gc.collect()
        # The listing itself is a third.
        return len(os.listdir("/proc/self/fd")) == 3 and len(os.listdir("/proc/self/task")) == 1

    def _take_descriptors(self, received: list[int], numbers: list[int]) -> int:
        """Under the numbers that they have with the caller. Returns the one that kills."""
        floor = max([_OUT_OF_THE_WAY, *numbers, *received]) + 1

        def raised(descriptor: int) -> int:
            return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, floor)

        def moved(connection: _socket.socket) -> _socket.socket:
            copy = _socket.socket(fileno=raised(connection.fileno()))
            connection.close()
            return copy

        self._caller = moved(self._caller)
        self._link = moved(self._link)
        directory, lifeline, *inherited = map(raised, received)
        os.fchdir(directory)
        os.closerange(0, floor)
        for descriptor, number in zip(inherited, numbers, strict=True):
            os.dup2(descriptor, number)
        for descriptor in (directory, *inherited):
            os.close(descriptor)
        for number, (name, like) in enumerate(zip(_STREAMS, self._own_streams, strict=True)):
            setattr(sys, name, _stream(number, like) if number in numbers else None)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, _signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if wait_ready({lifeline: READ}, 0):
            os._exit(1)
        return lifeline


def _let_go(descriptors: list[int], lifeline: int) -> None:
    """Before the launcher ends, so that none who waits for that finds anything still held."""
    fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)
    for name in _STREAMS:
        setattr(sys, name, None)
    for descriptor in (*descriptors, lifeline):
        with suppress(OSError):
            os.close(descriptor)
    with suppress(OSError):
        os.chdir("/")


def _peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _stream(descriptor: int, like: Any) -> TextIOWrapper:
    """As Python sets them up at its start."""
    raw = FileIO(descriptor, "w" if descriptor else "r", closefd=False)
    buffer: Any = BufferedReader(raw) if descriptor == 0 else raw
    if descriptor and not like.write_through:
        buffer = BufferedWriter(raw)
    by_line = not like.write_through and (descriptor == 2 or raw.isatty())
    return TextIOWrapper(buffer, like.encoding, like.errors, "\n", by_line, like.write_through)


def _run(home: Home, dialect: str, command: str, argv: list[str], blocked: set[int]) -> int:
    sys.argv[:] = [command, *argv]
    try:
        try:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
            main = main_of(dialect, command) if dialect else native.main
            return run_here(command, main, argv, home)
        finally:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
    except KeyboardInterrupt:
        return 128 + int(_signal.SIGINT)
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
