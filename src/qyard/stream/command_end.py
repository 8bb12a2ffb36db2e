"""The end of a stream that a command holds. It outlasts the connections that carry it."""

import math
import os
from _queue import SimpleQueue
from _thread import start_new_thread
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING

from qyard.local.polling import READ, clock, wait_ready
from qyard.stream.conduit import CHUNK, Conduit
from qyard.stream.ledger import Ledger
from qyard.stream.listener import Arrival
from qyard.wire import stream as wire
from qyard.wire.stream import Data, Exit, StreamMessage

if TYPE_CHECKING:
    from socket import socket

    from qyard.stream.x11 import LocalDisplay

Sink = Callable[[int, int, bytes], None]
"""Takes a channel, a rank (-1 for qyard's own words) and output. Called in a thread of its own."""

_FOREGROUND_POLL_SECONDS = 0.5


class Break(Enum):
    """Why a stream stopped before its job ended."""

    CLOSED = "the connection was closed"
    SILENT = "no keepalive response from remote host"
    LEFT = "this command left"
    REPLACED = "another command took over"


class _Writer:
    """Writes in a thread, so that a slow reader holds up neither input nor the keepalive."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._work: SimpleQueue[tuple[Callable[[], None], int] | None] = SimpleQueue()
        self._wake = wake
        self._given = self._done = 0
        self.bytes_done = 0
        self.failure: BaseException | None = None
        start_new_thread(self._run, ())

    @property
    def idle(self) -> bool:
        return self._given == self._done

    def give(self, write: Callable[[], None], size: int) -> None:
        self._given += 1
        self._work.put((write, size))

    def stop(self) -> None:
        self._work.put(None)

    def _run(self) -> None:
        for write, size in iter(self._work.get, None):
            try:
                if not self.failure:
                    write()
            except BaseException as error:
                self.failure = error
            self.bytes_done += size
            self._done += 1
            self._wake()


class CommandEnd:
    def __init__(self, arrival: Arrival, *, watching: bool = False) -> None:
        self.opening = arrival.opening
        self.ledger = Ledger()
        self.display: LocalDisplay | None = None
        self.keys: Callable[[bytes], bytes] | None = None
        """Sees input before it is sent, and returns what to send."""
        self._watching = watching
        self._input_ended = False
        self._errands: list[Callable[[], None]] = []
        self._alarm = open(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK), "r+b", 0)  # noqa: SIM115
        self._writer = _Writer(self._wake)
        self._result: Exit | Break | None = None
        self.use(arrival)

    def use(self, arrival: Arrival) -> None:
        """Go on over a new connection."""
        self._conduit: Conduit = arrival.conduit
        self._arrivals, self._result = arrival.early, None
        self.ledger.confirm(arrival.opening.received)
        self._conduit.send(self.ledger.ack(), *self.ledger.unconfirmed)

    @property
    def networked(self) -> bool:
        return self._conduit.networked

    def close(self) -> None:
        self._conduit.close()
        self._writer.stop()
        self._alarm.close()

    def soon(self, errand: Callable[[], None]) -> None:
        """Have `relay` call it. This is how a signal handler may touch the stream."""
        self._errands.append(errand)
        self._wake()

    def send(self, message: StreamMessage) -> None:
        if isinstance(message, Data):
            self.ledger.record(message)
        self._conduit.send(message)

    def leave(self, *, end_job: bool = False) -> None:
        self._conduit.send(self.ledger.ack(), wire.Leave(end_job))
        self._result = self._result or Break.LEFT

    def awoke(self) -> None:
        self._conduit.heard_at = clock()

    def _wake(self) -> None:
        with suppress(ValueError, OSError):
            os.eventfd_write(self._alarm.fileno(), 1)

    def relay(self, stdin: int | None, sink: Sink) -> Exit | Break:
        """Carry bytes both ways. After an `Exit`, all output has been through `sink`."""
        if stdin is None and not (self._input_ended or self._watching or self.opening.terminal):
            self._end_input()
        while True:
            arrivals, self._arrivals = self._arrivals, []
            for message in arrivals:
                self._hear(message, sink)
            while self._errands:
                self._errands.pop(0)()
            if self._writer.failure:
                raise self._writer.failure
            self.ledger.consumed = self._writer.bytes_done
            if self.ledger.owes_ack:
                self._conduit.send(self.ledger.ack())
            self._result = self._result or self._lost()
            if self._result:
                self._conduit.close()
                if self._writer.idle or not isinstance(self._result, Exit):
                    if self._writer.failure:
                        raise self._writer.failure
                    return self._result
            self._wait(None if self._input_ended or self._result else stdin)

    def _hear(self, message: StreamMessage, sink: Sink) -> None:
        match message:
            case Data(channel=wire.X11):
                self.ledger.received += 1
                target, data = self.display.route(message) if self.display else (None, b"")
                self._writer.give(partial(_write_to_display, target, data), len(message.data))
                if target is None and message.data:
                    self.send(Data(wire.X11, message.rank, b""))
            case Data(channel=channel, rank=rank, data=data):
                self.ledger.received += 1
                self._writer.give(partial(sink, channel, rank, data), len(data))
            case Exit():
                self.ledger.received += 1
                self._conduit.send(self.ledger.ack())
                self._result = message
            case wire.Ack(received=received, consumed=consumed):
                self.ledger.confirm(received, consumed)
            case wire.Leave():
                self._result = Break.REPLACED

    def _lost(self) -> Break | None:
        if self._conduit.broken:
            return Break.CLOSED
        silent = clock() >= self._conduit.heard_at + self.opening.terms.silence
        return Break.SILENT if silent and self.networked else None

    def _keep_alive(self) -> float:
        """Probe if it is time, and return when to look again."""
        conduit, terms = self._conduit, self.opening.terms
        if conduit.broken or not (conduit.networked and terms.keepalive_interval):
            return math.inf
        # Either end must hear from the other, so data in one direction is no reason not to.
        if clock() >= conduit.probed_at + terms.keepalive_interval:
            conduit.probed_at = clock()
            conduit.send(wire.Probe())
        return min(conduit.probed_at + terms.keepalive_interval, conduit.heard_at + terms.silence)

    def _wait(self, stdin: int | None) -> None:
        timeout = self._keep_alive() - clock()
        interests = self._conduit.interest | {self._alarm.fileno(): READ}
        if stdin is not None and _in_background(stdin):
            timeout = min(timeout, _FOREGROUND_POLL_SECONDS)
        elif stdin is not None and self.ledger.has_credit:
            interests[stdin] = READ
        if self.display and self.ledger.has_credit and not self._result:
            interests |= self.display.interests()
        ready = wait_ready(interests, timeout)
        if self._alarm.fileno() in ready:
            os.eventfd_read(self._alarm.fileno())
        self._arrivals = self._conduit.service(ready)
        if stdin in ready and not _in_background(stdin):
            self._read_input(stdin)
        for message in self.display.service(ready) if self.display else ():
            self.send(message)

    def _read_input(self, stdin: int) -> None:
        try:
            data = os.read(stdin, CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""  # Such as the write-only stdin that nohup leaves.
        if not data and self.keys:
            self.leave()  # A terminal in raw mode ends only when it is hung up.
        elif not data:
            self._end_input()
        elif (data := self.keys(data) if self.keys else data) and not self._watching:
            self.send(Data(wire.STDIN, 0, data))

    def _end_input(self) -> None:
        self._input_ended = True
        if not self._watching:
            self.send(Data(wire.STDIN, 0, b""))


def _write_to_display(target: "socket | None", data: bytes) -> None:
    with suppress(OSError):
        if target and data:
            target.sendall(data)
        elif target:
            target.shutdown(2)


def _in_background(descriptor: int) -> bool:
    """Reading the terminal from the background would stop this process."""
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:
        return False
