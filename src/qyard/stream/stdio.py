"""The pipes, or the terminal, of a job whose input and output go over a stream."""

import _socket
import fcntl
import os
import termios
import time
from collections.abc import Iterator
from contextlib import suppress

from qyard.local.polling import READ, WRITE
from qyard.model.spec import Size
from qyard.stream.conduit import CHUNK
from qyard.wire.stream import PMI, STDOUT, Data

_REDRAW_SECONDS = 0.05


class Stdio:
    """Input goes to every rank that has a pipe for it.

    Each method that makes a descriptor returns the job's end.
    """

    def __init__(self) -> None:
        self.outputs: dict[int, tuple[int, int]] = {}
        """The channel and rank of each descriptor."""
        self._inputs: dict[int, bytearray] = {}
        """What each descriptor has yet to take."""
        self._pmi: dict[int, int] = {}
        """The descriptor of each rank."""
        self._held = 0
        self._input_ended = False
        self._mid_line = False
        self.master: int | None = None

    def output_pipe(self, channel: int, rank: int) -> int:
        ours, theirs = _pipe()
        os.set_blocking(ours, False)
        self.outputs[ours] = channel, rank
        return theirs

    def input_pipe(self) -> int:
        theirs, ours = _pipe()
        os.set_blocking(ours, False)
        self._inputs[ours] = bytearray()
        return theirs

    def pmi_socket(self, rank: int) -> int:
        ours, theirs = (end.detach() for end in _socket.socketpair())
        os.set_blocking(ours, False)
        os.set_inheritable(theirs, True)
        self.outputs[ours], self._pmi[rank] = (PMI, rank), ours
        return theirs

    def answer(self, reply: Data) -> None:
        """A rank waits for each reply before it asks again, so there is always room."""
        with suppress(KeyError, OSError):
            os.write(self._pmi[reply.rank], reply.data)

    def terminal(self, size: Size) -> int:
        self.master, slave = os.openpty()
        os.set_blocking(self.master, False)
        self.resize(size, redraw=False)
        self.outputs[os.dup(self.master)] = STDOUT, 0
        self._inputs[os.dup(self.master)] = bytearray()
        return slave

    def resize(self, size: Size, *, redraw: bool) -> None:
        if self.master is None:
            return
        with suppress(OSError, OverflowError):
            if redraw:  # Full-screen programs paint anew only when the size has changed.
                termios.tcsetwinsize(self.master, (size[0], size[1] + 1))
                time.sleep(_REDRAW_SECONDS)
            termios.tcsetwinsize(self.master, size)

    def interests(self, *, reading: bool) -> dict[int, int]:
        waiting = {each: WRITE for each, pending in self._inputs.items() if pending}
        return waiting | dict.fromkeys(self.outputs if reading else (), READ)

    def take(self, data: bytes) -> None:
        """Empty data is the end of input."""
        self._held += len(data)
        if self.master is None:
            self._input_ended = not data
        elif data:
            self._mid_line = not data.endswith((b"\n", b"\r"))
        else:
            data = b"\x04" * (1 + self._mid_line)  # A terminal has no end but Ctrl+D.
        for pending in self._inputs.values():
            pending += data

    def forget_debt(self) -> None:
        """What the job has yet to take came from an earlier command."""
        self._held = 0

    def feed(self, *, discard: bool) -> int:
        """Write what the job has room for, and return how many more bytes it has all taken.

        With `discard`, input that no rank here can take does not hold up those on other nodes.
        """
        for descriptor, pending in list(self._inputs.items()):
            try:
                if pending:
                    del pending[: os.write(descriptor, pending)]
                done = not pending and self._input_ended
            except BlockingIOError:
                done = False
            except OSError:
                done = True
            if done:
                del self._inputs[descriptor]
                os.close(descriptor)
        left = max(map(len, self._inputs.values()), default=0 if discard else self._held)
        taken = max(self._held - left, 0)
        self._held -= taken
        return taken

    def read(self, descriptors: list[int], *, last: bool) -> Iterator[Data]:
        """With `last`, what is not there now is not waited for: no process of the job is left."""
        for descriptor in descriptors:
            try:
                data = os.read(descriptor, CHUNK)
            except BlockingIOError:
                if not last:
                    continue
                data = b""
            except OSError:
                data = b""  # How a terminal ends.
            if data:
                yield Data(*self.outputs[descriptor], data)
            else:
                channel, rank = self.outputs.pop(descriptor)
                os.close(descriptor)
                if channel == PMI:
                    del self._pmi[rank]
                    yield Data(PMI, rank, b"")

    def close(self) -> None:
        for descriptor in (*self.outputs, *self._inputs):
            os.close(descriptor)
        if self.master is not None:
            os.close(self.master)


def _pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    with suppress(OSError):  # A user's pipes may only be so large together.
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, CHUNK)
    return reader, writer
