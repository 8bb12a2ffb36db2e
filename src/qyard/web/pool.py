"""Connections to the server, and the threads that wait on them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from threading import local
from typing import TypeVar

from qyard.client.api import Client
from qyard.local.home import Home
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.web.endpoints import HttpError
from qyard.web.reading import Credentials
from qyard.wire.tokens import SignedIn

_THREADS = 48
_AT_ONCE_PER_USER = 6

Result = TypeVar("Result")


class Pool:
    """Each thread has one connection, which is signed in as the user of the request at hand."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._threads = ThreadPoolExecutor(_THREADS, "request")
        self._own = local()
        self._waiting: Counter[int] = Counter()
        self._turns: dict[int, asyncio.Semaphore] = {}

    def _client(self) -> Client:
        if not hasattr(self._own, "client"):
            # With a token from the start, so that it never speaks as this process.
            self._own.client = Client(self._home, token="")
        client: Client = self._own.client
        return client

    def _sign_in(self, credentials: Credentials) -> SignedIn:
        try:
            return self._client().sign_in(*credentials)
        except QyardError as error:
            if error.cause is Cause.BAD_TOKEN:
                raise
            raise HttpError(503, str(error), Cause.UNREACHABLE) from None

    async def identify(self, credentials: Credentials) -> SignedIn:
        return await asyncio.wrap_future(self._threads.submit(self._sign_in, credentials))

    async def run(self, credentials: Credentials, work: Callable[[Client], Result]) -> Result:
        def as_user() -> Result:
            self._sign_in(credentials)  # Even with the same token: its user's groups may change.
            return work(self._client())

        return await asyncio.wrap_future(self._threads.submit(as_user))

    @asynccontextmanager
    async def turn(self, user: SignedIn) -> AsyncIterator[None]:
        """So that one user's slow requests cannot take all the threads."""
        uid, most = user.uid, bounds.HTTP_REQUESTS_PER_USER
        if self._waiting[uid] >= most:
            raise HttpError(429, f"you have {most} requests under way already", Cause.BUSY)
        self._waiting[uid] += 1
        try:
            async with self._turns.setdefault(uid, asyncio.Semaphore(_AT_ONCE_PER_USER)):
                yield
        finally:
            self._waiting[uid] -= 1
            if not self._waiting[uid]:
                del self._waiting[uid], self._turns[uid]
