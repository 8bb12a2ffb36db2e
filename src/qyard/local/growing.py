"""Reading files that a job may still be writing."""

import os
import stat
from collections.abc import Sequence

from qyard.model.errors import Cause, QyardError
from qyard.model.text import quoted

PIECE_BYTES = 1 << 19


class GrowingFiles:
    """Several as if they were one. What it has opened stays readable after it is removed."""

    def __init__(self, paths: Sequence[bytes]) -> None:
        self._paths = paths
        self._opened: dict[bytes, int] = {}

    def close(self) -> None:
        while self._opened:
            os.close(self._opened.popitem()[1])

    def read(self, offset: int, limit: int) -> tuple[bytes, int] | None:
        """Perhaps fewer bytes than there are, and the whole size. None if there is no file."""
        data, size = b"", 0
        for path in self._paths:
            try:
                self._open(path)
                if (descriptor := self._opened.get(path)) is None:
                    continue
                start, size = size, size + _size(os.fstat(descriptor), path)
                if start <= offset < size:
                    wanted = min(limit, size - offset, PIECE_BYTES)
                    data = os.pread(descriptor, wanted, offset - start)
            except OSError as error:
                cause = Cause.DENIED if isinstance(error, PermissionError) else Cause.INVALID
                message = f"cannot read {quoted(path, 200)}: {error.strerror}"
                raise QyardError(message, cause) from None
        return (data, size) if self._opened else None

    def _open(self, path: bytes) -> None:
        """Anew each time, or NFS would not show what other hosts have added."""
        try:
            _size(os.stat(path), path)  # Merely opening a device or a pipe can have effects.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except (FileNotFoundError, NotADirectoryError):
            return
        if path in self._opened:
            os.close(self._opened[path])
        self._opened[path] = descriptor


def _size(status: os.stat_result, path: bytes) -> int:
    if not stat.S_ISREG(status.st_mode):
        raise QyardError(f"{quoted(path, 200)} is not a regular file", Cause.WRONG_STATE)
    return status.st_size
