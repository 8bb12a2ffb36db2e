"""The data of device jobs that is too large for a payload: one file each, until its job ends."""

import asyncio
import os
import time
from contextlib import suppress

from qyard.engine import access
from qyard.engine.cluster import Effects
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.changes import Changes
from qyard.model.errors import Cause, QyardError
from qyard.model.task import Task
from qyard.model.validation import check_length, check_range
from qyard.server.core import Core
from qyard.wire import requests as rq

_ABANDONED_SECONDS = 3600
_SPARE_BYTES = 64 * bounds.MIB
"""Of the disk, which the store shares."""


class Uploads:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._directory = os.path.join(os.path.dirname(core.store.path), "uploads")
        core.observers.append(self._tidy)
        self._sweep()

    async def put(self, caller: Caller, piece: rq.PutPiece) -> rq.Done:
        check_length("name of the upload", len(piece.upload), bounds.UPLOAD_NAME_BYTES)
        check_length("piece", len(piece.data), bounds.PIECE_BYTES)
        check_range("the offset", piece.offset, 0, bounds.DATA_BYTES - len(piece.data))
        if not piece.offset:
            self._sweep()
        try:
            await asyncio.to_thread(self._write, caller.owner.uid, piece)
        except OSError as error:
            raise QyardError(f"cannot keep the data: {error.strerror}", Cause.STORE) from None
        return rq.Done()

    def _write(self, uid: int, piece: rq.PutPiece) -> None:
        os.makedirs(self._directory, 0o700, exist_ok=True)
        path = self._path(uid, piece.upload)
        if not piece.data:
            _remove(path)
            return
        with os.scandir(self._directory) as entries:
            own = [each.stat().st_size for each in entries if each.name.startswith(f"{uid}-")]
        held = sum(max(size, bounds.PIECE_BYTES) for size in own) + len(piece.data)
        check_length("data of your waiting jobs", held, bounds.DATA_BYTES_PER_USER)
        disk = os.statvfs(self._directory)
        if disk.f_bavail * disk.f_frsize < _SPARE_BYTES:
            raise QyardError("cannot keep the data: the server's disk is nearly full", Cause.STORE)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            if file.tell() != piece.offset:
                raise QyardError("a piece of the data is out of turn")
            file.write(piece.data)
            file.flush()
            os.fsync(file.fileno())
        if not piece.offset:
            os.fsync(directory := os.open(self._directory, os.O_RDONLY))
            os.close(directory)

    async def get(self, caller: Caller, request: rq.GetPiece) -> rq.Piece:
        task = access.owned_row(self._core.cluster, caller, request.ref, None)
        check_range("the offset", request.offset, 0, bounds.DATA_BYTES)
        if task.spec.data is None:
            raise QyardError(f"job {task.id} is no device job")
        if path := self._path_of(task):
            try:
                return rq.Piece(await asyncio.to_thread(_read, path, request.offset))
            except OSError:
                raise QyardError(f"the data of job {task.id} is gone", Cause.ENDED) from None
        data = self._core.store.payload(task.payload).data
        return rq.Piece(data[request.offset : request.offset + bounds.PIECE_BYTES])

    def _path(self, uid: int, upload: bytes) -> str:
        return os.path.join(self._directory, f"{uid}-{upload.hex()}")

    def _path_of(self, task: Task) -> str:
        data = task.spec.data
        return self._path(task.owner.uid, data.upload) if data and data.upload else ""

    def _tidy(self, _: Changes, effects: Effects) -> None:
        for task in effects.finished:
            if task.spec.data and task.job not in self._core.cluster.jobs:
                _remove(self._path_of(task))

    def _sweep(self) -> None:
        """What no job came for, or outlasted its job through a crash."""
        with suppress(OSError), os.scandir(self._directory) as entries:
            limit = time.time() - _ABANDONED_SECONDS
            if old := {each.path for each in entries if each.stat().st_mtime < limit}:
                jobs = self._core.cluster.jobs.values()
                for path in old.difference(self._path_of(rows[0]) for rows in jobs):
                    _remove(path)


def _read(path: str, offset: int) -> bytes:
    with open(path, "rb") as file:
        return os.pread(file.fileno(), bounds.PIECE_BYTES, offset)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
