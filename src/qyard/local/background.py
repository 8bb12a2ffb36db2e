"""Calls that may block for ever, such as name lookups, kept off a daemon's loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from qyard.model.errors import Cause, QyardError

_MOST_THREADS = 64

Result = TypeVar("Result")

_room = threading.Semaphore(_MOST_THREADS)


async def off_loop(what: str, call: Callable[[], Result], timeout: float | None) -> Result:
    """Unlike an executor's, a thread that never returns holds up neither others nor the exit."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        finally:
            _room.release()

    if not _room.acquire(blocking=False):
        raise QyardError(f"{what} cannot begin, because too many others hang", Cause.BUSY)
    threading.Thread(target=work, daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(future), timeout)
    except TimeoutError:
        raise QyardError(f"{what} gave no answer within {timeout:g} seconds", Cause.BUSY) from None
