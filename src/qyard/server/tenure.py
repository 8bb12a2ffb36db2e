"""A server's time in office: renewing the lease, and leaving the moment it is in doubt.

To leave, the process replaces itself with a fresh image, which stands by. That closes every
connection and forgets every row at once, and works from any thread, whatever the loop is doing.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from qyard.local.polling import clock
from qyard.store.election import Election
from qyard.store.errors import Deposed, StoreError

HUNG_SECONDS = 20
"""A loop that has not turned for so long is taken to hang."""
_RENEWALS_PER_LEASE = 5
_TRUSTED_SHARE = 0.95
"""Of a lease, in case this host's clock is slower than the database's."""
_LOOK_SECONDS = 0.25


class Tenure:
    def __init__(
        self, election: Election, asked_at: float, start_afresh: Callable[[bool], NoReturn]
    ) -> None:
        """`asked_at` is from before the lease was won. `start_afresh` is told `by_choice`."""
        self._election, self._start_afresh = election, start_afresh
        self.seconds = election.lease_seconds
        """Of the next renewals."""
        self.epoch = election.epoch
        self.is_stopping = False
        self.last_words: list[Callable[[], None]] = []
        self._until = asked_at + self.seconds * _TRUSTED_SHARE
        self._loop_clock = time.pthread_getcpuclockid(threading.get_ident())
        self._alive_at = clock()
        self._load_cpu: float | None = 0.0
        """While it loads: how much CPU time the loop's thread had used when last seen."""
        self._calling, self._leaving = threading.Lock(), threading.Lock()
        self._over = threading.Event()
        for work in (self._renew, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def loaded(self, lease_seconds: Callable[[], int]) -> None:
        """From now on only a loop that turns counts as alive."""
        self._load_cpu, self._alive_at, self.seconds = None, clock(), lease_seconds()
        asyncio.get_running_loop().call_later(_LOOK_SECONDS, self.loaded, lease_seconds)

    def check(self) -> None:
        """Returns only if no other server can be in office. Call it before anything is said."""
        if clock() >= self._until and not self._over.is_set():
            self.step_down("its lease has run out")

    def step_down(self, why: str, *, by_choice: bool = False) -> NoReturn:
        with self._leaving:
            logging.warning("this server leads no more: %s", why)
            for word in self.last_words:
                with suppress(Exception):
                    word()
            if self.is_stopping:
                os._exit(0)
            self._start_afresh(by_choice)

    def hand_over(self, successor: str) -> NoReturn:
        """On the loop, which thus says nothing between the resignation and the end."""
        with self._calling, suppress(StoreError):
            self._election.resign(successor)
        self.step_down(f"it has handed over to {successor}", by_choice=True)

    def resign(self) -> None:
        """At a planned stop, once every connection is closed."""
        if self._over.is_set():
            return
        self._over.set()
        with self._calling, suppress(StoreError):
            self._election.resign()

    def _is_alive(self) -> bool:
        used = time.clock_gettime(self._loop_clock)
        if self._load_cpu is not None and used > self._load_cpu:
            self._load_cpu, self._alive_at = used, clock()
        return clock() - self._alive_at < max(HUNG_SECONDS, self.seconds)

    def _renew(self) -> None:
        pause, failing = _LOOK_SECONDS, False
        while not self._over.wait(pause):
            if not self._is_alive():
                self.step_down("its loop hangs")
            with self._calling:
                if self._over.is_set():
                    return
                asked_at = clock()
                seconds = self._election.lease_seconds = self.seconds
                # A shorter lease may take effect without this end hearing of it.
                self._until = min(self._until, asked_at + seconds * _TRUSTED_SHARE)
                try:
                    self._election.renew()
                except Deposed as error:
                    self.step_down(str(error))
                except StoreError as error:
                    if not failing:
                        logging.error("cannot renew the lease: %s", error)
                    pause, failing = _LOOK_SECONDS, True
                else:
                    self._until = asked_at + seconds * _TRUSTED_SHARE
                    pause, failing = min(seconds / _RENEWALS_PER_LEASE, 1), False

    def _watch(self) -> None:
        """The loop and the renewal may both be stuck in the database."""
        while not self._over.wait(_LOOK_SECONDS):
            self.check()
