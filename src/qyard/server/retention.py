"""Forgetting the jobs that ended longer ago than `keep_history`, a little at a time."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from qyard.engine.cluster import Effects
from qyard.model.changes import Changes
from qyard.model.errors import QyardError
from qyard.model.text import counted
from qyard.server.core import Core
from qyard.store import pruning
from qyard.store.database import Batch

_LONGEST_PAUSE = 3600
_BLOBS = 20

Found = TypeVar("Found")


class Retention:
    """Threads find what can go. Meanwhile the loop notes whatever comes to be needed again."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._keep = 0
        self._task: asyncio.Task[None] | None = None
        self._needed: set[int] | None = None
        """Jobs, while a round is under way."""
        core.observers.append(self._observe)
        self._follow_setting()

    def _observe(self, changes: Changes, _: Effects) -> None:
        self._note(changes)
        if changes.site:
            self._follow_setting()

    def _note(self, changes: Changes) -> None:
        if self._needed is not None:
            for job, rows in changes.tasks.items():
                self._needed.add(job)
                for task in rows.values():
                    self._needed.update(pruning.jobs_needed_by(task))

    def _follow_setting(self) -> None:
        if (keep := self._core.cluster.settings.keep_history) != self._keep:
            self._keep, earlier = keep, self._task
            if earlier:
                earlier.cancel()
            self._task = asyncio.ensure_future(self._run(keep, earlier))

    async def _run(self, keep: int, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        has_loose_blobs = True  # The last server may have stopped before it came to them.
        while keep:
            try:
                if removed := await self._remove_jobs(time.time() - keep):
                    logging.info("removed the history of %s", counted(removed, "job"))
                    has_loose_blobs = True
                while batches := await self._read(pruning.earlier_runs, time.time() - keep):
                    await self._write(batches)
                if has_loose_blobs:
                    await self._remove_blobs()
                    has_loose_blobs = False
            except QyardError as error:
                logging.warning("cannot remove old history: %s", error)
                has_loose_blobs = True
            await asyncio.sleep(min(keep / 4, _LONGEST_PAUSE))

    async def _read(self, query: Callable[..., Found], *values: Any) -> Found:
        return await asyncio.to_thread(query, self._core.store.database, *values)

    async def _write(self, batches: Iterable[Batch]) -> None:
        """It takes at most a fifth of the loop's time."""
        began, listed = time.monotonic(), list(batches)
        self._core.store.write(lambda: listed)
        await asyncio.sleep(4 * (time.monotonic() - began))

    async def _remove_jobs(self, cutoff: float) -> int:
        needed = self._needed = set()
        removed, cluster = 0, self._core.cluster
        try:
            if jobs := await self._read(pruning.expired_jobs, cutoff, 0):
                needed.update(await self._read(pruning.needed_jobs))
            while jobs:
                last = jobs[-1]
                while jobs:
                    portions, finished = await self._read(pruning.portions, jobs[: pruning.ROWS])
                    if cluster is not self._core.cluster:
                        return removed  # A commit that was not observed may count after all.
                    self._note(cluster.changes)
                    apart = cluster.site.peers.keys() - cluster.traffic.linked
                    needed.update(each.job for each in portions if each.peer in apart)
                    going = [each for each in portions if each.job not in needed]
                    removed += len(set(jobs[:finished]) - needed)
                    jobs = jobs[finished:]
                    jobs = jobs[1:] if jobs and jobs[0] in needed else jobs
                    if going:
                        await self._write(batch for each in going for batch in each.batches)
                jobs = await self._read(pruning.expired_jobs, cutoff, last)
            return removed
        finally:
            self._needed = None

    async def _remove_blobs(self) -> None:
        store = self._core.store
        fresh = store.fresh_blobs = set()
        try:
            unused = await self._read(pruning.unused_blobs)
            for start in range(0, len(unused), _BLOBS):
                digests = [each for each in unused[start : start + _BLOBS] if each not in fresh]
                await self._write([pruning.remove_blobs(digests)])
        finally:
            store.fresh_blobs = None
