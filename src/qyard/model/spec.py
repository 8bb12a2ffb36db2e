"""What a user asks for."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal, NoReturn

from msgspec import Struct

from qyard.model.delivery import Staged
from qyard.model.indices import Indices
from qyard.model.users import Entry

DEFAULT_QOS = "normal"

MailEvent = Literal["start", "end", "fail"]
Hold = Literal["user", "operator", "system", "error"]
SignalTarget = Literal["all", "main", "steps"]
"""Every process of a job, only the one that was started for it, or only those of its steps."""
AttachMode = Literal["attach", "force", "watch", "resume"]
Size = tuple[int, int]
"""The rows and columns of a terminal."""


class Condition(StrEnum):
    STARTED = "after"
    OK = "afterok"
    NOT_OK = "afternotok"
    ENDED = "afterany"
    EACH_OK = "aftereach"
    """Each task of an array waits for the other array's task with the same index."""
    EACH_ENDED = "aftereachany"
    """The same, however that task ends."""
    SINGLETON = "singleton"
    """No earlier job with the same owner and name is left."""


class Dependency(Struct, frozen=True, array_like=True, gc=False):
    condition: Condition
    job: int = 0
    index: int | None = None

    @property
    def target(self) -> str:
        return str(self.job) if self.index is None else f"{self.job}_{self.index}"

    def __str__(self) -> str:
        return f"{self.condition}:{self.target}" if self.job else str(self.condition)


class WarningSignal(Struct, frozen=True, array_like=True, gc=False):
    signal: int
    seconds_before: int
    target: SignalTarget = "all"


Features = tuple[tuple[str, ...], ...]
"""A node must have one of each inner tuple."""


class Chunk(Struct, frozen=True, omit_defaults=True, gc=False):
    """So many equal pieces of an allocation, each of which lies on one node."""

    count: int = 1
    cpus: int = 1
    memory: int = 0
    gpus: int = 0
    slots: int = 1
    """The parallel processes that each is meant for, which host files list."""
    features: Features = ()
    node: str = ""
    """The one node that may hold them."""
    among: tuple[str, ...] = ()
    """The nodes of the master or slave queue that they are in. Admission sets it."""


class Layout(Struct, frozen=True, omit_defaults=True, gc=False):
    """A request that may span nodes. Unless told otherwise, chunks go on as few as they can."""

    chunks: tuple[Chunk, ...]
    least_nodes: int = 1
    most_nodes: int = 0
    most_per_node: int = 0
    """Chunks."""
    widely: bool = False
    """Take as many nodes as have room, within `most_nodes`, and deal the chunks out in turn."""
    required_nodes: tuple[str, ...] = ()
    """Each of them gets a part; other nodes may too."""


class Data(Struct, frozen=True, array_like=True, gc=False):
    """The files of a device job, whose names are `Payload.argv`."""

    sizes: tuple[int, ...]
    upload: bytes = b""
    """Under which the server keeps them, if they are too large for `Payload.data`."""


class _Empty(dict[Any, Any]):
    """A default that all specs share. A plain `{}` would be made anew for each, six times over."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a JobSpec is not changed in place")

    __setitem__ = __ior__ = setdefault = update = _refuse


_NONE: dict[Any, Any] = _Empty()


class JobSpec(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """The small part of a job or step, which listings show and `alter` changes.

    Zero means "not asked for": admission then fills in the queue's default, if there is one.
    """

    name: bytes
    directory: bytes
    command: bytes = b""
    """The script's path or the start of the command line; only for showing."""
    labels: dict[str, bytes] = _NONE
    """Kept and shown, never interpreted: `comment`, and whatever a dialect must remember."""
    warnings: tuple[str, ...] = ()
    """What was odd about the submission."""

    queue: str = ""
    """As submitted it may be `queue@cluster`. Admission moves that to `destination`."""
    destination: str = ""
    priority: int = 0
    start_after: float = 0
    dependencies: tuple[Dependency, ...] = ()
    any_dependency: bool = False
    """One met dependency is enough."""
    throttle: int = 0

    account: str = ""
    qos: str = ""
    reservation: str = ""

    layout: Layout | None = None
    """Without one it runs on one node."""
    cpus: int = 0
    """In all. With a layout, admission sets it to the sum over the chunks."""
    memory: int = 0
    """On each of its nodes, beside what its chunks ask for."""
    gpus: float = 0
    """Likewise. Below 1 it is a fraction of one device, which other such jobs may share."""
    gpu_type: str = ""
    """Matches a device whose type has this word in it."""
    features: Features = ()
    time_limit: int = 0
    cpu_time_limit: int = 0
    resources: dict[str, int] = _NONE
    exclusive: bool = False
    nodes: tuple[str, ...] = ()
    """The nodes that it may run on; empty for any."""
    excluded_nodes: tuple[str, ...] = ()

    stdin: bytes = b""
    """Like the next two, a template (see `templates`) for a path from `directory`."""
    stdout: bytes = b""
    """Empty: to the stream if there is one, else nowhere."""
    stderr: bytes = b""
    """Empty: to the stream if stdout goes there, else into the same file."""
    append: bool = False
    report: bytes = b""
    """Likewise a template: where the job report goes."""
    output_hosts: dict[str, str] = _NONE
    """By `stdout`, `stderr` or `report`: the host that the path is on, if the job names one."""
    output_modes: dict[str, Literal["direct", "keep"]] = _NONE
    """By `stdout` or `stderr`: write it at its path on the node, or leave it in the spool there."""
    stage_in: tuple[Staged, ...] = ()
    stage_out: tuple[Staged, ...] = ()
    shell: bytes = b""
    """Runs the script whatever its `#!` says, or the words of the command, joined."""
    ranks: int = 1
    """Copies of the program to start, over all its nodes."""
    stop_on_failed_rank: bool = False
    umask: int = 0o022
    nice: int = 0
    process_limits: dict[str, int] = _NONE
    """By the name of the rlimit in lower case, such as `nofile`."""
    limits: dict[str, int] = _NONE
    """Those of `model.ceilings` that have no field of their own. They hold on each node."""
    attached: bool = False
    """A command waits for its output on a stream."""
    when_detached: Literal["end", "freeze", "run"] = "end"
    """What it does in the grace period. `end` only rides out a short break in the network."""

    warning_signal: WarningSignal | None = None
    stop_signal: int = 15
    rerunnable: bool = False
    """May start again after a reboot interrupted it."""
    retries: int = 0
    retry_memory_factor: float = 1
    retry_time_factor: float = 1
    requeue_on_exit: tuple[int, ...] = ()
    hold_on_exit: tuple[int, ...] = ()
    """Exit statuses that requeue it under an `error` hold."""
    mail_events: tuple[MailEvent, ...] = ()
    mail_to: tuple[str, ...] = ()

    data: Data | None = None
    """With this it is a device job."""
    form: str = ""
    copies: int = 1

    @property
    def moves_files(self) -> bool:
        staged = self.stage_in or self.stage_out
        return bool(staged or self.report or self.output_hosts or self.output_modes)

    @property
    def least_nodes(self) -> int:
        if (layout := self.layout) is None:
            return 1
        pieces = sum(chunk.count for chunk in layout.chunks)
        packed = -(-pieces // layout.most_per_node) if layout.most_per_node else 1
        return max(layout.least_nodes, len(layout.required_nodes), packed)

    @property
    def total_memory(self) -> int:
        """On the fewest nodes that it can run on."""
        chunks = self.layout.chunks if self.layout else ()
        return self.memory * self.least_nodes + sum(each.count * each.memory for each in chunks)

    @property
    def total_gpus(self) -> float:
        chunks = self.layout.chunks if self.layout else ()
        return self.gpus * self.least_nodes + sum(each.count * each.gpus for each in chunks)


def qos_of(spec: JobSpec) -> str:
    """A job in an account has the usual one unless it has another."""
    return spec.qos or (DEFAULT_QOS if spec.account else "")


class Ticket(Struct, frozen=True, array_like=True):
    """Where a command waits for a job's stream, and the secret that lets the job in."""

    address: bytes
    token: bytes
    port: int = 0
    """With a port the address is a host's, and without it a Unix socket's."""
    identity: bytes = b""
    """The key and certificate with which both ends speak TLS."""
    relay: tuple[str, int] | None = None
    """Where the command also waits, for a node that cannot reach it."""
    other_relays: tuple[tuple[str, int], ...] = ()
    """For a delivery on a site with several heads."""


class Attachment(Struct, frozen=True):
    """A command's wish for the stream of a job that runs."""

    ticket: Ticket
    mode: AttachMode
    step: int | None = None
    driver: bytes = b""
    """To resume: the token of the first ticket with which this command got the stream."""
    received: int = 0
    place: int = 0
    """Which of the step's nodes."""


class Spread(Struct, frozen=True, omit_defaults=True, gc=False):
    """How the ranks of a step lie over its job's nodes, and what joins them.

    The step's `JobSpec` has the rest: `ranks`, `cpus` in all, `gpus` on each node (none: it sees
    the job's), and the `nodes` and `excluded_nodes` that it may use.
    """

    least_nodes: int = 1
    most_nodes: int = 0
    most_per_node: int = 0
    required_nodes: tuple[str, ...] = ()
    order: Literal["block", "cyclic", "listed"] = "block"
    """`listed`: `required_nodes` has the node of each rank in turn."""
    pin: Literal["auto", "always", "never"] = "auto"
    """`auto` leaves a rank that is alone on its node unpinned: it may be a launcher's daemon."""
    gpus_per_rank: int = 0
    """Each rank sees only so many, its own."""
    stdin: Literal["all", "first"] = "all"
    pmi: bool = False


class Payload(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The large or private part of a job or step. It stays on disk until the launch."""

    argv: tuple[bytes, ...] = ()
    """The command, or the arguments of the script."""
    script: bytes | None = None
    data: bytes = b""
    """The files of a device job, one after the other."""
    environment: bytes = b""
    """See `pack_environment`."""
    variables: dict[bytes, bytes] = {}
    """Templates for variables to set on top of the environment. One that is just
    `{restarts_if_any}` or `{size_if_any}` is unset where there is none."""
    files: dict[str, bytes] = {}
    """Templates for the contents of files to write on each node, to `{tmpdir}/.NAME`."""
    notices: dict[str, bytes] = {}
    """By final state, a template for the line on stderr, in place of qyard's own."""
    ticket: Ticket | None = None
    terminal: Size | None = None
    """The first rank gets a terminal of this size."""
    x11: bool = False
    entry: Entry | None = None
    """The owner's, for nodes without accounts. The server sets it, whatever a request says."""
    key: bytes = b""
    """The job's secret, which it gets when it leaves its cluster (see `server.meetings`)."""
    meetings: tuple[Ticket, ...] = ()
    """Only in a launch, or for the owner's command: where to meet the other end of a delivery."""
    spread: Spread = Spread()
    idle: bool = False
    """No program runs: the allocation is kept for steps until its command lets it go."""


class Submission(Struct, frozen=True, omit_defaults=True):
    spec: JobSpec
    payload: Payload
    array: tuple[Indices, ...] = ()
    holds: tuple[Hold, ...] = ()


def pack_environment(variables: Mapping[bytes, bytes]) -> bytes:
    """One value, so that it passes through the daemons unparsed and is stored once."""
    return b"\0".join(map(b"=".join, variables.items()))


def unpack_environment(packed: bytes) -> dict[bytes, bytes]:
    entries = (entry.partition(b"=") for entry in packed.split(b"\0"))
    return {name: value for name, _, value in entries if name}
