"""What has become of a job: its tasks, their attempts and their steps."""

from collections.abc import Callable
from enum import StrEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from qyard.model.delivery import Delivery
from qyard.model.errand import Errand
from qyard.model.indices import Indices, Ref, format_task_id
from qyard.model.spec import Hold, JobSpec
from qyard.model.users import Entry

WHOLE_GPU = 1000

AttemptId = tuple[int, int]
"""`Task.key` and `Task.attempt`."""


class State(StrEnum):
    PENDING = "pending"
    STARTING = "starting"
    """Of a job on several nodes, until all of them are ready."""
    RUNNING = "running"
    SUSPENDED = "suspended"
    FINISHING = "finishing"
    """Of a job on several nodes, from the end of one part to the end of the last."""
    EXITING = "exiting"
    """It has left its nodes, and its files are being delivered."""
    COMPLETED = "completed"
    FAILED = "failed"
    SIGNALLED = "signalled"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    LAUNCH_FAILED = "launch_failed"
    LOST = "lost"


ON_NODE = frozenset({State.STARTING, State.RUNNING, State.SUSPENDED, State.FINISHING})
LIVE = ON_NODE | {State.PENDING, State.EXITING}
UNSUCCESSFUL = frozenset(State) - LIVE - {State.COMPLETED}
BY_ITSELF = frozenset({State.COMPLETED, State.FAILED, State.SIGNALLED})
"""The ends that a program comes to without qyard's doing."""


class Owner(Struct, frozen=True, array_like=True, gc=False):
    cluster: str
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    entry: Entry | None = None
    """Only on a node, which gets it with the launch. Rows leave it to `Payload.entry`."""


class ArrayShape(Struct, frozen=True, array_like=True, gc=False):
    """The whole array that a task belongs to. `step` is 1 unless it is a single range."""

    first: int
    last: int
    step: int
    size: int


class Share(Struct, frozen=True, array_like=True, gc=False):
    """The part of an allocation that lies on one node."""

    node: str
    cpus: int
    memory: int
    slots: int = 1
    cores: tuple[int, ...] = ()
    """The kernel's numbers of the CPUs that it is pinned to; empty if it is not."""
    gpus: tuple[int, ...] = ()
    """Positions among the node's devices."""
    gpu_part: int = WHOLE_GPU
    """How much it has of each."""


class Usage(Struct, frozen=True, array_like=True, gc=False):
    user_seconds: float = 0
    system_seconds: float = 0
    peak_memory: int = 0

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds

    def __add__(self, other: "Usage") -> "Usage":
        """Of two nodes."""
        return Usage(
            self.user_seconds + other.user_seconds,
            self.system_seconds + other.system_seconds,
            self.peak_memory + other.peak_memory,
        )


class Outcome(Struct, frozen=True, omit_defaults=True, gc=False):
    """How an attempt or a step ended."""

    state: State
    at: float
    exit_code: int | None = None
    """As a shell gives it: 128 + n after signal n. None if no process ended."""
    signal: int = 0
    detail: str = ""
    """Continues the words "job 12 ..."; empty after a plain success."""
    answer: bytes = b""
    """What an errand wrote to stdout."""


def severity(outcome: Outcome) -> tuple[int, int]:
    """Of the outcomes of a step's places, the greatest is the step's."""
    imposed = 1 if outcome.state is State.CANCELLED else 2
    return 0 if outcome.state in BY_ITSELF else imposed, outcome.exit_code or 0


class Stop(Struct, frozen=True, array_like=True, gc=False):
    """Someone's wish that a task end, kept until its node has done it."""

    by: Owner
    requeue: bool = False
    why: str = ""
    """If it is the scheduler's wish; continues the words "job 12 ..."."""
    state: State = State.CANCELLED

    @property
    def cancels(self) -> bool:
        return self.state is State.CANCELLED and not self.requeue

    @property
    def detail(self) -> str:
        return self.why or f"was {'requeued' if self.requeue else 'cancelled'} by {self.by.name}"

    def applied_to(self, outcome: Outcome) -> Outcome:
        """If it ended by itself before the node heard of the wish, that is what happened."""
        if outcome.state in (State.CANCELLED, State.LOST, State.LAUNCH_FAILED, self.state):
            return replace(outcome, state=self.state, detail=self.detail)
        return outcome


SCHEDULER = Owner("", "the scheduler", -1, -1)


class Part(Struct, frozen=True, array_like=True, gc=False):
    """How far a job on several nodes has come on one of them."""

    ready: bool = False
    ended: bool = False
    usage: Usage = Usage()
    tmpdir: bytes = b""


class Ending(Struct, frozen=True, array_like=True, gc=False):
    """What becomes of a job once the last of its parts has ended, and its files are delivered."""

    outcome: Outcome
    fate: Literal["conclude", "take_back", "give_up", "abandon", "restore"] = "conclude"
    """See the functions of these names in `engine.attempts`."""


class Place(Struct, frozen=True, array_like=True, gc=False):
    """The part of a step that lies on one node."""

    node: str
    ranks: tuple[int, ...]
    cpus: int
    cores: tuple[int, ...] = ()
    """Those of the job's that are set aside for it."""
    gpus: tuple[int, ...] = ()
    """Likewise; without any it sees all of the job's."""
    pinned: bool = False
    outcome: Outcome | None = None

    def cores_of(self, local_rank: int) -> tuple[int, ...]:
        """Empty if the rank may use all of the job's."""
        each = len(self.cores) // len(self.ranks) if self.pinned else 0
        return self.cores[local_rank * each : (local_rank + 1) * each]


class Step(Struct, frozen=True, omit_defaults=True, gc=False):
    """A program started inside a running task's allocation."""

    task: int
    """`Task.key`."""
    attempt: int
    number: int
    name: bytes
    ranks: int
    cpus: int
    shares_cpus: bool
    started: float
    outcome: Outcome | None = None
    usage: Usage = Usage()
    places: tuple[Place, ...] = ()
    """In the order of the allocation. Left out of a node's reports."""


class Obstacle(StrEnum):
    HELD = "held"
    START_TIME = "start_time"
    DEPENDENCY = "dependency"
    QUEUE_STOPPED = "queue_stopped"
    RUN_LIMIT = "run_limit"
    USER_RUN_LIMIT = "user_run_limit"
    THROTTLE = "throttle"
    COUNTED_RESOURCE = "counted_resource"
    GPU_LIMIT = "gpu_limit"
    NODE_HOURS = "node_hours"
    ACCOUNT_LIMIT = "account_limit"
    QOS_LIMIT = "qos_limit"
    QUOTA = "quota"
    SLOTS = "slots"
    """Those of its queue on a node."""
    NODE_RESOURCE = "node_resource"
    CALENDAR = "calendar"
    RESERVATION = "reservation"
    NO_NODE = "no_node"
    RESOURCES = "resources"
    PRIORITY = "priority"
    DESTINATION = "destination"
    """In a pipe queue, and none of its destinations takes it now."""
    ROUTING = "routing"
    """Offered to another cluster, whose answer is outstanding."""
    ARRIVING = "arriving"
    """Accepted from another cluster, which has yet to confirm that."""


class Waiting(Struct, frozen=True, array_like=True, gc=False):
    """The one thing that a pending task waits for."""

    obstacle: Obstacle
    detail: str
    """Continues the words "job 12 ..."."""
    limit: str = ""
    """For a limit of an account or a QOS, its name in `model.limits`."""


class Transfer(Struct, frozen=True, array_like=True, gc=False):
    """One offer of a job to another cluster."""

    key: int
    """Of the last row offered, with the sender."""
    submitted: float
    """Tells jobs apart whose number came round again, after a store was restored."""
    serial: int


class Away(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a row's tasks were sent. The row stays, and mirrors what becomes of them."""

    peer: str
    queue: str
    transfer: Transfer
    on_demand: bool = False
    job: int = 0
    """Its number there. Without one the peer may or may not have it."""
    place: str = ""
    """The `queue@cluster` that it was last heard to be in, perhaps several hops on."""
    waiting: Waiting | None = None
    seen: str = ""
    """In a real Slurm: a summary of what was last heard, by which news is told apart."""


class Guest(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a job came from. It has a number here too, but goes by the id of its origin."""

    origin: str
    job: int
    user: str
    """These three are as on the cluster to which it was submitted, as is `Task.submit_host`."""
    peer: str
    """The one that handed it over."""
    transfer: Transfer
    arriving: bool = False


class Task(Struct, omit_defaults=True, kw_only=True, gc=False):
    """A job, one task of an array, or a run of an array's tasks that nothing has told apart yet.

    This is the row of the store and of every listing. An array starts as one row for each of
    its ranges; a row is split when some of its tasks start or are controlled. Rows never merge.
    """

    job: int
    owner: Owner
    spec: JobSpec
    payload: bytes
    """The digest under which the store keeps it."""
    submitted: float
    submit_host: str = ""
    eligible: float = 0
    """When a hold or a dependency last let it go, if one did. Its age counts from then."""
    array: ArrayShape | None = None
    indices: Indices = Indices(0, 0)
    position: int = 0
    """How many of the array's tasks come before this row."""
    order: int
    """Breaks ties of priority; the job's id unless two jobs were swapped."""

    hops: tuple[str, ...] = ()
    """The queues from which it was passed on, each as `queue@cluster`."""
    guest: Guest | None = None
    away: Away | None = None
    """With one, the row takes nothing here: its state and allocation are another cluster's."""
    transfers: int = 0
    """The serial of its latest."""

    state: State = State.PENDING
    holds: tuple[Hold, ...] = ()
    restored: bool = False
    """It is as a backup had it, so more may have become of it than the row says."""
    awaits_dependencies: bool = False
    stop: Stop | None = None

    attempt: int = 0
    """Counts launches, so that reports of an earlier one can be told apart."""
    restarts: int = 0
    retries_used: int = 0
    allocation: tuple[Share, ...] = ()
    parts: tuple[Part, ...] = ()
    """One for each share, while it is on several nodes."""
    ending: Ending | None = None
    """While it is `FINISHING` or `EXITING`."""
    delivery: Delivery | None = None
    """From its start on, if any of its files may have to travel."""
    errand: Errand | None = None
    device: str = ""
    """Of a device job: the one that it was last given."""
    lane: int = 0
    """If it was sent ahead, the key of the first task of its lane (see `engine.lanes`)."""
    behind: bool = False
    """Its allocation is still that of an earlier task of its lane, and is not counted twice."""
    lease: int = 0
    """Its queue's, as it was when the attempt began."""
    lenient: bool = False
    """The server, and not the node, decides when it has run too long."""
    lent: bool = False
    """The scheduler suspended it, and other jobs may have its CPUs meanwhile."""
    started: float | None = None
    suspended_at: float | None = None
    suspended_seconds: float = 0
    pid: int = 0
    detached: bool = False
    """Its stream has no command at the moment."""
    usage: Usage = Usage()
    steps: tuple[Step, ...] = ()
    """Those still running."""
    steps_started: int = 0
    outcome: Outcome | None = None
    waiting: Waiting | None = None
    """Only in listings, and there only for pending tasks."""
    unknown: bool = False
    """Only in listings: its node is down, so the state is the last that was heard."""

    @property
    def key(self) -> int:
        """Unique and ascending. Splitting tasks off the front of a row leaves it as it is."""
        indices = self.indices
        if not (indices.last or self.position):
            return self.job
        return self.job + self.position + (indices.last - indices.first) // indices.step

    @property
    def count(self) -> int:
        return self.indices.count

    @property
    def is_internal(self) -> bool:
        """It is an errand that the engine made, and no user's job."""
        return self.errand is not None and self.errand.parent != 0

    @property
    def index(self) -> int | None:
        return self.indices.first if self.array else None

    @property
    def number(self) -> int:
        """An id for the row's first task alone. The last task of an array has the job's id."""
        return self.job + (self.position + 1) % self.array.size if self.array else self.job

    @property
    def ref(self) -> Ref:
        return Ref(self.job, (self.indices,) if self.array else ())

    @property
    def id(self) -> str:
        return self.job_id((self.indices,) if self.array else ())

    def job_id(self, indices: tuple[Indices, ...] = ()) -> str:
        """As people know it: a job from another cluster keeps its number, with that one's name."""
        job, origin = (self.guest.job, f".{self.guest.origin}") if self.guest else (self.job, "")
        return (format_task_id(job, indices) if indices else str(job)) + origin

    @property
    def attempt_id(self) -> AttemptId:
        return self.key, self.attempt

    @property
    def node(self) -> str:
        """Where its main program runs or ran; empty before the start."""
        return self.allocation[0].node if self.allocation else ""

    @property
    def cpus(self) -> int:
        """Those it was given, or before the start those it asks for."""
        return sum(share.cpus for share in self.allocation) or self.spec.cpus

    @property
    def memory(self) -> int:
        """Likewise, over all its nodes."""
        if self.allocation:
            return sum(share.memory for share in self.allocation)
        return self.spec.total_memory

    @property
    def gpus(self) -> float:
        if self.allocation:
            return sum(len(share.gpus) * share.gpu_part for share in self.allocation) / WHOLE_GPU
        return self.spec.total_gpus

    @property
    def node_count(self) -> int:
        return len(self.allocation) or self.spec.least_nodes

    @property
    def held(self) -> tuple[Share, ...]:
        """The shares that it has not given back."""
        if not self.parts:
            return () if self.away or self.state is State.EXITING else self.allocation
        pairs = zip(self.allocation, self.parts, strict=True)
        return tuple(share for share, part in pairs if not part.ended)

    @property
    def result(self) -> Outcome | None:
        """Its outcome, which is known while it is still `EXITING`."""
        exiting = self.ending if self.state is State.EXITING else None
        return self.outcome or (exiting.outcome if exiting else None)

    def elapsed(self, now: float) -> float:
        """Seconds of the latest attempt, without the time that it was suspended."""
        if self.started is None:
            return 0
        until = result.at if (result := self.result) else self.suspended_at or now
        return max(until - self.started - self.suspended_seconds, 0)


def resolve_ref(ref: Ref, row_with_key: Callable[[int], Task | None]) -> Ref | None:
    """The same tasks named by the id of their job, if `ref` uses a `Task.number`."""
    row = row_with_key(ref.job)
    if row and row.job == ref.job:
        return ref
    if row and not ref.indices and (row := row_with_key(ref.job - 1)):
        index = row.indices.first + (ref.job - 1 - row.job - row.position) * row.indices.step
        return Ref(row.job, (Indices(index, index),))
    return None
