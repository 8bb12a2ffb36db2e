from contextlib import closing

import pytest
from commands.conftest import gate

from qyard.store.postgres import Postgres
from qyard.store.sqlite import SQLite

__all__ = ["gate"]


@pytest.fixture
def database(request, store_kind, scratch):
    """With no store in it yet."""
    if store_kind == "sqlite":
        made = SQLite(str(scratch / "qyard.db"))
    else:
        made = Postgres(request.getfixturevalue("postgres_url"))
    with closing(made):
        yield made
