"""The end of a stream that stays with the job, while commands come and go."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from qyard.local import sockets
from qyard.local.polling import READ, clock, wait_ready
from qyard.model.spec import Attachment, Ticket
from qyard.stream.backlog import Scrollback, Spill
from qyard.stream.conduit import Conduit
from qyard.stream.ledger import Ledger
from qyard.stream.stdio import Stdio
from qyard.wire import stream as wire
from qyard.wire.shepherd import Abandoned, Attached, Pause, Run
from qyard.wire.stream import Data, Exit, Numbered

if TYPE_CHECKING:
    from qyard.stream.x11 import ProxyDisplay

_CONNECT_SECONDS = 10
_LAST_CHANCE_SECONDS = 60
"""How long a job that has ended waits for a command whose connection broke."""
_MOST_WATCHERS = 16
_WATCHER_BACKLOG = 4 << 20


def _connect(ticket: Ticket) -> Conduit:
    if not ticket.port:
        return Conduit(
            sockets.connect(os.fsdecode(ticket.address), _CONNECT_SECONDS), networked=False
        )
    from qyard.stream import network

    return Conduit(network.connect(ticket), networked=True)


def _for_people(message: Numbered) -> bool:
    return not isinstance(message, Data) or message.channel in wire.TEXT


class JobEnd:
    """One command drives the job, and others may watch. Raises `OSError` if the first has gone."""

    def __init__(self, run: Run, tell: Callable[[Abandoned | Attached | Pause], None]) -> None:
        payload, directory = run.payload, run.tmpdir
        assert payload.ticket
        self._task, self._terms, self._tell = run.task, run.terms, tell
        self._place, self._alone = run.place_index, len(run.places) == 1
        self.halt: wire.Halt | None = None
        self._has_terminal = payload.terminal is not None
        self._wants_x11 = payload.x11
        self._directory = directory
        self.stdio = Stdio()
        self.display: ProxyDisplay | None = None
        self._ledger, self._spill, self._scrollback = Ledger(), Spill(directory), Scrollback()
        self._watchers: list[Conduit] = []
        self._driver = payload.ticket.token
        """The token of the first ticket that the driving command showed; empty once it has left."""
        self._asleep = False
        self._broke_at = 0.0
        self._ending: list[Numbered] | None = None
        """What follows the output, once no process is left."""
        self._conduit: Conduit | None = _connect(payload.ticket)
        self._conduit.send(self._opening(payload.ticket))

    def await_answer(self, interruption: int) -> None:
        """The command says nothing until all of a step's nodes have connected."""
        assert self._conduit
        wait_ready({self._conduit.descriptor: READ, interruption: READ})

    def open_display(self) -> dict[bytes, bytes]:
        """The job's variables for X11, if that is forwarded."""
        if self._wants_x11 and not self.display:
            from qyard.stream.x11 import ProxyDisplay

            self.display = ProxyDisplay(self._directory)
        return self.display.variables if self.display else {}

    def _opening(self, ticket: Ticket, refusal: str = "") -> wire.Open:
        received = self._ledger.received
        return wire.Open(
            ticket.token,
            self._task,
            self._terms,
            self._has_terminal,
            self._wants_x11,
            received,
            refusal,
            self._place,
        )

    # Commands that come and go

    def attach(self, request: Attachment) -> None:
        try:
            conduit = _connect(request.ticket)
        except OSError:
            return  # The command finds out by its own timeout.
        if refusal := self._refusal(request):
            conduit.send(self._opening(request.ticket, refusal))
            conduit.close()
        elif request.mode == "watch":
            conduit.send(self._opening(request.ticket), *self._recent())
            self._watchers.append(conduit)
        else:
            self._hand_over(request, conduit)

    def _refusal(self, request: Attachment) -> str:
        if request.mode == "resume" and request.driver != self._driver:
            return "was taken over by another command"
        if request.mode == "attach" and self._conduit:
            return "has a command attached"
        if request.mode == "watch" and len(self._watchers) == _MOST_WATCHERS:
            return f"has {_MOST_WATCHERS} watchers already"
        return ""

    def _recent(self) -> list[Numbered]:
        messages = (*self._scrollback.messages, *self._ledger.unconfirmed)
        return list(filter(_for_people, messages))

    def _hand_over(self, request: Attachment, conduit: Conduit) -> None:
        if self._conduit:
            if request.mode == "force":
                self._conduit.send(wire.Leave())
            self._conduit.close()
        if request.mode == "resume":
            self._scrollback.keep(self._ledger.confirm(request.received))
        else:
            recent = self._recent()
            self._driver, self._ledger, self._scrollback = (
                request.ticket.token,
                Ledger(),
                Scrollback(),
            )
            for message in recent:
                self._ledger.record(message)
            self.stdio.forget_debt()
            if self.display:
                self.display.drop_clients()
        self._conduit, self._asleep = conduit, False
        conduit.send(self._opening(request.ticket), self._ledger.ack(), *self._ledger.unconfirmed)
        self._tell(Attached())

    def _lose(self, *, for_good: bool, end_job: bool = False) -> None:
        assert self._conduit
        if for_good or not self._conduit.networked:
            self._driver = b""
        self._conduit.close()
        self._conduit, self._broke_at = None, clock()
        self._tell(Abandoned(end_job))

    # Carrying

    def say(self, text: bytes) -> None:
        """Write to the command's stderr as nobody's rank."""
        self._emit(self._words(text))

    def _words(self, text: bytes) -> Data:
        return Data(wire.STDERR, -1, text.replace(b"\n", b"\r\n") if self._has_terminal else text)

    @property
    def _takes_output(self) -> bool:
        if self._conduit:
            return self._ledger.has_credit and not self._spill
        return self._spill.has_room

    def interests(self) -> dict[int, int]:
        reading = self._takes_output
        wanted = self.stdio.interests(reading=reading)
        for conduit in filter(None, (self._conduit, *self._watchers)):
            wanted |= conduit.interest
        if self.display:
            wanted |= self.display.interests(reading=reading and self._conduit is not None)
        return wanted

    @property
    def due(self) -> float:
        """When `service` has something to do, even if no descriptor is ready."""
        if self._ending and self._takes_output:
            return 0
        if self._conduit:
            watched = self._conduit.networked and not self._asleep
            return self._conduit.heard_at + self._terms.silence if watched else math.inf
        return math.inf if self._ending is None else self._last_chance

    @property
    def _last_chance(self) -> float:
        return self._broke_at + (
            min(self._terms.grace, _LAST_CHANCE_SECONDS) if self._driver else 0
        )

    def service(self, ready: dict[int, int]) -> None:
        if self._conduit:
            for message in self._conduit.service(ready):
                self._hear(message)
        if (conduit := self._conduit) and (conduit.broken or 0 < self.due <= clock()):
            self._lose(for_good=False)
        self._ledger.consumed += self.stdio.feed(discard=not self._alone)
        if self._conduit and self._ledger.owes_ack:
            self._conduit.send(self._ledger.ack())
        while self._conduit and self._spill and self._ledger.has_credit:
            self._transmit(self._spill.pop())
        self._read_job(ready)
        for watcher in self._watchers.copy():
            if any(isinstance(each, wire.Probe) for each in watcher.service(ready)):
                watcher.send(wire.Ack(0, 0))
            if watcher.broken or watcher.backlog > _WATCHER_BACKLOG:
                watcher.close()
                self._watchers.remove(watcher)

    def _hear(self, message: wire.StreamMessage) -> None:
        if self._conduit is None:
            return
        match message:
            case Data(channel=channel, data=data):
                self._ledger.received += 1
                if channel == wire.STDIN:
                    self.stdio.take(data)
                    return
                self._ledger.consumed += len(data)
                if channel == wire.PMI:
                    self.stdio.answer(message)
                elif self.display:
                    self.display.deliver(message)
            case wire.Halt():
                self.halt = message
            case wire.Ack(received=received, consumed=consumed):
                self._scrollback.keep(self._ledger.confirm(received, consumed))
            case wire.Probe():
                self._conduit.send(self._ledger.ack())
            case wire.Resize(size=size, redraw=redraw):
                self.stdio.resize(size, redraw=redraw)
            case wire.Asleep(freeze_job=freeze):
                self._asleep = True
                if freeze:
                    self._tell(Pause(True))
            case wire.Awake(continue_job=go_on):
                self._asleep = False
                if go_on:
                    self._tell(Pause(False))
            case wire.Leave(end_job=end_job):
                self._lose(for_good=True, end_job=end_job)

    def _read_job(self, ready: dict[int, int]) -> None:
        if self.display:
            for message in self.display.service(ready, attached=self._conduit is not None):
                self._emit(message)
        if not self._takes_output:
            return
        last = self._ending is not None
        readable = [each for each in self.stdio.outputs if last or each in ready]
        for message in self.stdio.read(readable, last=last):
            self._emit(message)
        while self._ending and not self.stdio.outputs:
            self._emit(self._ending.pop(0))

    def _emit(self, message: Numbered) -> None:
        if _for_people(message):
            for watcher in self._watchers:
                watcher.send(message)
        if self._spill or not (self._conduit or self._ledger.has_credit):
            self._spill.push(message)
        else:
            self._transmit(message)

    def _transmit(self, message: Numbered) -> None:
        self._ledger.record(message)
        if self._conduit:
            self._conduit.send(message)

    # The end

    def finish(self, notice: bytes, result: Exit) -> None:
        """No process is left. Go on calling `service` until `done`."""
        self._ending = [self._words(notice), result] if notice else [result]

    @property
    def done(self) -> bool:
        if self._ending == [] and not (self._spill or self._ledger.unconfirmed):
            return True
        drained = not (self._ending and self._takes_output)
        return self._conduit is None and drained and clock() >= self._last_chance

    def close(self, save: Callable[[bytes], None] | None) -> None:
        """`save` is given the output that no command confirmed."""
        while save and (self._ledger.unconfirmed or self._spill):
            pending = self._ledger.unconfirmed
            message = pending.popleft() if pending else self._spill.pop()
            if isinstance(message, Data) and _for_people(message):
                save(message.data)
        for conduit in filter(None, (self._conduit, *self._watchers)):
            with suppress(OSError):
                conduit.close()
        if self.display:
            self.display.close()
        self._spill.close()
        self.stdio.close()
