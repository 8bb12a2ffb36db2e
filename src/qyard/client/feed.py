"""Following jobs: what the server pushes, made whole from their history where it has gaps."""

import _socket
import heapq
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from msgspec import Struct

from qyard.client.channel import PATIENCE_SECONDS, Channel
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Event
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import Task
from qyard.wire import requests as rq
from qyard.wire.link import Link
from qyard.wire.news import Follow, Following, News

_RETRY_SECONDS = 0.1


class Update(Struct):
    """What was committed since the last update. It is false if that is nothing."""

    events: list[Event] = []
    tasks: list[Task] = []
    """The rows that changed, each as it was last committed. They lack `waiting`."""
    missed: bool = False
    """Some changes were lost, so list again. Never set while following given jobs."""
    site_changed: bool = False
    """Nodes, queues or settings."""

    def __bool__(self) -> bool:
        return bool(self.events or self.tasks or self.missed or self.site_changed)


class Feed:
    """An iterator of `Update`s, over a connection of its own. See `Client.follow`."""

    def __init__(
        self, channel: Channel, refs: Sequence[Ref] | None, users: Sequence[str], idle: float | None
    ) -> None:
        self._channel, self._users, self._idle = channel, frozenset(users), idle
        self._of_all = refs is None
        self._live = dict(enumerate(refs or ()))
        """By job, once the server has resolved them."""
        self._told: dict[int, int] = {}
        """How many events of each job were given out."""
        self._replayed: dict[int, set[Event]] = {}
        """Those read from the history that the server may still push."""
        self._link: Link[Any] | None = None
        self._closed = threading.Event()
        self._reading = threading.Lock()
        self._owed = self._subscribe() if self._of_all or refs else None
        """What stands in for a gap, and is yet to be made whole."""
        if self._of_all:
            self._owed = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Update]:
        return self

    def __next__(self) -> Update:
        with self._reading:
            update = self._next()
            if update is None:
                self._let_go()
                raise StopIteration
            return update

    def __del__(self) -> None:
        self._let_go()

    def events(self) -> Iterator[Event]:
        """Only the events, one by one."""
        return (event for update in self for event in update.events)

    def close(self) -> None:
        """From any thread. A reader that waits comes to the end of the feed."""
        self._closed.set()
        if link := self._link:
            with suppress(OSError):
                link.socket.shutdown(_socket.SHUT_RDWR)
        if self._reading.acquire(blocking=False):
            self._let_go()
            self._reading.release()

    def _let_go(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()
        self._channel.close()

    def _subscribe(self) -> News:
        request = Follow(list(self._live.values()), self._users)
        self._link, following = self._channel.open(request, Following)
        self._link.unpacker.expect(News | rq.Refusal)
        self._live = {ref.job: ref for ref in following.refs}
        self._absent_since: float | None = None
        return News(ended=following.ended, missed=True, site_changed=self._of_all)

    def _next(self) -> Update | None:
        deadline = None if self._idle is None else time.monotonic() + self._idle
        while (self._of_all or self._live) and not self._closed.is_set():
            try:
                if update := self._digest(self._receive(deadline)):
                    return update
            except (TimeoutError, BlockingIOError):
                return Update()
            except (OSError, QyardError) as error:
                self._wait_out(error)
            if deadline is not None and time.monotonic() >= deadline and not self._closed.is_set():
                return Update()
        return None

    def _receive(self, deadline: float | None) -> News:
        news, self._owed = self._owed, None
        if news or self._link is None:
            return news or self._subscribe()
        self._link.socket.settimeout(deadline and max(deadline - time.monotonic(), 0))
        reply: News | rq.Refusal = self._link.receive()
        if isinstance(reply, rq.Refusal):
            raise QyardError(reply.message, reply.cause)
        return reply

    def _wait_out(self, error: OSError | QyardError) -> None:
        self._let_go()
        if isinstance(error, QyardError) and not self._closed.is_set():
            self._absent_since = self._absent_since or time.monotonic()
            gone = time.monotonic() - self._absent_since > PATIENCE_SECONDS
            if gone or error.cause not in (Cause.UNREACHABLE, Cause.STORE):
                raise error
        self._closed.wait(_RETRY_SECONDS)

    def _digest(self, news: News) -> Update:
        if self._of_all:
            return Update(news.events, news.tasks, news.missed, news.site_changed)
        if news.missed:
            update = self._catch_up()
        else:
            rows = [task for task in news.tasks if task.job in self._live]
            update = Update(list(filter(self._is_new, news.events)), rows)
        for event in update.events:
            self._told[event.job] = self._told.get(event.job, 0) + 1
        for job in news.ended:
            self._live.pop(job, None)
            self._replayed.pop(job, None)
        return update

    def _is_new(self, event: Event) -> bool:
        if event.job not in self._live or event in self._replayed.get(event.job, ()):
            return False
        self._replayed.pop(event.job, None)
        return True

    def _catch_up(self) -> Update:
        histories = []
        for job, ref in self._live.items():
            pages = self._channel.pages(rq.ListEvents(ref), rq.EventPage)
            history = [event for page in pages for event in page.events]
            self._replayed[job] = set(history)
            histories.append(history[self._told.get(job, 0) :])
        wanted = rq.ListTasks(Filter(refs=tuple(self._live.values())))
        rows = [task for page in self._channel.pages(wanted, rq.TaskPage) for task in page.tasks]
        return Update(list(heapq.merge(*histories, key=lambda event: event.at)), rows)
