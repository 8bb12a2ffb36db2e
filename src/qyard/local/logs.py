"""The log of a daemon: one JSON object a line, on its stderr.

Several processes share that descriptor, some of them without the right to open the file again.
So a full log is copied aside and truncated, and whatever writes to stderr goes on reaching it.
"""

import fcntl
import json
import logging
import os
import stat
import sys
import time
from contextlib import suppress

ROTATION_BYTES = 10 << 20
OLD_LOGS = 3

_MESSAGE_CHARACTERS = 1 << 14


def start(
    daemon: str, level: int = logging.INFO, *, path: str | None = None, **fields: object
) -> None:
    """`fields` go into every line. Called again, it replaces them.

    With a `path` it keeps a log of its own, and leaves stderr to the person who started it.
    """
    log = _open(path) if path else 2
    logging.raiseExceptions = False  # A full disk must not be made worse by its own report.
    logging.basicConfig(level=level, handlers=[_Lines(log, daemon, fields)], force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: logging.critical("the %s failed", daemon, exc_info=error)
    _rotate_if_full(log)


def _open(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def write_to(path: str) -> None:
    """From now on this is the process's stderr."""
    log = _open(path)
    os.dup2(log, 2)
    os.close(log)


class _Lines(logging.Handler):
    def __init__(self, log: int, daemon: str, fields: dict[str, object]) -> None:
        super().__init__()
        self._log, self._fields = log, {"daemon": daemon, **fields}

    def format(self, record: logging.LogRecord) -> str:
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        line = {
            "time": f"{second}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            **self._fields,
            "pid": record.process,
            "message": record.getMessage()[:_MESSAGE_CHARACTERS],
        }
        if record.exc_info:
            line["traceback"] = logging.Formatter().formatException(record.exc_info)
        return json.dumps(line)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):
            _rotate_if_full(self._log)
            os.write(self._log, f"{self.format(record)}\n".encode())  # Whole, so lines never mix.


def _rotate_if_full(log: int) -> None:
    status = os.fstat(log)
    if status.st_size < ROTATION_BYTES or not stat.S_ISREG(status.st_mode):
        return
    if not fcntl.fcntl(log, fcntl.F_GETFL) & os.O_APPEND:
        return  # A shell's `2>file`: writes would go on at the old offset.
    try:
        _rotate(log)
    except BlockingIOError:
        pass  # Another process is at it.
    except OSError:
        if status.st_size > 2 * ROTATION_BYTES:  # No room for a copy, or no right to make one.
            with suppress(OSError):
                os.ftruncate(log, 0)


def _rotate(log: int) -> None:
    path = os.readlink(f"/proc/self/fd/{log}")
    with open(path, "rb", buffering=0) as source:
        fcntl.flock(source, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(log).st_size < ROTATION_BYTES:
            return
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        try:
            with open(os.open(f"{path}.0", flags, 0o600), "wb", buffering=0) as copy:
                while os.sendfile(copy.fileno(), source.fileno(), None, ROTATION_BYTES):
                    pass
                os.ftruncate(log, 0)
        except OSError:
            os.unlink(f"{path}.0")
            raise
        for age in reversed(range(OLD_LOGS)):
            with suppress(FileNotFoundError):
                os.replace(f"{path}.{age}", f"{path}.{age + 1}")
