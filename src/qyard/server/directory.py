"""Looking up users and hosts, off the loop and with a short memory."""

import asyncio
import socket
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from qyard.formats.host_aliases import parse_host_aliases
from qyard.local.background import off_loop
from qyard.local.home import Home
from qyard.local.identity import look_up
from qyard.model.text import short_host
from qyard.model.users import Entry

_LOOKUP_SECONDS = 5
_MEMORY_SECONDS = 30
_MOST_REMEMBERED = 10_000

Result = TypeVar("Result")


class Directory:
    def __init__(self, home: Home) -> None:
        self._aliases = Path(home.file("host_aliases"))
        self._remembered: dict[str, tuple[float, asyncio.Task[Any]]] = {}

    async def account(self, user: int | str, *, keep_none: bool = False) -> Entry | None:
        return await self._look_up(
            f"the lookup of user {user!r}", partial(look_up, user), keep_none=keep_none
        )

    def names_of_host(self, name: str) -> tuple[str, ...]:
        """Its usual name first."""
        hosts = self._read_aliases()
        return hosts.get(name.lower()) or hosts.get(short_host(name)) or ()

    async def name_of_address(self, address: str) -> str | None:
        """The usual name of a host, whichever of its interfaces has this address."""
        name = await self._look_up(f"the lookup of {address}", partial(_host_name, address))
        aliases = self.names_of_host(name or address)
        return aliases[0].partition(".")[0] if aliases else name and name.partition(".")[0]

    async def uids(self, names: list[str]) -> dict[str, int]:
        def find() -> dict[str, int]:
            return {name: found.uid for name in names if (found := look_up(name))}

        return await off_loop("the lookup of users", find, _LOOKUP_SECONDS)

    def _read_aliases(self) -> dict[str, tuple[str, ...]]:
        """On the loop: it lies beside the store, on a local disk."""
        try:
            return _aliases_in(self._aliases, self._aliases.stat().st_mtime_ns)
        except OSError:
            return {}

    async def _look_up(
        self, what: str, call: Callable[[], Result], *, keep_none: bool = True
    ) -> Result:
        """All who ask the same share one thread, so a name that hangs takes no more than that."""
        now = time.monotonic()
        expires, lookup = self._remembered.get(what, (0, None))
        unknown = lookup and lookup.done() and not lookup.exception() and lookup.result() is None
        if lookup is None or expires < now or (unknown and not keep_none):
            if len(self._remembered) > _MOST_REMEMBERED:
                self._remembered.clear()
            lookup = asyncio.create_task(off_loop(what, call, _LOOKUP_SECONDS))
            self._remembered[what] = now + _MEMORY_SECONDS, lookup
        result: Result = await asyncio.shield(lookup)
        return result


@lru_cache(maxsize=1)
def _aliases_in(path: Path, _version: int) -> dict[str, tuple[str, ...]]:
    return parse_host_aliases(path.read_text("utf-8-sig", "replace"))


def _host_name(address: str) -> str | None:
    try:
        name = socket.getnameinfo((address, 0), socket.NI_NAMEREQD)[0]
    except OSError:
        return None
    return None if name.startswith(("localhost", "ip6-")) else name
