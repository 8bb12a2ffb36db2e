"""Mistakes get a message that names them, and the server goes on serving."""

import random
import socket
import struct

import msgspec
import pytest
from commands.support import queue

import qyard
from harness import PATIENCE
from qyard.model import bounds
from qyard.model.actions import Alter
from qyard.model.filters import Filter
from qyard.wire import framing
from qyard.wire import requests as rq

SUBMISSIONS = {
    "--memroy 4G -- true": "there is no option '--memroy' (did you mean --memory?)",
    "--partition gpu job.sh": "(did you mean --queue?)",
    "job.sh --lr 3": "there is no option '--lr'; put -- before",
    "--memory lots -- true": "'lots' is not a size",
    "--memory 4 -- true": "needs a unit",
    "--memory 9999999P -- true": "too large",
    "--time soon -- true": "'soon' is not a duration",
    "--time 999999w -- true": "longer than 100 years",
    "--start 25:61 -- true": "'25:61' is not a time",
    "--cpus 0 -- true": "outside the range 1 to",
    "--cpus": "expected one argument",
    "--nice -3 -- true": "outside the range 0 to 19",
    "--array 1- -- true": "'1-' is not a range",
    "--array 9-1 -- true": "runs backwards",
    "--array 1-9:0 -- true": "at least 1",
    "--array 1-99999999999999999999 -- true": "at most 10,000,000 tasks",
    "--warn NOSUCH -- true": "'NOSUCH' is not a signal",
    "--afterok first -- true": "'first' is not a job id",
    "--mail sometimes -- true": "'sometimes'",
    "--retry-memory 2 -- true": "--retry-memory needs --retry",
    "--throttle 2 -- true": "needs --array",
    "--env UNSET -- true": "'UNSET'",
    "--output . -- true": "is a directory",
    "--directory nowhere -- true": "nowhere' does not exist",
    "missing.sh": "cannot read the script 'missing.sh': No such file",
    "hostname": "put -- before it",
    "/bin/true": "binary file",
    "/dev/zero": "binary file",
    "huge.sh": "larger than the limit of 4M",
    "empty.sh": "the script is empty",
    "--": "give a script",
}

OTHERS = {
    "sumbit": "did you mean submit?",
    "sbatch job.sh": "did you mean submit?",
    "show twelve": "'twelve' is not a job id",
    "show 1 2": "'2' is one word too many",
    "wait": "ID",
    "cancel": "give ids, or --all",
    "alter 1": "nothing to change",
    "signal LOUD 1": "'LOUD' is not a signal",
    "jobs --state runing": "did you mean running?",
    "queue craete x": "did you mean create?",
    "config set tmpdir /scratch --host=": "the list of hosts is empty",
    "node drain n1 --reason=fan": "did you mean --note?",
    "node drain ,": "the list of hosts is empty",
    "config reload --json": "there is no option '--json'",
    "up --cpus many": "'many' is not a whole number",
}

AGAINST_THE_CLUSTER = {
    "submit --cpus 3 -- true": "asks for 3 CPUs, but the largest node has 2",
    "submit --memory 5G -- true": "asks for 5G of memory, but the largest node with 1 CPU has 4G",
    "submit --queue bacth -- true": "did you mean batch?",
    "submit --resource gpu -- true": "there is no counted resource 'gpu'",
    "submit --afterok 99 -- true": "afterok:99 names a job that does not exist",
    "submit --mail end --mail-to=-oQ/tmp -- true": "is not a mail address",
    f"submit --name {'n' * 2000} -- true": "name is larger than the limit",
    "run --retry 1 -- true": "cannot be run a second time",
    "config set kill_grace never": "'never' is not a duration",
    "config set kil_grace 1": "did you mean kill_grace?",
    "queue create a/b": "cannot name a queue",
    "queue delete batch": "is the default queue",
    "node drain nowhere": "there is no node 'nowhere'",
    **{
        f"{command} 99": "there is no job 99"
        for command in ("show", "why", "logs", "wait", "jobs", "history", "cancel", "rerun")
    },
}


def unnamed_causes(cluster, prefix, mistakes):
    answers = {line: cluster.run(*prefix, *line.split()) for line in mistakes}
    return {
        line: done
        for line, done in answers.items()
        if not done.returncode
        or done.stdout
        or done.stderr.count("\n") != 1
        or mistakes[line] not in done.stderr
    }


def test_a_mistake_on_the_command_line_is_named_in_one_line_and_starts_no_cluster(unstarted):
    unstarted.write("huge.sh", "#" * (bounds.SCRIPT_BYTES + 1))
    unstarted.write("empty.sh", "\n")

    assert unnamed_causes(unstarted, ["qyard", "submit"], SUBMISSIONS) == {}
    assert unnamed_causes(unstarted, ["qyard"], OTHERS) == {}
    assert not unstarted.home.exists()


def test_what_the_cluster_cannot_do_is_named_in_one_line_and_queues_nothing(cluster):
    assert unnamed_causes(cluster, ["qyard"], AGAINST_THE_CLUSTER) == {}
    assert cluster.json("jobs", "--all") == []


def test_a_command_survives_a_missing_directory_and_closed_or_full_streams(cluster):
    gone = "mkdir gone && cd gone && rmdir ../gone && qyard submit -- true"
    assert "directory no longer exists" in cluster.fails("sh", "-c", gone)
    assert "No space left" in cluster.fails("sh", "-c", "qyard status >/dev/full")
    cluster.ok("sh", "-c", "qyard run -- echo unheard <&- >&- 2>&-")


def test_values_that_only_the_api_can_send_are_refused_too(cluster):
    job = queue(cluster, "true", hold=True)
    for fields, cause in (
        ({"cpus": -1}, "cpus must be"),
        ({"cpus": "two"}, "Expected `int`"),
        ({"memory": 2**70}, "too large"),
        ({"start_after": float("nan")}, "start after must be"),
        ({"name": b"a\0b"}, "NUL byte"),
        ({"queue": "\udcff"}, "not valid UTF-8"),
        ({"process_limits": {"patience": 1}}, "not a process limit"),
    ):
        with pytest.raises(qyard.QyardError, match=cause):
            queue(cluster, "true", **fields)
    for changes in ({"cpus": "two"}, {"colour": 1}, {"labels": 3}, {"dependencies": [[1]]}):
        (result,) = cluster.client.control(Alter(changes), [job])
        assert result.cause == "invalid", result
    assert [row.job for row in cluster.client.tasks(Filter())] == [job]


def test_a_nul_byte_in_the_interpreters_name_is_a_launch_failure(cluster):
    job = cluster.submit(input=f"#!/bin/sh {'x' * 300}\0\ntrue\n")
    assert cluster.ended(job).state == "launch_failed"


def connect(cluster):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    connection.connect(cluster.client.home.socket)
    return connection


def reply(connection, expected=rq.Refusal):
    unpacker = framing.Unpacker(expected)
    while (message := unpacker.pop()) is None:
        data = connection.recv(1 << 16)
        assert data, "the server hung up without a word"
        unpacker.feed(data)
    return message


def frame(body, version=framing.VERSION, length=None):
    return struct.pack(">2sHI", b"qy", version, len(body) if length is None else length) + body


def test_garbage_on_the_socket_is_told_what_is_wrong_with_it(cluster):
    server = cluster.pid_of("server")
    for data, cause in (
        (b"GET / HTTP/1.1\r\n\r\n", "not qyard's protocol"),
        (frame(b"", version=999), "versions 999 and"),
        (frame(b"", length=2**32 - 1), "larger than the limit of 32M"),
        (frame(b""), "malformed"),
        (frame(b"\xc1"), "malformed"),
        (frame(b"\x82\xa4type\xa9GetStatus\xa1x" + b"\x91" * 50_000), "malformed"),
        (frame(msgspec.msgpack.encode({"type": "Shutdown"})), "malformed"),
        (frame(msgspec.msgpack.encode({"type": "Wait", "refs": [[1, [[1, 9, 0]]]]})), "step"),
    ):
        with connect(cluster) as connection:
            connection.sendall(data)
            assert cause in reply(connection).message
    assert cluster.client.status().pid == server


def test_requests_with_bytes_changed_at_random_leave_the_server_serving(cluster):
    job = queue(cluster, "true", hold=True, array="1-9")
    ref = qyard.client.api.to_ref(f"{job}_[2-5]")
    examined = qyard.make_job(["true"], array="1-5", environment={}, directory="/", memory=1 << 20)
    requests = (
        rq.Examine(examined),
        rq.ListTasks(Filter(refs=(ref,), names=(b"a",), queues=("batch",), ended_after=1.0)),
        rq.ListEvents(ref),
        rq.GetPayload(ref),
        rq.Control(Alter({"priority": 3, "cpus": 2, "labels": {"a": b"b"}}), [ref]),
    )
    replies = rq.Refusal | rq.Examined | rq.TaskPage | rq.EventPage | rq.PayloadReply | rq.Results
    chance, server = random.Random(1), cluster.pid_of("server")
    for _ in range(600):
        body = bytearray(msgspec.msgpack.encode(chance.choice(requests)))
        body[chance.randrange(len(body))] = chance.randrange(256)
        with connect(cluster) as connection:
            connection.sendall(frame(body))
            assert "the server failed" not in getattr(reply(connection, replies), "message", "")

    assert cluster.client.status().pid == server
    assert cluster.ok("qyard", "run", "--", "echo", "fine") == "fine\n"


def test_clients_that_stall_hold_up_nobody_and_are_told_why_they_are_dropped(cluster):
    many = [qyard.make_job(["true"], hold=True, environment={})] * 5000
    cluster.client.submit_many(many)
    with connect(cluster) as silent, connect(cluster) as halfway, connect(cluster) as deaf:
        halfway.sendall(framing.pack(rq.GetStatus())[:-1])
        deaf.sendall(framing.pack(rq.ListTasks(Filter())))

        assert cluster.ok("qyard", "run", "--", "echo", "served") == "served\n"
        for connection in (silent, halfway):
            assert "no whole request arrived within" in reply(connection).message
