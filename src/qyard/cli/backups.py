"""`qyard backup`, `qyard restore` and `qyard move-store`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from qyard.admin import backups
from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.command.context import Context
from qyard.model.errors import QyardError
from qyard.model.text import counted, printable
from qyard.model.units import parse_integer

_ID_MARGIN, _LARGEST_MARGIN = 1_000_000, 10**12


@contextmanager
def _naming_files(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise QyardError(f"cannot {doing}: {error.strerror}") from None


def backup(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "backup",
        context,
        "Copy the store to one file, while the cluster runs. On a site: as root on a head.\n"
        "The file holds every job's script and environment, so only you can read it.",
        "/backups/qyard-$(date +%F).db",
        "--replace nightly.db",
    )
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--replace", action="store_true", help="write over FILE if it exists")
    parser.add_json()
    options = parser.parse(argv)
    home, path = context.client.home, os.path.abspath(options.file)
    with _naming_files(f"write {printable(path)}"):
        backups.back_up(home, path, overwrite=options.replace)
    if options.json:
        print_json(context, {"file": path, "bytes": os.path.getsize(path)})
    elif home.is_site:
        where = printable(home.path)
        context.warn(f"To replace this head you also need qyard.toml and *_priv, in {where}")
    return 0


def restore(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "restore",
        context,
        "Put a backup in the place of the store, which is set aside. Stop every server first.\n"
        "Unfinished jobs are held, since they may have run since; jobs that began after the\n"
        "backup are stopped.",
        "/backups/qyard-2026-03-01.db",
        "--skip-ids 5000000 nightly.db",
    )
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "--skip-ids",
        type=checked(partial(parse_integer, least=0, most=_LARGEST_MARGIN)),
        default=_ID_MARGIN,
        metavar="N",
        help=f"more than were given out since the backup, array tasks too; default: {_ID_MARGIN}",
    )
    parser.add_json()
    options = parser.parse(argv)
    path = os.path.abspath(options.file)
    with _naming_files(f"restore {printable(path)}"):
        done = backups.restore(context.client.home, path, options.skip_ids)
    if options.json:
        print_json(context, done._asdict())
        return 0
    if done.kept:
        context.print(f"The store that was there is kept as {done.kept}.")
    context.print(
        f"Restored, with {counted(done.held, 'waiting job')} on hold. The next job gets the id "
        f"{done.next_job}.",
        f"Of {counted(done.running, 'job')} that had started, those still on their nodes carry "
        "on, and the rest will be held.",
        "Next: 'qyard up', 'qyard jobs', and 'qyard release ID' or 'qyard release --restored'.",
    )
    return 0


def move_store(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "move-store",
        context,
        "Move the store to PostgreSQL, or back to a file. Stop every server first.\n"
        "Running jobs carry on, and none is held.",
        "postgresql://qyard@db.example/qyard --passfile ~/.pgpass",
        "sqlite",
    )
    parser.add_argument("to", metavar="URL|sqlite")
    parser.add_argument("--passfile", metavar="FILE", help="with the password, in libpq's format")
    parser.add_argument("--replace", action="store_true", help="set aside a store that is there")
    parser.add_json()
    options = parser.parse(argv)
    home, url = context.client.home, options.to.strip()
    url = "" if url.lower() == "sqlite" else url
    if not options.to.strip() or (options.passfile and not url):
        parser.error("give 'sqlite' alone, or the URL of a PostgreSQL database")
    with _naming_files(f"use {printable(home.path)}"):
        kept = backups.move(home, url, options.passfile, overwrite=options.replace)
    if options.json:
        print_json(context, {"store": url or home.store, "kept": kept})
        return 0
    if kept:
        context.print(f"The store that was there is kept as {kept}.")
    context.print(f"The store is now in {printable(url or home.store)}. Next: 'qyard up'.")
    return 0
