"""What the leader knows of the other heads, and handing over to one of them."""

import asyncio
import hashlib
from typing import TYPE_CHECKING

from qyard.model.errors import Cause, QyardError
from qyard.model.heads import HeadStatus, Leadership, Term
from qyard.model.text import unknown
from qyard.server.core import Core
from qyard.wire.site import StandBy

if TYPE_CHECKING:
    import ssl

    from qyard.server.tenure import Tenure

_LOOK_SECONDS = 1


def term_of(core: Core) -> Term:
    store = hashlib.sha256(b"term " + core.cluster.site.secret).hexdigest()[:16]
    return Term(store, core.store.epoch)


def leadership_of(core: Core) -> Leadership:
    site = core.cluster.site
    timeout = core.cluster.settings.takeover_timeout if site.heads else 0
    return Leadership(term_of(core), site.leader, tuple(site.heads.values()), timeout)


class Heads:
    def __init__(self, core: Core, tenure: "Tenure", context: "ssl.SSLContext | None") -> None:
        self._core, self._tenure, self._context = core, tenure, context
        self._seen: dict[str, HeadStatus] = {}
        self._looking = asyncio.create_task(self._keep_looking())

    def close(self) -> None:
        self._looking.cancel()

    def statuses(self) -> list[HeadStatus]:
        site = self._core.cluster.site
        return [
            HeadStatus(head, "leader")
            if name == site.leader
            else self._seen.get(name, HeadStatus(head, "down"))
            for name, head in site.heads.items()
        ]

    async def _look_at(self, name: str) -> StandBy | None:
        """Only one that could take over."""
        from qyard.auth.leader import look_at, status_of

        if (head := self._core.cluster.site.heads.get(name)) is None:
            return None
        greeting = await look_at(head, self._context)
        standby = greeting if isinstance(greeting, StandBy) else None
        self._seen[name] = status_of(head, standby)
        return standby if standby and standby.has_database else None

    async def _keep_looking(self) -> None:
        while True:
            site = self._core.cluster.site
            others = [name for name in site.heads if name != site.leader]
            found = await asyncio.gather(*map(self._look_at, others))
            preferred = self._core.cluster.settings.preferred_head
            standby = dict(zip(others, found, strict=True)).get(preferred)
            if standby and not standby.has_yielded:
                self._tenure.hand_over(preferred)
            await asyncio.sleep(_LOOK_SECONDS)

    async def hand_over(self, name: str) -> None:
        """Only the successor answers this, when the command repeats its request."""
        site = self._core.cluster.site
        if name == site.leader:
            return
        if name not in site.heads:
            raise unknown("head", name, site.heads)
        if not await self._look_at(name):
            is_down = name not in self._seen or self._seen[name].state == "down"
            why = "does not answer" if is_down else "cannot reach the database"
            raise QyardError(f"{name} cannot take over: its server {why}", Cause.BUSY)
        await self._core.committed()
        self._tenure.hand_over(name)
