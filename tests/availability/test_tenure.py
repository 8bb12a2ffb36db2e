"""When a leader renews its lease and when it gives up, on a clock that the test moves."""

import asyncio
import logging
import threading
from types import SimpleNamespace

import pytest

from harness import eventually
from qyard.server import tenure as module
from qyard.server.tenure import HUNG_SECONDS, Tenure


class Term:
    def __init__(self, monkeypatch, lease):
        self.now, self.renewals, self.ended = 0.0, [], threading.Event()
        monkeypatch.setattr(module, "clock", lambda: self.now)
        election = SimpleNamespace(
            lease_seconds=lease,
            epoch=1,
            renew=lambda: self.renewals.append(self.now),
            resign=lambda: None,
        )
        self.tenure = Tenure(election, 0, self._start_afresh)

    def _start_afresh(self, by_choice):
        self.ended.set()

    def pass_time(self, seconds):
        self.now += seconds
        eventually(lambda: self.now in self.renewals or self.ended.is_set())


@pytest.fixture
def term(monkeypatch):
    made = Term(monkeypatch, HUNG_SECONDS)
    yield made
    made.tenure.resign()


def test_a_long_load_keeps_the_lease(term):
    for _ in range(3):
        term.pass_time(HUNG_SECONDS * 0.4)

    assert not term.ended.is_set()


def test_a_loop_that_no_longer_turns_loses_it(term, caplog):
    async def turn_once():
        term.tenure.loaded(lambda: HUNG_SECONDS)

    asyncio.run(turn_once())
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            term.pass_time(HUNG_SECONDS * 0.4)

    eventually(term.ended.is_set)
    assert "its loop hangs" in caplog.text
