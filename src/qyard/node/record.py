"""A shepherd's record of its attempt, which outlives it.

It is written before the job starts, so a node that has no record of an attempt never began it.
That needs no sync: after a power cut the boot id differs, and the server trusts no absence.
"""

import os
import time
from contextlib import suppress

from msgspec import Struct

from qyard.model.errors import QyardError
from qyard.model.reports import Report
from qyard.model.settings import Settings
from qyard.model.task import AttemptId, Outcome, State, Task
from qyard.model.text import printable
from qyard.wire import framing
from qyard.wire.framing import Unpacker, pack

_ROOM = 16384


class Record(Struct, omit_defaults=True):
    cgroups: list[str] = []
    report: Report | None = None
    earlier: list[Report] = []
    """The ends of the attempts before it that the server has not acknowledged."""
    task: Task | None = None
    tmpdir: bytes = b""
    settings: Settings = Settings()
    outcome: Outcome | None = None
    """Known while the clearing up and the epilog are still to come."""
    part: int = 0


def unstarted_report(attempt: AttemptId, error: OSError) -> Report:
    """For an attempt that could not be put on record, and so must not begin."""
    outcome = Outcome(State.LAUNCH_FAILED, time.time(), detail=f"could not start: {error.strerror}")
    return Report(attempt, outcome=outcome, unstarted=True)


class RecordFile:
    """One frame of the wire format, which carries the version, rewritten in place."""

    def __init__(self, directory: bytes) -> None:
        self._path = directory + b"/record"
        self._descriptor: int | None = None

    def check_version(self) -> None:
        """To take a newer record for none would be to start its job a second time."""
        with suppress(OSError), open(self._path, "rb") as file:
            if (version := framing.version_of(file.read(64))) > framing.VERSION:
                raise QyardError(
                    f"the record {printable(self._path)} has format version {version}, and this "
                    f"qyard knows only up to {framing.VERSION}: it was written by a newer "
                    "release, so upgrade qyard"
                )

    def read(self) -> Record:
        unpacker: Unpacker[Record] = Unpacker(Record, takes_older=True)
        with suppress(OSError, QyardError), open(self._path, "rb") as file:
            unpacker.feed(file.read())
            return unpacker.pop() or Record()
        return Record()

    def write(self, record: Record) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            # Taken now, so that the exit record finds room on a disk that the job has filled.
            with suppress(OSError):
                os.posix_fallocate(self._descriptor, 0, _ROOM)
        frame = pack(record)
        written = os.pwrite(self._descriptor, frame, 0)
        if written < len(frame):
            os.pwrite(self._descriptor, frame[written:], written)

    def sync(self) -> None:
        if self._descriptor is not None:
            os.fsync(self._descriptor)
