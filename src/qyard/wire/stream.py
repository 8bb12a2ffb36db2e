"""Between a job's runner, which connects and sends `Open`, and the command that waits for it."""

from msgspec import Struct

from qyard.model.task import Outcome, Task

STDIN, STDOUT, STDERR = 0, 1, 2

WINDOW = 1 << 20
"""Bytes of `Data` that either end may send before the other has consumed any."""


class Open(Struct, tag=True):
    token: bytes
    task: Task


class Data(Struct, tag=True):
    """Empty data on `STDIN` is the end of input."""

    channel: int
    rank: int
    data: bytes


class Consumed(Struct, tag=True):
    count: int


class Exit(Struct, tag=True):
    """The last message, after all output."""

    outcome: Outcome
    ranks: list[int]
    """Each rank's exit status, or minus the signal that ended it."""


StreamMessage = Open | Data | Consumed | Exit
