"""What two clusters say to each other. Any message may be lost with the link, or come twice."""

from msgspec import Struct

from qyard.model.actions import Action, Result
from qyard.model.filters import Count
from qyard.model.indices import Indices
from qyard.model.site import DeviceStatus, Enforced, Queue
from qyard.model.spec import Payload
from qyard.model.task import Task, Transfer


class Offer(Struct, frozen=True, tag=True):
    """Repeated until there is a verdict."""

    transfer: Transfer
    queue: str
    """Empty for the default one."""
    rows: tuple[Task, ...]
    on_demand: bool = False
    payload: Payload | None = None
    """The server adds it."""


class Verdict(Struct, frozen=True, tag=True):
    """Stored before it is sent, and the same for every repeat of the offer."""

    transfer: Transfer
    job: int = 0
    """Its number with the receiver; none if it was refused."""
    reason: str = ""
    final: bool = False
    """Waiting would not help."""
    full: bool = False
    """It could not start now. `Room` follows when it could."""


class Follow(Struct, frozen=True, tag=True):
    """The sender has stored the acceptance. It carries all that the sender wants of the job."""

    transfer: Transfer
    job: int
    span: Indices
    """Outside it, the sender knows every task to have ended."""
    cancelled: tuple[Indices, ...] = ()
    by: str = ""
    deliver: tuple[Indices, ...] = ()
    """Tasks that had ended, and whose kept files are wanted after all."""


class News(Struct, frozen=True, tag=True):
    """Rows as they now are: all of them after `Follow`, and then those that change."""

    transfer: Transfer
    rows: tuple[Task, ...]


class Unknown(Struct, frozen=True, tag=True):
    """The answer to `Follow` from a receiver that has lost its store."""

    transfer: Transfer


class Unwanted(Struct, frozen=True, tag=True):
    """The answer to an acceptance from a sender that no longer has the job."""

    transfer: Transfer


class Room(Struct, frozen=True, tag=True):
    queue: str


class Pull(Struct, frozen=True, tag=True):
    """For peer scheduling: by each queue of the addressee, the queues that would run its jobs."""

    queues: dict[str, tuple[str, ...]]


class Command(Struct, frozen=True, tag=True):
    """An action on a job that was sent. Somebody waits for the answer, so it is never repeated."""

    number: int
    transfer: Transfer
    indices: tuple[Indices, ...]
    action: Action
    by_operator: bool = False


class Answer(Struct, frozen=True, tag=True):
    number: int
    result: Result


class Survey(Struct, frozen=True, tag=True):
    """A user wants to see the addressee's queues and devices, and waits for `Surveyed`."""

    number: int


class Prospectus(Struct, frozen=True):
    queues: list[Queue]
    default_queue: str
    counts: list[Count]
    """Of the live tasks, wherever they came from."""
    devices: list[DeviceStatus]


class Surveyed(Struct, frozen=True, tag=True):
    number: int
    prospectus: Prospectus | None
    """None for a peer that may not submit."""


class Enforcement(Struct, frozen=True, tag=True):
    """For the addressee's users, who choose limits for jobs that are to run here."""

    groups: list[Enforced]


class Addresses(Struct, frozen=True, tag=True):
    """Of the sender's heads, for the peer that dials."""

    heads: tuple[tuple[str, int], ...]


class Ping(Struct, frozen=True, tag=True):
    """Tells a quiet link from a dead one."""


PeerMessage = (
    Offer
    | Verdict
    | Follow
    | News
    | Unknown
    | Unwanted
    | Room
    | Pull
    | Command
    | Answer
    | Ping
    | Enforcement
    | Addresses
    | Survey
    | Surveyed
)
