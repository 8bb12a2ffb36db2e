"""A store copied from one database to another: backups, restores and moves."""

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec

from qyard.model.changes import Site
from qyard.model.events import Event, Happening
from qyard.model.overflow import SUBMIT
from qyard.model.task import Share, State, Task
from qyard.store import schema
from qyard.store.database import Connection, Database, decode_task
from qyard.store.errors import StoreError, damaged
from qyard.store.writer import ADD_EVENT, PUT_TASK, columns

_BATCH_ROWS, _BATCH_BYTES = 1000, 8 << 20


def check_current(database: Database, db: Connection) -> None:
    """Only the tables of this release are known here."""
    if (version := db.format_version()) != schema.format_version():
        raise StoreError(
            f"the store {database.name} has format version {version}, and this qyard copies only "
            f"version {schema.format_version()}: use the release that its server runs"
        )


def copy(source: Connection, target: Connection, after_epoch: int) -> None:
    """Into an empty database. Both are inside a transaction."""
    schema.create_tables(target)
    schema.begin_epoch(target, after_epoch)
    for table in re.findall(r"CREATE TABLE (\w+)", schema.TABLES):
        if table != "leader":
            for rows in _batched(source.stream(f"SELECT * FROM {table}")):
                places = ", ".join("?" * len(rows[0]))
                target.execute_many(f"INSERT INTO {table} VALUES ({places})", rows)


def _batched(rows: Iterator[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[-1]) if isinstance(row[-1], bytes) else 0
        if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def next_job(database: Database, db: Connection) -> int:
    if (row := db.execute("SELECT next_job FROM site").fetchone()) is None:
        raise damaged(database.name, "its queues and settings are missing")
    return int(row[0])


def cast_doubt(db: Connection, first_id: int, now: float) -> tuple[int, int]:
    """On all that was unfinished in a backup. Counts the tasks that are held, and those that ran.

    One that was running is left to its node's word (see `engine.restoration`), and one that had
    left to that of the other cluster. Either is held if it comes back to the queue.
    """
    db.execute("UPDATE site SET next_job = ?", (first_id,))
    site = msgspec.msgpack.decode(db.execute("SELECT data FROM site").fetchone()[0], type=Site)
    held = running = 0
    for (key,) in list(db.execute("SELECT key FROM tasks WHERE ended IS NULL")):
        task = decode_task(db.execute("SELECT data FROM tasks WHERE key = ?", (key,)).fetchone()[0])
        task.restored = True
        if task.is_internal:
            _presume_begun(task, site, now)
        elif task.state is State.PENDING and not (task.away and task.away.job):
            held += task.count
            task.holds = tuple(dict.fromkeys((*task.holds, "system")))
            indices = task.indices if task.array else None
            event = Event(task.job, indices, now, Happening.HELD, "by the restore of a backup")
            db.execute(ADD_EVENT, (task.job, msgspec.msgpack.encode(event)))
        elif not task.away:
            running += task.count
        db.execute(PUT_TASK, columns(task))
    return held, running


def _presume_begun(errand: Task, site: Site, now: float) -> None:
    """Once a submission to a real Slurm is lost, the engine looks for it and does not repeat it."""
    submits = errand.errand and errand.errand.program == SUBMIT
    if submits and errand.state is State.PENDING and (host := errand.spec.nodes[0]) in site.nodes:
        errand.state, errand.started, errand.allocation = State.RUNNING, now, (Share(host, 0, 0),)
        errand.attempt += 1


def retire(database: Database, epoch: int, successor: Database) -> None:
    """No server will lead it again, and none will take its place for empty and start afresh."""
    statement = """
        UPDATE leader SET epoch = epoch + 1, writer = NULL, holder = '', address = ?, lease_end = ?
        WHERE epoch = ? RETURNING 1
    """
    with database.translating_errors(), closing(database.connect()) as db:
        db.evict(epoch)
        if not list(db.execute(statement, (successor.name, schema.FOR_GOOD, epoch))):
            raise StoreError(
                f"a server has begun to use {database.name} meanwhile, so it stays the store: "
                "stop that server, and move again with --replace"
            )
