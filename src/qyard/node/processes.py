"""What /proc tells about processes, and the few things that only the kernel can do to them."""

import ctypes
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import NamedTuple

from qyard.model.task import Usage

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")
_prctl = ctypes.CDLL(None).prctl


def set_name(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name, 0, 0, 0)


def adopt_orphans() -> None:
    """No descendant can leave this process's tree, whatever session it joins or parent it loses."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def read(path: str) -> bytes:
    """Empty if the process or group that the file describes has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def children(pid: int) -> set[int]:
    found: set[int] = set()
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            found.update(map(int, read(f"/proc/{pid}/task/{thread}/children").split()))
    return found


def descendants(pid: int) -> set[int]:
    found: set[int] = set()
    parents = [pid]
    while parents:
        fresh = children(parents.pop()) - found
        parents += fresh
        found |= fresh
    return found


def descriptors(pid: int) -> list[bytes]:
    """The links in /proc to what it has open."""
    try:
        return [entry.path for entry in os.scandir(b"/proc/%d/fd" % pid)]
    except OSError:
        return []


def with_variable(entry: bytes) -> set[int]:
    """The processes that were started with this `NAME=value`. Unlike a pid, it is never reused."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid for pid in pids if entry in read(f"/proc/{pid}/environ").split(b"\0")}


def send_signal(pids: Iterable[int], number: int) -> None:
    """Parents first: a shell that saw its child die would go on to its script's next line.

    They are continued last, so that a shell never sees its job stopped.
    """
    for pid in _parents_first(pids)[:: -1 if number == signal.SIGCONT else 1]:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _parents_first(pids: Iterable[int]) -> list[int]:
    """Not by number, for pids wrap around."""
    family = TopologicalSorter[int]()
    for pid in (wanted := set(pids)):
        family.add(pid, *wanted.intersection(map(int, _stat(pid)[1:2])))
    return list(family.static_order())


def _stat(pid: int) -> list[bytes]:
    return read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


class Figures(NamedTuple):
    began: int
    cpu_seconds: float
    """Without those of its children."""
    memory: int


def figures(pid: int) -> Figures | None:
    if not (fields := _stat(pid)):
        return None
    seconds = (int(fields[11]) + int(fields[12])) / _TICKS
    return Figures(int(fields[19]), seconds, int(fields[21]) * _PAGE)


def reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def sample(pids: set[int], known_peak: int) -> Usage:
    """CPU time so far, and the memory now in use if that may be above `known_peak`."""
    user = system = resident = 0
    for pid in pids:
        if fields := _stat(pid):
            user += int(fields[11]) + int(fields[13])
            system += int(fields[12]) + int(fields[14])
            resident += int(fields[21]) * _PAGE
    if resident > known_peak and len(pids) > 1:
        # Slower, but does not count the pages that forked workers share once for each of them.
        resident = sum(map(_proportional_size, pids))
    return Usage(user / _TICKS, system / _TICKS, resident)


def _proportional_size(pid: int) -> int:
    fields = read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2].split()
    return int(fields[0]) * 1024 if fields else 0
