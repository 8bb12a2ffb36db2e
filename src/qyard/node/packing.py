"""Reading a parcel's files into pieces, one chunk in memory at a time."""

import errno
import glob
import hashlib
import os
import stat
from collections.abc import Iterator

from qyard.model.delivery import Item
from qyard.model.text import quoted
from qyard.wire.parcels import Chunk, End, Entry, Piece, Sum

CHUNK_BYTES = 1 << 18

_PASSING = frozenset(
    {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ENOMEM, errno.ENFILE, errno.EBADMSG}
)


def failure(verb: str, path: bytes, error: OSError) -> End:
    problem = f"cannot {verb} {quoted(path, 200)}: {error.strerror}"
    return End(problem, lasting=error.errno not in _PASSING)


def pieces(item: Item) -> Iterator[Piece]:
    if item.kind == "report":
        yield from (Entry(b"report"), Chunk(item.text), Sum(hashlib.sha256(item.text).digest()))
        yield End()
        return
    staged = item.kind in ("stage-in", "stage-out")
    matches = sorted(glob.glob(item.path)) if staged and not os.path.lexists(item.path) else []
    sources = [os.path.abspath(each) for each in matches or [item.path]]
    pending = [(each, os.path.basename(each)) for each in reversed(sources)]
    path = item.path
    try:
        while pending:
            path, name = pending.pop()
            # A link that was named is followed, and one inside a directory stays a link.
            status = os.lstat(path) if b"/" in name or not staged else os.stat(path)
            entry = Entry(name, "file", status.st_mode & 0o777, status.st_mtime_ns)
            entry.matched = bool(matches)
            if stat.S_ISREG(status.st_mode):
                yield from _file(path, entry)
            elif staged and stat.S_ISDIR(status.st_mode):
                entry.kind = "directory"
                yield entry
                inside = sorted(os.listdir(path), reverse=True)
                pending += ((os.path.join(path, each), name + b"/" + each) for each in inside)
            elif staged and stat.S_ISLNK(status.st_mode):
                entry.kind, entry.target = "link", os.readlink(path)
                yield entry
            else:
                raise OSError(errno.EINVAL, "it is not a plain file")
    except OSError as error:
        yield failure("read", path, error)
    else:
        yield End()


def _file(path: bytes, entry: Entry) -> Iterator[Piece]:
    digest = hashlib.sha256()
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as file:
        yield entry
        while data := file.read(CHUNK_BYTES):
            digest.update(data)
            yield Chunk(data)
    yield Sum(digest.digest())
