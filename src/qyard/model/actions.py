"""What can be done to a job after its submission."""

from typing import Any, Literal

from msgspec import Struct

from qyard.model.errors import Cause
from qyard.model.indices import Ref
from qyard.model.spec import Hold, SignalTarget
from qyard.model.task import State


class _Action(Struct, frozen=True, tag=True):
    pass


class Cancel(_Action, frozen=True):
    pass


class PutOnHold(_Action, frozen=True):
    kind: Hold = "user"


class Release(_Action, frozen=True):
    kinds: tuple[Hold, ...] = ("user", "operator", "system", "error")


class Suspend(_Action, frozen=True):
    pass


class Resume(_Action, frozen=True):
    pass


class SendSignal(_Action, frozen=True):
    signal: int
    target: SignalTarget = "all"
    step: int | None = None


class SendMessage(_Action, frozen=True):
    text: bytes
    to_stdout: bool = False


class Requeue(_Action, frozen=True):
    """Stop what runs and queue it again, with what has ended."""

    states: frozenset[State] = frozenset(State) - {State.PENDING}
    """Only tasks in these states."""
    hold: bool = False


class Alter(_Action, frozen=True):
    changes: dict[str, Any]
    """New values for fields of `JobSpec`. Its dictionaries are merged; None removes an entry."""


class StartNow(_Action, frozen=True):
    """Start ahead of all others, past limits and stopped queues, if a node has room."""


class SwapOrder(_Action, frozen=True):
    other: int


class Deliver(_Action, frozen=True):
    """Try again at once to deliver its files, also those that were kept."""


class Peek(_Action, frozen=True):
    """Have its node wait for a command that is to read its output."""

    label: str
    stream: Literal["stdout", "stderr"] = "stdout"


Action = (
    Cancel
    | Deliver
    | Peek
    | PutOnHold
    | Release
    | Suspend
    | Resume
    | SendSignal
    | SendMessage
    | Requeue
    | Alter
    | StartNow
    | SwapOrder
)


class Result(Struct, frozen=True, array_like=True, gc=False):
    """What an action did to one reference: it reached some tasks, or there is a cause."""

    ref: Ref
    tasks: int = 0
    on_node: int = 0
    """How many of them were running or suspended."""
    cause: Cause | None = None
    message: str = ""
