"""The end of a stream that a command holds. It outlasts the connections that carry it."""

import os
import signal
from _queue import SimpleQueue
from _thread import start_new_thread
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import FileIO
from typing import TYPE_CHECKING

from qyard.local.polling import READ, clock, wait_ready
from qyard.model.task import Outcome
from qyard.stream.conduit import CHUNK
from qyard.stream.listener import Arrival
from qyard.stream.pmi import Exchange
from qyard.stream.strand import Break, Strand
from qyard.stream.teamwork import Teamwork
from qyard.wire import stream as wire
from qyard.wire.stream import Data, Exit, StreamMessage

if TYPE_CHECKING:
    from socket import socket

    from qyard.stream.x11 import LocalDisplay

Sink = Callable[[int, int, bytes], None]
"""Takes a channel, a rank (-1 for qyard's own words) and output. Called in a thread of its own."""

_FOREGROUND_POLL_SECONDS = 0.5


class _Writer:
    """Writes in a thread, so that a slow reader holds up neither input nor the keepalive."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._work: SimpleQueue[tuple[Callable[[], None], Strand, int] | None] = SimpleQueue()
        self._wake = wake
        self._given = self._done = 0
        self.failure: BaseException | None = None
        start_new_thread(self._run, ())

    @property
    def idle(self) -> bool:
        return self._given == self._done

    def give(self, write: Callable[[], None], strand: Strand, size: int) -> None:
        self._given += 1
        self._work.put((write, strand, size))

    def stop(self) -> None:
        self._work.put(None)

    def _run(self) -> None:
        for write, strand, size in iter(self._work.get, None):
            try:
                if not self.failure:
                    write()
            except BaseException as error:
                self.failure = error
            strand.written += size
            self._done += 1
            self._wake()


class CommandEnd:
    """Joins the strands of all places into one stream, with one `Exit`."""

    def __init__(
        self,
        arrivals: Sequence[Arrival],
        *,
        watching: bool = False,
        teamwork: Teamwork | None = None,
    ) -> None:
        self.strands = list(map(Strand, arrivals))
        """By place."""
        self.holder: Strand | None = None
        """That of an idle allocation, which is let go when the others have ended."""
        self.opening = arrivals[0].opening
        self.display: LocalDisplay | None = None
        self.keys: Callable[[bytes], bytes] | None = None
        """Sees input before it is sent, and returns what to send."""
        self._team = teamwork or Teamwork()
        self._pmi: Exchange | None = None
        self._watching = watching
        self._input_ended = False
        self._last_notice = b""
        self._errands: list[Callable[[], None]] = []
        alarm, bell = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._alarm, self._bell = FileIO(alarm), FileIO(bell, "w")
        self._writer = _Writer(self._wake)

    def enlist(self, arrivals: Sequence[Arrival], teamwork: Teamwork) -> None:
        """What it had is an idle allocation, and these are the places of that job's step."""
        self.holder, self.strands = self.strands[0], list(map(Strand, arrivals))
        self.opening, self._team = arrivals[0].opening, teamwork

    @property
    def _all(self) -> list[Strand]:
        return [*self.strands, self.holder] if self.holder else self.strands

    @property
    def _readers(self) -> list[Strand]:
        first = self._team.nodes[0]
        wanted = self.strands if self._team.input_to_all else [self.strands[first]]
        return [strand for strand in wanted if not isinstance(strand.result, Exit)]

    @property
    def broken(self) -> list[Strand]:
        return [each for each in self._all if each.result in (Break.CLOSED, Break.SILENT)]

    @property
    def networked(self) -> bool:
        return self.strands[0].conduit.networked

    def close(self) -> None:
        for strand in self._all:
            strand.conduit.close()
        self._writer.stop()
        self._bell.close()
        self._alarm.close()

    def soon(self, errand: Callable[[], None]) -> None:
        """Have `relay` call it. This is how a signal handler may touch the stream."""
        self._errands.append(errand)
        self._wake()

    def send(self, message: StreamMessage) -> None:
        if isinstance(message, Data) and message.channel == wire.X11:
            number, place = divmod(message.rank, len(self.strands))
            self.strands[place].send(Data(wire.X11, number, message.data))
            return
        for strand in self._readers if isinstance(message, Data) else self._all:
            strand.send(message)

    def leave(self, *, end_job: bool = False) -> None:
        for strand in self._all:
            strand.conduit.send(strand.ledger.ack(), wire.Leave(end_job))
            strand.result = strand.result or Break.LEFT

    def write_off(self, strand: Strand, outcome: Outcome) -> None:
        """Give up on a broken strand, and end the ranks on the others."""
        strand.result = Exit(outcome, [])
        self.halt(None)

    def awoke(self) -> None:
        for strand in self._all:
            strand.conduit.heard_at = clock()

    def _wake(self) -> None:
        with suppress(ValueError, OSError):
            self._bell.write(b"\0")

    def relay(self, stdin: int | None, sink: Sink) -> Exit | Break:
        """Carry bytes both ways. After an `Exit`, all output has been through `sink`."""
        if stdin is None and not (self._input_ended or self._watching or self.opening.terminal):
            self._end_input()
        with _woken_by_signals(self._bell.fileno()):
            return self._relay(stdin, sink)

    def _relay(self, stdin: int | None, sink: Sink) -> Exit | Break:
        while True:
            for strand in self._all:
                arrivals, strand.arrivals = strand.arrivals, []
                for message in arrivals:
                    self._hear(strand, message, sink)
            while self._errands:
                self._errands.pop(0)()
            for strand in self._all:
                strand.settle()
            result = self._result()
            done = isinstance(result, Break) or (result and self._writer.idle)
            if self._writer.failure:
                raise self._writer.failure
            if result and done:
                return result
            self._wait(None if self._input_ended or result else stdin)

    def _result(self) -> Exit | Break | None:
        for strand in self._all:
            if isinstance(strand.result, Break):
                return strand.result
        exits = [each.result for each in self.strands if isinstance(each.result, Exit)]
        if len(exits) < len(self.strands):
            return None
        joined = self._team.joined(exits)
        if self.holder and self.holder.result is None:
            self.holder.halt(wire.Halt(joined.outcome))
            return None
        return joined

    def halt(self, outcome: Outcome | None) -> None:
        for strand in self.strands:
            strand.halt(wire.Halt(outcome))

    def _hear(self, strand: Strand, message: StreamMessage, sink: Sink) -> None:
        if isinstance(message, Data | Exit):
            strand.ledger.received += 1
        match message:
            case Data(channel=wire.X11, data=data):
                number = message.rank * len(self.strands) + strand.opening.place
                routed = Data(wire.X11, number, data)
                target, passed = self.display.route(routed) if self.display else (None, b"")
                self._writer.give(partial(_write_to_display, target, passed), strand, len(data))
                if target is None and data:
                    self.send(Data(wire.X11, number, b""))
            case Data(channel=wire.PMI, data=data):
                strand.handled += len(data)
                self._exchange(strand, message, sink)
            case Data(rank=-1, data=data) if strand is not self.holder and self._is_echo(data):
                strand.handled += len(data)
            case Data(channel=channel, rank=rank, data=data):
                self._writer.give(partial(sink, channel, rank, data), strand, len(data))
            case Exit():
                strand.conduit.send(strand.ledger.ack())
                strand.result = message
                if strand is not self.holder and self._team.is_fatal(message):
                    self.halt(None)
            case wire.Ack(received=received, consumed=consumed):
                strand.ledger.confirm(received, consumed)
            case wire.Leave():
                strand.result = Break.REPLACED

    def _is_echo(self, notice: bytes) -> bool:
        """Whether another node has said just the same."""
        repeated = notice == self._last_notice and len(self.strands) > 1
        self._last_notice = notice
        return repeated

    def _exchange(self, strand: Strand, request: Data, sink: Sink) -> None:
        if not 0 <= request.rank < len(self._team.nodes):
            return  # This command attached later, and knows nothing of the ranks.
        pmi = self._pmi = self._pmi or Exchange(self._team.nodes)
        had_problem = pmi.problem
        for rank, reply in pmi.hear(request.rank, request.data):
            self.strands[pmi.nodes[rank]].send(Data(wire.PMI, rank, reply))
        if pmi.problem and not had_problem:
            words = f"qyard: {pmi.problem}, so all ranks are stopped\n".encode()
            self._writer.give(partial(sink, wire.STDERR, -1, words), strand, 0)
            self.halt(pmi.verdict)

    def _wait(self, stdin: int | None) -> None:
        timeout = min(strand.keep_alive() for strand in self._all) - clock()
        interests = {self._alarm.fileno(): READ}
        for strand in self._all:
            interests |= strand.conduit.interest
        if stdin is not None and _in_background(stdin):
            timeout = min(timeout, _FOREGROUND_POLL_SECONDS)
        elif stdin is not None and _have_credit(self._readers):
            interests[stdin] = READ
        if self.display and _have_credit([each for each in self.strands if not each.result]):
            interests |= self.display.interests()
        ready = wait_ready(interests, timeout)
        if self._alarm.fileno() in ready:
            self._alarm.read(CHUNK)
        for strand in self._all:
            strand.arrivals = strand.conduit.service(ready)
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


@contextmanager
def _woken_by_signals(bell: int) -> Iterator[None]:
    """Else one that reaches the writer's thread, or comes just before a wait, ends no wait."""
    with ExitStack() as stack:
        with suppress(ValueError):  # Only the main thread runs handlers.
            before = signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
            stack.callback(signal.set_wakeup_fd, before)
        yield


def _have_credit(strands: list[Strand]) -> bool:
    return bool(strands) and all(strand.ledger.has_credit for strand in strands)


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
