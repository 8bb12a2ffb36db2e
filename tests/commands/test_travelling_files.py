"""Reports, staging and kept output on one machine, and what a receiver refuses to write."""

import hashlib
import os

import pytest

from harness import eventually
from qyard.model.delivery import Item
from qyard.node.unpacking import Unpacking
from qyard.wire.parcels import Chunk, End, Entry, Sum


def test_one_machine_reports_stages_keeps_and_mails(cluster):
    cluster.up().write("input", "staged\n")
    sendmail = cluster.write("sendmail", f"#!/bin/sh\ncat >>{cluster.directory}/mail\n")
    sendmail.chmod(0o755)
    cluster.client.configure("sendmail", str(sendmail))
    files = "--stage-in", "input={tmpdir}/in", "--report", "jor", "--keep-output", "-o", "out"
    out = "--stage-out", "made=copy", "--stage-out", "absent=x", "--stage-out", ".=inner"
    job = cluster.submit(*files, *out, "--mail", "fail", "--", "sh", "-c", "tee made <$TMPDIR/in")
    assert cluster.ended(job).state == "completed"

    assert (cluster.read("copy"), cluster.read("out")) == ("staged\n", "")
    assert cluster.read("jor") == cluster.ok("qyard", "report", job)
    assert cluster.ok("qyard", "logs", job) == "staged\n"
    mail = eventually(lambda: "qyard deliver" in cluster.read("mail") and cluster.read("mail"))
    assert "files were not delivered" in " ".join(mail.split())
    left = cluster.run("qyard", "deliver", job).stdout
    assert "No such file" in left
    assert "into itself" in left
    assert cluster.read("out") == "staged\n"


def file(name, data=b"text", checksum=None):
    return Entry(name, mode=0o644), Chunk(data), Sum(checksum or hashlib.sha256(data).digest())


def unpack(scratch, *pieces, kind="stage-out", appends=False):
    item = Item(0, kind, os.fsencode(scratch / "target"), "name", appends)
    return Unpacking(item, os.fsencode(scratch), repeat=True).take([*pieces, End()]).problem


@pytest.mark.parametrize("name", [b"top/../beside/x", b"/beside/x", b"top/link/x"])
def test_a_sender_cannot_reach_outside_the_destination(scratch, name):
    (scratch / "beside").mkdir()
    link = Entry(b"top/link", "link", target=b"../beside")
    assert unpack(scratch, Entry(b"top", "directory"), link, *file(name))
    assert not any((scratch / "beside").iterdir())


def test_a_damaged_file_replaces_nothing(scratch):
    (scratch / "target").write_text("old")
    assert "damaged" in unpack(scratch, *file(b"x", checksum=b"wrong"), kind="stdout")
    assert {path.name: path.read_text() for path in scratch.iterdir()} == {"target": "old"}


@pytest.mark.parametrize("left", ["old text", "old te", "old ", "old text and more"])
def test_a_repeat_appends_only_what_is_missing(scratch, left):
    target = scratch / "target"
    target.write_text("old ")
    assert not unpack(scratch, *file(b"x"), kind="stdout", appends=True)
    target.write_text(left)
    assert not unpack(scratch, *file(b"x"), kind="stdout", appends=True)
    assert target.read_text() == max(left, "old text", key=len)
