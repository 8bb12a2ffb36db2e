"""The data of device jobs that is too large for a payload. It is kept until its job ends."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial

from qyard.engine import access
from qyard.engine.cluster import Effects
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.changes import Changes
from qyard.model.errors import Cause, QyardError
from qyard.model.task import Task
from qyard.model.validation import check_length, check_range
from qyard.server.core import Core
from qyard.store import pieces
from qyard.store.pieces import Upload
from qyard.wire import requests as rq

_ABANDONED_SECONDS = 3600
_SPARE_BYTES = 64 * bounds.MIB
"""Of the disk, for the rest of the store."""


class Uploads:
    def __init__(self, core: Core) -> None:
        self._core, self._database = core, core.store.database
        self._turn = asyncio.Lock()
        self._chores: set[asyncio.Task[None]] = set()
        core.observers.append(self._tidy)
        self._begin(self._sweep())

    async def put(self, caller: Caller, piece: rq.PutPiece) -> rq.Done:
        check_length("name of the upload", len(piece.upload), bounds.UPLOAD_NAME_BYTES)
        check_length("piece", len(piece.data), bounds.PIECE_BYTES)
        check_range("the offset", piece.offset, 0, bounds.DATA_BYTES - len(piece.data))
        upload = caller.owner.uid, piece.upload
        if not piece.data:
            await self._remove(upload)
            return rq.Done()
        if not piece.offset:
            await self._sweep()
        async with self._turn:
            own = await asyncio.to_thread(pieces.sizes, self._database, caller.owner.uid)
            if own.get(piece.upload) == piece.offset + len(piece.data):
                kept = await asyncio.to_thread(pieces.read, self._database, upload, piece.offset)
                if kept == piece.data:
                    return rq.Done()  # The answer was lost.
            held = sum(max(size, bounds.PIECE_BYTES) for size in own.values()) + len(piece.data)
            check_length("data of your waiting jobs", held, bounds.DATA_BYTES_PER_USER)
            if own.get(piece.upload, 0) != piece.offset:
                raise QyardError("a piece of the data is out of turn")
            if not self._database.has_room(_SPARE_BYTES):
                raise QyardError(
                    "cannot keep the data: the server's disk is nearly full", Cause.STORE
                )
            batch = pieces.put(upload, piece.offset, piece.data, time.time())
            self._core.store.write(lambda: [batch], is_new_work=True)
        return rq.Done()

    async def get(self, caller: Caller, request: rq.GetPiece) -> rq.Piece:
        task = access.owned_row(self._core.cluster, caller, request.ref, None)
        check_range("the offset", request.offset, 0, bounds.DATA_BYTES)
        if task.spec.data is None:
            raise QyardError(f"job {task.id} is no device job")
        if upload := _upload_of(task):
            found = await asyncio.to_thread(pieces.read, self._database, upload, request.offset)
            if found is None or (not found and request.offset < sum(task.spec.data.sizes)):
                raise QyardError(f"the data of job {task.id} is gone", Cause.ENDED)
            return rq.Piece(found)
        data = self._core.store.payload(task.payload).data
        return rq.Piece(data[request.offset : request.offset + bounds.PIECE_BYTES])

    def _tidy(self, _: Changes, effects: Effects) -> None:
        for task in effects.finished:
            if (upload := _upload_of(task)) and task.job not in self._core.cluster.jobs:
                self._begin(self._remove(upload))

    def _begin(self, chore: Coroutine[None, None, None]) -> None:
        self._chores.add(task := asyncio.ensure_future(chore))
        task.add_done_callback(self._chores.discard)

    async def _sweep(self) -> None:
        """What no job came for, or outlasted its job through a crash."""
        with suppress(QyardError):
            limit = time.time() - _ABANDONED_SECONDS
            if old := await asyncio.to_thread(pieces.untouched_since, self._database, limit):
                jobs = self._core.cluster.jobs.values()
                for upload in old.difference(_upload_of(rows[0]) for rows in jobs):
                    await self._remove(upload)

    async def _remove(self, upload: Upload) -> None:
        """Piece by piece, so that the loop stays free. What fails is left to a later sweep."""
        with suppress(QyardError):
            for offset in await asyncio.to_thread(pieces.offsets, self._database, upload):
                self._core.store.write(partial(list, [pieces.remove(upload, offset)]))
                await asyncio.sleep(0)


def _upload_of(task: Task) -> Upload | None:
    data = task.spec.data
    return (task.owner.uid, data.upload) if data and data.upload else None
