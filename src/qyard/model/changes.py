"""What passes between the engine and the store."""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct, field

from qyard.model.account_edits import Amendment
from qyard.model.accounts import Accounts, Consumption
from qyard.model.declared import Declared
from qyard.model.events import Event
from qyard.model.heads import Head
from qyard.model.indices import Indices
from qyard.model.peering import Verdict
from qyard.model.settings import Assignment
from qyard.model.site import Device, Member, Node, Peer, Queue, Reservation, Slurm
from qyard.model.task import Step, Task


class Site(Struct):
    """The small part of the state, which is stored whole whenever any of it changes."""

    queues: dict[str, Queue] = {}
    nodes: dict[str, Node] = {}
    assignments: list[Assignment] = []
    members: dict[str, Member] = {}
    users: dict[str, int] = {}
    """Under clientIds, the uid with which each name was first seen."""
    groups: dict[str, tuple[str, ...]] = {}
    """Those of each user at their last submission, where rules may ask."""
    reservations: dict[str, Reservation] = {}
    peers: dict[str, Peer] = {}
    slurms: dict[str, Slurm] = {}
    devices: dict[str, Device] = {}
    failed_devices: dict[str, str] = {}
    """Why each has taken itself out."""
    declared: Declared = field(default_factory=Declared)
    """What the policy files said when they were last read."""
    secret: bytes = b""
    """From which each job's key derives. It never leaves the server."""
    token_salt: bytes = b""
    """With that, it gives the key of users' tokens. A new one revokes them all."""
    heads: dict[str, Head] = {}
    """Empty unless servers hold an election. Each is a member too."""
    leader: str = ""
    former_heads: set[str] = set()
    """Their servers may still reach the store, and must not lead."""


class Snapshot(Struct):
    """All that a server needs to carry on."""

    site: Site
    next_job: int
    tasks: list[Task]
    """The live ones, by key."""
    accounts: Accounts = field(default_factory=Accounts.initial)
    consumption: dict[str, Consumption] = {}
    """By the key of each user's association, and for a QOS by its name after a colon."""


class Changes(Struct):
    """Rows to write in one transaction."""

    tasks: dict[int, dict[int, Task]] = {}
    """By job and key."""
    steps: list[Step] = []
    events: list[tuple[Event, Task]] = []
    site: Site | None = None
    next_job: int | None = None
    accounts: Accounts | None = None
    amendments: list[Amendment] = []
    earlier_runs: list[Task] = []
    """Rows as they were when an attempt ended and was not the last, for reports of usage."""
    consumption: dict[str, Consumption] = {}
    verdicts: dict[str, Verdict] = {}
    """On the latest offer of each job that a peer has offered."""
    guests: dict[tuple[str, int], int] = {}
    """By origin and number there, the number here."""

    @property
    def any(self) -> bool:
        small = self.site or self.next_job or self.accounts or self.consumption or self.verdicts
        return bool(self.tasks or small)


class Archive(Protocol):
    """The committed rows, for the few questions about tasks that have left memory."""

    def row_with_key(self, key: int) -> Task | None:
        """The row that covers a key."""

    def ended_rows(self, job: int, span: Indices | None, unsuccessful: bool) -> Iterable[Task]:
        """A job's ended rows: at least those that overlap `span`."""

    def verdict(self, name: str) -> "Verdict | None":
        """See `Changes.verdicts`."""

    def guest(self, origin: str, job: int) -> int | None:
        """See `Changes.guests`."""
