"""What hangs holds up nobody else."""

import asyncio
import os
import signal
import threading

import pytest

from harness import eventually, is_alive, kill
from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.model.task import Owner
from qyard.node.program import LaunchError
from qyard.node.runner import _act_as
from qyard.server import directory
from sites import ALICE


def test_a_lookup_that_hangs_fails_alone(scratch, monkeypatch):
    released, look_up = threading.Event(), directory.look_up
    monkeypatch.setattr(directory, "_LOOKUP_SECONDS", 2)
    monkeypatch.setattr(
        directory, "look_up", lambda user: look_up(user) if user == 0 else released.wait()
    )

    async def both():
        names = directory.Directory(Home(str(scratch)))
        stalled = asyncio.create_task(names.account(4242))
        await asyncio.sleep(0)
        assert (await names.account(0)).name == "root" and not stalled.done()
        with pytest.raises(QyardError, match="user 4242 gave no answer"):
            await stalled

    try:
        asyncio.run(both())
    finally:
        released.set()


def test_a_user_whose_uid_differs_on_the_node_runs_nothing():
    for name, reason in ((ALICE, "on this host and 4242"), ("no-such-user", "no account")):
        with pytest.raises(LaunchError, match=reason):
            _act_as(Owner("site", name, 4242, 4242))


def test_a_restarted_agent_adopts_its_running_jobs(site):
    head, worker = site.create().head, site.join("worker")
    alice = head.user(ALICE)
    job = alice.submit("--", "sh", "-c", "echo $$; exec sleep 600")
    pid = int(eventually(lambda: alice.read(f"qyard-{job}.out")))

    kill(worker.pid_of("agent"))
    worker.ok("qyard", "up")
    assert is_alive(pid)
    os.kill(pid, signal.SIGUSR1)

    assert (head.ended(job).outcome.signal, head.task(job).attempt) == (signal.SIGUSR1, 1)
