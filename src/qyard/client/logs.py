"""Reading the output of a task, here or wherever it lies."""

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from qyard.client.channel import patiently
from qyard.local.growing import PIECE_BYTES, GrowingFiles
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.output import STREAMS, Output, Stream, output_of
from qyard.model.task import LIVE, Task
from qyard.model.templates import output_paths
from qyard.model.text import quoted
from qyard.model.validation import check_range

if TYPE_CHECKING:
    from qyard.client.api import Client
    from qyard.client.far_files import FarFiles

LOOK_SECONDS = 0.2
"""Between two looks at a file that is followed. The job's end cuts it short."""

_TAIL_BYTES = 1 << 16


class LogPiece(Struct, frozen=True):
    data: bytes = b""
    offset: int = 0
    size: int = 0
    """Of the whole log."""
    path: str = ""
    exists: bool = False

    @property
    def end(self) -> int:
        """The offset from which to read on."""
        return self.offset + len(self.data)


class Log:
    """One stream of one task. See `Client.log`."""

    def __init__(self, client: "Client", task: Task, stream: Stream) -> None:
        if stream not in STREAMS:
            raise QyardError(f"{quoted(str(stream))} is neither stdout nor stderr")
        if output_paths(task)[STREAMS.index(stream)] is None:
            where = "went to the command that ran it" if task.spec.attached else "goes to no file"
            raise QyardError(f"the output of job {task.id} {where}", Cause.WRONG_STATE)
        self._client, self._task, self._stream = client, task, stream
        self._output: Output | None = None
        self._files: GrowingFiles | FarFiles | None = None
        self._attempt = 0
        """That of the row by which a file was last found."""
        self._offset = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._files:
            self._files.close()
        self._files, self._attempt = None, 0

    def read(self, offset: int = 0, limit: int = 1 << 20) -> LogPiece:
        """At most `limit` bytes. An offset below 0 counts from the end."""
        check_range("the offset", offset, -bounds.SIZE_BYTES, bounds.SIZE_BYTES)
        check_range("the limit", limit, 0, bounds.SIZE_BYTES)
        if offset < 0:
            offset = max(self.read(0, 0).size + offset, 0)
        found = self._read(offset, limit)
        if found is None and not self._attempt and (self._task.state in LIVE or self._output):
            before, (self._task,) = self._task, self._client.job(self._task.ref)
            if output_of(before, self._stream) != output_of(self._task, self._stream):
                found = self._read(offset, limit)  # It has started, or was delivered just now.
        path = os.fsdecode(self._output.path) if self._output else ""
        if found is None:
            return LogPiece(offset=offset, path=path)
        data, size = bytearray(found[0]), found[1]
        while found and found[0] and len(data) < min(limit, size - offset):
            found = self._read(offset + len(data), min(limit, size - offset) - len(data))
            data += found[0] if found else b""
        return LogPiece(bytes(data), offset, size, path, exists=True)

    def tail(self, lines: int) -> int:
        """The offset at which the last so many lines begin."""
        check_range("the number of lines", lines, 0, bounds.SIZE_BYTES)
        end = self.read(0, 0).size
        if not lines:
            return end
        end -= 1  # A last line is one, with or without its newline.
        while end > 0:
            start = max(end - _TAIL_BYTES, 0)
            data = self.read(start, end - start).data
            if (count := data.count(b"\n")) >= lines:
                return start + len(data.rsplit(b"\n", lines)[0]) + 1
            lines, end = lines - count, start
        return 0

    def pieces(self, offset: int = 0) -> Iterator[LogPiece]:
        """All that there is now, however fast it grows."""
        piece = self.read(offset, PIECE_BYTES)
        size = piece.size
        yield piece
        while piece.data and piece.end < size:
            yield (piece := self.read(piece.end, min(PIECE_BYTES, size - piece.end)))

    def follow(self, offset: int = 0, idle: float | None = None) -> Iterator[LogPiece]:
        """Until the task has ended. With `idle`, an empty piece after so many silent seconds."""
        self.seek(offset)
        spoke = time.monotonic()
        while True:
            task = patiently(lambda: self._client.job(self._task.ref))[0]
            for piece in self.catch_up(task):
                if piece.data or (idle is not None and time.monotonic() - spoke >= idle):
                    yield piece
                    spoke = time.monotonic()
            if task.state not in LIVE:
                return
            patiently(lambda: self._client.wait([self._task.ref], LOOK_SECONDS))

    @property
    def is_far(self) -> bool:
        """An errand reads for it, and would have to be sent anew after `close`."""
        return self._files is not None and not isinstance(self._files, GrowingFiles)

    def seek(self, offset: int) -> None:
        """Say from where `catch_up` is to read."""
        self._offset = offset

    def catch_up(self, task: Task) -> Iterator[LogPiece]:
        """What was added since the last call, given the task's row as it is now."""
        is_new = self._attempt not in (0, task.attempt)
        if is_new and output_of(task, self._stream) != self._output:
            yield from self._additions()
            self.close()
            self._offset = 0
        self._task = task
        yield from self._additions()

    def _additions(self) -> Iterator[LogPiece]:
        for piece in self.pieces(self._offset):
            if piece.exists and piece.size < piece.offset:
                self._offset = 0  # It was truncated.
                yield from self._additions()
            else:
                self._offset = piece.end
                yield piece

    def _read(self, offset: int, limit: int) -> tuple[bytes, int] | None:
        """Once a file was found it is read to its end, wherever the row says that it has gone."""
        output = output_of(self._task, self._stream)
        if not self._attempt and (output != self._output or not self._files):
            self.close()
            self._output, self._files = output, self._open(output) if output else None
        found = self._files.read(offset, limit) if self._files else None
        if found and output == self._output:
            self._attempt = self._task.attempt
        return found

    def _open(self, output: Output) -> "GrowingFiles | FarFiles":
        client, task, here = self._client, self._task, GrowingFiles(output.files)
        is_own = task.owner.uid == os.getuid()
        if client.reads_files and (is_own or not output.spooled_on):
            is_abroad = task.away and task.state in LIVE
            may_be_far = output.spooled_on or (client.home.is_site and is_own and not is_abroad)
            if here.read(0, 0) or not may_be_far:
                return here
        tickets = client.payload(task.ref).meetings
        if not tickets:
            raise QyardError(f"only {task.owner.name} may read job {task.id}", Cause.DENIED)
        if client.reads_files and not tickets[0].relay:
            return here  # The cluster is this one machine.
        from qyard.client.far_files import FarFiles

        try:
            return FarFiles(client, task, self._stream, tickets[-1])
        except QyardError:
            if output_of(client.job(task.ref)[0], self._stream) == output:
                raise
            return GrowingFiles(())  # It was delivered just now, which `read` will find.
