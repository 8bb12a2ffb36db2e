"""Between server and agent. The agent opens with `Join`."""

from msgspec import Struct

from qyard.model.heads import Leadership
from qyard.model.reports import Order, Report
from qyard.model.settings import Settings
from qyard.model.site import Gpu, Machine
from qyard.model.spec import Payload
from qyard.model.task import AttemptId, Task


class Join(Struct, tag=True):
    machine: Machine
    reports: list[Report]
    pid: int = 0
    busy_gpus: frozenset[str] = frozenset()


class Launch(Struct, tag=True):
    attempt: AttemptId
    task: Task
    payload: Payload
    settings: Settings
    contact: float | None = None
    """As in `Contact`; filled in by the agent."""
    part: int = 0
    """Which share of the allocation is this node's."""
    gpus: tuple[Gpu, ...] = ()
    """Those that the node offers; likewise."""


class Configure(Struct, tag=True):
    settings: Settings
    heartbeat: float
    """Seconds between `Ping`s; 0 for none."""
    leadership: Leadership = Leadership()
    """This message is the first of each connection, so no launch comes before the epoch."""


class Ping(Struct, tag=True):
    sent: float
    """By the node's clock."""


class Pong(Struct, tag=True):
    sent: float


class Farewell(Struct, tag=True):
    """The server is stopping on purpose, so leases are suspended until the next one is heard."""


class Health(Struct, tag=True):
    problem: str


class Load(Struct, tag=True):
    """Sent only where `max_load` is set, and only when this changes."""

    overloaded: bool


class BusyGpus(Struct, tag=True):
    """The devices that processes outside any job are using, or that have failed."""

    ids: frozenset[str]


class Contact(Struct, tag=True):
    """Agent to shepherd: a lease runs from this time. None suspends it."""

    attempt: AttemptId
    at: float | None


ForShepherd = Launch | Order
ToAgent = ForShepherd | Configure | Pong | Farewell
FromAgent = Report | Ping | Health | BusyGpus | Load
ToShepherd = ForShepherd | Contact
