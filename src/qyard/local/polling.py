"""Waiting for descriptors, in the processes that are too small or short-lived for asyncio."""

import select
import time
from collections.abc import Mapping

READ = select.POLLIN
WRITE = select.POLLOUT

_LONGEST_SECONDS = 86400


def clock() -> float:
    """Seconds that no setting of the date can move, and that go on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def wait_ready(interests: Mapping[int, int], timeout: float | None = None) -> dict[int, int]:
    poller = select.poll()
    for descriptor, events in interests.items():
        poller.register(descriptor, events)
    milliseconds = None if timeout is None else min(max(timeout, 0), _LONGEST_SECONDS) * 1000
    return dict(poller.poll(milliseconds))
