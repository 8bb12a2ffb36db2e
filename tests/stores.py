"""Which database the clusters of a test use.

`--store postgres` chooses for all. Without it, a test marked `both_stores` runs once on each.
"""

import tempfile

import pytest
from postgres import Postgres

import harness


class Shared:
    """Made when the first test needs it."""

    def __init__(self):
        self._template = self._server = None

    def new_server(self):
        self._template = self._template or Postgres(tempfile.mkdtemp(prefix="qyard-pg-"))
        return Postgres(tempfile.mkdtemp(prefix="qyard-pg-"), self._template)

    @property
    def server(self):
        if self._server is None:
            self._server = self.new_server()
            self._server.start()
        return self._server

    def remove(self):
        for each in filter(None, (self._server, self._template)):
            each.remove()


SHARED = Shared()


def pytest_addoption(parser):
    about = "the database of every cluster; default: sqlite, and both for a few tests"
    parser.addoption("--store", choices=("sqlite", "postgres"), help=about)


def pytest_configure(config):
    config.addinivalue_line("markers", "both_stores: runs on SQLite and on PostgreSQL")
    config.addinivalue_line(
        "markers", "sqlite_only: is about the store's file, or cannot hold on PostgreSQL"
    )
    harness.STORE["shared"] = SHARED if config.getoption("--store") == "postgres" else None


def pytest_unconfigure():
    SHARED.remove()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_stores"):
        chosen = metafunc.config.getoption("--store")
        metafunc.parametrize("store_kind", [chosen or "sqlite", "postgres"][: 1 if chosen else 2])


@pytest.fixture
def store_kind(request):
    if request.node.get_closest_marker("sqlite_only"):
        return "sqlite"
    return request.config.getoption("--store") or "sqlite"


@pytest.fixture(autouse=True)
def _chosen_store(store_kind, monkeypatch):
    monkeypatch.setitem(harness.STORE, "shared", SHARED if store_kind == "postgres" else None)


@pytest.fixture
def postgres():
    """The server that all tests share. Leave it running."""
    return SHARED.server


@pytest.fixture
def postgres_url(postgres):
    """Of an empty database on it."""
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def own_postgres():
    """A running server that the test may stop, freeze and kill."""
    server = SHARED.new_server()
    try:
        yield server.start()
    finally:
        server.remove()
