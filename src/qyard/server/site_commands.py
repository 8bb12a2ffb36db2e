"""Running an administrator's command as the service user, for the first line that it prints."""

import asyncio
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from qyard.local.background import off_loop
from qyard.local.hook import Hook, HookError


async def first_line(kind: str, command: str, variables: Mapping[str, str], seconds: int) -> bytes:
    """Raises `HookError` or `QyardError`."""
    try:
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        program = next(words)
    except ValueError:
        raise HookError(f"the {kind} has a quote that is not closed") from None
    start = partial(Hook, kind, ["/bin/sh", "-c", command], variables, answerer=program)
    hook = await off_loop(f"the start of the {kind}", start, seconds)
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(hook.descriptor, ended.set)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), seconds)
    except asyncio.CancelledError:
        loop.remove_reader(hook.descriptor)
        with suppress(HookError):
            hook.finish()
        raise
    loop.remove_reader(hook.descriptor)
    return hook.finish()
