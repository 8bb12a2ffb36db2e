"""Fair turns for users: on the loop, in the threads that read the store, and at long listings.

A round is one turn of the loop. In each, all of a user's connections together run for a slice of
time, and what they overdraw they sit out. On a loop with nothing else to do those rounds take
microseconds, so a user who is alone loses nothing.
"""

import asyncio
import time
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeVar, cast

from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.policy.forecast import Sliced
from qyard.server.core import Core

_SLICE_SECONDS = 0.005
_MOST_DEBT_SECONDS = 1
STEPS_PER_ROUND = 64

Result = TypeVar("Result")


class _User:
    def __init__(self, uid: int, most_long_listings: int) -> None:
        self.uid, self.debt, self.most_long_listings = uid, 0.0, most_long_listings
        self.steps = self.connections = self.long_listings = 0
        self.waiting: list[tuple[int, asyncio.Future[None]]] = []
        self.threads = asyncio.Semaphore(bounds.READS_PER_USER)

    @property
    def may_go(self) -> bool:
        return self.debt < _SLICE_SECONDS and self.steps < STEPS_PER_ROUND


_served: ContextVar[_User] = ContextVar("served")


class Turns:
    def __init__(self, *, on_postgres: bool = False) -> None:
        self._most_long_listings = (
            bounds.LONG_LISTINGS_PER_USER_ON_POSTGRES
            if on_postgres
            else bounds.LONG_LISTINGS_PER_USER
        )
        self._loop = asyncio.get_running_loop()
        self._users: dict[int, _User] = {}
        self._active: dict[_User, None] = {}
        self._tickets = count()

    async def taking(self, uid: int, work: Coroutine[Any, Any, Result]) -> Result:
        """Run it. Each time that it is ready to go on, it waits for its user's turn."""
        user = self._users[uid] = self._users.get(uid) or _User(uid, self._most_long_listings)
        user.connections += 1
        _served.set(user)
        try:
            return await self._in_turns(user, work)
        finally:
            work.close()
            user.connections -= 1
            self._activate(user)

    @types.coroutine
    def _in_turns(
        self, user: _User, work: Coroutine[Any, Any, Result]
    ) -> Generator[Any, None, Result]:
        awaited, has_begun = None, False
        while True:
            thrown = None
            try:
                if has_begun:
                    yield awaited
                if user.waiting or not user.may_go:
                    yield from self._await_turn(user)
            except (Exception, asyncio.CancelledError) as error:
                thrown = error
            began = time.monotonic()
            try:
                has_begun = True
                awaited = work.send(None) if thrown is None else work.throw(thrown)
            except StopIteration as done:
                return cast(Result, done.value)
            finally:
                self._charge(user, time.monotonic() - began)

    def _await_turn(self, user: _User) -> Generator[Any, None, None]:
        ticket = next(self._tickets)
        while True:
            heappush(user.waiting, (ticket, called := self._loop.create_future()))
            self._activate(user)
            yield from called
            if user.may_go:
                return

    def _charge(self, user: _User, seconds: float) -> None:
        user.steps += 1
        user.debt = min(user.debt + seconds, _MOST_DEBT_SECONDS)
        self._activate(user)

    def _activate(self, user: _User) -> None:
        if not self._active:
            self._loop.call_soon(self._begin_round)
        self._active[user] = None

    def _begin_round(self) -> None:
        for user in list(self._active):
            user.debt, user.steps = max(user.debt - _SLICE_SECONDS, 0), 0
            for _ in range(min(len(user.waiting), STEPS_PER_ROUND) if user.may_go else 0):
                if not (called := heappop(user.waiting)[1]).done():
                    called.set_result(None)
            if not (user.debt or user.waiting):
                del self._active[user]
                if not user.connections:
                    del self._users[user.uid]
        if self._active:
            self._loop.call_soon(self._begin_round)


async def reading(read: Callable[..., Result], *arguments: object) -> Result:
    """In a thread, of which the user who is being served has only so many."""
    async with _served.get().threads:
        return await asyncio.to_thread(read, *arguments)


@contextmanager
def long_listing() -> Iterator[None]:
    """Each holds a page and a connection to the store, for as long as its reader takes."""
    user = _served.get()
    if user.long_listings >= (most := user.most_long_listings):
        raise QyardError(f"each user may read at most {most} long listings at once", Cause.BUSY)
    user.long_listings += 1
    try:
        yield
    finally:
        user.long_listings -= 1


async def in_slices(core: Core, work: Sliced[Result]) -> Result:
    """A long question to the engine. It is answered once what it has seen is on the disk."""
    while True:
        with core.changing():
            until = time.monotonic() + _SLICE_SECONDS
            try:
                while time.monotonic() < until:
                    next(work)
            except StopIteration as done:
                result = cast(Result, done.value)
                break
        await asyncio.sleep(0)
    await core.committed()
    return result
