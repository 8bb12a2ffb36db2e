"""Starting and stopping the daemons of one user's own cluster."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from qyard.client.channel import Channel
from qyard.local import locks
from qyard.local.claim import claim
from qyard.local.home import Home, host_name
from qyard.local.polling import READ, wait_ready
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.wire.requests import GetStatus, Status

_PACKAGES = {"server": "qyard.server", "agent": "qyard.node"}
_START_SECONDS = 120
_STOP_SECONDS = 30
# The first submitter's other variables are no business of the daemons, or of later jobs.
_PASSED_ON = (
    "HOME",
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "LD_LIBRARY_PATH",
)


def start(
    home: Home,
    *,
    take_over: bool = False,
    with_agent: bool = True,
    configure: Callable[[Status], None] | None = None,
) -> None:
    """Start whichever daemon is missing, and return once the cluster takes jobs."""
    with _only_starter(home):
        claim(home, take_over=take_over)
        wanted = _PACKAGES if with_agent else ["server"]
        missing = [name for name in wanted if locks.holder(home.lock(name)) is None]
        starting = {name: _spawn(home, name) for name in missing}
        try:
            for name, output in starting.items():
                _await_ready(home, name, output)
            status = _await_node(home) if with_agent else None
        except QyardError:
            for name in starting:
                _stop(home, name, starting[name])
            raise
        finally:
            for output in starting.values():
                os.close(output)
        if configure and status:
            configure(status)


def stop(home: Home) -> bool:
    """Say whether anything was running. Jobs carry on."""
    if not os.path.islink(home.claim):
        return False
    with _only_starter(home):
        claim(home)
        return any([_stop(home, "agent"), _stop(home, "server")])


@contextmanager
def _only_starter(home: Home) -> Iterator[None]:
    where = printable(home.path)
    try:
        os.makedirs(home.path, 0o700, exist_ok=True)
        status = os.stat(home.path)
        if status.st_uid != os.getuid():
            raise QyardError(f"{where} belongs to another user", Cause.DENIED)
        if status.st_mode & 0o002:
            raise QyardError(f"anyone may write to {where}; mend that with chmod", Cause.DENIED)
        lock = locks.acquire(home.lock("start"), wait=True)
        try:
            yield
        finally:
            os.close(lock)
    except OSError as error:
        raise QyardError(f"cannot keep a cluster in {where}: {error.strerror}") from None


def _spawn(home: Home, name: str) -> int:
    """Returns the pipe on which the daemon says whether it is ready."""
    environment = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
    if search_path := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = ":".join(map(os.path.abspath, search_path.split(":")))
    log = os.open(home.log(name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    reader, writer = os.pipe()
    # The shell exits at once, so the daemon is nobody's child and has no terminal to lose.
    command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", _PACKAGES[name]]
    try:
        subprocess.run(
            [*command, home.path],
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
            check=False,
        )
    finally:
        os.close(writer)
        os.close(log)
    return reader


def _await_ready(home: Home, name: str, output: int) -> None:
    answered = wait_ready({output: READ}, _START_SECONDS)
    line = os.read(output, 1 << 16).strip() if answered else b""
    if line != b"ready":
        reason = printable(line) or f"see {printable(home.log(name))}"
        raise QyardError(f"the {name} did not start: {reason}", Cause.STORE)


def _await_node(home: Home) -> Status:
    channel = Channel(home)
    deadline = time.monotonic() + _STOP_SECONDS
    try:
        while True:
            status = channel.call(GetStatus(), Status)
            if any(node.name == host_name() and node.agent_pid for node in status.nodes):
                return status
            if time.monotonic() > deadline or locks.holder(home.lock("agent")) is None:
                message = f"the agent has not joined; see {printable(home.log('agent'))}"
                raise QyardError(message, Cause.UNREACHABLE)
            time.sleep(0.005)
    finally:
        channel.close()


def _stop(home: Home, name: str, output: int | None = None) -> bool:
    if output is not None:
        wait_ready({output: READ}, _STOP_SECONDS)  # Until then it may not hold its lock.
    pid = locks.holder(home.lock(name))
    if not pid:
        return False
    with suppress(ProcessLookupError):
        process = os.pidfd_open(pid)
        try:
            for number in (signal.SIGTERM, signal.SIGKILL):
                signal.pidfd_send_signal(process, number)
                signal.pidfd_send_signal(process, signal.SIGCONT)
                if wait_ready({process: READ}, _STOP_SECONDS):
                    break
        finally:
            os.close(process)
    return True
