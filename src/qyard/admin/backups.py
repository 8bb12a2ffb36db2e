"""Backing up, restoring and moving a store. These run in the command, and never in the server."""

import os
import shutil
import tempfile
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from qyard.local import identity, locks, site
from qyard.local.claim import claim
from qyard.local.home import Home
from qyard.local.site import SiteConfig, write_file
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.store import copies, location, schema
from qyard.store.database import Connection, Database
from qyard.store.election import Leader, current_leader
from qyard.store.errors import StoreError, Unreachable
from qyard.store.sqlite import SQLite


class Restored(NamedTuple):
    held: int
    running: int
    next_job: int
    kept: str
    """Where the store that was there before is now, if there was one."""


def _config(home: Home) -> SiteConfig | None:
    if not home.is_site:
        return None
    config = site.load(home)
    if os.getuid() or not config.head:
        raise QyardError("on a site this is for root on a head node", Cause.DENIED)
    return config


@contextmanager
def _as_server(config: SiteConfig | None) -> Iterator[None]:
    """Root follows no path that the service user can change, and PostgreSQL may go by the uid.

    Nor has the server root's variables, by which libpq would look for certificates in `/root`.
    """
    if config is None:
        yield
        return
    user, gid, groups = identity.account(config.service_user), os.getegid(), os.getgroups()
    names = [name for name in os.environ if name == "HOME" or name.startswith("PG")]
    variables = {name: os.environ.pop(name) for name in names}
    os.setgroups(os.getgrouplist(user.pw_name, user.pw_gid))
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
        os.environ.update(variables)


@contextmanager
def _without_server(home: Home) -> Iterator[None]:
    os.makedirs(home.path, 0o700, exist_ok=True)
    claim(home)
    try:
        lock = locks.acquire(home.lock("server"), wait=False)
    except BlockingIOError:
        message = "the server is running: stop it with 'qyard down' first (jobs carry on)"
        raise QyardError(message, Cause.BUSY) from None
    try:
        yield
    finally:
        os.close(lock)


def _check_leaderless(database: Database, leader: Leader) -> None:
    if leader.seconds_left > 0 and leader.holder:
        raise QyardError(
            f"{printable(leader.holder)} leads the store {database.name}: run 'qyard down' on "
            f"every head. If it is dead, its lease ends in {leader.seconds_left:.0f} s",
            Cause.BUSY,
        )


@contextmanager
def _reading(
    home: Home, config: SiteConfig | None
) -> Iterator[tuple[Database, Connection, Leader]]:
    """A snapshot of the cluster's store."""
    with ExitStack() as stack:
        with _as_server(config):
            database = stack.enter_context(closing(location.locate(home, config)))
            if not database.exists():
                raise QyardError(f"there is no store in {database.name}")
            schema.check(database)
            db = stack.enter_context(database.snapshot())
            copies.check_current(database, db)
            leader = current_leader(database, db)
            schema.check_not_moved(database, db)
        yield database, db, leader


def back_up(home: Home, path: str, *, overwrite: bool) -> None:
    config, target = _config(home), Path(path)
    if target.is_dir():
        raise QyardError(f"{printable(path)} is a directory: name a file in it")
    if os.path.lexists(path) and not (overwrite and target.is_file()):
        hint = "--replace writes over it" if target.is_file() else "it is no plain file"
        raise QyardError(f"{printable(path)} exists; {hint}")
    if os.path.realpath(path).startswith(os.path.realpath(home.store)):
        raise QyardError("a backup cannot take the place of the store: put it on another disk")
    with (
        _reading(home, config) as (_, source, leader),
        tempfile.TemporaryDirectory(prefix=".qyard-backup-", dir=target.parent) as aside,
    ):
        draft = SQLite(os.path.join(aside, "store"))
        with draft.translating_errors():
            draft.create(lambda db: copies.copy(source, db, leader.epoch))
        os.rename(draft.path, path)
    os.fsync(directory := os.open(target.parent, os.O_RDONLY))
    os.close(directory)


def restore(home: Home, path: str, margin: int) -> Restored:
    config = _config(home)
    if os.path.isfile(journal := f"{path}-wal") and os.path.getsize(journal):
        raise QyardError(f"{printable(path)} is a store in use, and no backup: it has a journal")
    with (
        open(path, "rb") as file,
        _without_server(home),
        _as_server(config),
        closing(location.locate(home, config)) as target,
        tempfile.TemporaryDirectory(prefix="restore-", dir=os.path.dirname(home.store)) as aside,
    ):
        epoch, first_id = _heights(target)
        backup = SQLite(os.path.join(aside, "store"))
        with open(backup.path, "wb") as own:  # An older format is migrated in a copy.
            shutil.copyfileobj(file, own)
        backup.name = printable(path)
        try:
            schema.check(backup)
            with backup.translating_errors(), closing(backup.connect()) as db:
                schema.migrate(backup, db)
                epoch = max(epoch, current_leader(backup, db).epoch)
                first_id = max(first_id, copies.next_job(backup, db) + margin)
                with db.transaction():
                    held, running = copies.cast_doubt(db, first_id, time.time())
        except StoreError as error:
            reason = str(error).partition(". It was left as it is")[0]
            raise QyardError(f"nothing was restored, because {reason}") from None
        with backup.snapshot() as source:
            kept = _replace(target, source, epoch)
    return Restored(held, running, first_id, kept)


def _heights(database: Database) -> tuple[int, int]:
    """The epoch and the next id of the store that is to be replaced, as far as it can be read."""
    try:
        if not database.exists():
            return 0, 0
        database.check()
        with database.snapshot() as db:
            _check_leaderless(database, leader := current_leader(database, db))
            return leader.epoch, copies.next_job(database, db)
    except Unreachable:
        raise
    except StoreError:
        return 0, 0


def _replace(target: Database, source: Connection, epoch: int) -> str:
    with target.translating_errors():
        return target.replace(partial(copies.copy, source, after_epoch=epoch + 1))


def move(home: Home, url: str, passfile: str | None, *, overwrite: bool) -> str:
    """To PostgreSQL, or without a URL to SQLite. Returns where a store that was there is now."""
    config = _config(home)
    with _without_server(home), closing(location.at(home, url)) as target:
        if passfile:
            _keep_passfile(home, config, passfile)
        with _reading(home, config) as (source, db, leader), _as_server(config):
            _check_leaderless(source, leader)
            if target.name == source.name:
                raise QyardError(f"the store is in {target.name} already")
            if target.exists() and not (overwrite or _was_moved(target)):
                raise QyardError(f"{target.name} holds a store already; --replace sets it aside")
            kept = _replace(target, db, max(leader.epoch, _heights(target)[0]))
        # This comes first: after a crash, a store that says where it went beats two that live.
        with _as_server(config), closing(source):
            copies.retire(source, leader.epoch, target)
        if config:
            site.save(home, replace(config, store=url))
        elif url:
            write_file(home.store_url, f"{url}\n".encode())
        else:
            os.unlink(home.store_url)
    return kept


def _was_moved(database: Database) -> bool:
    with suppress(StoreError), database.snapshot() as db:
        return bool(schema.moved_to(db))
    return False


def _passwords(path: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise QyardError(f"cannot read {printable(path)}: {error.strerror}") from None


def _keep_passfile(home: Home, config: SiteConfig | None, path: str) -> None:
    """Its lines come first, and those that were there stay for the store that is being left."""
    lines = _passwords(path).splitlines()
    with _as_server(config):
        lines += _passwords(home.passfile).splitlines() if os.path.exists(home.passfile) else []
        write_file(home.passfile, b"".join(line + b"\n" for line in dict.fromkeys(lines)))
