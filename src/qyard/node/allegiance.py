"""Which server a host obeys: never one from before the latest that it has heard."""

import logging
from collections.abc import Callable

from qyard.local import heads
from qyard.local.home import Home
from qyard.local.polling import clock
from qyard.model.heads import Leadership, Term

_OUTAGE_SECONDS = 25
"""Beyond the takeover's own timeout: for the successor to load, or the database to come back."""
_LONGEST_WAIT_SECONDS = 50
"""Less than a command waits for an answer."""
_FIRST_WAIT_SECONDS = 8


class Allegiance:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.known = self._saved = heads.load(home)
        self.on_new_term: Callable[[Term], None] = lambda _: None
        self._expected_until: float | None = (
            clock() + self.known.takeover_timeout + _FIRST_WAIT_SECONDS
        )

    def accepts(self, told: Leadership) -> bool:
        known = self.known
        if told.term.is_before(known.term):
            logging.error(
                "refused a server of epoch %d, since this host has obeyed epoch %d",
                told.term.epoch,
                known.term.epoch,
            )
            return False
        self.known, self._expected_until = told, None
        if told != self._saved:
            try:
                heads.save(self._home, told)
                self._saved = told
            except OSError as error:  # Nor could a shepherd record a launch on that disk.
                logging.error("cannot write %s: %s", self._home.heads, error.strerror)
        if told.term != known.term:
            self.on_new_term(told.term)
        return True

    def lose_leader(self) -> None:
        if self._expected_until is None:
            seconds = min(self.known.takeover_timeout + _OUTAGE_SECONDS, _LONGEST_WAIT_SECONDS)
            self._expected_until = clock() + seconds

    def expects_leader(self, since: float) -> bool:
        """Whether a command that has waited since then should go on waiting for one."""
        until = min(self._expected_until or float("inf"), since + _LONGEST_WAIT_SECONDS)
        return clock() < until
