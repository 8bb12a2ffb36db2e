"""The server's own connection to the store."""

import os
import sqlite3
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec import Struct

from qyard.model.accounts import Accounts, Consumption
from qyard.model.changes import Changes, Site, Snapshot
from qyard.model.indices import Indices
from qyard.model.peering import Verdict
from qyard.model.settings import Assignment
from qyard.model.spec import Payload
from qyard.model.task import Task
from qyard.model.text import printable
from qyard.store import payloads, queries
from qyard.store.reserve import Reserve
from qyard.store.schema import StoreError, damaged, open_for_writing, translating_errors

_RETRY_KEY_SECONDS = 86400

_encode = msgspec.msgpack.Encoder().encode
_decode_task = msgspec.msgpack.Decoder(Task).decode

_PUT_TASK = """
INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET count = excluded.count, state = excluded.state, queue = excluded.queue,
    name = excluded.name, ended = excluded.ended, undelivered = excluded.undelivered,
    data = excluded.data
"""
_ADD_EVENT = """
INSERT INTO events
VALUES (?1, coalesce((SELECT max(sequence) FROM events WHERE job = ?1), 0) + 1, ?2)
"""


class Intake(Struct):
    """What the submissions of one transaction add beside their rows."""

    blobs: dict[bytes, bytes] = {}
    retry_keys: dict[bytes, list[int]] = {}


class Store:
    def __init__(self, path: str, *presets: Assignment) -> None:
        self._presets = list(presets)
        self.path = path
        self.reserve = Reserve(f"{path}.reserve")
        self.payload = lru_cache(maxsize=8)(self._payload)
        self._pruned_at = 0.0
        try:
            self._open()
        except StoreError as error:
            if not error.out_of_space:
                raise
            self.reserve.release()
            self._open()
        self._inode = os.stat(path).st_ino
        self.reserve.restore()

    def problem(self) -> str:
        """Why no new job should be accepted, if there is a reason."""
        where = printable(self.path)
        if not os.path.exists(self.path) or os.stat(self.path).st_ino != self._inode:
            return f"the store {where} was moved or removed; run 'qyard down' and 'qyard up'"
        if not self.reserve.restore():
            return (
                f"the disk that holds {where} is full, so no new jobs are taken until there is "
                "room; those already accepted are safe"
            )
        return ""

    def _open(self) -> None:
        with translating_errors(self.path):
            self._db = open_for_writing(self.path, self._presets)

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._db.close()

    def load(self) -> Snapshot:
        with translating_errors(self.path):
            found = self._db.execute(
                "SELECT next_job, site.data, accounts.data FROM site, accounts"
            ).fetchone()
            if found is None:
                raise damaged(self.path, "its queues and settings are missing")
            next_job, site, accounts = found
            rows = self._db.execute("SELECT data FROM tasks WHERE ended IS NULL ORDER BY key")
            tasks = [_decode_task(data) for (data,) in rows]
            decode = msgspec.msgpack.decode
            consumption = {
                key: decode(data, type=Consumption)
                for key, data in self._db.execute("SELECT key, data FROM consumption")
            }
            return Snapshot(
                decode(site, type=Site),
                next_job,
                tasks,
                decode(accounts, type=Accounts),
                consumption,
            )

    def commit(self, changes: Changes, intake: Intake, now: float) -> None:
        """Returns once all of it is on the disk; after a `StoreError`, none of it counts."""
        try:
            self._commit(changes, intake, now)
        except StoreError as error:
            if not (error.out_of_space and self.reserve.held):
                raise
            self.reserve.release()
            if intake.blobs:
                raise  # The reserve is not for new jobs.
            self._commit(changes, intake, now)

    def _commit(self, changes: Changes, intake: Intake, now: float) -> None:
        db = self._db
        with translating_errors(self.path), db:
            db.execute("BEGIN IMMEDIATE")
            rows = (_columns(task) for job in changes.tasks.values() for task in job.values())
            db.executemany(_PUT_TASK, rows)
            db.executemany(_ADD_EVENT, ((event.job, _encode(event)) for event, _ in changes.events))
            for step in changes.steps:
                values = (step.task, step.number, _encode(step))
                db.execute("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", values)
            if changes.site:
                db.execute("UPDATE site SET data = ?", (_encode(changes.site),))
            if changes.accounts:
                db.execute("UPDATE accounts SET data = ?", (_encode(changes.accounts),))
                lines = ((each.at, _encode(each)) for each in changes.amendments)
                db.executemany("INSERT INTO amendments VALUES (?, ?)", lines)
            for run in changes.earlier_runs:
                ended = run.outcome.at if run.outcome else now
                db.execute("INSERT INTO earlier_runs VALUES (?, ?)", (ended, _encode(run)))
            for key, used in changes.consumption.items():
                db.execute("INSERT OR REPLACE INTO consumption VALUES (?, ?)", (key, _encode(used)))
            if changes.next_job:
                db.execute("UPDATE site SET next_job = ?", (changes.next_job,))
            for name, verdict in changes.verdicts.items():
                db.execute(
                    "INSERT OR REPLACE INTO verdicts VALUES (?, ?)", (name, _encode(verdict))
                )
            for guest, job in changes.guests.items():
                db.execute("INSERT OR REPLACE INTO guests VALUES (?, ?, ?)", (*guest, job))
            if intake.blobs:
                self._take_in(intake, now)

    def _take_in(self, intake: Intake, now: float) -> None:
        db = self._db
        db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", intake.blobs.items())
        keys = ((key, now, _encode(jobs)) for key, jobs in intake.retry_keys.items())
        db.executemany("INSERT INTO retry_keys VALUES (?, ?, ?)", keys)
        if now - self._pruned_at > _RETRY_KEY_SECONDS:
            self._pruned_at = now
            db.execute("DELETE FROM retry_keys WHERE at < ?", (now - _RETRY_KEY_SECONDS,))

    def jobs_of_retry_key(self, key: bytes) -> list[int] | None:
        with translating_errors(self.path):
            row = self._db.execute("SELECT jobs FROM retry_keys WHERE key = ?", (key,)).fetchone()
            return msgspec.msgpack.decode(row[0], type=list[int]) if row else None

    def verdict(self, name: str) -> Verdict | None:
        with translating_errors(self.path):
            row = self._db.execute("SELECT data FROM verdicts WHERE name = ?", (name,)).fetchone()
            return msgspec.msgpack.decode(row[0], type=Verdict) if row else None

    def guest(self, origin: str, job: int) -> int | None:
        query = "SELECT job FROM guests WHERE origin = ? AND number = ?"
        with translating_errors(self.path):
            row = self._db.execute(query, (origin, job)).fetchone()
            return int(row[0]) if row else None

    def _payload(self, digest: bytes) -> Payload:
        with translating_errors(self.path):
            return payloads.put_together(digest, self._blob)

    def _blob(self, digest: bytes) -> bytes:
        row = self._db.execute("SELECT data FROM blobs WHERE digest = ?", (digest,)).fetchone()
        if row is None or payloads.digest_of(row[0]) != digest:
            raise damaged(self.path, "a script or environment is missing or altered")
        return bytes(row[0])

    def row_with_key(self, key: int) -> Task | None:
        with translating_errors(self.path):
            return queries.row_with_key(self._db, key)

    def ended_rows(self, job: int, span: Indices | None, unsuccessful: bool) -> list[Task]:
        query = "SELECT data FROM tasks WHERE job = ? AND last_index >= ? AND ended IS NOT NULL"
        if unsuccessful:
            query += " AND state != 'completed'"
        found = []
        with translating_errors(self.path):
            values = (job, span.first if span else 0)
            for (data,) in self._db.execute(f"{query} ORDER BY last_index", values):
                found.append(_decode_task(data))
                if span and found[-1].indices.last >= span.last:
                    break
        return found


def _columns(task: Task) -> tuple[object, ...]:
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
