"""The cluster's queues, hosts and parallel environments, under Grid Engine's names."""

from functools import cached_property

from qyard.client.api import Client
from qyard.dialects.sge.complexes import Declared, declared_in
from qyard.dialects.sge.frontend import items, matches
from qyard.model.errors import Cause, QyardError
from qyard.model.sets import expanded
from qyard.model.settings import Settings, slots_on
from qyard.model.site import Queue
from qyard.model.text import printable
from qyard.wire.requests import NodeStatus, Status

STOCK_QUEUE = "all.q"
ALL_HOSTS = "@allhosts"

ONE_HOST, FILL_UP, ROUND_ROBIN = "$pe_slots", "$fill_up", "$round_robin"
USUAL_ENVIRONMENTS = {
    **dict.fromkeys(("local", "multicore", "omp", "openmp", "serial", "shared"), ONE_HOST),
    **dict.fromkeys(("sharedmem", "shm", "smp", "threaded", "threads"), ONE_HOST),
    **dict.fromkeys(("mpi", "mpich", "ompi", "openmpi", "orte", "parallel"), FILL_UP),
    **dict.fromkeys(("make", "mpi-rr"), ROUND_ROBIN),
}
"""With their allocation rules."""
CONFIGURATION_LABEL = "sge.conf."
"""Before a key of a configuration, the `label` setting that holds its value."""
ENVIRONMENT_LABEL = "sge.pe."
"""Before a parallel environment's name, the `label` setting that holds its definition."""
ENVIRONMENT_RESOURCE = "pe."
"""Before its name, the counted resource that stands for its slots."""

OFFERS = "sge.complex_values"
"""The label of a queue with the flags and strings by which a job can ask for it."""

Instance = tuple[Queue, NodeStatus]


class Site:
    """Asks the server once, and only if a question needs it."""

    def __init__(self, client: Client, *, starts: bool = False) -> None:
        self.client = client
        self._starts = starts

    @cached_property
    def status(self) -> Status:
        try:
            return self.client.status()
        except QyardError as error:
            if error.cause is not Cause.UNREACHABLE or not self._starts:
                raise
        self.client.start()
        return self.client.status()

    @cached_property
    def running(self) -> bool:
        try:
            return bool(self.status.pid)
        except QyardError as error:
            if error.cause is not Cause.UNREACHABLE or self._starts:
                raise
            return False

    def reach(self) -> "Site":
        """Fails now if there is no server, where an answer would not have needed one."""
        _ = self.status
        return self

    def queues(self, pattern: str) -> list[Queue]:
        """Where nothing else has its name, `all.q` is the default queue."""
        queues, settings = self.status.job_queues, self.status.settings
        if found := [queue for queue in queues if matches(queue.name, pattern)]:
            return found
        fallback = settings.default_queue if pattern == STOCK_QUEUE else None
        name = settings.queue_alias.get(pattern, fallback)
        return [queue for queue in queues if queue.name == name]

    def hosts(self, pattern: str) -> list[NodeStatus]:
        if pattern.startswith("@"):
            groups = self.status.settings.host_group
            if named := [f"@{name}" for name in groups if matches(f"@{name}", pattern)]:
                members = expanded(named, groups)
                return [node for node in self.status.nodes if node.name in members]
        spellings = {pattern, pattern.lower(), pattern.partition(".")[0]}
        if pattern == "localhost":
            spellings.add(self.status.host)
        return [
            node
            for node in self.status.nodes
            if pattern == ALL_HOSTS or any(matches(node.name, each) for each in spellings)
        ]

    def instances(self, pattern: str = "*") -> list[Instance]:
        """Those that `queue`, `queue@host` or `@host` names."""
        name, _, host = pattern.partition("@")
        hosts = {node.name for node in self.hosts(host or "*")}
        return [
            (queue, node)
            for queue in sorted(self.queues(name or "*"), key=lambda q: (-q.priority, q.name))
            for node in self.status.nodes_of(queue)
            if node.name in hosts
        ]

    def defined_environments(self) -> dict[str, str]:
        labels = self.status.settings.label if self.running else {}
        return {
            key.removeprefix(ENVIRONMENT_LABEL): text
            for key, text in labels.items()
            if key.startswith(ENVIRONMENT_LABEL)
        }

    def environments(self) -> list[str]:
        return sorted({*USUAL_ENVIRONMENTS, *self.defined_environments()})

    def environment(self, name: str) -> dict[str, str]:
        """Its attributes, as far as they are defined; always the rule and `control_slaves`."""
        rule = USUAL_ENVIRONMENTS.get(name, ONE_HOST)
        lines = (
            line.partition(" ") for line in self.defined_environments().get(name, "").split("\n")
        )
        usual = {"allocation_rule": rule, "control_slaves": str(rule != ONE_HOST).upper()}
        return usual | {key: value.strip() for key, _, value in lines if key}

    @cached_property
    def complexes(self) -> dict[str, Declared]:
        return declared_in(self.status.settings.label) if self.running else {}

    def offers(self) -> dict[str, dict[str, str]]:
        """By the name of a flag or string, its value in each queue that has it."""
        found: dict[str, dict[str, str]] = {}
        for queue in self.status.queues if self.running else ():
            for entry in items(printable(queue.labels.get(OFFERS, b""))):
                name, _, value = entry.partition("=")
                found.setdefault(name, {})[queue.name] = value
        return found

    def features(self) -> dict[str, bool]:
        """The names of the nodes' features, and whether each has a value, as in `rack=3`."""
        nodes = self.status.nodes if self.running else []
        named = (each.partition("=") for node in nodes for each in node.settings.features)
        return {name: bool(value) for name, _, value in named}


def slots(queue: Queue, node: NodeStatus, settings: Settings) -> int:
    """Of a queue on one host."""
    own = slots_on(queue, node.name, settings)
    return min(node.cpus, queue.cpu_limit or node.cpus, node.cpus if own is None else own)
