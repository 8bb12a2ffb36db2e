"""Joining a session to the command's own input, output and signals."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qyard.client.api import Client
from qyard.client.session import Session
from qyard.command.context import Context
from qyard.local.polling import WRITE, wait_ready
from qyard.model.errors import QyardError
from qyard.model.task import State, Task
from qyard.stream.command_end import Sink
from qyard.wire.stream import STDOUT

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def plain_sink(context: Context) -> Sink:
    """Passes the bytes on as they are, as if the job had run right here."""
    stdout, stderr = context.stdout.fileno(), context.stderr.fileno()
    context.stdout.flush()

    def write(channel: int, _rank: int, data: bytes) -> None:
        descriptor = stdout if channel == STDOUT else stderr
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                wait_ready({descriptor: WRITE})

    return write


@contextmanager
def cancelling(session: Session) -> Iterator[list[int]]:
    """Ctrl+C, TERM, a hang-up or any failure cancels the job; a second signal leaves at once.

    Yields the list of the signals that came.
    """
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if session.parted:
            return  # A terminal that closes ends the input, and sends its hang-ups after that.
        received.append(number)
        if len(received) > 1 or session.ref is None:
            raise KeyboardInterrupt
        session.cancel()

    before = {
        number: signal.signal(number, on_signal)
        for number in _ENDING
        if signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        yield received
    except BaseException:
        with suppress(QyardError):
            if not session.parted:
                session.cancel()
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def follow_step_signals(session: Session, task: Task, context: Context) -> None:
    """Within `cancelling`: pass on USR1 and USR2, and outlast the TERM that stops the job."""

    def forward(number: int, _: object) -> None:
        with suppress(QyardError):
            session.signal(number)

    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, forward)
    cancel = signal.getsignal(signal.SIGTERM)

    def on_term(number: int, _: object) -> None:
        """A job that is being stopped sends TERM here too, and the ranks have time to finish."""
        with suppress(QyardError), Client(context.client.home) as client:
            (now,) = client.job(task.ref)
            out_of_time = 0 < now.spec.time_limit < now.elapsed(time.time()) + 1
            ending = now.stop or now.state is State.FINISHING or out_of_time
            if not ending and callable(cancel):
                cancel(number, None)

    if session.step:
        signal.signal(signal.SIGTERM, on_term)
