"""This release against the samples that each release has left in tests/fixtures."""

import copy
import gzip
import json
import os
import re
from contextlib import closing
from functools import partial

import format_fixtures
import msgspec
import pytest

from qyard.engine import progress
from qyard.engine.cluster import Cluster
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.reports import Report
from qyard.model.task import Task
from qyard.node.record import RecordFile
from qyard.store import charges, copies, pieces, queries, schema
from qyard.store.sqlite import SQLite
from qyard.store.writer import Store
from qyard.wire import framing

RELEASES = sorted(path.parent for path in format_fixtures.FIXTURES.glob("*/record"))
ADVICE = "add a migration or a revision; before a release: python tools/format_fixtures.py"


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def unzipped(release, name):
    return gzip.decompress((release / f"{name}.gz").read_bytes())


def store_of(release, scratch):
    (scratch / "old.db").write_bytes(unzipped(release, "store.db"))
    return SQLite(str(scratch / "old.db"))


def frames_of(release):
    return msgspec.msgpack.decode(unzipped(release, "frames.msgpack"))


def breaks(old, new):
    """The ways in which what was encoded to the `old` shapes would be misread by the `new`."""
    seen = set()

    def compare(was, now, where):
        if was[0] == "union" or now[0] == "union":
            choices = now[1:] if now[0] == "union" else [now]
            for each in was[1:] if was[0] == "union" else [was]:
                like = [c for c in choices if label(c, new) == label(each, old)]
                yield from compare(each, like[0], where) if like else [f"{where} lost a type"]
        elif was[0] != now[0] or (was[0] == "tuple" and len(was) != len(now)):
            yield f"{where} changed its type"
        elif was[0] == "choice":
            yield from (f"{where} lost {each}" for each in was[1:] if each not in now[1:])
        elif was[0] != "struct":
            for pair in zip(was[1:], now[1:], strict=True):
                yield from compare(*pair, where)
        elif (was[1], now[1]) not in seen:
            seen.add((was[1], now[1]))
            yield from fields(old["structs"][was[1]], new["structs"][now[1]], now[1])

    def label(shape, within):
        return shape[0], shape[0] == "struct" and within["structs"][shape[1]]["tag"]

    def fields(was, now, name):
        if (was["tag"], was["by_position"]) != (now["tag"], now["by_position"]):
            yield f"{name} changed its tag or layout"
        before, after = was["fields"], now["fields"]
        if was["by_position"] and list(after)[: len(before)] != list(before):
            yield f"{name} changed the order of its fields"
        for field, (shape, default) in before.items():
            if field not in after:
                yield f"{name}.{field} is gone"
                continue
            if default not in ("required", after[field][1]):
                yield f"{name}.{field} changed its default"
            yield from compare(shape, after[field][0], f"{name}.{field}")
        for field in after.keys() - before.keys():
            if after[field][1] == "required":
                yield f"{name}.{field} is new, and has no default"

    for name, shape in old["roots"].items():
        yield from compare(shape, new["roots"][name], name) if name in new["roots"] else [name]


def test_there_are_samples_of_the_current_formats(scratch):
    versions = set()
    for release in RELEASES:
        with store_of(release, scratch).snapshot() as db:
            versions.add(
                (db.format_version(), framing.version_of((release / "record").read_bytes()))
            )
    assert (schema.format_version(), framing.VERSION) in versions


def test_no_encoded_type_has_changed_without_a_new_version(release, scratch):
    old = json.loads(unzipped(release, "shapes.json"))
    with store_of(release, scratch).snapshot() as db:
        is_migrated = db.format_version() < schema.format_version()
    is_revised = framing.version_of((release / "record").read_bytes()) < framing.VERSION
    # Where a version has moved on, the samples below are the test.
    old["roots"] = {
        name: shape
        for name, shape in old["roots"].items()
        if not (is_migrated if re.match("stored.(?!Record)", name) else is_revised)
    }

    assert list(breaks(old, format_fixtures.shapes())) == [], ADVICE


def test_that_check_tells_harmful_changes_from_harmless_ones():
    old = format_fixtures.shapes()

    def after(struct, change):
        new = copy.deepcopy(old)
        change(new["structs"][f"qyard.model.task.{struct}"]["fields"])
        return " ".join(breaks(old, new))

    assert after("Task", lambda fields: fields.update(extra=[["int"], "0"])) == ""
    assert "no default" in after("Task", lambda fields: fields.update(extra=[["int"], "required"]))
    assert "is gone" in after("Task", lambda fields: fields.pop("holds"))
    assert "its type" in after("Outcome", lambda fields: fields.update(signal=[["str"], "0"]))
    assert "its default" in after("Task", lambda fields: fields.update(pid=[["int"], "1"]))
    assert "order" in after("Share", lambda fields: fields.update(node=fields.pop("node")))
    assert "lost lost" in after("Task", lambda fields: fields["state"][0].remove("lost"))


def test_a_migrated_store_has_the_tables_of_a_new_one(release, scratch):
    def layout(database):
        with closing(Store(database)), database.snapshot() as db:
            found = list(db.execute("SELECT name, type, sql FROM sqlite_schema"))
            return {
                name: list(db.execute(f"PRAGMA table_info({name})"))
                if kind == "table"
                else (sql or "").split()
                for name, kind, sql in found
            }

    assert layout(store_of(release, scratch)) == layout(SQLite(str(scratch / "new.db"))), ADVICE


@pytest.mark.both_stores
def test_every_row_of_an_old_store_is_understood(release, scratch, database):
    old = store_of(release, scratch)
    Store(old).close()
    with old.snapshot() as source:
        database.replace(partial(copies.copy, source, after_epoch=0))

    with closing(Store(database)) as store:
        progress.advance(cluster := Cluster(store.load(), store, 2e9))
        rows = [
            msgspec.msgpack.decode(r.data, type=Task) for r in queries.tasks(database, Filter())
        ]
        assert [(row.spec.name, row.state, row.count) for row in rows] == [
            (b"completed", "completed", 1),
            (b"retried \xff", "failed", 1),
            (b"running", "running", 1),
            (b"array", "completed", 1),
            (b"array", "running", 1),
            (b"array", "pending", 98),
            (b"held", "pending", 1),
            (b"waiting", "pending", 1),
        ]
        assert all(store.payload(row.payload).script.endswith(row.spec.name) for row in rows)
        assert cluster.unmet.keys() == {rows[-1].key} and rows[-2].holds == ("user",)
        assert store.jobs_of_retry_key(b"held") == [rows[-2].job]
        assert store.verdict("far 7 1.5") and store.guest("far", 7) == 1
        assert len(list(queries.events(database, Ref(2)))) == 5
        assert len(list(queries.steps(database, Filter()))) == 1
        assert len(list(charges.amendments(database, 0))) == 1
        assert [each.jobs for each in charges.charges(database, 0, 2e9, 2e9)] == [7]
        assert pieces.read(database, (1000, b"upload"), 0) == b"data"


def test_every_old_frame_and_the_old_record_are_understood(release):
    kinds = format_fixtures.encoded_types()
    for name, frame in frames_of(release).items():
        if name in kinds:
            unpacker = framing.Unpacker(kinds[name], takes_older=True)
            unpacker.feed(frame)
            assert isinstance(unpacker.pop(), kinds[name])

    record = RecordFile(os.fsencode(release)).read()
    assert (record.task.spec.name, record.report.pid) == (b"running", 4242)


def test_a_revision_translates_both_ways_and_a_newer_version_is_refused(monkeypatch):
    def renaming(old, new):
        return lambda message: {new if key == old else key: message[key] for key in message}

    def read(frame, **options):
        unpacker = framing.Unpacker(Report, **options)
        unpacker.feed(frame)
        return unpacker.pop()

    older, report = framing.VERSION, Report((1, 1), pid=9)
    with monkeypatch.context() as later:
        revision = renaming("process", "pid"), renaming("pid", "process")
        later.setattr(framing, "REVISIONS", [*framing.REVISIONS, revision])
        later.setattr(framing, "VERSION", older + 1)
        old_frame, new_frame = framing.pack(report, older), framing.pack(report)

        assert b"process" in old_frame and framing.version_of(old_frame) == older
        assert read(old_frame, takes_older=True) == report
        with pytest.raises(QyardError, match="two ends speak versions"):
            read(old_frame)
    with pytest.raises(QyardError, match=f"versions {older + 1} and {older}"):
        read(new_frame, takes_older=True)


def test_no_public_name_of_a_release_is_lost(release):
    promised = set(unzipped(release, "names.txt").decode().splitlines())
    assert "qyard submit --array" in promised
    assert sorted(promised - format_fixtures.public_names()) == []
