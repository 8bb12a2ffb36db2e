"""What the engine and its errands tell each other about jobs in a real Slurm."""

from typing import Literal

from msgspec import Struct

from qyard.model.indices import Indices
from qyard.model.site import Slurm
from qyard.model.task import State, Task, Transfer

SUBMIT, WATCH = "slurm_submit", "slurm_watch"
"""Each is the purpose of an errand and the name of its program."""

WATCH_SECONDS = 6 * 3600
"""After so long without news, a watch gives way to the next."""
UNKNOWN = "outcome unknown"
"""In `Away.seen`: a submission was cut short, and Slurm shows no trace of it."""


class Handover(Struct, frozen=True):
    slurm: Slurm
    partition: str
    transfer: Transfer
    tag: str
    """The job's name in Slurm, which no other submission has."""
    task: Task
    array: tuple[Indices, ...]


class Receipt(Struct, frozen=True, omit_defaults=True):
    """An errand that cannot be sure gives none."""

    kind: Literal["accepted", "refused", "later", "unreachable"]
    reason: str = ""
    job: int = 0


class Run(Struct, frozen=True, array_like=True):
    """Live tasks of which the same is known."""

    indices: Indices
    seen: str
    cancel: bool


class Watched(Struct, frozen=True, array_like=True):
    transfer: Transfer
    tag: str
    job: int
    """Slurm's id, if it is known."""
    runs: tuple[Run, ...]
    outputs: tuple[bytes, ...]
    """Templates of the paths here, if they may have to be fetched."""
    appends: bool


class Watch(Struct, frozen=True):
    """All of one user's jobs in one Slurm. Its errand ends when it has news of any."""

    slurm: Slurm
    jobs: list[Watched]
    pause: float


class Sighting(Struct, frozen=True, omit_defaults=True):
    transfer: Transfer
    indices: Indices
    seen: str
    job: int = 0
    state: State = State.PENDING
    detail: str = ""
    """Slurm's reason, or how it ended."""
    partition: str = ""
    nodes: tuple[str, ...] = ()
    cpus: int = 0
    started: float | None = None
    ended: float | None = None
    exit_code: int | None = None
    signal: int = 0
    remark: str = ""
    """About its output."""


class News(Struct, frozen=True, omit_defaults=True):
    sightings: list[Sighting] = []
    problem: str = ""
