"""What one end of a stream has sent and received, which outlasts any connection. No I/O."""

from collections import deque

from qyard.wire.stream import WINDOW, Ack, Data, Numbered

_ACK_BYTES = WINDOW // 8
_ACK_MESSAGES = 32


class Ledger:
    """A sender reads its source only while it has credit, so a slow reader fills no buffer."""

    def __init__(self) -> None:
        self.unconfirmed: deque[Numbered] = deque()
        self._confirmed = 0
        self._sent_bytes = 0
        self._consumed_there = 0
        self.received = 0
        self.consumed = 0
        self._told = Ack(0, 0)

    @property
    def has_credit(self) -> bool:
        return self._sent_bytes - self._consumed_there < WINDOW

    def record(self, message: Numbered) -> None:
        self.unconfirmed.append(message)
        if isinstance(message, Data):
            self._sent_bytes += len(message.data)

    def confirm(self, received: int, consumed: int = 0) -> list[Numbered]:
        """Forget, and return, what the other end has. The rest is what to send again."""
        count = min(max(received - self._confirmed, 0), len(self.unconfirmed))
        self._confirmed += count
        self._consumed_there = max(self._consumed_there, consumed)
        return [self.unconfirmed.popleft() for _ in range(count)]

    def ack(self) -> Ack:
        self._told = Ack(self.received, self.consumed)
        return self._told

    @property
    def owes_ack(self) -> bool:
        """Not after every keystroke, and long before the other end runs out of credit."""
        return (
            self.received - self._told.received >= _ACK_MESSAGES
            or self.consumed - self._told.consumed >= _ACK_BYTES
        )
