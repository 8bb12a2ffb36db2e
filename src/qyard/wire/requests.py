"""What clients ask of the server, and its replies.

A client sends one request at a time. The reply is a `Refusal` or the type named with the request;
a reply with `more` set is followed by another. No request says who is asking.
"""

from typing import Any, Literal

from msgspec import Struct

from qyard.model.actions import Action, Result
from qyard.model.errors import Cause
from qyard.model.events import Event
from qyard.model.filters import Count, Filter
from qyard.model.heads import HeadStatus
from qyard.model.indices import Ref
from qyard.model.plan import Prospect
from qyard.model.settings import Assignment, Settings, nodes_of
from qyard.model.site import DeviceStatus, Gpu, Queue, Reservation, Slurm
from qyard.model.spec import Attachment, JobSpec, Payload, Submission
from qyard.model.task import ON_NODE, Step, Task, Waiting


class _Message(Struct, tag=True):
    pass


class Refusal(_Message):
    cause: Cause
    message: str


class Done(_Message):
    pass


class Hello(_Message):
    """Opens each connection on a site. Answered by `Done`, or first by `Prove`."""

    for_token: bool = False
    """The connection is nobody's until it signs in, whoever has opened it."""


class Prove(_Message):
    nonce: bytes


class Credential(_Message):
    credential: bytes


class Submit(_Message):
    """All are accepted or none is. Sent again with the same key, it queues nothing new."""

    retry_key: bytes
    submissions: list[Submission]
    texts: list[bytes] = []
    uses: list[tuple[int, int]] = []
    """See `wire.sharing`."""


class Accepted(_Message):
    jobs: list[int]
    all_nodes_down: bool


class Examine(_Message):
    submission: Submission


class Examined(_Message):
    spec: JobSpec


class Control(_Message):
    action: Action
    refs: list[Ref]


class Results(_Message):
    results: list[Result]


class StartStep(_Message):
    ref: Ref
    spec: JobSpec
    payload: Payload
    shares_cpus: bool


class StepStarted(_Message):
    task: Task
    step: Step


class Attach(_Message):
    ref: Ref
    attachment: Attachment


class Wait(_Message):
    """Answered when none of the tasks is live, or when the time is up."""

    refs: list[Ref]
    timeout: float | None = None


class Waited(_Message):
    ended: bool


class ListTasks(_Message):
    filter: Filter


class TaskPage(_Message):
    tasks: list[Task]
    waiting: list[Waiting | None]
    nodes_down: frozenset[str]
    more: bool

    def annotated(self) -> list[Task]:
        """The rows, with the fields that only listings have."""
        for task, waiting in zip(self.tasks, self.waiting, strict=True):
            task.waiting = waiting
            if self.nodes_down and task.state in ON_NODE:
                task.unknown = any(share.node in self.nodes_down for share in task.held)
                task.unknown |= bool(task.away and f"@{task.away.peer}" in self.nodes_down)
        return self.tasks


class ListSteps(_Message):
    filter: Filter


class StepPage(_Message):
    steps: list[Step]
    more: bool


class ListEvents(_Message):
    ref: Ref


class EventPage(_Message):
    events: list[Event]
    more: bool


class CountTasks(_Message):
    filter: Filter


class Counts(_Message):
    counts: list[Count]


class ListProspects(_Message):
    jobs: frozenset[int]
    if_quick: bool = False
    """Rather none than have the server rank a very long line."""


class ProspectPage(_Message):
    prospects: list[Prospect]
    more: bool


class GetPayload(_Message):
    ref: Ref


class PayloadReply(_Message):
    payload: Payload


class GetStatus(_Message):
    pass


class GpuHolder(Struct):
    job: str
    user: str
    part: int
    """Of `WHOLE_GPU`."""


class GpuStatus(Struct):
    device: Gpu
    holders: list[GpuHolder]
    foreign: bool = False
    """In use outside any job, or failed."""


class NodeStatus(Struct):
    name: str
    agent_pid: int | None
    """None while the node is down."""
    drained: bool
    note: str
    cpus: int
    used_cpus: int
    memory: int
    used_memory: int
    tasks: int
    containment: str
    settings: Settings
    gpus: list[GpuStatus] = []
    denies_gpus: bool = False
    """A job cannot open those that it was not given."""
    reserved: Literal["", "users", "maintenance"] = ""
    """What a reservation keeps it for just now."""
    overloaded: bool = False
    """Its load is above `max_load`."""
    limits_memory: bool = False
    """By a cgroup, and not by sampling."""
    pins: bool = False

    @property
    def state(self) -> str:
        return "down" if self.agent_pid is None else "drained" if self.drained else "up"


class Status(_Message):
    pid: int
    version: str
    host: str
    started: float
    next_job: int
    problem: str
    """Why it takes no jobs, if it does not."""
    settings: Settings
    assignments: list[Assignment]
    queues: list[Queue]
    nodes: list[NodeStatus]
    free_resources: dict[str, int]
    members: dict[str, int]
    """The number of each host that has joined over the network."""
    reservations: list[Reservation] = []
    """By their start."""
    warnings: list[str] = []
    """Of policy files with faults, and of resource commands that fail."""
    devices: list[DeviceStatus] = []
    slurms: list[Slurm] = []
    heads: list[HeadStatus] = []
    """Empty unless servers hold an election."""
    epoch: int = 0

    def nodes_of(self, queue: Queue) -> list[NodeStatus]:
        if queue.kind != "batch":
            return []
        names = nodes_of(queue, self.settings, (node.name for node in self.nodes))
        return [node for node in self.nodes if node.name in names]

    @property
    def job_queues(self) -> list[Queue]:
        """For the dialects that know no network queues."""
        return [queue for queue in self.queues if queue.kind != "network"]


class CreateQueue(_Message):
    name: str
    changes: dict[str, Any]


class EditQueue(_Message):
    name: str
    changes: dict[str, Any]


class RemoveQueue(_Message):
    name: str


class CreateDevice(_Message):
    name: str
    changes: dict[str, Any]


class EditDevice(_Message):
    name: str
    changes: dict[str, Any]


class RemoveDevice(_Message):
    name: str


class PutPiece(_Message):
    """Of the data of a device job that is yet to be submitted. An empty one gives it all up."""

    upload: bytes
    offset: int
    data: bytes


class GetPiece(_Message):
    ref: Ref
    offset: int


class Piece(_Message):
    data: bytes


class CreateReservation(_Message):
    reservation: Reservation
    node_count: int = 0


class EditReservation(_Message):
    name: str
    changes: dict[str, Any]
    node_count: int = 0


class Reserved(_Message):
    reservation: Reservation
    jobs_in_the_way: list[int]


class RemoveReservation(_Message):
    name: str
    cancel: bool = False


class EditNode(_Message):
    name: str
    drained: bool | None = None
    note: str | None = None


class RemoveNode(_Message):
    name: str


class Assign(_Message):
    key: str
    value: str | None
    host: str = ""


class ReadPolicy(_Message):
    dry_run: bool = False


class PolicyRead(_Message):
    files: list[str]
    changes: list[str]
    remarks: list[str]


class GiveUpJobs(_Message):
    node: str


class HandOver(_Message):
    """Answered by that head, once it leads."""

    head: str


class IssueToken(_Message):
    seconds: int
    head: bool = False


class Token(_Message):
    token: str
    expires: int


class ListUsers(_Message):
    pass


class Users(_Message):
    uids: dict[str, int]


class ForgetUser(_Message):
    name: str


class Revoke(_Message):
    host: str
