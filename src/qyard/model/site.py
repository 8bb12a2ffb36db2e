"""Queues, nodes and reservations."""

from typing import Literal

from msgspec import Struct


class Queue(Struct, frozen=True, omit_defaults=True):
    """A limit or default of zero is none."""

    name: str
    kind: Literal["batch", "pipe", "network", "device"] = "batch"
    """Its jobs run, are passed on to other queues, deliver files, or use a device."""
    pipe_only: bool = False
    """Takes jobs only from pipe queues."""
    priority: int = 0
    enabled: bool = True
    """Takes new jobs."""
    started: bool = True
    """Runs the jobs that it has."""
    run_limit: int = 0
    user_run_limit: int = 0
    cpu_limit: int = 0
    """For all of its running jobs together."""
    default_cpus: int = 0
    max_cpus: int = 0
    default_memory: int = 0
    max_memory: int = 0
    default_time: int = 0
    max_time: int = 0
    max_nodes: int = 0
    default_resources: dict[str, int] = {}
    max_resources: dict[str, int] = {}
    """Of counted resources, for one job."""
    default_limits: dict[str, int] = {}
    max_limits: dict[str, int] = {}
    """By their names in `model.ceilings`. Here zero is a value, and for `nice` it is the least."""
    slave_queue: str = ""
    """Of a master queue: where all but the first part of its jobs run."""
    slave: bool = False
    """Takes nothing but such parts."""
    qos: str = ""
    """One whose limits hold for all its jobs, ahead of their own."""
    period: Literal["any", "prime", "nonprime", "dedicated"] = "any"
    """When its jobs may start."""
    preempt: Literal["never", "suspend", "requeue"] = "never"
    """What becomes of its running jobs when one of a queue of higher priority needs their room."""
    nodes: tuple[str, ...] = ()
    """Names and `@` host groups; empty for all."""
    slots: dict[str, int] = {}
    """The CPUs that its jobs may use on each node: by its name, else its `@` group, else `*`."""
    accounts: tuple[str, ...] = ()
    """Whose jobs it takes, as `model.sets.selects` reads it."""
    excluded_users: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    """Names and `@` user sets."""
    groups: tuple[str, ...] = ()
    """With `users`, who may submit to it; both empty for everybody."""
    lease: int = 0
    """Seconds without word from the server after which a rerunnable job is killed and requeued."""
    labels: dict[str, bytes] = {}

    host: str = ""
    """Of a network queue: where it delivers to, as `host`, `host@cluster` or `@cluster`."""

    # Of a pipe queue, whose `run_limit` counts hand-overs to other clusters.
    destinations: tuple[str, ...] = ()
    """Each is `queue`, `queue@cluster`, or `@cluster` for that one's default queue."""
    check: bool = False
    """Takes only jobs that some destination would take and run."""
    stay_wait: bool = False
    """A job waits here for its start time, and not at its destination."""
    transparent: bool = False
    """A job that a local destination takes goes there as it is submitted."""
    on_demand: bool = False
    """A job stays until a destination could start it. A batch queue takes routed jobs only so."""
    router: str = ""
    """A command that says which destinations to try for a job, and in what order."""
    retry_wait: int = 0
    """The longest pause between two tries; zero for the usual one."""
    retry_time: int = 0
    """For how long to go on trying."""

    devices: tuple[str, ...] = ()
    """Of a device queue, in the order in which they are tried."""


class Device(Struct, frozen=True, omit_defaults=True):
    """Anything that serves one job at a time."""

    name: str
    host: str = ""
    """Empty for the server's."""
    path: str = ""
    """Its special file, which the job's owner opens for writing."""
    server: str = ""
    """The command line of a program that gets that file as stdout. Without one, data is copied."""
    printer: str = ""
    """In place of those two, a CUPS queue."""
    variables: dict[str, str] = {}
    forms: tuple[str, ...] = ()
    enabled: bool = True

    def takes(self, form: str) -> bool:
        return not form or form in self.forms


class DeviceStatus(Struct, frozen=True):
    device: Device
    host: str
    acceptance: Literal["enabled", "disabled", "closed"]
    """`closed`: disabled, and still busy."""
    activity: Literal["active", "inactive", "failed"]
    problem: str = ""
    job: str = ""
    job_name: bytes = b""
    user: str = ""


class Slurm(Struct, frozen=True, omit_defaults=True):
    """A real Slurm cluster to which pipe queues may send jobs, as `partition@name`."""

    name: str
    ssh: str = ""
    """Where its commands are, as `ssh` names a host; empty if they are on `host` itself."""
    ssh_options: str = ""
    host: str = ""
    """The one of this cluster that talks to it; empty for the server's."""
    commands: str = ""
    """Their directory, if a login shell does not find them."""
    account: str = ""
    """For every job, in place of its own."""
    options: str = ""
    """More for `sbatch`."""
    directories: dict[str, str] = {}
    """From paths here to paths there."""
    poll_time: int = 60
    """The longest pause between two looks at a user's jobs."""


DEFAULT_NETWORK_QUEUE = Queue("network", "network", run_limit=32)
"""It is made when a delivery finds no queue."""


class Reservation(Struct, frozen=True, omit_defaults=True):
    """Whole nodes, kept for a time for the jobs that name it. For nobody, it is maintenance."""

    name: str
    start: float
    end: float
    nodes: tuple[str, ...] = ()
    """Empty for all."""
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    note: str = ""
    by: str = ""
    maintenance: bool = False
    """Is listed as such, even though its users may run jobs."""

    @property
    def is_maintenance(self) -> bool:
        return self.maintenance or not (self.users or self.accounts)

    def holds(self, node: str, now: float) -> bool:
        return self.start <= now < self.end and (not self.nodes or node in self.nodes)


class Gpu(Struct, frozen=True, omit_defaults=True):
    type: str
    """In lower case, its words joined by `_`, such as `nvidia_a100_80gb`."""
    id: str
    """What stands for it in CUDA_VISIBLE_DEVICES."""
    memory: int = 0
    minor: int | None = None
    """Of its device file."""


Topology = tuple[tuple[tuple[int, ...], ...], ...]
"""The CPUs that jobs may use, by NUMA node and then by core."""


class Machine(Struct, frozen=True, omit_defaults=True):
    """What an agent found out about its host."""

    name: str
    cpus: int
    memory: int
    incarnation: str
    """Changes when the node's records may have been lost: at a reboot, or with a new spool."""
    cgroups: str = ""
    """The kind that the agent may create, in words; empty for none."""
    topology: Topology = ()
    gpus: tuple[Gpu, ...] = ()
    denies_devices: bool = False
    """Its cgroups can keep a job from the GPUs of others."""
    compute: bool = True
    """Else it runs only errands, and is not listed as a node."""
    output_spool: bytes = b""
    """Where the output of its jobs waits for delivery."""
    relay: tuple[str, int] | None = None
    """That of its site."""


class Node(Struct, frozen=True, omit_defaults=True):
    """The stored part of a node."""

    machine: Machine
    drained: bool = False
    """Starts no new jobs."""
    note: str = ""
    leases_suspended: bool = False


class Enforced(Struct, frozen=True):
    """What some nodes do about the limits of `model.ceilings`."""

    nodes: list[str]
    limits: dict[str, tuple[bool, str]]
    """Whether each is enforced, and by what means or why not."""


class Member(Struct, frozen=True):
    """A host that has joined over the network, whether it runs jobs or only submits them."""

    number: int
    serial: bytes
    """Its key derives from this, so a host that joins again has another."""


class Contact(Struct, frozen=True):
    """How to reach a peer."""

    server: str
    port: int
    authority: bytes
    """That signed its certificate; empty if it speaks no TLS."""
    key: bytes
    others: tuple[tuple[str, int], ...] = ()
    """Its other heads."""

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return [(self.server, self.port), *self.others]


class Peer(Struct, frozen=True, omit_defaults=True):
    """Another cluster that this one trusts. The one that accepted the invitation dials."""

    name: str
    pact: bytes
    """Tells this agreement from any other with a cluster of that name."""
    contact: Contact | None = None
    serial: bytes = b""
    """Of a peer that dials: its key derives from this."""
    invited_until: int = 0
    """Zero once it has connected."""
    may_submit: bool = False
    may_pull: bool = False
    may_operate: bool = False
    """Its operators count as ours for the jobs that it sent."""
    same_names: bool = True
    """A user who is not in `users` is the one of the same name here."""
    users: dict[str, str] = {}
    """From its names to ours; to an empty one for a user who is barred."""
