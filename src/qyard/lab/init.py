"""The first process of a lab, and that of each node. Every boot pays for what this imports.

It reads its orders from stdin, takes the lock by which it is found, and writes `ready` or why it
cannot run. If nobody reads that any more it ends, so a starter that was killed leaves no process
that `delete` cannot find.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import time

from qyard.local import kernel, locks
from qyard.local.polling import READ, wait_ready

HOST = "/.host"
"""Where a node sees the host's files while it boots."""

Mount = tuple[str, str, str]
"""`ro` or `rw`, a target and a directory of the host; or a file system, a target and options."""

_GRACE_SECONDS = 10


def _announce(name: str) -> None:
    with open("/proc/self/comm", "w") as comm:
        comm.write(name)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # So the kernel reaps the orphans.
    os.write(1, b"ready")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)


def _end_the_others(number: int, seconds: float) -> None:
    assert os.getpid() == 1  # Anywhere else, -1 would mean the user's other processes.
    deadline = time.monotonic() + seconds
    try:
        os.kill(-1, number)
        os.kill(-1, _signal.SIGCONT)
        while time.monotonic() < deadline:
            time.sleep(0.01)
            os.kill(-1, 0)
    except ProcessLookupError:
        pass


def hub(lock: str, owners: list[int]) -> None:
    """Lasts until its directory is removed. It removes that itself once an owner (a pidfd) ends."""
    held = locks.acquire(lock, wait=False)
    _announce("qyard-lab")
    while os.fstat(held).st_nlink:
        if wait_ready(dict.fromkeys(owners, READ), 2):
            _end_the_others(_signal.SIGKILL, _GRACE_SECONDS)
            os.execvp("rm", ["rm", "-rf", "--one-file-system", os.path.dirname(lock)])


def _renew_boot_id() -> None:
    """So that programs take a power cycle for the reboot that it is."""
    with open("/proc/sys/kernel/random/uuid") as fresh, open("/run/boot_id", "w") as own:
        own.write(fresh.read())
    kernel.bind("/run/boot_id", "/proc/sys/kernel/random/boot_id")


def node(lock: str, name: str, disk: str, mounts: list[Mount]) -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM, _signal.SIGINT])
    locks.acquire(lock, wait=False)
    _socket.sethostname(name)
    os.makedirs(disk + HOST, exist_ok=True)
    kernel.bind(disk, disk)
    kernel.pivot_root(disk, disk + HOST)
    os.chdir("/")
    for kind, target, detail in mounts:
        os.makedirs(target, exist_ok=True)
        if kind in ("ro", "rw"):
            kernel.bind(HOST + detail, target)
        else:
            kernel.mount(kind, target, detail)
        if kind == "ro":
            kernel.make_read_only(target)
    kernel.detach(HOST)
    os.rmdir(HOST)
    for directory in ("/run/lock", "/run/munge", "/run/sshd"):
        os.mkdir(directory)
    os.chmod("/run/lock", 0o1777)
    _renew_boot_id()
    _announce("qyard-lab-node")
    _signal.sigwait([_signal.SIGTERM])
    _end_the_others(_signal.SIGTERM, _GRACE_SECONDS)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        (hub if sys.argv[1] == "hub" else node)(*marshal.load(sys.stdin.buffer))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
