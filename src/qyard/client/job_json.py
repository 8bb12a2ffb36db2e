"""The JSON of jobs. Times are in Unix seconds, and sizes in bytes."""

from typing import TypedDict

from qyard.model.events import Happening


class ShareView(TypedDict):
    """The part of a job's allocation that lies on one node."""

    node: str
    cpus: int
    memory: int
    slots: int
    cores: tuple[int, ...]
    gpus: tuple[int, ...]
    gpu_part: float | None


class FileView(TypedDict):
    """A file that travels between a job's node and another host."""

    kind: str
    event: int | None
    state: str
    problem: str | None
    node: str
    path_on_node: str | None
    host: str | None
    path: str


class JobView(TypedDict):
    """A job, a whole array or some of its tasks. `tasks` counts them by state."""

    id: str
    job: int
    index: int | None
    name: str
    state: str
    reason: str
    detail: str
    exit_code: int | None
    signal: int | None
    array_size: int | None
    tasks: dict[str, int]
    user: str
    queue: str
    origin: str | None
    sent_to: str | None
    account: str | None
    qos: str | None
    reservation: str | None
    priority: int
    cpus: int
    gpus: float
    gpu_type: str | None
    memory: int | None
    time_limit: int | None
    resources: dict[str, int]
    node: str | None
    node_names: list[str]
    allocation: list[ShareView]
    pid: int | None
    submitted: float
    started: float | None
    ended: float | None
    elapsed: float | None
    restarts: int
    cpu_seconds: float | None
    peak_memory: int | None
    directory: str
    command: str
    stdout: str | None
    stderr: str | None
    files: list[FileView]


class EventView(TypedDict):
    """A line of a job's history."""

    id: str
    time: float
    event: Happening
    detail: str


class StepView(TypedDict):
    """A program that was started inside a job."""

    number: int
    name: str
    state: str
    exit_code: int | None
    ranks: dict[str, tuple[int, ...]]
    cpus: int
    started: float
    ended: float | None
    cpu_seconds: float
    peak_memory: int
