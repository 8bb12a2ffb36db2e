"""A store in the schema `qyard` of a PostgreSQL database. Imported only where one is used."""

import itertools
import logging
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import AdaptersMap, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format, TransactionStatus
from psycopg.types.numeric import Int8BinaryDumper

from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.store.database import PATIENCE, Batch, Connection, Database, Rows, Values
from qyard.store.errors import Deposed, StoreError, Unreachable, damaged

_WRITER, _READER = "qyard writer", "qyard reader"
_READERS, _IDLE_READERS = 32, 4
_LONG_SECONDS = 120
"""The patience with a statement that may read a whole table."""
_TICK = 0.1
_FIRST_FETCH, _LARGEST_FETCH = 4, 1024

_WORDS = {"INTEGER": "BIGINT", "REAL": "FLOAT8", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}

# A pipeline cannot branch, but it can fail. The lock holds up a takeover and not a renewal.
_FENCE = "SELECT 1 / count(*) FROM (SELECT FROM leader WHERE writer = $1 FOR KEY SHARE) AS own"
_ONE_MAKER = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'qyrd')})"

Result = TypeVar("Result")

# It warns of failures while it cleans up after one that is reported anyway.
logging.getLogger("psycopg").setLevel(logging.ERROR)


@lru_cache(maxsize=256)
def _translated(statement: str) -> str:
    numbers = itertools.count(1)
    statement = re.sub(r"\?(\d*)", lambda found: f"${found[1] or next(numbers)}", statement)
    statement = re.sub(r"\b(INTEGER|REAL|BLOB|TEXT)\b", lambda found: _WORDS[found[1]], statement)
    return re.sub(r"WITHOUT ROWID|INDEXED BY \w+", "", statement)


class _TextDumper(Dumper):
    """PostgreSQL's text has no NUL, so it is escaped, by a character that is just as rare."""

    format, oid = Format.BINARY, psycopg.postgres.types["text"].oid

    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\3")


class _TextLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        return bytes(data).replace(b"\1\3", b"\0").replace(b"\1\2", b"\1").decode()


_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_dumper(str, _TextDumper)
_ADAPTERS.register_loader("text", _TextLoader)
_ADAPTERS.register_dumper(int, Int8BinaryDumper)  # One type, so one prepared statement.
_ADAPTERS.register_dumper(bool, Int8BinaryDumper)


class _Session(psycopg.Connection[Any]):
    """No timeout of libpq or of the server notices a server that is frozen, so this does."""

    patience: float = _LONG_SECONDS

    def wait(self, gen: PQGen[Result], *_: Any, **__: Any) -> Result:
        try:
            return super().wait(self._unless_silent(gen), _TICK)
        except TimeoutError:
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.patience:g} s") from None

    def _unless_silent(self, gen: PQGen[Result]) -> PQGen[Result]:
        silent = 0.0
        try:
            wanted = next(gen)
            while silent < self.patience:
                ready = yield wanted
                silent = 0 if ready else silent + _TICK
                wanted = gen.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result
        raise TimeoutError


class _Connection(Connection):
    def __init__(self, session: _Session, name: str) -> None:
        self._session, self._name = session, name
        self._token = secrets.randbits(63)
        self._cursors = itertools.count()

    def execute(self, statement: str, values: Values = ()) -> Rows:
        return self._session.execute(_translated(statement), values, binary=True)

    def execute_many(self, statement: str, rows: Iterable[Values]) -> None:
        self._session.cursor().executemany(_translated(statement), rows)

    def stream(self, query: str, values: Values = ()) -> Iterator[Any]:
        cursor, wanted = f"rows_{next(self._cursors)}", _FIRST_FETCH
        run = self._session.execute
        run(f"DECLARE {cursor} NO SCROLL CURSOR FOR {_translated(query)}", values, prepare=False)
        while True:
            rows = run(f"FETCH {wanted} FROM {cursor}", prepare=False, binary=True).fetchall()
            yield from rows
            if len(rows) < wanted:
                break
            if not any(isinstance(value, bytes) and len(value) > 1 << 16 for value in rows[-1]):
                wanted = min(wanted * 16, _LARGEST_FETCH)
        run(f"CLOSE {cursor}", prepare=False)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        session, usual = self._session, self._session.patience
        try:
            with session.transaction():
                session.execute(
                    "SET LOCAL statement_timeout = 0; SET LOCAL enable_seqscan = on;"
                    "SET LOCAL idle_in_transaction_session_timeout = 0",
                    prepare=False,
                )
                session.patience = _LONG_SECONDS
                yield
        finally:
            session.patience = usual

    def set_patience(self, seconds: float) -> None:
        self._session.patience = seconds
        self._session.execute(f"SET statement_timeout = {int(seconds * 1000)}", prepare=False)

    def become_writer(self, epoch: int) -> None:
        """This waits for a commit that is under way, so what is read afterwards is final."""
        if not self.execute("SELECT 1 FROM leader WHERE epoch = ?", (epoch,)).fetchone():
            raise Deposed(self._name)
        self.evict(epoch)
        claim = "UPDATE leader SET writer = ? WHERE epoch = ? RETURNING 1"
        if not self.execute(claim, (self._token, epoch)).fetchone():
            raise Deposed(self._name)
        self._session.execute(f"SET application_name = '{_WRITER} {epoch:d}'")

    def commit(self, batches: Iterable[Batch]) -> None:
        session = self._session
        try:
            with session.pipeline():
                run = session.execute
                run("BEGIN")
                run(_FENCE, (self._token,))
                for statement, rows in batches:
                    self.execute_many(statement, rows)
                run("COMMIT")
        except errors.DivisionByZero:
            raise Deposed(self._name) from None
        finally:
            if session.info.transaction_status != TransactionStatus.IDLE:
                with suppress(psycopg.Error):
                    session.rollback()

    def evict(self, epoch: int) -> None:
        self.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND usename = current_user"
            " AND application_name = ? AND pid != pg_backend_pid()",
            (f"{_WRITER} {epoch}",),
        )

    def format_version(self) -> int:
        found = self.execute("SELECT version FROM format").fetchone()
        return int(found[0]) if found else 0

    def set_format_version(self, version: int) -> None:
        self.execute("UPDATE format SET version = ?", (version,))

    def close(self) -> None:
        self._session.close()


class Postgres(Database):
    is_shared = True
    clock = "date_part('epoch', clock_timestamp())"
    name_has = (
        "position(? IN convert_to(lower(convert_from(name, 'LATIN1') COLLATE \"C\"), 'LATIN1')) > 0"
    )

    def __init__(self, url: str, passfile: str = "") -> None:
        self.url, self.name, self._passfile = url, printable(url), passfile
        self._idle: list[_Connection] = []
        self._readers = threading.Semaphore(_READERS)
        self._reached = ""
        """The host that took the latest connection."""

    def _open(self, role: str, patience: float) -> _Connection:
        milliseconds = int(patience * 1000)
        usual: dict[str, Any] = {
            "connect_timeout": int(min(patience, PATIENCE)),
            "keepalives_idle": 10,
            "target_session_attrs": "read-write",
        }
        if os.path.exists(self._passfile):
            usual["passfile"] = self._passfile
        usual |= conninfo_to_dict(self.url) | {"application_name": role, "client_encoding": "UTF8"}
        session = _Session.connect(
            autocommit=True,
            context=_ADAPTERS,
            cursor_factory=psycopg.RawCursor,
            prepare_threshold=0 if role == _WRITER else None,
            **_beginning_with(self._reached, usual),
        )
        self._reached, session.patience = session.info.host, min(patience, PATIENCE)
        # A writer's plans are made while the tables are small, and kept when they have grown.
        # Without keepalives, the snapshots of a head that lost power would stay open for hours.
        settings = f"""
            SET search_path = qyard; SET jit = off; SET statement_timeout = {milliseconds};
            SET idle_in_transaction_session_timeout = {milliseconds if role == _WRITER else 0};
            SET enable_seqscan = {role == _READER}; SET cursor_tuple_fraction = 1;
            SET default_transaction_isolation = 'read committed';
            SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10;
            SELECT set_config('synchronous_commit', 'on', false)
            WHERE current_setting('synchronous_commit') != 'remote_apply'
        """
        try:
            session.execute(settings, prepare=False)
            if session.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"the database {self.name} must have the encoding UTF8")
        except BaseException:
            session.close()
            raise
        session.patience = patience
        return _Connection(session, self.name)

    def connect(self, patience: float = PATIENCE) -> Connection:
        return self._open(_WRITER, max(patience, 2))

    def exists(self) -> bool:
        with self.snapshot() as db:
            return _has_tables(db)

    def create(self, fill: Callable[[Connection], None]) -> None:
        with closing(self.connect()) as db, db.transaction():
            db.execute(_ONE_MAKER)
            if not _has_tables(db):
                _make(db, fill)

    def replace(self, fill: Callable[[Connection], None]) -> str:
        with closing(self.connect()) as db, db.transaction():
            db.execute(_ONE_MAKER)
            kept = ""
            if _has_tables(db):
                names = (f"qyard_earlier_{number}" for number in itertools.count(1))
                kept = next(name for name in names if not _has_schema(db, name))
                db.execute(f"ALTER SCHEMA qyard RENAME TO {kept}")
            _make(db, fill)
            db.execute("ANALYZE tasks, events")
        return kept and f"the schema {kept} of {self.name}"

    def check(self, *, quickly: bool = False) -> None:
        with self.snapshot() as db:
            if db.execute("SELECT to_regclass('qyard.format') IS NULL").fetchone()[0]:
                raise damaged(self.name, "its schema 'qyard' is not qyard's")

    @contextmanager
    def _snapshot(self) -> Iterator[Connection]:
        if not self._readers.acquire(timeout=1):
            raise QyardError(f"{_READERS} listings are under way; try again", Cause.BUSY)
        try:
            db = self._begin_reading()
            try:
                yield db
            finally:
                self._put_back(db)
        finally:
            self._readers.release()

    def _begin_reading(self) -> _Connection:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with suppress(IndexError):
            db = self._idle.pop()
            try:
                db._session.patience = 2
                db.execute(begin)
                db._session.patience = _LONG_SECONDS
                return db
            except psycopg.Error:  # The server has restarted since, or has moved.
                db.close()
                self.close()
        db = self._open(_READER, _LONG_SECONDS)
        db.execute(begin)
        return db

    def _put_back(self, db: _Connection) -> None:
        with suppress(psycopg.Error):
            if len(self._idle) < _IDLE_READERS:
                db._session.patience = 2
                db.execute("ROLLBACK")
                self._idle.append(db)
                return
        db.close()

    def _explain(self, error: Exception) -> StoreError | None:
        if not isinstance(error, psycopg.Error):
            return None
        reason, state = printable(" ".join(str(error).split())[:300]), error.sqlstate or ""
        if isinstance(error, errors.DiskFull):
            message = f"cannot use the store {self.name}: the database's disk is full"
            return StoreError(message, out_of_space=True)
        if state in ("XX001", "XX002", "42P01"):  # Bad data, a bad index, a missing table.
            return damaged(self.name, reason)
        # A lost connection, a shutdown or a timeout, or a server that has become a standby.
        lost = not state and isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        if lost or state.startswith(("08", "57", "40", "25006", "25P03", "53300", "55P03")):
            return Unreachable(f"cannot reach the store {self.name}: {reason}")
        return StoreError(f"cannot use the store {self.name}: {reason}")

    def problem(self) -> str:
        return ""

    def release_reserve(self) -> bool:
        return False

    def has_room(self, size: int) -> bool:
        return True

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def _beginning_with(host: str, options: dict[str, Any]) -> dict[str, Any]:
    """Hosts are tried in turn, and one that has lost power costs each connection a timeout."""
    hosts = options.get("host", "").split(",")
    first, turned = hosts.index(host) if host in hosts else 0, {}
    for key in options.keys() & {"host", "hostaddr", "port"}:
        each = options[key].split(",")
        turned[key] = ",".join(each[first:] + each[:first])
    return options | turned


def _make(db: Connection, fill: Callable[[Connection], None]) -> None:
    if not _has_schema(db, "qyard"):
        db.execute("CREATE SCHEMA qyard")
    db.execute("CREATE TABLE format AS SELECT CAST(0 AS INTEGER) AS version")
    fill(db)


def _has_schema(db: Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (name,)).fetchone())


def _has_tables(db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'qyard'").fetchone())
