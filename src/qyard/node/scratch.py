"""A job's private directories, and how much it keeps there and elsewhere. Measured as its owner."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress

from qyard.local.polling import clock
from qyard.model.ceilings import GROUPS, TMP_SPACE
from qyard.model.settings import Settings
from qyard.model.units import exact_size
from qyard.node import processes
from qyard.node.written import Written
from qyard.wire.shepherd import Run

_PERMANENT = "file_space", "process_file_space"
_LEAST_PAUSE = 0.25
_PAUSE_FACTOR = 20
"""Walking a large tree takes no more than this part of the time."""


def group_directories(
    limits: dict[str, int], settings: Settings, tmpdir: bytes
) -> dict[str, bytes]:
    """By the number of each file system group that the job has a limit for."""
    parents = settings.file_system_group
    return {
        group: os.path.join(
            os.fsencode(parents[group]), os.path.basename(tmpdir) + b".g" + group.encode()
        )
        for name, group in GROUPS.items()
        if name in limits and group in parents
    }


class Gauge:
    def __init__(self, run: Run) -> None:
        limits = run.task.spec.limits
        directories = {name: run.groups[n] for name, n in GROUPS.items() if n in run.groups}
        directories[TMP_SPACE] = run.tmpdir
        self._limits = limits
        self._watched = {name: path for name, path in directories.items() if name in limits}
        self._written = Written(directories.values()) if limits.keys() & _PERMANENT else None
        self.due = clock() + _LEAST_PAUSE if self._watched or self._written else math.inf

    def excess(self) -> str:
        """Why the job must be stopped, if it must. Says so only once."""
        began = clock()
        taken = {name: _space(directory) for name, directory in self._watched.items()}
        if self._written:
            taken.update(zip(_PERMANENT, self._written.measure(), strict=True))
        for name, space in taken.items():
            if space > (limit := self._limits.get(name, space)):
                self.due = math.inf
                return f"was stopped at its limit of {name}={exact_size(limit)}"
        self.due = clock() + max((clock() - began) * _PAUSE_FACTOR, _LEAST_PAUSE)
        return ""


def _space(top: bytes) -> int:
    """The blocks in use, so holes are free and a file with several names counts once."""
    files = (*_named_files(top), *_nameless_files(top))
    return sum({status.st_ino: status.st_blocks * 512 for status in files}.values())


def _named_files(top: bytes) -> Iterator[os.stat_result]:
    pending = [top]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)


def _nameless_files(top: bytes) -> Iterator[os.stat_result]:
    """Those that a program removed and keeps open, as tmpfile(3) does."""
    inside = os.path.realpath(top) + b"/"
    for pid in processes.descendants(os.getpid()):
        for link in processes.descriptors(pid):
            with suppress(OSError):
                target = os.readlink(link)
                if target.startswith(inside) and target.endswith(b" (deleted)"):
                    yield os.stat(link)
