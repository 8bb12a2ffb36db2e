"""Finding the head that leads, and asking each head how it is."""

import asyncio
import ssl
from collections.abc import Iterable, Sequence
from contextlib import suppress

from qyard.auth.call import Call, greet, reaching
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import MOST_HEADS, Address, Head, HeadStatus, Term
from qyard.wire.site import Challenge, StandBy

_HEAD_START_SECONDS = 0.25
_ASK_AGAIN_SECONDS = 0.75
_LOOK_SECONDS = 3

_Greeted = tuple[Call, Challenge | StandBy]


async def find_leader(
    addresses: Sequence[Address], context: ssl.SSLContext | None, least: Term | None = None
) -> tuple[Call, Challenge]:
    """The first to answer as a server in office. It has yet to prove that it is the site's.

    A head that hangs holds up no other: they are asked again for as long as it does.
    """
    waiting, known = list(addresses), dict.fromkeys(addresses, "")
    asking: dict[asyncio.Task[_Greeted], Address] = {}
    try:
        async with reaching(*addresses[0]):
            while waiting or asking:
                if waiting:
                    address = waiting.pop(0)
                    asking[asyncio.create_task(_ask(address, context))] = address
                pause = _HEAD_START_SECONDS if waiting else _ASK_AGAIN_SECONDS
                done, _ = await asyncio.wait(asking, timeout=pause, return_when="FIRST_COMPLETED")
                if not (done or waiting):
                    waiting = [each for each in known if each not in asking.values()]
                for task in done:
                    address = asking.pop(task)
                    try:
                        call, greeting = task.result()
                    except QyardError as error:
                        if len(known) == 1:
                            raise
                        known[address] = str(error)
                        continue
                    if isinstance(greeting, Challenge) and not _is_stale(greeting, least):
                        return call, greeting
                    call.close()
                    known[address] = f"{address[0]}:{address[1]} {_excuse(greeting)}"
                    hint = greeting.leader if isinstance(greeting, StandBy) else None
                    if hint and hint not in known and len(known) < 2 * MOST_HEADS:
                        known[hint] = ""
                        waiting.insert(0, hint)
    finally:
        for task in asking:
            task.add_done_callback(_hang_up)
            task.cancel()
    raise QyardError(f"no head leads just now: {'; '.join(known.values())}", Cause.UNREACHABLE)


async def _ask(address: Address, context: ssl.SSLContext | None) -> _Greeted:
    async with reaching(*address):
        return await greet(*address, context)


def _hang_up(task: asyncio.Task[_Greeted]) -> None:
    if not (task.cancelled() or task.exception()):
        task.result()[0].close()


def _is_stale(challenge: Challenge, least: Term | None) -> bool:
    return least is not None and challenge.term.is_before(least)


def _excuse(greeting: Challenge | StandBy) -> str:
    if isinstance(greeting, Challenge):
        return f"is of epoch {greeting.term.epoch}, and this host has obeyed a later one"
    return "stands by" if greeting.has_database else "cannot reach the database"


async def look_at(head: Head, context: ssl.SSLContext | None) -> Challenge | StandBy | None:
    """None if it does not answer."""
    with suppress(QyardError, TimeoutError):
        call, greeting = await asyncio.wait_for(_ask(head.where, context), _LOOK_SECONDS)
        call.close()
        return greeting
    return None


def status_of(head: Head, greeting: Challenge | StandBy | None) -> HeadStatus:
    if isinstance(greeting, StandBy):
        return HeadStatus(head, "standby" if greeting.has_database else "no_database")
    return HeadStatus(head, "leader" if greeting else "down")


async def survey(heads: Iterable[Head], context: ssl.SSLContext | None) -> list[HeadStatus]:
    async def one(head: Head) -> HeadStatus:
        return status_of(head, await look_at(head, context))

    return await asyncio.gather(*map(one, heads))
