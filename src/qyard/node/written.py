"""The space that a job has added to permanent files: those it was seen to have open for writing."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from qyard.node import processes

_File = tuple[int, int]
"""Its device and inode."""


class Written:
    def __init__(self, temporary: Iterable[bytes]) -> None:
        self._temporary = tuple(temporary)
        self._files: dict[_File, tuple[bytes, int]] = {}
        """The path of each, and the space that it took before."""
        self._by_process: dict[int, set[_File]] = {}

    def measure(self) -> tuple[int, int]:
        """That of the whole job, and the most of any one process."""
        private = tuple(os.path.realpath(each) + b"/" for each in self._temporary)
        self._by_process = {pid: self._by_process.get(pid, set()) for pid in _of_all_runners()}
        for pid, own in self._by_process.items():
            for link in processes.descriptors(pid):
                with suppress(OSError):
                    if not (path := os.readlink(link)).startswith(private):
                        own.update(self._note(link, path))
        added = dict(self._growth())
        self._files = {file: self._files[file] for file in added}
        for own in self._by_process.values():
            own.intersection_update(added)
        sums = (sum(added[file] for file in own) for own in self._by_process.values())
        return sum(added.values()), max(sums, default=0)

    def _note(self, link: bytes, path: bytes) -> Iterator[_File]:
        about = processes.read(os.fsdecode(link.replace(b"/fd/", b"/fdinfo/")))
        flags = int((about.partition(b"flags:")[2].split() or [b"0"])[0], 8)
        if flags & os.O_ACCMODE != os.O_RDONLY and stat.S_ISREG((status := os.stat(link)).st_mode):
            # What is only written, and not at its end, is taken to have been emptied first.
            is_fresh = flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY
            file, before = (status.st_dev, status.st_ino), 0 if is_fresh else status.st_blocks * 512
            self._files[file] = path, self._files.get(file, (path, before))[1]
            yield file

    def _growth(self) -> Iterator[tuple[_File, int]]:
        """Of those that are still there."""
        for file, (path, before) in self._files.items():
            with suppress(OSError):
                if ((status := os.stat(path)).st_dev, status.st_ino) == file:
                    yield file, max(status.st_blocks * 512 - before, 0)


def _of_all_runners() -> set[int]:
    """The processes of this runner's program, and of the steps beside it."""
    return set[int]().union(*map(processes.descendants, processes.children(os.getppid())))
