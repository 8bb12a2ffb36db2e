"""Which of several servers leads: the one with a running lease, by the database's clock.

A lock would not do, because a server that is frozen keeps its session. The lease decides only
when another may take over. What makes that safe is the epoch, which every commit checks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from qyard.model.settings import Assignment
from qyard.store import schema
from qyard.store.database import Connection, Database
from qyard.store.errors import Deposed, StoreError, damaged


class Leader(NamedTuple):
    epoch: int
    holder: str
    """The latest, if there has been one."""
    address: str
    seconds_left: float
    """Of its lease. Unless this is positive, nobody leads."""


def current_leader(database: Database, db: Connection) -> Leader:
    query = f"SELECT epoch, holder, address, lease_end - {database.clock} FROM leader"
    if (row := db.execute(query).fetchone()) is None:
        raise damaged(database.name, "its epoch is missing")
    return Leader._make(row)


class Election:
    """One server's part in it. The calls block, and are for one thread at a time."""

    def __init__(
        self,
        database: Database,
        name: str,
        address: str,
        lease_seconds: float,
        *presets: Assignment,
        may_create: bool = True,
    ) -> None:
        self._database, self._presets, self._may_create = database, presets, may_create
        self._name, self._address, self.lease_seconds = name, address, float(lease_seconds)
        self._db: Connection | None = None
        self.epoch = 0
        """The latest that it has won."""

    def campaign(self) -> int | None:
        """The new epoch, if it has won. It need not wait for the lease of its own predecessor."""
        now = self._database.clock
        is_open = (
            "(holder = ?1 AND address = ?2 AND successor = '')"
            f" OR lease_end + CASE WHEN successor IN ('', ?1) THEN 0 ELSE ?3 END <= {now}"
        )
        own = self._name, self._address, float(self.lease_seconds)
        if not (over := self._ask(f"SELECT epoch FROM leader WHERE {is_open}", *own)):
            return None
        with self._connected() as db:
            db.evict(over[0])
        won = self._ask(
            "UPDATE leader SET epoch = epoch + 1, writer = NULL, holder = ?1, address = ?2,"
            f" lease_end = {now} + ?3, successor = '' WHERE {is_open} RETURNING epoch",
            *own,
        )
        if not won:
            return None
        self.epoch = int(won[0])
        return self.epoch

    def renew(self) -> None:
        """Raises `Deposed`."""
        statement = f"UPDATE leader SET lease_end = {self._database.clock} + ? WHERE epoch = ?"
        if not self._ask(f"{statement} RETURNING 1", self.lease_seconds, self.epoch):
            raise Deposed(self._database.name)

    def resign(self, successor: str = "") -> None:
        """A successor has the length of one lease to come first."""
        ending = f"UPDATE leader SET lease_end = {self._database.clock}, successor = ?"
        self._ask(f"{ending} WHERE epoch = ? RETURNING 1", successor, self.epoch)

    def leader(self) -> Leader:
        with self._connected() as db:
            return current_leader(self._database, db)

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _ask(self, statement: str, *values: object) -> Any:
        with self._connected() as db:
            rows = list(db.execute(statement, values))
            return rows[0] if rows else None

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._database.translating_errors():
                if self._db is None:
                    self._db = self._connect()
                yield self._db
        except StoreError:
            self.close()
            raise

    def _connect(self) -> Connection:
        """A new store in the place of one that is being restored would disown all running jobs."""
        if not (self._may_create or self._database.exists()):
            raise StoreError(
                f"the store in {self._database.name} is gone: run 'qyard down', then 'qyard "
                "restore' a backup, or delete heads.json to start an empty cluster"
            )
        schema.prepare(self._database, self._presets)
        self._may_create = False
        return self._database.connect(self.lease_seconds)
