"""A command's stream to one runner. A step has one for each of its nodes."""

import math
from enum import Enum

from qyard.local.polling import clock
from qyard.stream.ledger import Ledger
from qyard.stream.listener import Arrival
from qyard.wire import stream as wire
from qyard.wire.stream import Data, Exit, Halt, StreamMessage

_PARTING_SECONDS = 2


class Break(Enum):
    """Why a stream stopped before its job ended."""

    CLOSED = "the connection was closed"
    SILENT = "no keepalive response from remote host"
    LEFT = "this command left"
    REPLACED = "another command took over"


class Strand:
    def __init__(self, arrival: Arrival) -> None:
        self.opening = arrival.opening
        self.ledger = Ledger()
        self.written = 0
        """Bytes of its output that the writing thread has passed on."""
        self.handled = 0
        """Bytes that were for the command itself."""
        self._halt: Halt | None = None
        self.use(arrival)

    def use(self, arrival: Arrival) -> None:
        """Go on over a new connection."""
        self.conduit, self.arrivals = arrival.conduit, arrival.early
        self.result: Exit | Break | None = None
        self.ledger.confirm(arrival.opening.received)
        self.conduit.send(self.ledger.ack(), *self.ledger.unconfirmed, *filter(None, [self._halt]))

    def send(self, message: StreamMessage) -> None:
        if isinstance(self.result, Exit):
            return
        if isinstance(message, Data):
            self.ledger.record(message)
        self.conduit.send(message)

    def halt(self, halt: Halt) -> None:
        if self._halt is None:
            self._halt = halt
            self.send(halt)

    def settle(self) -> None:
        """Confirm what has been passed on, and find out whether the connection is over."""
        conduit = self.conduit
        self.ledger.consumed = self.written + self.handled
        if self.ledger.owes_ack:
            conduit.send(self.ledger.ack())
        if self.result is None and conduit.broken:
            self.result = Break.CLOSED
        silent = conduit.networked and clock() >= conduit.heard_at + self.opening.terms.silence
        if self.result is None and silent:
            self.result = Break.SILENT
        has_input_under_way = conduit.backlog or (conduit.networked and self.ledger.unconfirmed)
        if has_input_under_way and isinstance(self.result, Exit):
            # The last confirmation is behind that input. Without it the runner saves the output.
            conduit.await_close(_PARTING_SECONDS)
        if self.result:
            conduit.close()

    def keep_alive(self) -> float:
        """Probe if it is time, and return when to look again."""
        conduit, terms = self.conduit, self.opening.terms
        if conduit.broken or not (conduit.networked and terms.keepalive_interval):
            return math.inf
        # Either end must hear from the other, so data in one direction is no reason not to.
        if clock() >= conduit.probed_at + terms.keepalive_interval:
            conduit.probed_at = clock()
            conduit.send(wire.Probe())
        return min(conduit.probed_at + terms.keepalive_interval, conduit.heard_at + terms.silence)
