"""Messages over one connection to the server, with limits on their size and pace."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, cast

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.wire.framing import Unpacker, pack
from qyard.wire.requests import Refusal

_SLOW_READER_SECONDS = 60
_SLACK_BYTES = 1 << 20


class Connection(asyncio.Protocol):
    """`serve` runs until it returns or the connection is lost. Its `QyardError` is sent back."""

    def __init__(
        self,
        serve: Callable[["Connection"], Coroutine[Any, Any, None]],
        before_sending: Callable[[], None] = lambda: None,
    ) -> None:
        self._serve, self._before_sending = serve, before_sending
        self.unpacker: Unpacker[Any] = Unpacker(Refusal)
        self._arrived = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._listening = True
        """False while a request is being answered."""
        self._handle: Callable[[Any], None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.task = asyncio.create_task(self._run())

    def connection_lost(self, exc: Exception | None) -> None:
        self._handle = None
        self.task.cancel()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        self.unpacker.feed(data)
        if self._handle:
            self._pass_on()
        elif self.unpacker.buffered > self.unpacker.limit * self._listening + _SLACK_BYTES:
            self.drop()  # It goes on sending without waiting for answers.
        else:
            self._arrived.set()

    def send(self, *messages: object) -> None:
        self._before_sending()
        if not self.transport.is_closing():
            self.transport.write(b"".join(map(pack, messages)))

    async def send_part(self, part: object) -> None:
        """At the pace of the reader."""
        self.send(part)
        if not self._writable.is_set():
            async with asyncio.timeout(_SLOW_READER_SECONDS):
                await self._writable.wait()

    def drop(self) -> None:
        self._handle = None
        self.transport.abort()

    async def receive(self, expected: Any, *, patient: bool = False) -> Any:
        """`patient` waits for ever for a message to begin. A trickle never renews the time."""
        self._listening = True
        try:
            return await self._receive(expected, patient)
        finally:
            self._listening = False

    async def _receive(self, expected: Any, patient: bool) -> Any:
        self.unpacker.expect(expected)
        if patient and not self.unpacker.buffered:
            await self._more()
        if (message := self.unpacker.pop()) is not None:
            return message
        with suppress(TimeoutError):
            async with asyncio.timeout(bounds.STALL_SECONDS):
                while (message := self.unpacker.pop()) is None:
                    await self._more()
                return message
        if (message := self.unpacker.pop()) is not None:  # It only had to wait for its turn.
            return message
        raise QyardError(f"no whole request arrived within {bounds.STALL_SECONDS} seconds")

    async def listen(self, expected: Any, handle: Callable[[Any], None]) -> None:
        """Hand over every message as it arrives, for as long as the connection lasts."""
        self.unpacker.expect(expected)
        self._handle = handle
        self._pass_on()
        await asyncio.Event().wait()

    def _pass_on(self) -> None:
        try:
            while self._handle and (message := self.unpacker.pop()) is not None:
                self._handle(message)
        except QyardError as error:
            logging.error("dropped a connection: %s", error)
            self.drop()

    async def _more(self) -> None:
        self._arrived.clear()
        await self._arrived.wait()

    async def _run(self) -> None:
        try:
            await self._serve(self)
        except QyardError as error:
            self.send(Refusal(error.cause, str(error)))
        except TimeoutError:
            pass
        except Exception:
            logging.exception("failed on a connection")
        finally:
            if self.transport.get_write_buffer_size():
                self.drop()
            elif not self.transport.is_closing():  # Under TLS, `drop` fails after a second close.
                self.transport.close()
