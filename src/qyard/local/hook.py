"""An administrator's program, run by a daemon: prolog, epilog, health check, fencing."""

import os
import signal
import stat
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from qyard.local.home import SYSTEM_PATH
from qyard.local.polling import READ, wait_ready
from qyard.model.text import printable

_SHOWN_BYTES = 300


class HookError(Exception):
    pass


class Hook:
    """It inherits only `variables`: nothing of a job's environment ever reaches it."""

    def __init__(self, kind: str, argv: Sequence[str], variables: Mapping[str, str]) -> None:
        self._kind = kind
        self._output = os.memfd_create(kind)
        try:
            _check_ownership(argv[0])
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                cwd="/",
                env={"PATH": SYSTEM_PATH, **variables},
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._output)
            raise HookError(f"the {kind} cannot be run: {error.strerror}") from None
        self.descriptor = os.pidfd_open(self._process.pid)
        """Readable once it has ended."""

    def finish(self, timeout: float = 0) -> None:
        """End what is left of it after `timeout`. Raises `HookError` unless it succeeded."""
        ended = wait_ready({self.descriptor: READ}, timeout)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait() if ended else None
        start = max(os.fstat(self._output).st_size - _SHOWN_BYTES, 0)
        last_line = os.pread(self._output, _SHOWN_BYTES, start).strip().rpartition(b"\n")[2]
        os.close(self._output)
        os.close(self.descriptor)
        if status != 0:
            how = "ran out of time" if status is None else f"exited with status {status}"
            said = f": {printable(last_line)}" if last_line else ""
            raise HookError(f"the {self._kind} {how}{said}")


def run_hook(kind: str, argv: Sequence[str], variables: Mapping[str, str], timeout: float) -> str:
    """Blocks. Returns why it failed, or nothing."""
    try:
        Hook(kind, argv, variables).finish(timeout)
    except HookError as error:
        return str(error)
    return ""


def _check_ownership(path: str) -> None:
    for part in {os.path.normpath(path), os.path.realpath(path)}:
        while part.strip("/"):
            status = os.stat(part)
            shared = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
            if status.st_uid not in (0, os.getuid()) or (status.st_mode & 0o022 and not shared):
                raise PermissionError(0, f"others may change {printable(part)}")
            part = os.path.dirname(part)
