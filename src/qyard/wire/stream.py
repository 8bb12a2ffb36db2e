"""Between a job's runner, which connects and sends `Open`, and the command that waits for it.

`Data` and `Exit` are numbered by counting, and sent again on a new connection if they did not
arrive. All other messages matter only on the connection that carries them.
"""

from msgspec import Struct

from qyard.model.spec import Size
from qyard.model.task import Outcome, Task

STDIN, STDOUT, STDERR, X11, PMI = 0, 1, 2, 3, 4
TEXT = (STDOUT, STDERR)

WINDOW = 2 << 20
"""Bytes of `Data` that either end may send before the other has consumed any."""


class Terms(Struct, frozen=True):
    """The settings of a session, as they were when its job started."""

    grace: int = 0
    """How long the job waits for a command once it has none."""
    keepalive_interval: int = 0
    keepalive_count: int = 0
    escape: str = ""

    @property
    def silence(self) -> float:
        """After so long without a word, the other end counts as gone."""
        return self.keepalive_interval * (self.keepalive_count + 1) or float("inf")


class Open(Struct, tag=True):
    token: bytes
    task: Task
    terms: Terms = Terms()
    terminal: bool = False
    x11: bool = False
    received: int = 0
    refusal: str = ""
    place: int = 0
    """Which of a step's nodes."""


class Data(Struct, tag=True):
    """Empty data is the end of input. On `X11`, `rank` numbers the connections."""

    channel: int
    rank: int
    data: bytes


class Exit(Struct, tag=True):
    """The last message, after all output."""

    outcome: Outcome
    ranks: list[int]
    """Each rank's exit status, or minus the signal that ended it."""


class Ack(Struct, tag=True):
    """Totals since the command first attached: messages received, and bytes consumed."""

    received: int
    consumed: int


class Probe(Struct, tag=True):
    """Answered by an `Ack`."""


class Resize(Struct, tag=True):
    size: Size
    redraw: bool = False


class Asleep(Struct, tag=True):
    """The command is about to be stopped, so its silence means nothing."""

    freeze_job: bool = False


class Awake(Struct, tag=True):
    continue_job: bool = False


class Leave(Struct, tag=True):
    """This command will not come back. Sent to a command: another has taken over."""

    end_job: bool = False


class Halt(Struct, tag=True):
    """End the ranks, or let go of an idle allocation. Repeated on each new connection."""

    outcome: Outcome | None = None
    """To be recorded in place of that of the ranks."""


Numbered = Data | Exit
StreamMessage = Open | Numbered | Ack | Probe | Resize | Asleep | Awake | Leave | Halt
