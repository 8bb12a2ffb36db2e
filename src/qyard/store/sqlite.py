"""A store in one file."""

import itertools
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from qyard.model.text import printable
from qyard.store.database import PATIENCE, Batch, Connection, Database, Rows, Values
from qyard.store.errors import Deposed, StoreError, damaged
from qyard.store.reserve import Reserve

_CHECKED_BYTES = 256 << 20
"""A larger one would hold up the start. Damage in it shows when the page is read."""
_APPLICATION_ID = int.from_bytes(b"qyrd")


class _Connection(Connection):
    def __init__(self, path: str, mode: str) -> None:
        self._path, self._epoch = path, 0
        uri = f"{Path(path).as_uri()}?mode={mode}"
        self._db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        self._cursor = self._db.cursor()

    def execute(self, statement: str, values: Values = ()) -> Rows:
        return self._db.execute(statement, values)

    def execute_many(self, statement: str, rows: Iterable[Values]) -> None:
        self._db.executemany(statement, rows)

    def stream(self, query: str, values: Values = ()) -> Iterator[Any]:
        return self._db.execute(query, values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN")
            yield

    def set_patience(self, seconds: float) -> None:
        """A file is never out of reach."""

    def become_writer(self, epoch: int) -> None:
        self._epoch = epoch
        self._check_epoch()

    def _check_epoch(self) -> None:
        if self._cursor.execute("SELECT epoch FROM leader").fetchall() != [(self._epoch,)]:
            raise Deposed(printable(self._path))

    def commit(self, batches: Iterable[Batch]) -> None:
        cursor = self._cursor
        try:
            cursor.execute("BEGIN IMMEDIATE")
            self._check_epoch()
            for statement, rows in batches:
                cursor.executemany(statement, rows)
            cursor.execute("COMMIT")  # Unlike `commit()`, this is not parsed anew each time.
        except BaseException:
            self._db.rollback()
            raise

    def evict(self, epoch: int) -> None:
        """The lock of the state directory allows no other."""

    def format_version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def set_format_version(self, version: int) -> None:
        self._db.execute(f"PRAGMA user_version = {version:d}")

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._cursor.close()
            self._db.close()


class SQLite(Database):
    is_shared = False
    clock = "((julianday('now') - 2440587.5) * 86400)"
    name_has = "instr(CAST(lower(CAST(name AS TEXT)) AS BLOB), ?) > 0"

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.name = printable(self.path)
        self._reserve = Reserve(f"{self.path}.reserve")
        self._inode = 0

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def create(self, fill: Callable[[Connection], None]) -> None:
        """Built aside and renamed, so that an empty file is damage and never a new cluster."""
        if not self.exists():
            self.replace(fill)

    def replace(self, fill: Callable[[Connection], None]) -> str:
        path, draft = self.path, Path(f"{self.path}.new")
        for leftover in (draft, f"{draft}-journal"):
            Path(leftover).unlink(missing_ok=True)
        draft.touch(0o600, exist_ok=False)
        try:
            with closing(_Connection(str(draft), "rw")) as db, db.transaction():
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                fill(db)
            kept = self._set_aside()
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        directory = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
        return kept

    def _set_aside(self) -> str:
        """By a second name, so that there is a store here at every moment."""
        kept = ""
        if self.exists():
            names = (f"{self.path}.earlier-{number}" for number in itertools.count(1))
            kept = next(name for name in names if not os.path.lexists(name))
            os.link(self.path, kept)
            with suppress(FileNotFoundError):
                os.rename(f"{self.path}-wal", f"{kept}-wal")
        for journal in (f"{self.path}-wal", f"{self.path}-shm"):
            Path(journal).unlink(missing_ok=True)
        return printable(kept)

    def check(self, *, quickly: bool = False) -> None:
        if not os.path.getsize(self.path):
            raise damaged(self.name, "it is empty")  # SQLite would delete its journal.
        # A reader cannot fold the journal into a file that may turn out not to be ours to change.
        with self.snapshot() as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise damaged(self.name, "it is empty or not qyard's")
            if quickly and os.path.getsize(self.path) > _CHECKED_BYTES:
                return
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise damaged(self.name, verdict)

    def connect(self, patience: float = PATIENCE) -> Connection:
        db = _Connection(self.path, "rw")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA journal_size_limit = 8388608")
        self._inode = self._inode or os.stat(self.path).st_ino
        return db

    @contextmanager
    def _snapshot(self) -> Iterator[Connection]:
        with closing(_Connection(self.path, "ro")) as db:
            db.execute("PRAGMA temp_store = MEMORY")  # Queries must work on a full disk.
            db.execute("PRAGMA cache_size = -256")  # KiB. Few pages are read twice.
            db.execute("BEGIN")
            yield db

    def _explain(self, error: Exception) -> StoreError | None:
        if not isinstance(error, sqlite3.Error):
            return None
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return damaged(self.name, str(error))
        # Quotas and limits on file size surface as failed writes, not as a full database.
        full = name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
        reason = "the disk is full or cannot be written" if full else str(error)
        return StoreError(f"cannot use the store {self.name}: {reason}", out_of_space=full)

    def problem(self) -> str:
        if not self.exists() or os.stat(self.path).st_ino != self._inode:
            return f"the store {self.name} was moved or removed; run 'qyard down' and 'qyard up'"
        if not self._reserve.restore():
            return (
                f"the disk that holds {self.name} is full, so no new jobs are taken until there "
                "is room; those already accepted are safe"
            )
        return ""

    def release_reserve(self) -> bool:
        return self._reserve.release()

    def has_room(self, size: int) -> bool:
        disk = os.statvfs(os.path.dirname(self.path))
        return disk.f_bavail * disk.f_frsize >= size

    def close(self) -> None:
        """It keeps no connection of its own."""
