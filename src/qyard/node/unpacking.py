"""Writing a parcel where it belongs: aside, checked, synced, and only then under its name.

Doing it twice does no harm. The sender chooses only names below the destination, and no link
below it is followed.
"""

import errno
import fcntl
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedRandom

from qyard.model.delivery import Item, Receipt
from qyard.node.packing import CHUNK_BYTES, failure
from qyard.wire.parcels import Chunk, End, Entry, Piece, Sum

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY


class Unpacking:
    def __init__(self, item: Item, spool: bytes, *, repeat: bool) -> None:
        self._item, self._spool = item, spool
        self._prefix = b".qyard-%s-" % item.name.encode()
        self._unswept = repeat
        self._swept: set[int] = set()

    def take(self, pieces: Iterable[Piece]) -> Receipt:
        """They run up to their `End`, and the source raises no `OSError`."""
        source = iter(pieces)
        try:
            while isinstance(end := next(source), Entry):
                if cut_short := self._entry(end, source):
                    end = cut_short
                    break
            if not isinstance(end, End):
                raise OSError(errno.EBADMSG, "it came out of order")
        except OSError as error:
            end = failure("write", self._item.path, error)
        return Receipt(self._item.position, end.problem, end.lasting)

    def forget(self) -> None:
        """Once it cannot come again."""
        with suppress(OSError):
            os.unlink(self._note)

    @property
    def _note(self) -> bytes:
        return os.path.join(self._spool, b"appended.%s" % self._item.name.encode())

    def _entry(self, entry: Entry, source: Iterator[Piece]) -> End | None:
        if self._item.kind not in ("stage-in", "stage-out"):
            if entry.kind != "file":
                raise OSError(errno.EINVAL, "what came is not a plain file")
            return self._output(os.path.realpath(self._item.path), source)
        with self._parent_of(entry) as (directory, name):
            if entry.kind == "directory":
                with suppress(FileExistsError):
                    os.mkdir(name, entry.mode & 0o777 | 0o700, dir_fd=directory)
                os.close(os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=directory))
                os.fsync(directory)
                return None
            with self._aside(directory) as (draft, file):
                if entry.kind == "link":
                    os.unlink(draft, dir_fd=directory)
                    os.symlink(entry.target.replace(b"\0", b""), draft, dir_fd=directory)
                else:
                    os.fchmod(file.fileno(), entry.mode & 0o777)
                    if cut_short := _fill(file, source):
                        return cut_short
                    os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))
                _rename(file, directory, draft, name)
        return None

    @contextmanager
    def _parent_of(self, entry: Entry) -> Iterator[tuple[int, bytes]]:
        path, names = self._item.path, entry.name.split(b"/")
        if b"\0" in entry.name or {b"", b".", b".."} & set(names):
            raise OSError(errno.EINVAL, "a name in it leads elsewhere")
        lone_file = len(names) == 1 and entry.kind != "directory"
        into = os.path.basename(path) in (b"", b".") or (lone_file and os.path.isdir(path))
        if not (into or entry.matched):
            path, names[0] = os.path.split(os.path.realpath(path))
        os.makedirs(path, exist_ok=True)
        directory = os.open(path, _DIRECTORY)
        try:
            for name in names[:-1]:
                outer = directory
                directory = os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
                os.close(outer)
            yield directory, names[-1]
        finally:
            os.close(directory)

    @contextmanager
    def _aside(self, directory: int) -> Iterator[tuple[bytes, BufferedRandom]]:
        if self._unswept and (inode := os.fstat(directory).st_ino) not in self._swept:
            self._swept.add(inode)  # A try that was killed may have left its draft.
            for name in map(os.fsencode, os.listdir(directory)):
                if name.startswith(self._prefix):
                    _unlink(name, directory)
        draft = self._prefix + os.urandom(6).hex().encode()
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory)
        try:
            with open(descriptor, "r+b") as file:
                yield draft, file
        finally:
            _unlink(draft, directory)

    def _output(self, path: bytes, source: Iterator[Piece]) -> End | None:
        """What cannot be replaced, or is added to, is written in place from a whole copy."""
        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        status = os.stat(path) if os.path.exists(path) else None
        if status and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        open_folder = os.access(folder, os.R_OK | os.W_OK)
        own = status is None or (stat.S_ISREG(status.st_mode) and status.st_uid == os.getuid())
        with ExitStack() as stack:
            directory = os.open(folder if open_folder and own else self._spool, _DIRECTORY)
            stack.callback(os.close, directory)
            draft, file = stack.enter_context(self._aside(directory))
            if status:
                os.fchmod(file.fileno(), status.st_mode & 0o777)
            if cut_short := _fill(file, source):
                return cut_short
            if open_folder and own and not self._item.appends:
                _rename(file, directory, draft, name)
            else:
                self._copy_into(path, file)
        return None

    def _copy_into(self, path: bytes, draft: BufferedRandom) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
        with open(os.open(path, flags, 0o666), "wb") as file:
            os.set_blocking(file.fileno(), True)
            draft.seek(0)
            if plain := stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                fcntl.flock(file, fcntl.LOCK_EX)
                if self._item.appends:
                    self._skip_what_is_there(path, draft)
                else:
                    file.truncate(0)
            while data := draft.read(CHUNK_BYTES):
                file.write(data)
            file.flush()
            if plain:
                os.fsync(file.fileno())

    def _skip_what_is_there(self, path: bytes, draft: BufferedRandom) -> None:
        """A note says where an earlier try began to append."""
        with suppress(OSError, ValueError), open(path, "rb") as file:
            file.seek(int(os.readlink(self._note)))
            while (there := file.read(CHUNK_BYTES)) and (own := draft.read(len(there))):
                if not there.startswith(own):
                    break
            else:
                if draft.tell():
                    return
        draft.seek(0)
        self.forget()
        os.symlink(b"%d" % os.stat(path).st_size, self._note)
        spool = os.open(self._spool, _DIRECTORY)
        try:
            os.fsync(spool)
        finally:
            os.close(spool)


def _fill(file: BufferedRandom, source: Iterator[Piece]) -> End | None:
    digest = hashlib.sha256()
    while isinstance(piece := next(source), Chunk):
        digest.update(piece.data)
        file.write(piece.data)
    if isinstance(piece, End) and piece.problem:
        return piece
    if not isinstance(piece, Sum) or piece.sha256 != digest.digest():
        raise OSError(errno.EBADMSG, "it was damaged on the way")
    file.flush()
    return None


def _rename(file: BufferedRandom, directory: int, draft: bytes, name: bytes) -> None:
    os.fsync(file.fileno())
    os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
    os.fsync(directory)


def _unlink(name: bytes, directory: int) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=directory)
