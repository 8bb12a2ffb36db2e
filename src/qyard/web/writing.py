"""Replies: JSON, and streams of server-sent events."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.web.endpoints import EVENT_STREAM, HttpError, Stream

_SLOW_READER_SECONDS = 60


def encode(value: object) -> bytes:
    """As in the commands' JSON, a byte that is not UTF-8 is \\udcXX."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


class Streams:
    """Each open one has a thread, and a connection to the server."""

    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(bounds.HTTP_STREAMS + 8, "stream")
        self.closing = asyncio.Event()
        self._counts: Counter[int] = Counter()

    def admit(self, uid: int) -> None:
        if self._counts[uid] >= bounds.HTTP_STREAMS_PER_USER:
            raise HttpError(429, f"you have {self._counts[uid]} streams open already", Cause.BUSY)
        if self._counts.total() >= bounds.HTTP_STREAMS:
            raise HttpError(429, f"{bounds.HTTP_STREAMS} streams are open already", Cause.BUSY)
        self._counts[uid] += 1

    def leave(self, uid: int) -> None:
        self._counts[uid] -= 1


class EventStream(Response):
    """Ends with an event `error` if the cause is a refusal, such as an expired token."""

    def __init__(
        self,
        stream: Stream,
        streams: Streams,
        describe_failure: Callable[[QyardError], object],
        done: Callable[[], None],
    ) -> None:
        self._stream, self._streams = stream, streams
        self._describe_failure, self._done = describe_failure, done

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"content-type", EVENT_STREAM.encode()), (b"x-accel-buffering", b"no")]
        tasks = []
        try:
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            ends = (self._pump(send), _disconnected(receive), self._streams.closing.wait())
            tasks = list(map(asyncio.create_task, ends))
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except TimeoutError:
            return
        finally:
            for task in tasks:
                task.cancel()
            self._stream.close()
            self._done()
        await send({"type": "http.response.body"})

    async def _pump(self, send: Send) -> None:
        text: bytes | None = b": open\n\n"
        while text is not None:
            await _send(send, text)
            try:
                text = await asyncio.wrap_future(self._streams.threads.submit(self._next))
            except QyardError as error:
                await _send(send, _events([("error", self._describe_failure(error))]))
                return

    def _next(self) -> bytes | None:
        batch = next(self._stream.events, None)
        return None if batch is None else _events(batch) or b":\n\n"


def _events(batch: Sequence[tuple[str, object]]) -> bytes:
    return b"".join(b"event: %s\ndata: %s\n\n" % (name.encode(), encode(it)) for name, it in batch)


async def _send(send: Send, text: bytes) -> None:
    async with asyncio.timeout(_SLOW_READER_SECONDS):
        await send({"type": "http.response.body", "body": text, "more_body": True})


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
