"""The shepherd's hold on one of its runners."""

import _socket
import gc
import logging
import math
import os
import signal
from contextlib import suppress

from qyard.local import sockets
from qyard.local.polling import clock
from qyard.model.errors import QyardError
from qyard.model.task import Owner
from qyard.node.containment import Containment
from qyard.node.runner import Runner
from qyard.wire.link import Link
from qyard.wire.shepherd import FromRunner, ToRunner

SEND_SECONDS = 10
"""A shepherd gives up on a peer that takes nothing for this long, as if it had died."""
_GROUPS_SECONDS = 10
"""How long the groups that a runner looked up are taken to be still its user's."""


class RunnerHandle:
    def __init__(self, containment: Containment) -> None:
        ours, theirs = _socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            _become_runner(theirs)
        theirs.close()
        sockets.limit_sends(ours, SEND_SECONDS)
        self._link: Link[FromRunner] = Link(ours, FromRunner)
        self._containment = containment
        self.descriptor = ours.fileno()
        self.alive = True
        self._identity: Owner | None = None
        self._fresh_until = math.inf
        containment.runners.add(self.pid)

    def can_act_as(self, owner: Owner) -> bool:
        """A runner becomes the owner of the first job that it is given, and stays that."""
        return self._identity in (None, owner) and clock() < self._fresh_until

    def assign(self, owner: Owner) -> None:
        if self._identity is None and owner.uid != os.getuid():
            self._fresh_until = clock() + _GROUPS_SECONDS
        self._identity = owner

    def send(self, order: ToRunner) -> None:
        """A failure shows up in `arrivals`."""
        try:
            self._link.send(order)
        except OSError:
            self.kill()

    def arrivals(self) -> list[FromRunner] | None:
        """None once it has died."""
        try:
            return self._link.arrivals()
        except (OSError, QyardError):
            self.dismiss()
            return None

    def kill(self) -> None:
        if self.alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            with suppress(OSError):
                self._link.socket.shutdown(_socket.SHUT_RD)  # It may be too stuck to die.

    def dismiss(self) -> None:
        self.kill()
        self.alive = False
        self._link.close()
        self._containment.forget(self.pid)


def _become_runner(socket: _socket.socket) -> None:
    try:
        gc.freeze()  # No inherited object may close a descriptor whose number is in use again.
        signal.set_wakeup_fd(-1)
        os.closerange(3, socket.fileno())
        os.closerange(socket.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        Runner(Link(socket, ToRunner)).serve()
    except BaseException:
        logging.exception("a runner failed")
    finally:
        os._exit(0)
