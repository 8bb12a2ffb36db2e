"""Clients that are told of each commit. While there are none, a commit costs one test."""

import asyncio
from collections.abc import Sequence
from typing import Any, NoReturn

from msgspec import Raw, msgpack

from qyard.engine.cluster import Effects
from qyard.model import bounds
from qyard.model.changes import Changes
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Indices, Ref, normalise
from qyard.model.task import Task
from qyard.model.validation import check_range
from qyard.server.core import Core
from qyard.server.listings import SendPart
from qyard.server.waiters import is_live
from qyard.wire.news import Follow, Following, News

_PAUSE_SECONDS = 0.01
"""After each message, so that a busy cluster's commits share one."""

_encode = msgpack.Encoder().encode


class _Follower:
    """What it is yet to be sent is kept encoded, because rows in memory run ahead of the disk."""

    def __init__(self, refs: dict[int, Ref], users: frozenset[str]) -> None:
        self.refs, self._users = refs, users
        self.woken = asyncio.Event()
        self._news, self._size = News(), 0
        self._events: list[Any] = []
        self._rows: dict[int, Any] = {}
        self._ended: set[int] = set()

    def _wants(self, task: Task, indices: Indices | None) -> bool:
        if not self.refs:
            return not task.is_internal and (not self._users or task.owner.name in self._users)
        ref = self.refs.get(task.job)
        return ref is not None and not (
            ref.indices and indices and not any(map(indices.overlap, ref.indices))
        )

    def take_in(self, changes: Changes, core: Core) -> None:
        jobs = [job for job in changes.tasks if job in self.refs] if self.refs else changes.tasks
        if self.refs:
            self._ended.difference_update(jobs)
            self._ended.update(job for job in jobs if not is_live(core.cluster, self.refs[job]))
        elif changes.site:
            self._news.site_changed = True
        for event, task in changes.events if jobs and not self._news.missed else ():
            if self._wants(task, event.indices):
                self._events.append(self._counted(event))
        for job in jobs:
            for key, task in changes.tasks[job].items():
                if self._size <= bounds.NEWS_BYTES and self._wants(task, task.indices):
                    self._rows[key] = self._counted(task)
        if self._size > bounds.NEWS_BYTES:
            self._news.missed, self._events, self._rows = True, [], {}
        if self._size or self._news.site_changed:
            self.woken.set()

    def _counted(self, item: object) -> Raw:
        data = _encode(item)
        self._size += len(data)
        return Raw(data)

    def give_out(self) -> News:
        news, self._news = self._news, News()
        news.events, news.tasks = self._events, list(self._rows.values())
        news.ended = list(self._ended)
        self._events, self._rows, self._ended, self._size = [], {}, set(), 0
        self.woken.clear()
        return news


class Followers:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._all: set[_Follower] = set()
        core.observers.append(self._tell)

    def _tell(self, changes: Changes, _: Effects) -> None:
        for follower in self._all:
            follower.take_in(changes, self._core)

    async def serve(self, request: Follow, send: SendPart) -> NoReturn:
        """Until the connection is lost."""
        named = len(request.refs) + len(request.users)
        check_range("the number of jobs or users to follow", named, 0, bounds.FOLLOWED)
        refs = self._resolved(request.refs)
        follower = _Follower(refs, request.users)
        self._all.add(follower)
        try:
            ended = [job for job, ref in refs.items() if not is_live(self._core.cluster, ref)]
            await self._core.committed()
            await send(Following(list(refs.values()), ended))
            while True:
                await follower.woken.wait()
                await send(follower.give_out())
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            self._all.remove(follower)

    def _resolved(self, refs: Sequence[Ref]) -> dict[int, Ref]:
        cluster = self._core.cluster
        spans: dict[int, list[Indices]] = {}
        whole = set()
        for ref in map(cluster.resolve, refs):
            if ref.indices and cluster.any_row(ref) is None:
                raise QyardError(f"there is no task {ref}", Cause.UNKNOWN_JOB)
            spans.setdefault(ref.job, []).extend(ref.indices)
            if not ref.indices:
                whole.add(ref.job)
        return {
            job: Ref(job, () if job in whole else normalise(each)) for job, each in spans.items()
        }
