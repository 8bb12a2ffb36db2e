"""Reading a job's output, directly and through an errand."""

import os

import pytest

from harness import eventually
from qyard import Client, QyardError, make_job


@pytest.fixture(params=["directly", "through an errand"])
def client(request, common):
    with Client() as client:
        client.reads_files = request.param == "directly"
        yield client


def ran(client, script, **fields):
    job = client.submit(make_job(["sh", "-c", script], **fields))
    client.wait([job])
    return job


def test_a_log_is_read_from_an_offset_or_its_tail_and_uses_up_no_id(client):
    job = ran(client, "seq 200000; printf 'a\\n\\nb' >&2", stderr="err-{job}")
    whole = "".join(f"{n}\n" for n in range(1, 200001))

    assert client.output(job) == whole
    assert client.output(job, tail=30000) == whole[whole.index("170001") :]
    with client.log(job, "stderr") as log:
        assert [log.tail(lines) for lines in range(5)] == [4, 3, 2, 0, 0]
        piece = log.read(-3, 2)
        assert (piece.data, piece.offset, piece.end, piece.size) == (b"\n\n", 1, 3, 4)
        assert (log.read(-99).data, log.read(99).data) == (b"a\n\nb", b"")
    assert client.submit(make_job(["true"])) == job + 1
    assert [queue.name for queue in client.status().queues] == ["batch"]


def test_a_log_is_followed_from_before_the_start_on_a_full_cluster(client, common):
    gate = common.directory / f"gate-{client.reads_files}"
    os.mkfifo(gate)
    script = f"echo one; read word <{gate}; echo $word"
    job = client.submit(make_job(["sh", "-c", script], cpus=2, hold=True))

    with client.log(job) as log:
        pieces = log.follow(idle=0)
        assert not next(pieces).exists
        common.ok("qyard", "release", job)
        assert eventually(lambda: next(pieces).data) == b"one\n"
        gate.write_text("two\n")
        assert b"".join(piece.data for piece in pieces) == b"two\n"


def test_only_regular_files_of_single_tasks_are_read(client, common):
    job = ran(client, "true")
    path = common.directory / f"qyard-{job}.out"
    path.unlink()
    assert client.output(job) == ""
    os.mkfifo(path)
    with pytest.raises(QyardError, match="is not a regular file"):
        client.output(job)
    with pytest.raises(QyardError, match="is an array: name one of its tasks"):
        client.log(ran(client, "true", array="1-2"))
    with pytest.raises(QyardError, match="neither stdout nor stderr"):
        client.log(job, "both")


def test_the_command_prints_the_tail_of_each_file(common):
    job = ran(common.client, "seq 5", array="1-2")

    assert common.ok("qyard", "logs", job, "--tail", "2") == "4\n5\n4\n5\n"
    assert [each["text"] for each in common.json("logs", f"{job}_2", "-n1")] == ["5\n"]
