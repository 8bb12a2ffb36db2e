"""Who a uid is on this site, under each identity mode."""

from qyard.engine import membership
from qyard.model.access import Caller
from qyard.model.errors import Cause, QyardError
from qyard.model.task import Owner
from qyard.model.text import quoted
from qyard.model.users import Entry, IdentityMode, is_site_id, portable
from qyard.server.core import Core
from qyard.server.directory import Directory
from qyard.wire.site import Identity

_SAME_UID = "users must have the same uid on every host"


class Callers:
    def __init__(self, core: Core, directory: Directory, mode: IdentityMode) -> None:
        self._core, self._directory, self._mode = core, directory, mode

    async def find(self, identity: Identity, host: str) -> Caller:
        """Root and the other system accounts are the head's own in every mode."""
        return self._caller(await self._entry(identity, host), identity.gid, host)

    @property
    def trusts_entries(self) -> bool:
        return self._mode == "clientIds"

    async def named(self, name: str, told: Entry | None, host: str) -> tuple[Caller, Entry]:
        """The user of a token. What it tells of them is checked as a host's word is."""
        if not (told and told.name == name and self.trusts_entries):
            told = await self._directory.account(name)
        if told is None:
            hint = ", and the token has no identity claims" * self.trusts_entries
            raise QyardError(f"{quoted(name)} has no account on the head node{hint}", Cause.DENIED)
        entry = await self._entry(Identity(told.uid, told.gid, name, told), host)
        return self._caller(entry, entry.gid, host), entry

    async def _entry(self, identity: Identity, host: str) -> Entry:
        if self.trusts_entries and is_site_id(identity.uid):
            return await self._as_told(identity, host)
        return await self._as_on_the_head(identity, host)

    def _caller(self, entry: Entry, gid: int, host: str) -> Caller:
        return Caller(
            Owner("", entry.name, entry.uid, gid, tuple(dict(entry.groups))),
            host,
            frozenset(self._directory.names_of_host(host)),
            frozenset(name for _, name in entry.groups if name),
            entry=portable(entry) if entry.uid and self._mode != "local" else None,
        )

    async def _as_on_the_head(self, identity: Identity, host: str) -> Entry:
        uid = identity.uid
        entry = await self._directory.account(uid)
        if entry is None or identity.name not in ("", entry.name):
            there = f"is {entry.name}" if entry else "has no account"
            here = (
                f"{identity.name} on {host} has uid {uid}, which" if identity.name else f"uid {uid}"
            )
            raise QyardError(f"{here} {there} on the head node; {_SAME_UID}", Cause.DENIED)
        return entry

    async def _as_told(self, identity: Identity, host: str) -> Entry:
        uid, directory = identity.uid, self._directory
        if identity.name and not identity.entry:
            message = f'{host} sends no entries: its qyard.toml must say identity = "clientIds"'
            raise QyardError(message, Cause.DENIED)
        found = identity.entry or self._of_a_job(uid, host) or await directory.account(uid)
        if found is None or found.uid != uid:
            raise QyardError(f"uid {uid} has neither an account nor a job on {host}", Cause.DENIED)
        entry = portable(found)
        here = f"{entry.name} has uid {uid} on {host}"
        # Roles and associations go by name and jobs by uid, so neither may stand for two people.
        for key in (uid, entry.name):
            own = await directory.account(key, keep_none=True)
            if own and (own.name, own.uid) != (entry.name, uid):
                there = f"the head node's account {own.name} has uid {own.uid}"
                raise QyardError(f"{here}, and {there}; {_SAME_UID}", Cause.DENIED)
        if self._core.cluster.site.users.get(entry.name) != uid:
            with self._core.changing() as cluster:
                membership.learn_user(cluster, entry.name, uid, host)
        return entry

    def _of_a_job(self, uid: int, host: str) -> Entry | None:
        """A command inside a job, on a node that knows the user nowhere else."""
        node = self._core.cluster.hosts.get(host)
        own = [task for task in node.tasks.values() if task.owner.uid == uid] if node else []
        newest = max(own, key=lambda task: task.job, default=None)
        return self._core.store.payload(newest.payload).entry if newest else None
