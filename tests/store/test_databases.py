"""What the server may count on from either database."""

import threading
from contextlib import closing

import pytest
from msgspec.structs import replace

from harness import eventually
from qyard.model.changes import Changes
from qyard.model.filters import Filter
from qyard.model.indices import Indices
from qyard.model.peering import Verdict
from qyard.model.spec import JobSpec
from qyard.model.task import ArrayShape, Outcome, Owner, State, Task, Transfer
from qyard.store import queries, schema
from qyard.store.election import Election
from qyard.store.errors import Deposed, StoreError, Unreachable
from qyard.store.postgres import Postgres
from qyard.store.writer import Intake, Store

LONG, OVER = 600, 0
"""Leases: one that lasts for the test, and one that has ended by the next statement."""


def row(job, user="ada", **fields):
    spec = JobSpec(name=b"\xff\0name", directory=b"/", queue="batch")
    owner = Owner("qyard", user, 1000, 1000)
    return Task(job=job, owner=owner, spec=spec, payload=b"", submitted=1, order=job, **fields)


def add(store, *rows):
    changes = Changes()
    for task in rows:
        changes.tasks.setdefault(task.job, {})[task.key] = task
    store.commit(changes, Intake(), 1)


def jobs(store):
    return [task.job for task in store.load().tasks]


def server(database, name, lease):
    return closing(Election(database, name, f"{name}:7817", lease))


@pytest.mark.both_stores
def test_any_text_comes_back_as_it_went_in_or_is_refused_whole(database):
    names = ["a\0b", "a\1\3b", "a\1", "a", "DOMAIN\\üser", "'; --?$1%s"]
    verdict = Verdict(Transfer(1, 2, 3))
    with closing(Store(database)) as store:
        add(store, *(row(job, name) for job, name in enumerate(names, 1)))
        store.commit(Changes(verdicts={"a\0b": verdict}), Intake(), 1)
        with pytest.raises(StoreError, match="not valid Unicode"):
            store.commit(Changes({9: {9: row(9)}}, verdicts={"\udcff": verdict}), Intake(), 1)

        for job, name in enumerate(names, 1):
            wanted = Filter(users=(name,), names=(b"\xff\0name",))
            assert [each.job for each in queries.tasks(database, wanted)] == [job]
        with database.snapshot() as db:
            assert [name for (name,) in db.execute("SELECT owner FROM tasks ORDER BY key")] == names
        assert (store.verdict("a\0b"), store.verdict("a")) == (verdict, None)
        assert jobs(store) == [1, 2, 3, 4, 5, 6]


@pytest.mark.both_stores
def test_a_long_listing_sees_one_moment_and_a_span_only_its_rows(database):
    ended = {"state": State.FAILED, "outcome": Outcome(State.FAILED, 2)}
    shape = ArrayShape(0, 299, 1, 300)
    rows = [row(1, array=shape, indices=Indices(n, n), position=n, **ended) for n in range(300)]
    with closing(Store(database)) as store:
        add(store, *rows)
        listing = queries.tasks(database, Filter())
        first = next(listing)
        add(store, row(1000), replace(rows[-1], state=State.PENDING, outcome=None))

        assert [each.state for each in (first, *listing)] == ["failed"] * 300
        assert store.ended_rows(1, Indices(7, 9), True) == rows[7:10]
        assert store.ended_rows(1, Indices(297, 400), False) == rows[297:299]


@pytest.mark.both_stores
def test_one_server_leads_and_one_that_was_deposed_cannot_write(database):
    with server(database, "a", LONG) as a, server(database, "b", LONG) as b:
        first = a.campaign()
        with closing(Store(database, epoch=first)) as old:
            add(old, row(1))
            assert b.campaign() is None and b.leader()[:3] == (first, "a", "a:7817")
            with pytest.raises(StoreError, match="is led by a"):
                Store(database)
            a.lease_seconds = OVER
            a.renew()
            assert b.campaign() == first + 1

            with pytest.raises((Deposed, Unreachable)):  # PostgreSQL has ended its session.
                add(old, row(2))
        for late in (a.renew, lambda: Store(database, epoch=first)):
            with pytest.raises(Deposed):
                late()
        with closing(Store(database, epoch=b.epoch)) as new:
            assert jobs(new) == [1]


@pytest.mark.both_stores
def test_a_handover_goes_to_the_server_that_was_named(database):
    with (
        server(database, "a", LONG) as a,
        server(database, "b", LONG) as b,
        server(database, "c", LONG) as c,
        server(database, "c", LONG) as restarted,
    ):
        assert a.campaign() and c.campaign() is None
        a.resign("c")

        assert (a.campaign(), b.campaign()) == (None, None)
        assert c.campaign() == a.epoch + 1
        assert restarted.campaign() == a.epoch + 2


def test_of_many_that_campaign_at_once_on_an_empty_database_one_wins(postgres_url):
    won, together = [], threading.Barrier(4)

    def campaign(name):
        with closing(Postgres(postgres_url)) as database, server(database, name, LONG) as one:
            together.wait()
            won.append(one.campaign())

    threads = [threading.Thread(target=campaign, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert won.count(None) == 3 and len(won) == 4


def test_a_store_that_has_vanished_is_not_made_anew(postgres, postgres_url):
    with closing(Postgres(postgres_url)) as database, server(database, "a", LONG) as a:
        assert a.campaign()
        postgres.sql("DROP SCHEMA qyard CASCADE", postgres_url)

        for words in ("is damaged", "is gone"):
            with pytest.raises(StoreError, match=words):
                a.renew()
        assert not database.exists()


def test_the_writer_bears_with_a_slow_database_for_as_long_as_it_is_told(postgres_url):
    with closing(Store(Postgres(postgres_url))) as store:
        store.keep_in_touch(90)

        assert store._value("SHOW statement_timeout") == "90s"


def test_a_commit_checks_the_epoch_itself(postgres, postgres_url):
    postgres.sql(f"ALTER DATABASE {postgres.name(postgres_url)} SET synchronous_commit = off")
    with closing(Postgres(postgres_url)) as database, closing(Store(database)) as store:
        with closing(database.connect()) as db:
            assert db.execute("SHOW synchronous_commit").fetchone() == ("on",)
        postgres.sql("UPDATE leader SET epoch = epoch + 1, writer = NULL", postgres_url)

        with pytest.raises(Deposed):
            add(store, row(1))
        assert jobs(store) == []


def test_a_leader_that_is_frozen_inside_a_commit_holds_up_nobody(postgres, postgres_url):
    database = Postgres(postgres_url)
    with server(database, "a", LONG) as a, server(database, "b", LONG) as b, closing(database):

        def batches():
            yield "UPDATE site SET next_job = 50", [()]
            yield "SELECT length(?)", [(bytes(1 << 16),)]  # More than libpq holds back.
            locking = "SELECT 1 FROM pg_locks WHERE relation = 'site'::regclass AND granted"
            eventually(lambda: postgres.sql(locking, postgres_url))
            assert b.campaign()
            with closing(Store(database, epoch=b.epoch)) as new:
                new.commit(Changes(next_job=7), Intake(), 1)

        with closing(Store(database, epoch=a.campaign())) as old:
            a.resign()
            with pytest.raises(Unreachable):
                old.write(batches)
            with pytest.raises(Deposed):
                old.load()
        assert postgres.sql("SELECT next_job FROM site", postgres_url) == [(7,)]


def test_a_database_that_dies_or_freezes_is_unreachable_and_loses_nothing(own_postgres):
    database = Postgres(own_postgres.url())
    with closing(Store(database)) as store, server(database, "a", 2) as election:
        add(store, row(1))
        own_postgres.kill()
        for call in (lambda: add(store, row(2)), lambda: store.guest("a", 1), store.load):
            with pytest.raises(Unreachable):
                call()
        own_postgres.start()
        assert jobs(store) == [1] and len(list(queries.tasks(database, Filter()))) == 1

        eventually(lambda: _answers(election))
        own_postgres.freeze()
        with pytest.raises(Unreachable, match="no answer"):
            election.leader()
        own_postgres.thaw()
        add(store, row(3))
        assert jobs(store) == [1, 3]


def _answers(election):
    try:
        return election.leader()
    except Unreachable:
        return None


@pytest.mark.both_stores
def test_migrations_run_in_order_and_all_or_none(database, monkeypatch):
    def add_column(db):
        db.execute("ALTER TABLE guests ADD COLUMN note TEXT")

    def fill_it(db):
        db.execute("UPDATE guests SET note = ?", ("migrated",))

    def fail(db):
        db.execute("SELECT nothing_of_the_kind FROM guests")

    with closing(Store(database)) as store:
        store.commit(Changes({1: {1: row(1)}}, guests={("far", 5): 1}), Intake(), 1)
    released = schema.MIGRATIONS

    monkeypatch.setattr(schema, "MIGRATIONS", [*released, add_column, fill_it, fail])
    with pytest.raises(StoreError):
        Store(database)
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, add_column, fill_it])
    for _ in range(2):
        with closing(Store(database)) as store, database.snapshot() as db:
            assert list(db.execute("SELECT job, note FROM guests")) == [(1, "migrated")]
            assert jobs(store) == [1]

    monkeypatch.setattr(schema, "MIGRATIONS", released)
    with pytest.raises(StoreError, match="written by a newer release"):
        Store(database)


@pytest.mark.parametrize(
    ("condition", "kind", "words"),
    [
        ("disk_full", StoreError, "disk is full"),
        ("data_corrupted", StoreError, "is damaged"),
        ("read_only_sql_transaction", Unreachable, "cannot reach"),
    ],
)
def test_the_errors_of_postgres_are_told_apart(postgres_url, condition, kind, words):
    failing = f"DO $$ BEGIN RAISE {condition}; END $$"
    with closing(Store(Postgres(postgres_url))) as store:
        with pytest.raises(StoreError, match=words) as caught:
            store.write(lambda: [("UPDATE site SET next_job = 9", [()]), (failing, [()])])

        assert (caught.type, caught.value.out_of_space) == (kind, condition == "disk_full")
        assert store.load().next_job == 1
        add(store, row(1))
