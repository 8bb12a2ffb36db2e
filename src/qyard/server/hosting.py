"""Taking in a peer's job: whose it is here, and its script and environment."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from qyard.engine import guests, peering
from qyard.local.site import SiteConfig
from qyard.model.access import Caller
from qyard.model.errors import Cause, QyardError
from qyard.model.peering import Offer
from qyard.model.spec import JobSpec, Payload, pack_environment, unpack_environment
from qyard.model.task import Owner
from qyard.model.text import quoted
from qyard.model.users import Entry
from qyard.server.callers import Callers
from qyard.server.core import Core
from qyard.server.directory import Directory
from qyard.server.submit_filter import SubmitFilter
from qyard.store.payloads import take_apart
from qyard.wire.site import Identity


class Hosting:
    def __init__(
        self, core: Core, directory: Directory, config: SiteConfig | None, warnings: dict[str, str]
    ) -> None:
        self.filter = SubmitFilter(core, warnings)
        self._core, self._directory = core, directory
        self._callers = Callers(core, directory, config.identity) if config else None

    async def guest(self, name: str) -> tuple[Caller, Entry]:
        """A user of this cluster, acting for one of a peer."""
        own = self._core.cluster.settings.cluster_name
        entry = await self._directory.account(name)
        if entry is None:
            raise QyardError(f"there is no user {quoted(name)} on the head of {own}", Cause.DENIED)
        if self._callers:
            caller = await self._callers.find(Identity(entry.uid, entry.gid, ""), "")
        elif entry.uid == os.getuid():
            caller = Caller(Owner("", name, entry.uid, entry.gid), "")
        else:
            raise QyardError(f"{own} is a personal cluster, and not that of {name}", Cause.DENIED)
        return replace(caller, owner=replace(caller.owner, cluster=own), is_guest=True), entry

    async def consider(self, peer: str, offer: Offer, is_current: Callable[[], bool]) -> None:
        core, blobs, digest = self._core, dict[bytes, bytes](), b""
        user: Caller | QyardError
        amended: list[JobSpec] = []
        try:
            if not (offer.rows and offer.payload):
                raise QyardError("the job has no script or command")
            name = guests.local_name(core.cluster.site.peers[peer], offer.rows[0].owner)
            user, entry = await self.guest(name)
            if core.cluster.settings.submit_filter and is_current():
                guests.check_entitled(core.cluster, core.cluster.site.peers[peer], offer, user)
                amended = await self.filter.offer(user, peer, offer)
            if problem := core.store.problem():
                raise QyardError(problem, Cause.STORE)
            digest = take_apart(_as_of(offer.payload, user, entry), blobs)
        except QyardError as error:
            user = error
        if is_current():
            with core.changing() as cluster:
                if peering.offered(cluster, peer, offer, user, digest, amended):
                    core.intake.blobs |= blobs


def _as_of(payload: Payload, user: Caller, entry: Entry) -> Payload:
    own = {b"HOME": entry.home, b"USER": entry.name, b"LOGNAME": entry.name}
    environment = unpack_environment(payload.environment)
    environment |= {name: os.fsencode(value) for name, value in own.items()}
    return replace(payload, environment=pack_environment(environment), entry=user.entry)
