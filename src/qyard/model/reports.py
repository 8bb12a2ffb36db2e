"""What a node says about an attempt, and the orders that it gets."""

from msgspec import Struct

from qyard.model.spec import Attachment, JobSpec, Payload, SignalTarget
from qyard.model.task import AttemptId, Outcome, Step, Task, Usage


class Report(Struct, frozen=True, omit_defaults=True, tag=True):
    """The whole state of an attempt, so that the latest report makes up for any that was lost."""

    attempt: AttemptId
    pid: int = 0
    usage: Usage = Usage()
    steps: tuple[Step, ...] = ()
    """Those that run, and those whose end the server has not acknowledged."""
    ready: bool = False
    """This part of a job on several nodes could begin, or has."""
    tmpdir: bytes = b""
    """Of the first of those parts."""
    outcome: Outcome | None = None
    interrupted: bool = False
    """The machine went down under it."""
    unstarted: bool = False
    """Nothing ran, because the node lacks something that may come back, such as disk space."""
    stuck: bool = False
    """Some of its processes could not be killed."""
    brief: bool = False
    """It took hardly longer than a message to the server and back."""
    handed_back: bool = False
    """It was sent ahead, and never began."""
    detached: bool = False
    fault: str = ""
    """Why the node should start no more jobs, such as a prolog that failed."""


class LaunchStep(Struct, frozen=True, tag=True):
    attempt: AttemptId
    step: Step
    spec: JobSpec
    payload: Payload


class Steer(Struct, frozen=True, tag=True):
    """Bring a running attempt in line with its row: limits, suspension and the wish to stop."""

    attempt: AttemptId
    task: Task


class Signal(Struct, frozen=True, tag=True):
    attempt: AttemptId
    signal: int
    target: SignalTarget
    step: int | None = None


class Message(Struct, frozen=True, tag=True):
    """Append a line to a running attempt's output."""

    attempt: AttemptId
    text: bytes
    to_stdout: bool = False


class Connect(Struct, frozen=True, tag=True):
    attempt: AttemptId
    attachment: Attachment


class Acknowledge(Struct, frozen=True, tag=True):
    """The end of these steps is stored; without steps, the end of the attempt itself."""

    attempt: AttemptId
    steps: tuple[int, ...] = ()


class Disown(Struct, frozen=True, tag=True):
    """End an attempt that the server has given up."""

    attempt: AttemptId


Order = Connect | LaunchStep | Steer | Signal | Message | Acknowledge | Disown
