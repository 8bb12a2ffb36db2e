"""Servers and databases that take a connection and then say nothing of use."""

import asyncio
import socket
import threading
from contextlib import closing, suppress
from types import SimpleNamespace

from harness import PATIENCE
from qyard.auth import dial
from qyard.local.home import Home
from qyard.local.polling import clock
from qyard.local.site import SiteConfig
from qyard.model.settings import Settings
from qyard.node.agent import Agent
from qyard.server.standby import _Candidate
from qyard.store.election import Election
from qyard.store.postgres import Postgres
from qyard.wire.agent import Configure
from qyard.wire.framing import pack


def test_an_agent_dials_again_when_its_join_gets_no_answer(scratch, monkeypatch):
    async def story():
        answered = asyncio.Queue()

        async def connect(*_):
            ours, theirs = socket.socketpair()
            writer = (await asyncio.open_unix_connection(sock=ours))[1]
            answered.put_nowait(theirs)
            return SimpleNamespace(writer=writer)

        monkeypatch.setattr(dial, "dial", connect)
        agent = Agent(Home(str(scratch)), SiteConfig(host_name="n", compute=False, server="h"), "")
        trying = asyncio.create_task(agent._stay_connected())
        with await answered.get() as first:
            first.sendall(pack(Configure(Settings(node_timeout=0), 0.01)))
            with await answered.get(), await answered.get():
                trying.cancel()

    asyncio.run(asyncio.wait_for(story(), PATIENCE / 2))


def test_a_dead_host_of_the_database_is_tried_once_and_takes_nothing_from_the_lease(
    scratch, postgres_url
):
    knocks = []

    def hang_up():
        with suppress(OSError):
            while True:
                with dead.accept()[0]:
                    knocks.append(clock())

    url = postgres_url.replace("host=", f"host={scratch},")
    with (
        socket.create_server(f"{scratch}/.s.PGSQL.5432", family=socket.AF_UNIX) as dead,
        closing(Postgres(url)) as database,
        closing(Election(database, "a", "a:7817", 600)) as election,
    ):
        (thread := threading.Thread(target=hang_up)).start()
        try:
            candidate = _Candidate(election, has_yielded=False)
            asked_at = asyncio.run(candidate.win(None, None, lambda: None))
        finally:
            dead.shutdown(socket.SHUT_RDWR)
            thread.join()

    assert len(knocks) == 1 and knocks[0] < asked_at
