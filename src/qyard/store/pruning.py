"""Finding the history that is past keeping, and the statements that remove it.

All of this reads snapshots, in any thread. Whoever writes must see that nothing has come to need
it since (see `server.retention`).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from qyard.model.errand import Errand
from qyard.model.spec import Dependency, Payload
from qyard.model.task import Task
from qyard.store import charges
from qyard.store.database import Batch, Connection, Database, decode_task

ROWS, _EVENTS, _JOBS = 100, 2000, 10_000
"""The first two bound what one transaction removes."""


class _Wants(Struct, gc=False):
    dependencies: tuple[Dependency, ...] = ()


class _Links(Struct, gc=False):
    """The fields of a `Task` that name something else."""

    payload: bytes
    spec: _Wants
    errand: Errand | None = None


_decode_links = msgspec.msgpack.Decoder(_Links).decode


class Portion(NamedTuple):
    """Of one job."""

    job: int
    peer: str
    """That handed it over, and may not have heard of its end."""
    batches: list[Batch]


def jobs_needed_by(task: Task | _Links) -> Iterator[int]:
    yield from (each.job for each in task.spec.dependencies)
    if task.errand:
        yield task.errand.parent


def needed_jobs(database: Database) -> set[int]:
    with database.snapshot() as db:
        rows = db.stream("SELECT data FROM tasks WHERE ended IS NULL")
        return {job for (data,) in rows for job in jobs_needed_by(_decode_links(data))}


def expired_jobs(database: Database, cutoff: float, after: int) -> list[int]:
    """The next ones of which every task has ended before `cutoff`, with nothing to deliver."""
    with database.snapshot() as db:
        if not db.execute("SELECT 1 FROM tasks WHERE ended < ? LIMIT 1", (cutoff,)).fetchone():
            return []
        query = f"""
            SELECT job FROM tasks WHERE job > ? GROUP BY job
            HAVING count(ended) = count(*) AND max(ended) < ? AND max(undelivered) = 0
            ORDER BY job LIMIT {_JOBS}
        """
        return [job for (job,) in db.execute(query, (after, cutoff))]


def portions(database: Database, jobs: Sequence[int]) -> tuple[list[Portion], int]:
    """One transaction's worth, from the first of these jobs; and how many that finishes."""
    found, room = [], ROWS
    with database.snapshot() as db:
        for finished, job in enumerate(jobs):
            rows = _next_rows(db, job, room + 1)
            peer = rows[0].guest.peer if rows and rows[0].guest else ""
            # Events go first, so that none is left without its job.
            query = "SELECT sequence FROM events WHERE job = ? ORDER BY sequence LIMIT ?"
            events = db.execute(query, (job, _EVENTS))
            numbers = [number for (number,) in events]
            batches: list[Batch] = []
            if numbers:
                statement = "DELETE FROM events WHERE job = ? AND sequence <= ?"
                batches.append((statement, [(job, numbers[-1])]))
            taken = rows[:room] if len(numbers) < _EVENTS else []
            keys = [(task.key,) for task in taken]
            batches.append(("DELETE FROM steps WHERE task = ?", keys))
            batches.append(("DELETE FROM tasks WHERE key = ?", keys))
            found.append(Portion(job, peer, [*batches, charges.keep_totals(taken)]))
            room -= len(taken) + len(numbers) * ROWS // _EVENTS
            if len(taken) < len(rows) or len(numbers) == _EVENTS:
                return found, finished
            if room <= 0:
                break
    return found, len(found)


def _next_rows(db: Connection, job: int, count: int) -> list[Task]:
    """The last to go is one that failed, so that an array never looks better than it was."""
    rows = "SELECT key, data FROM tasks WHERE job = ?"
    query = f"{rows} AND ended IS NOT NULL AND state != 'completed' ORDER BY last_index LIMIT 1"
    failed = list(db.execute(query, (job,)))
    query = f"{rows} AND key != ? ORDER BY last_index LIMIT ?"
    others = list(db.execute(query, (job, failed[0][0] if failed else 0, count)))
    return [decode_task(data) for _, data in (*others, *failed)]


def earlier_runs(database: Database, cutoff: float) -> list[Batch]:
    with database.snapshot() as db:
        query = f"SELECT ended, data FROM earlier_runs WHERE ended < ? ORDER BY ended LIMIT {ROWS}"
        rows = list(db.execute(query, (cutoff,)))
        totals = charges.keep_totals([decode_task(data) for _, data in rows])
    return [("DELETE FROM earlier_runs WHERE ended = ? AND data = ?", rows), totals] if rows else []


def unused_blobs(database: Database) -> list[bytes]:
    with database.snapshot() as db:
        used = {_decode_links(data).payload for (data,) in db.stream("SELECT data FROM tasks")}
        for digest in list(used):
            if row := db.execute("SELECT data FROM blobs WHERE digest = ?", (digest,)).fetchone():
                outline = msgspec.msgpack.decode(row[0], type=Payload)
                used.update((outline.environment, outline.script or b""))
        return [digest for (digest,) in db.stream("SELECT digest FROM blobs") if digest not in used]


def remove_blobs(digests: Sequence[bytes]) -> Batch:
    return "DELETE FROM blobs WHERE digest = ?", [(digest,) for digest in digests]
