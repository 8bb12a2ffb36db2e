"""What server and agent do alike: be the only one, log, say when ready, and stop when told.

A daemon is started as `python -m PACKAGE HOME`. It writes one line to stdout, `ready` or why it
cannot run, and from then on writes only to its log.
"""

import asyncio
import fcntl
import gc
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from qyard.local import locks, logs, site
from qyard.local.claim import claim
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model.errors import QyardError
from qyard.model.version import __version__

Service = Callable[[Home, SiteConfig | None, Callable[[], None]], Awaitable[None]]
"""Runs until cancelled, and calls its last argument once it is ready."""

_AFRESH = "QYARD_AFRESH"
_lock: list[int] = []


def run(name: str, service: Service) -> int:
    home = Home(sys.argv[1])
    os.umask(0o077)
    logs.start(name)
    try:
        config = site.load(home) if home.is_site else None
        if config:
            logs.start(name, host=config.host_name, host_number=config.host_number)
        if config and os.getuid() and inheritance() is None:
            raise QyardError("the daemons of a site must be started by root")
        Path("/proc/self/comm").write_text(f"qyard-{name.partition('-')[0]}")
        _lock.append(_take_lock(home, name))
        asyncio.run(_serve(name, partial(service, home, config)))
    except BlockingIOError:
        _tell_starter(f"another {name} is running for this cluster")
    except (QyardError, OSError) as error:
        logging.error("%s", error)
        _tell_starter(str(error))
    else:
        return 0
    return 1


def start_afresh(note: Sequence[int], keep: Sequence[int]) -> NoReturn:
    """Become a new image of this daemon, with its pid, its lock and the descriptors in `keep`."""
    for descriptor in (*_lock, *keep):
        os.set_inheritable(descriptor, True)
    told = " ".join(map(str, (*_lock, *note)))
    os.execve(sys.executable, sys.orig_argv, os.environ | {_AFRESH: told})


def inheritance() -> list[int] | None:
    """The note that the image before this one left."""
    return list(map(int, os.environ[_AFRESH].split()[1:])) if _AFRESH in os.environ else None


def _take_lock(home: Home, name: str) -> int:
    if _AFRESH not in os.environ:
        claim(home)
        return locks.acquire(home.lock(name), wait=False)
    descriptor = int(os.environ[_AFRESH].split()[0])
    os.set_inheritable(descriptor, False)
    # Before Linux 5.11, a process with threads loses its locks in an exec.
    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return descriptor


def raise_descriptor_limit() -> int:
    """Returns the limit as it was."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft


async def _serve(name: str, service: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
    def ready() -> None:
        gc.freeze()
        logging.info("qyard %s %s is ready, pid %d", __version__, name, os.getpid())
        _tell_starter("ready")
        _tell_systemd()

    task = asyncio.ensure_future(service(ready))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
    logging.info("the %s has stopped", name)


def _tell_systemd() -> None:
    """So that `systemctl start` returns only now. The variable is not for what a daemon starts."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
            manager.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)


def _tell_starter(line: str) -> None:
    with suppress(OSError):
        if not os.path.sameopenfile(1, 2):  # Else it has been told.
            os.write(1, os.fsencode(line) + b"\n")
    os.dup2(2, 1)
