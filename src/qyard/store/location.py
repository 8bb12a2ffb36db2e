"""Which database holds the store of a cluster."""

import os
from contextlib import closing
from pathlib import Path

from qyard.local.home import Home
from qyard.local.site import SiteConfig, check_store_url, write_file
from qyard.model.errors import QyardError
from qyard.store.database import Database
from qyard.store.sqlite import SQLite


def locate(home: Home, config: SiteConfig | None) -> Database:
    """A personal cluster takes `QYARD_STORE` at its first start, and keeps to it."""
    if config:
        return at(home, config.store)
    if os.path.exists(home.store_url):
        return at(home, Path(home.store_url).read_text("utf-8-sig", "replace").strip())
    if not (url := os.environ.get("QYARD_STORE", "").strip()) or os.path.exists(home.store):
        return at(home, "")
    database = at(home, url)
    with closing(database):
        database.exists()  # A mistyped address is not kept.
    write_file(home.store_url, f"{url}\n".encode())
    return database


def at(home: Home, url: str) -> Database:
    """Without a URL, the file in `home`."""
    if not url:
        return SQLite(home.store)
    try:
        check_store_url(url)
        from qyard.store.postgres import Postgres
    except ValueError as error:
        raise QyardError(str(error)) from None
    except ImportError:
        raise QyardError(
            "a store in PostgreSQL needs the extra 'postgres'; "
            "in qyard's source, run: pip install '.[postgres]'"
        ) from None
    return Postgres(url, home.passfile)
