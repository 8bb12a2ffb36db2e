"""The tables, and the opening of a database file."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from qyard.model.accounts import Accounts
from qyard.model.changes import Site
from qyard.model.errors import Cause, QyardError
from qyard.model.settings import Assignment, Settings
from qyard.model.site import Queue
from qyard.model.text import printable

FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"qyrd")

# `data` is a model record in MessagePack. The other columns repeat parts of it for queries.
_TABLES = """
CREATE TABLE site (next_job INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE accounts (data BLOB NOT NULL);
CREATE TABLE consumption (key TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE amendments (at REAL NOT NULL, data BLOB NOT NULL);
CREATE TABLE earlier_runs (ended REAL NOT NULL, data BLOB NOT NULL);
CREATE INDEX earlier_runs_by_end ON earlier_runs (ended);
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
"""


class StoreError(QyardError):
    def __init__(self, message: str, *, out_of_space: bool = False) -> None:
        super().__init__(message, Cause.STORE)
        self.out_of_space = out_of_space


def damaged(path: str, detail: str) -> StoreError:
    return StoreError(
        f"the store {printable(path)} is damaged ({printable(detail[:200])}). It was left as it "
        "is: run 'qyard down', then restore a copy, or move it away to start an empty cluster"
    )


@contextmanager
def translating_errors(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise damaged(path, str(error)) from None
        # Quotas and limits on file size surface as failed writes, not as a full database.
        full = name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
        reason = "the disk is full or cannot be written" if full else str(error)
        message = f"cannot use the store {printable(path)}: {reason}"
        raise StoreError(message, out_of_space=full) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(path, str(error)) from None


def open_for_writing(path: str, presets: list[Assignment]) -> sqlite3.Connection:
    """A new store starts with the settings in `presets`."""
    if not os.path.exists(path):
        _create(path, presets)
    if not os.path.getsize(path):
        raise damaged(path, "it is empty")  # SQLite would delete its journal.
    # A reader cannot fold the journal into a file that may turn out not to be ours to change.
    with closing(open_for_reading(path)) as reader:
        _check(reader, path)
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 8388608")
    return connection


def open_for_reading(path: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{Path(path).as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
    )


def _check(connection: sqlite3.Connection, path: str) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise damaged(path, "it is empty or not qyard's")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StoreError(
            f"the store {printable(path)} has format version {version}, and this qyard knows "
            f"only up to {FORMAT_VERSION}: it was written by a newer release, so upgrade qyard"
        )
    (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise damaged(path, verdict)


def _create(path: str, presets: list[Assignment]) -> None:
    """Built aside and renamed, so that an empty file is damage and never a new cluster."""
    draft = f"{path}.new"
    for leftover in (draft, f"{draft}-journal", f"{path}-wal", f"{path}-shm"):
        Path(leftover).unlink(missing_ok=True)
    queue = Queue(Settings().default_queue)
    site = msgspec.msgpack.encode(
        Site({queue.name: queue}, assignments=presets, secret=os.urandom(32))
    )
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.executescript(
            f"BEGIN; PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {FORMAT_VERSION}; {_TABLES}"
        )
        connection.execute("INSERT INTO site VALUES (1, ?)", (site,))
        accounts = msgspec.msgpack.encode(Accounts.initial())
        connection.execute("INSERT INTO accounts VALUES (?)", (accounts,))
        connection.execute("COMMIT")
    os.rename(draft, path)
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
