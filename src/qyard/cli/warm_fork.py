"""A fork of the warm process: it becomes as its caller is, and runs one command."""

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import marshal
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader, BufferedWriter, FileIO, TextIOWrapper
from typing import Any

from qyard import launcher
from qyard.cli import main as native
from qyard.command.context import run_here
from qyard.dialects.launch import main_of
from qyard.local import sockets
from qyard.local.home import Home
from qyard.local.polling import READ, wait_ready

OUTDATED = b"!"

_SIGNALS = [each for each in range(1, 32) if each not in (_signal.SIGKILL, _signal.SIGSTOP)]
_OUT_OF_THE_WAY = 128
"""Lower numbers that the caller has closed must be closed here too."""


def set_name(name: str) -> None:
    with open("/proc/self/comm", "wb", buffering=0) as file:
        file.write(name.encode())


def close_all_but(*kept: int) -> None:
    """And but the standard three."""
    bounds = [2, *sorted(kept), (1 << 31) - 1]
    for low, high in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
        if high > low + 1:
            os.closerange(low + 1, high)


def receive(connection: _socket.socket, size: int) -> tuple[bytes, list[int]]:
    room = _socket.CMSG_SPACE(4 * (launcher.MOST_DESCRIPTORS + 2))
    message, extras, _, _ = connection.recvmsg(size, room)
    return message, [each for _, _, packed in extras for each in memoryview(packed).cast("i")]


def serve_one(listener: _socket.socket, link: _socket.socket, current: Callable[[], bool]) -> None:
    close_all_but(listener.fileno(), link.fileno())
    _signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.signal(_signal.SIGPIPE, _signal.SIG_IGN)
    own, known = launcher.kind(os.getpid()), len(sys.modules)
    os.environb.clear()
    listener.setblocking(False)
    caller = _await_caller(listener, link)
    listener.close()
    if not (pid := launcher.peer_of_kind(caller, own)):
        return
    if not current():
        link.send(OUTDATED)
        return
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
    caller.send(launcher.READY + os.getpid().to_bytes(4))
    size, descriptors = receive(caller, 4)
    body = caller.recv(int.from_bytes(size), _socket.MSG_WAITALL)
    request, umask, ignored, blocked = marshal.loads(body)
    home, dialect, command, argv, environment, numbers = request
    own_ends = [caller, link]
    try:
        _take_descriptors(descriptors, numbers, own_ends)
        os.umask(umask)
        os.sched_setaffinity(0, os.sched_getaffinity(pid))
        os.environb.update(environment)
        time.tzset()
        set_name("qyard-command")
    except (OSError, ValueError):
        own_ends[0].send(launcher.DECLINED + bytes(4))
        return
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    for number in ignored:
        _signal.signal(number, _signal.SIG_IGN)
    status = _run(Home(home), dialect, command, argv, blocked)
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
    caller, link = own_ends
    with suppress(OSError):
        if learnt := list(sys.modules)[known:]:
            link.send(" ".join(learnt).encode())
    # Whoever reads the command's output need not wait until this process has been taken apart.
    os.closerange(0, 3)
    close_all_but(caller.fileno(), link.fileno())
    caller.send(launcher.EXITED + (status & 0xFF).to_bytes(4))


def _await_caller(listener: _socket.socket, link: _socket.socket) -> _socket.socket:
    while link.fileno() not in wait_ready({listener.fileno(): READ, link.fileno(): READ}):
        with suppress(BlockingIOError):
            caller = sockets.accept(listener)
            copy = caller.fileno().to_bytes(4, sys.byteorder)
            link.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, copy)])
            return caller
    os._exit(0)


def _take_descriptors(received: list[int], numbers: list[int], own: list[_socket.socket]) -> None:
    """Those of the caller get the numbers that they have there. `own` are moved out of the way."""
    floor = max([_OUT_OF_THE_WAY, *numbers, *received]) + 1

    def raised(descriptor: int) -> int:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, floor)

    own[:] = [_socket.socket(fileno=raised(each.fileno())) for each in own]
    directory, lifeline, *inherited = map(raised, received)
    os.fchdir(directory)
    os.closerange(0, floor)
    for descriptor, number in zip(inherited, numbers, strict=True):
        os.dup2(descriptor, number)
    for descriptor in (directory, *inherited):
        os.close(descriptor)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, _signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if wait_ready({lifeline: READ}, 0):
        os._exit(1)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = _stream(number, getattr(sys, name)) if number in numbers else None
        setattr(sys, name, stream)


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
        _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
        return run_here(command, main_of(dialect, command) if dialect else native.main, argv, home)
    except KeyboardInterrupt:
        return 128 + int(_signal.SIGINT)
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
