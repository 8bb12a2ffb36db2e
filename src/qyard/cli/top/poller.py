"""Asking the cluster again and again, off the thread that draws."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from threading import Event, Thread

from textual.message import Message
from textual.message_pump import MessagePump

from qyard.client.api import Client
from qyard.local.home import Home
from qyard.model.errors import QyardError

_REST_FACTOR = 4
"""A slow answer earns the server a longer rest."""


class Answer(Message, bubble=False):
    def __init__(self, value: object, problem: str = "") -> None:
        super().__init__()
        self.value, self.problem = value, problem


class Poller:
    """Posts an `Answer` for each result of `ask` that is not None.

    Its thread is a daemon, so that a server that hangs cannot keep the user from leaving.
    """

    def __init__(
        self,
        home: Home,
        interval: float,
        ask: Callable[[Client], object],
        receiver: MessagePump,
        holding: AbstractContextManager[object] | None = None,
    ) -> None:
        self._home, self._interval, self._ask, self._receiver = home, interval, ask, receiver
        self._holding = holding or nullcontext()
        self._woken, self._stopped = Event(), False

    def start(self) -> None:
        Thread(target=self._run, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def _run(self) -> None:
        with Client(self._home) as client, self._holding:
            while not self._stopped:
                began = time.monotonic()
                try:
                    answer = Answer(self._ask(client))
                except (QyardError, OSError) as error:
                    answer = Answer(None, str(error))
                if (answer.value is not None or answer.problem) and not self._stopped:
                    self._receiver.post_message(answer)
                self._woken.wait(max(self._interval, _REST_FACTOR * (time.monotonic() - began)))
                self._woken.clear()
