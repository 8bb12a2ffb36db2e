"""The server's own connection to the store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from qyard.model.accounts import Accounts, Consumption
from qyard.model.changes import Changes, Site, Snapshot
from qyard.model.commons import Commons
from qyard.model.indices import Indices
from qyard.model.peering import Verdict
from qyard.model.settings import Assignment
from qyard.model.spec import Payload
from qyard.model.task import Task
from qyard.store import payloads, queries, schema
from qyard.store.database import PATIENCE, Batch, Connection, Database, decode_task
from qyard.store.election import current_leader
from qyard.store.errors import StoreError, Unreachable, damaged
from qyard.store.sqlite import SQLite

_RETRY_KEY_SECONDS = 86400

_encode = msgspec.msgpack.Encoder().encode

PUT_TASK = """
INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (key) DO UPDATE SET count = excluded.count, state = excluded.state,
    queue = excluded.queue, name = excluded.name, ended = excluded.ended,
    undelivered = excluded.undelivered, data = excluded.data
"""
ADD_EVENT = """
INSERT INTO events
VALUES (?1, coalesce((SELECT max(sequence) FROM events WHERE job = ?1), 0) + 1, ?2)
"""
_ADD_AMENDMENT = """
INSERT INTO amendments VALUES (coalesce((SELECT max(sequence) FROM amendments), 0) + 1, ?, ?)
"""
_PRUNE_RETRY_KEYS = """
DELETE FROM retry_keys WHERE at < ?
AND at < (SELECT min(at) FROM (SELECT at FROM retry_keys ORDER BY at DESC LIMIT 10000) AS latest)
"""
"""The latest stay whatever their age, which may be no more than a step of the clock."""
_NEW_DATA = "DO UPDATE SET data = excluded.data"
_PUT_STEP = f"INSERT INTO steps VALUES (?, ?, ?) ON CONFLICT (task, number) {_NEW_DATA}"
_PUT_CONSUMPTION = f"INSERT INTO consumption VALUES (?, ?) ON CONFLICT (key) {_NEW_DATA}"
_PUT_VERDICT = f"INSERT INTO verdicts VALUES (?, ?) ON CONFLICT (name) {_NEW_DATA}"
_PUT_GUEST = """
INSERT INTO guests VALUES (?, ?, ?) ON CONFLICT (origin, number) DO UPDATE SET job = excluded.job
"""


class Intake(Struct):
    """What the submissions of one transaction add beside their rows."""

    blobs: dict[bytes, bytes] = {}
    retry_keys: dict[bytes, list[int]] = {}


class Store:
    """Once a call has raised `Unreachable`, all do, until `load` succeeds."""

    def __init__(self, where: Database | str, *presets: Assignment, epoch: int = 0) -> None:
        """`epoch` is the one that was won in an election. A new store starts with `presets`."""
        self.database = SQLite(where) if isinstance(where, str) else where
        self.epoch = epoch
        self.payload = lru_cache(maxsize=8)(self._payload)
        self.fresh_blobs: set[bytes] | None = None
        """While it is a set, it gets the digests of all blobs that are submitted."""
        self._db: Connection | None = None
        self._pruned_at = 0.0
        try:
            schema.prepare(self.database, presets)
            self._connect()
        except StoreError as error:
            if not (error.out_of_space and self.database.release_reserve()):
                raise
            schema.prepare(self.database, presets)
            self._connect()
        self.problem()  # It sets the reserve aside.

    def _connect(self) -> None:
        database = self.database
        with database.translating_errors():
            db = database.connect()
            try:
                if not self.epoch:
                    leader = current_leader(database, db)
                    if leader.seconds_left > 0:
                        raise StoreError(f"the store {database.name} is led by {leader.holder}")
                    self.epoch = leader.epoch
                db.become_writer(self.epoch)
                schema.migrate(database, db)
            except BaseException:
                db.close()
                raise
        self._db = db

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._db is None:
            raise self._lost()
        try:
            with self.database.translating_errors():
                yield self._db
        except Unreachable:
            self.close()
            raise

    def problem(self) -> str:
        """Why no new job should be accepted, if there is a reason."""
        return self.database.problem()

    def keep_in_touch(self, patience: float) -> None:
        """Raises `Unreachable` if the connection was lost while there was nothing to write."""
        with self._connection() as db:
            db.set_patience(max(patience, PATIENCE))

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None
        self.database.close()

    def load(self) -> Snapshot:
        if self._db is None:
            self._connect()
        with self._connection() as db, db.transaction():
            query = "SELECT next_job, site.data, accounts.data FROM site, accounts"
            if (found := db.execute(query).fetchone()) is None:
                raise damaged(self.database.name, "its queues and settings are missing")
            next_job, site, accounts = found
            rows = db.stream("SELECT data FROM tasks WHERE ended IS NULL ORDER BY key")
            share = Commons().share  # At once, or the copies would all be there together.
            tasks = [share(decode_task(data)) for (data,) in rows]
            decode = msgspec.msgpack.decode
            consumption = {
                key: decode(data, type=Consumption)
                for key, data in db.execute("SELECT key, data FROM consumption")
            }
            return Snapshot(
                decode(site, type=Site),
                next_job,
                tasks,
                decode(accounts, type=Accounts),
                consumption,
            )

    def commit(self, changes: Changes, intake: Intake, now: float) -> None:
        """Returns once all of it is on the disk. See `store.errors` for what a failure means."""
        self.write(lambda: self._batches(changes, intake, now), is_new_work=bool(intake.blobs))

    def write(self, batches: Callable[[], Iterable[Batch]], *, is_new_work: bool = False) -> None:
        """One transaction. On a full disk it has the reserve, unless it brings new work."""
        try:
            self._write(batches())
        except StoreError as error:
            if not (error.out_of_space and self.database.release_reserve()) or is_new_work:
                raise
            self._write(batches())

    def _write(self, batches: Iterable[Batch]) -> None:
        """Enters `_connection` only for a failure, which spares each commit its cost."""
        try:
            if self._db:
                return self._db.commit(batches)
        except Exception:
            with self._connection():
                raise
        raise self._lost()

    def _lost(self) -> Unreachable:
        return Unreachable(f"cannot reach the store {self.database.name}")

    def _batches(self, changes: Changes, intake: Intake, now: float) -> Iterator[Batch]:
        if changes.tasks:
            yield PUT_TASK, (columns(t) for job in changes.tasks.values() for t in job.values())
        if changes.events:
            yield ADD_EVENT, ((event.job, _encode(event)) for event, _ in changes.events)
        if changes.steps:
            yield _PUT_STEP, ((step.task, step.number, _encode(step)) for step in changes.steps)
        if changes.site:
            yield "UPDATE site SET data = ?", [(_encode(changes.site),)]
        if changes.accounts:
            yield "UPDATE accounts SET data = ?", [(_encode(changes.accounts),)]
            yield _ADD_AMENDMENT, ((each.at, _encode(each)) for each in changes.amendments)
        for run in changes.earlier_runs:
            ended = run.outcome.at if run.outcome else now
            yield "INSERT INTO earlier_runs VALUES (?, ?)", [(ended, _encode(run))]
        if changes.consumption:
            yield _PUT_CONSUMPTION, ((k, _encode(used)) for k, used in changes.consumption.items())
        if changes.next_job:
            yield "UPDATE site SET next_job = ?", [(changes.next_job,)]
        if changes.verdicts:
            yield _PUT_VERDICT, ((name, _encode(each)) for name, each in changes.verdicts.items())
        if changes.guests:
            yield _PUT_GUEST, ((*guest, job) for guest, job in changes.guests.items())
        if intake.blobs:
            if self.fresh_blobs is not None:
                self.fresh_blobs.update(intake.blobs)
            yield "INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", intake.blobs.items()
            keys = ((key, now, _encode(jobs)) for key, jobs in intake.retry_keys.items())
            yield "INSERT INTO retry_keys VALUES (?, ?, ?)", keys
            if now - self._pruned_at > _RETRY_KEY_SECONDS:
                self._pruned_at = now
                yield _PRUNE_RETRY_KEYS, [(now - _RETRY_KEY_SECONDS,)]

    def _value(self, query: str, *values: object, encoded: type | None = None) -> Any:
        with self._connection() as db:
            if (row := db.execute(query, values).fetchone()) is None:
                return None
            return msgspec.msgpack.decode(row[0], type=encoded) if encoded else row[0]

    def jobs_of_retry_key(self, key: bytes) -> list[int] | None:
        query = "SELECT jobs FROM retry_keys WHERE key = ?"
        jobs: list[int] | None = self._value(query, key, encoded=list[int])
        return jobs

    def verdict(self, name: str) -> Verdict | None:
        query = "SELECT data FROM verdicts WHERE name = ?"
        verdict: Verdict | None = self._value(query, name, encoded=Verdict)
        return verdict

    def guest(self, origin: str, job: int) -> int | None:
        query = "SELECT job FROM guests WHERE origin = ? AND number = ?"
        here: int | None = self._value(query, origin, job)
        return here

    def _payload(self, digest: bytes) -> Payload:
        with self._connection() as db:

            def blob(digest: bytes) -> bytes:
                row = db.execute("SELECT data FROM blobs WHERE digest = ?", (digest,)).fetchone()
                if row is None or payloads.digest_of(row[0]) != digest:
                    detail = "a script or environment is missing or altered"
                    raise damaged(self.database.name, detail)
                return bytes(row[0])

            return payloads.put_together(digest, blob)

    def row_with_key(self, key: int) -> Task | None:
        with self._connection() as db:
            return queries.row_with_key(db, key)

    def ended_rows(self, job: int, span: Indices | None, unsuccessful: bool) -> list[Task]:
        rows = "FROM tasks WHERE job = ?1 AND ended IS NOT NULL"
        if unsuccessful:
            rows += " AND state != 'completed'"
        values: tuple[int, ...] = (job,)
        if span:
            last = f"SELECT last_index {rows} AND last_index >= ?3 ORDER BY last_index LIMIT 1"
            rows += f" AND last_index BETWEEN ?2 AND coalesce(({last}), ?3)"
            values = job, span.first, span.last
        with self._connection() as db:
            found = db.execute(f"SELECT data {rows} ORDER BY last_index", values)
            return [decode_task(data) for (data,) in found]


def columns(task: Task) -> tuple[object, ...]:
    spec = task.spec
    return (
        task.key,
        task.job,
        task.indices.last,
        task.indices.count,
        task.state.value,
        task.owner.name,
        spec.queue,
        spec.name,
        task.outcome.at if task.outcome else None,
        task.is_internal,
        task.delivery is not None and bool(task.delivery.outstanding),
        _encode(task),
    )
