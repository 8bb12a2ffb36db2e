"""Disk space set aside so that cancels and exit records can be written when the disk is full."""

import os
from contextlib import suppress

_BYTES = 2 << 20


class Reserve:
    def __init__(self, path: str) -> None:
        self._path = path
        self.held = False

    def release(self) -> bool:
        """Says whether there was any."""
        self.held = False
        with suppress(FileNotFoundError):
            os.unlink(self._path)
            return True
        return False

    def restore(self) -> bool:
        """Set the space aside if as much again is left for new jobs; say whether it is held."""
        if self.held:
            return True
        try:
            with open(self._path, "ab") as file:
                if file.tell() < _BYTES:
                    os.posix_fallocate(file.fileno(), 0, 2 * _BYTES)
                file.truncate(_BYTES)
            self.held = True
        except OSError:
            self.release()
        return self.held
