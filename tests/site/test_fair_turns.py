"""One user who floods the server does not starve another."""

import os
import pwd
import signal
import socket
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import qyard
from harness import eventually
from qyard.model import bounds
from qyard.model.filters import Filter
from qyard.server.turns import STEPS_PER_ROUND
from qyard.wire import requests as rq
from qyard.wire.link import Link
from sites import ALICE, BOB

REPLIES = rq.Done | rq.Accepted | rq.TaskPage | rq.Refusal


@pytest.fixture
def connect(shared):
    def connect_as(user):
        connection = stack.enter_context(closing(socket.socket(socket.AF_UNIX)))
        os.seteuid(pwd.getpwnam(user).pw_uid)
        try:
            connection.connect(str(shared.home / "server.sock"))
        finally:
            os.seteuid(0)
        link = Link(connection, REPLIES)
        link.send(rq.Hello())
        assert link.receive() == rq.Done()
        return link

    with ExitStack() as stack:
        yield connect_as


def submission(jobs=1, **fields):
    job = qyard.make_job(["true"], hold=True, directory="/", environment={}, **fields)
    return rq.Submit(os.urandom(16), [job] * jobs)


def test_a_request_that_comes_behind_a_flood_is_served_in_its_first_round(shared, connect):
    server = shared.client.status().pid
    alice, flood = connect(ALICE), [connect(BOB) for _ in range(4 * STEPS_PER_ROUND)]
    os.kill(server, signal.SIGSTOP)
    try:
        status = Path(f"/proc/{server}/status")
        eventually(lambda: "T (stopped)" in status.read_text(), "the server to stand still")
        for link in (*flood, alice):
            link.send(submission())
    finally:
        os.kill(server, signal.SIGCONT)

    (hers,), his = alice.receive().jobs, [link.receive().jobs[0] for link in flood]

    assert hers <= STEPS_PER_ROUND + 1
    assert sorted([hers, *his]) == list(range(1, len(flood) + 2))


@pytest.mark.both_stores
def test_long_listings_that_nobody_reads_are_limited_and_hold_up_no_other(connect, store_kind):
    most = {
        "sqlite": bounds.LONG_LISTINGS_PER_USER,
        "postgres": bounds.LONG_LISTINGS_PER_USER_ON_POSTGRES,
    }[store_kind]
    bob = connect(BOB)
    bob.send(submission(300, comment="x" * 10_000))
    assert len(bob.receive().jobs) == 300
    for _ in range(most):
        (unread := connect(BOB)).send(rq.ListTasks(Filter()))
        assert unread.socket.recv(1)

    bob.send(rq.ListTasks(Filter()))
    assert f"at most {most} long listings" in bob.receive().message
    bob.send(rq.ListTasks(Filter(names=(b"other",))))
    assert bob.receive().tasks == []
    (alice := connect(ALICE)).send(rq.ListTasks(Filter()))
    pages = [alice.receive()]
    while pages[-1].more:
        pages.append(alice.receive())
    assert sum(len(page.tasks) for page in pages) == 300
