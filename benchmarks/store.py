"""What a commit, a load and a backup cost on each database: `python -m benchmarks.store [URL]`.

The URL is that of an empty PostgreSQL database, which keeps what is written to it.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from qyard.model.changes import Changes
from qyard.model.events import Event, Happening
from qyard.model.spec import JobSpec
from qyard.model.task import Owner, Task
from qyard.store import copies
from qyard.store.database import Database
from qyard.store.postgres import Postgres
from qyard.store.sqlite import SQLite
from qyard.store.writer import Intake, Store

_OWNER = Owner("qyard", "ada", 1000, 1000)
_SPEC = JobSpec(name=b"job", directory=b"/home/ada", queue="batch")


def _jobs(first: int, count: int) -> Changes:
    changes = Changes(next_job=first + count)
    for job in range(first, first + count):
        task = Task(job=job, owner=_OWNER, spec=_SPEC, payload=bytes(16), submitted=1, order=job)
        changes.tasks[job] = {job: task}
        changes.events.append((Event(job, None, 1, Happening.SUBMITTED), task))
    return changes


def _report(what: str, steps: list[Callable[[], object]]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    for step in steps:
        step()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    each = 1000 / len(steps)
    print(f"  {what:<22} {wall * each:9.3f} ms, {cpu * each:9.3f} ms of this process's CPU")


def measure(database: Database, aside: str) -> None:
    if database.exists():
        raise SystemExit(f"{database.name} holds a store; give an empty database")
    print(type(database).__name__)
    with closing(Store(database)) as store:
        first = 1
        for size, commits in ((1, 1000), (100, 190)):
            work = [_jobs(first + n * size, size) for n in range(commits)]
            first += size * commits
            _report(f"commit of {size}", [partial(store.commit, w, Intake(), 1) for w in work])
        _report(f"load of {first - 1:,}", [store.load])
        with database.snapshot() as source:
            backup = SQLite(f"{aside}/backup-of-{type(database).__name__}")
            fill = partial(copies.copy, source, after_epoch=0)
            _report(f"backup of {first - 1:,}", [partial(backup.create, fill)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for each in (SQLite(f"{directory}/qyard.db"), *map(Postgres, sys.argv[1:2])):
            measure(each, directory)
