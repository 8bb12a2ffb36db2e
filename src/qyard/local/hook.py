"""An administrator's program, run by a daemon: prolog, epilog, health check and the like."""

import os
import signal
import stat
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from qyard.local.home import SYSTEM_PATH
from qyard.local.polling import READ, wait_ready
from qyard.model import bounds
from qyard.model.text import printable

_SHOWN_BYTES = 300


class HookError(Exception):
    pass


class Hook:
    """It inherits only `variables`: nothing of a job's environment ever reaches it."""

    def __init__(
        self,
        kind: str,
        argv: Sequence[str],
        variables: Mapping[str, str],
        *,
        answerer: str = "",
        question: bytes = b"",
    ) -> None:
        """`answerer` is the program that `argv` starts, if its first line of stdout is wanted.

        A `question` is its stdin, and then all of its stdout is the answer.
        """
        self._kind, self._is_asked = kind, bool(question)
        stdin = os.memfd_create(kind) if question else os.open(os.devnull, os.O_RDONLY)
        self._output = os.memfd_create(kind)
        self._answer = os.memfd_create(kind) if answerer else os.dup(self._output)
        try:
            if question:
                os.pwrite(stdin, question, 0)
            check_ownership(answerer or argv[0])
            self._process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=self._answer,
                stderr=self._output,
                cwd="/",
                env={"PATH": SYSTEM_PATH, **variables},
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._output)
            os.close(self._answer)
            raise HookError(f"the {kind} cannot be run: {error.strerror}") from None
        finally:
            os.close(stdin)
        self.descriptor = os.pidfd_open(self._process.pid)
        """Readable once it has ended."""

    def finish(self, timeout: float = 0) -> bytes:
        """End what is left of it after `timeout`. Gives its answer, or raises `HookError`."""
        ended = wait_ready({self.descriptor: READ}, timeout)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait() if ended else None
        start = max(os.fstat(self._output).st_size - _SHOWN_BYTES, 0)
        last_line = os.pread(self._output, _SHOWN_BYTES, start).strip().rpartition(b"\n")[2]
        if self._is_asked:
            answer = os.pread(self._answer, bounds.FILTER_ANSWER_BYTES + 1, 0)
        else:
            answer = os.pread(self._answer, _SHOWN_BYTES, 0).partition(b"\n")[0].strip()
        for descriptor in (self._output, self._answer, self.descriptor):
            os.close(descriptor)
        if status != 0:
            how = "ran out of time" if status is None else f"exited with status {status}"
            said = f": {printable(last_line)}" if last_line else ""
            raise HookError(f"the {self._kind} {how}{said}")
        if len(answer) > bounds.FILTER_ANSWER_BYTES:
            raise HookError(f"the {self._kind} printed over {bounds.FILTER_ANSWER_BYTES:,} bytes")
        return answer


def run_hook(kind: str, argv: Sequence[str], variables: Mapping[str, str], timeout: float) -> str:
    """Blocks. Returns why it failed, or nothing."""
    try:
        Hook(kind, argv, variables).finish(timeout)
    except HookError as error:
        return str(error)
    return ""


def check_ownership(path: str) -> None:
    for part in {os.path.normpath(path), os.path.realpath(path)}:
        while part.strip("/"):
            status = os.stat(part)
            shared = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
            if status.st_uid not in (0, os.getuid()) or (status.st_mode & 0o022 and not shared):
                raise PermissionError(0, f"others may change {printable(part)}")
            part = os.path.dirname(part)
