"""Within a node. The agent passes the server's messages on to a shepherd as they are."""

from msgspec import Struct

from qyard.model.reports import Connect, Message, Report
from qyard.model.site import Gpu
from qyard.model.spec import JobSpec, Payload
from qyard.model.task import Outcome, Owner, Place, Share, Task, Usage
from qyard.wire.stream import Terms


class CgroupLayout(Struct, frozen=True):
    """The directories in which the agent may make groups; empty where it may not."""

    unified: str = ""
    unified_home: str = ""
    """The group that the daemons themselves are in."""
    unified_has_memory: bool = False
    memory_v1: str = ""
    devices_v1: str = ""
    filters_devices: bool = False
    """Its v2 groups can be given a BPF program that denies devices."""


class Hatch(Struct):
    """Agent to zygote, with the listening socket: start a shepherd for this directory."""

    directory: bytes
    layout: CgroupLayout
    after_restart: bool
    """The last shepherd there was found dead, not seen to die: likely all died together."""


class Greeting(Struct, tag=True):
    """A shepherd's first message to each agent that connects. Later ones are `Report`s."""

    report: Report | None
    earlier: list[Report] = []


class Run(Struct, tag=True):
    """Shepherd to runner: start a task's main program, or a step."""

    task: Task
    spec: JobSpec
    payload: Payload
    step: int | None
    script_path: bytes
    tmpdir: bytes
    home: bytes
    data_limit: int
    terms: Terms
    gpus: tuple[Gpu, ...] = ()
    """Those that the node offers."""
    part: int = 0
    """Which share of the allocation is this node's."""
    places: tuple[Place, ...] = ()
    """The main program has one."""
    place_index: int = 0
    groups: dict[str, bytes] = {}
    """The job's directory in each file system group."""

    @property
    def share(self) -> Share:
        return self.task.allocation[self.part]

    @property
    def place(self) -> Place:
        return self.places[self.place_index]


class Finish(Struct, tag=True):
    """Write the notice, close the stream and remove the directories. Any runner can do it."""

    owner: Owner
    outcome: Outcome
    notice: bytes
    stderr_path: bytes | None
    directories: tuple[bytes, ...]


class Warm(Struct, tag=True):
    """Import what a step will need."""

    home: bytes


class Begin(Struct, tag=True):
    """All parts of the job are `Ready`."""

    task: Task


class Release(Struct, tag=True):
    """End a `Run` that has no process to be signalled. It means nothing to any other."""


ToRunner = Run | Warm | Begin | Release | Finish | Message | Connect


class Ready(Struct, tag=True):
    """The directory for this part of a job on several nodes is made."""


class Started(Struct, tag=True):
    pids: list[int]


class Over(Struct, tag=True):
    """The program's result is decided, but some of its processes remain."""


class Abandoned(Struct, tag=True):
    """The command at the other end of the stream has gone."""

    end_job: bool = False


class Attached(Struct, tag=True):
    """A command has the stream again."""


class Pause(Struct, tag=True):
    """The user wants the whole job frozen, or to go on."""

    frozen: bool


class Exceeded(Struct, tag=True):
    """The job keeps too much in one of its directories."""

    detail: str


class Ended(Struct, tag=True):
    """No process of the program is left."""

    outcome: Outcome
    usage: Usage
    unstarted: bool = False
    pids: list[int] = []
    tidy: bool = False
    """A `Finish` without a notice would have nothing to do."""


class Finished(Struct, tag=True):
    pass


FromRunner = Ready | Started | Over | Abandoned | Attached | Pause | Exceeded | Ended | Finished
