"""The tables, and the steps from each format of them to the next."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from qyard.model.accounts import Accounts
from qyard.model.changes import Site
from qyard.model.settings import Assignment, Settings
from qyard.model.site import Queue
from qyard.model.text import printable
from qyard.store.database import Connection, Database
from qyard.store.errors import StoreError, damaged

MIGRATIONS: list[Callable[[Connection], None]] = []
"""The first leads from format 1 to 2. None may drop or rename a column of `leader`."""

FOR_GOOD = 1e15
"""The end of the lease on a store that was moved away."""

# `data` is a model record in MessagePack. The other columns repeat parts of it for queries.
TABLES = """
CREATE TABLE leader (
    epoch INTEGER NOT NULL,
    writer INTEGER UNIQUE,
    holder TEXT NOT NULL,
    address TEXT NOT NULL,
    lease_end REAL NOT NULL,
    successor TEXT NOT NULL
);
CREATE TABLE site (next_job INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE accounts (data BLOB NOT NULL);
CREATE TABLE consumption (key TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE amendments (sequence INTEGER PRIMARY KEY, at REAL NOT NULL, data BLOB NOT NULL);
CREATE TABLE earlier_runs (ended REAL NOT NULL, data BLOB NOT NULL);
CREATE INDEX earlier_runs_by_end ON earlier_runs (ended);
CREATE TABLE totals (
    day REAL,
    account TEXT,
    owner TEXT,
    measure TEXT,
    amount REAL NOT NULL,
    began REAL NOT NULL,
    ended REAL NOT NULL,
    PRIMARY KEY (day, account, owner, measure)
) WITHOUT ROWID;
CREATE TABLE tasks (
    key INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    last_index INTEGER NOT NULL,
    count INTEGER NOT NULL,
    state TEXT NOT NULL,
    owner TEXT NOT NULL,
    queue TEXT NOT NULL,
    name BLOB NOT NULL,
    ended REAL,
    internal INTEGER NOT NULL,
    undelivered INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX tasks_by_job ON tasks (job, last_index);
CREATE INDEX tasks_by_end ON tasks (ended);
CREATE INDEX tasks_unsuccessful ON tasks (job, last_index)
    WHERE ended IS NOT NULL AND state != 'completed';
CREATE TABLE steps (
    task INTEGER, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (task, number)
) WITHOUT ROWID;
CREATE TABLE events (
    job INTEGER, sequence INTEGER, data BLOB NOT NULL, PRIMARY KEY (job, sequence)
) WITHOUT ROWID;
CREATE TABLE verdicts (name TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE guests (
    origin TEXT, number INTEGER, job INTEGER NOT NULL, PRIMARY KEY (origin, number)
) WITHOUT ROWID;
CREATE TABLE blobs (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE retry_keys (key BLOB PRIMARY KEY, at REAL NOT NULL, jobs BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE pieces (
    owner INTEGER NOT NULL,
    upload BLOB NOT NULL,
    start INTEGER NOT NULL,
    size INTEGER NOT NULL,
    at REAL NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (owner, upload, start)
);
"""


def format_version() -> int:
    return 1 + len(MIGRATIONS)


def prepare(database: Database, presets: Sequence[Assignment] = ()) -> None:
    """Make the store if there is none, with the settings in `presets`, and check it."""
    with database.translating_errors():
        if not database.exists():
            database.create(partial(_fill, presets))
    check(database, quickly=True)
    with database.snapshot() as db:
        check_not_moved(database, db)


def moved_to(db: Connection) -> str:
    """Where it lives on, if `qyard move-store` has left it behind."""
    row = db.execute("SELECT address FROM leader WHERE lease_end = ?", (FOR_GOOD,)).fetchone()
    return str(row[0]) if row else ""


def check_not_moved(database: Database, db: Connection) -> None:
    if place := moved_to(db):
        raise StoreError(f"the store {database.name} was moved to {printable(place)}")


def check(database: Database, *, quickly: bool = False) -> None:
    """Refuse a store that this release cannot use, even after `migrate`."""
    database.check(quickly=quickly)
    with database.snapshot() as db:
        _version(database, db)


def migrate(database: Database, db: Connection) -> None:
    """All steps in one transaction. Only for the one who may write."""
    if _version(database, db) < format_version():
        with db.transaction():
            for step in MIGRATIONS[_version(database, db) - 1 :]:
                step(db)
            db.set_format_version(format_version())


def _version(database: Database, db: Connection) -> int:
    version = db.format_version()
    if version < 1:
        raise damaged(database.name, "its format version is missing")
    if version > format_version():
        raise StoreError(
            f"the store {database.name} has format version {version}, and this qyard knows only "
            f"up to {format_version()}: it was written by a newer release, so upgrade qyard"
        )
    return version


def create_tables(db: Connection) -> None:
    for statement in TABLES.split(";")[:-1]:
        db.execute(statement)
    db.set_format_version(format_version())


def begin_epoch(db: Connection, after: int = 0) -> None:
    """Agents obey no lower epoch than they have seen, even one of a store that is lost."""
    db.execute("DELETE FROM leader")
    epoch = max(after + 1, int(time.time()))
    db.execute("INSERT INTO leader VALUES (?, NULL, '', '', 0, '')", (epoch,))


def _fill(presets: Sequence[Assignment], db: Connection) -> None:
    create_tables(db)
    begin_epoch(db)
    queue = Queue(Settings().default_queue)
    site = Site({queue.name: queue}, assignments=list(presets), secret=os.urandom(32))
    db.execute("INSERT INTO site VALUES (1, ?)", (msgspec.msgpack.encode(site),))
    db.execute("INSERT INTO accounts VALUES (?)", (msgspec.msgpack.encode(Accounts.initial()),))
