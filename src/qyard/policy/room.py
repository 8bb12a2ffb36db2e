"""What a node has, and how much of it is given out."""

from copy import copy

from msgspec import Struct

from qyard.model import bounds
from qyard.model.gpus import offered_gpus
from qyard.model.settings import Settings, nodes_of
from qyard.model.site import Machine, Queue, Topology
from qyard.model.spec import Features, JobSpec
from qyard.model.task import WHOLE_GPU, Share
from qyard.policy.cores import rotated


class Capacity(Struct):
    """Plans work on copies, so no field is changed in place."""

    name: str
    cpus: int
    memory: int
    accepting: bool = False
    time_shared: bool = False
    features: frozenset[str] = frozenset()
    topology: Topology = ()
    """Empty where jobs are not pinned."""
    kernel: str = ""
    """The same for nodes that share a machine."""
    gpu_types: tuple[str, ...] = ()
    foreign_gpus: frozenset[int] = frozenset()
    """Busy with something that is no job."""
    used_cpus: int = 0
    used_memory: int = 0
    used_gpus: dict[int, int] = {}
    exclusive: bool = False

    @property
    def free_cpus(self) -> int:
        if self.exclusive:
            return 0
        free = (bounds.CPUS if self.time_shared else self.cpus) - self.used_cpus
        return free if free > 0 else 0

    @property
    def free_memory(self) -> int:
        return max(self.memory - self.used_memory, 0)

    @property
    def is_used(self) -> bool:
        return bool(self.used_cpus or self.used_memory or self.used_gpus)

    @property
    def gpu_free(self) -> tuple[int, ...]:
        return tuple(
            0 if position in self.foreign_gpus else WHOLE_GPU - self.used_gpus.get(position, 0)
            for position in range(len(self.gpu_types))
        )

    def gpus_with_room(self, wanted_type: str, part: int = WHOLE_GPU) -> list[int]:
        """The fullest first, so that fractions leave whole devices free."""
        free, word = self.gpu_free, _as_words(wanted_type)
        found = [
            position
            for position, kind in enumerate(self.gpu_types)
            if free[position] >= part and (not wanted_type or word in _as_words(kind))
        ]
        return sorted(found, key=free.__getitem__)

    def equip(self, machine: Machine, settings: Settings) -> None:
        self.cpus, self.memory = settings.cpus or machine.cpus, settings.memory or machine.memory
        self.features, self.time_shared = frozenset(settings.features), settings.time_shared
        self.gpu_types = tuple(gpu.type for gpu in offered_gpus(machine.gpus, settings))
        real_cpus = sum(len(core) for cores in machine.topology for core in cores)
        pins = settings.pin_cpus and self.cpus <= real_cpus and not self.time_shared
        self.topology = rotated(machine.topology, machine.incarnation) if pins else ()
        self.kernel = machine.incarnation.partition(" ")[0]

    def has(self, features: Features) -> bool:
        return not any(map(self.features.isdisjoint, features))

    def book(self, share: Share, exclusive: bool, sign: int = 1) -> None:
        self.used_cpus += sign * share.cpus
        self.used_memory += sign * share.memory
        if exclusive and share.cpus:
            self.exclusive = sign > 0
        if share.gpus:
            used = self.used_gpus.copy()
            for position in share.gpus:
                used[position] = used.get(position, 0) + sign * share.gpu_part
            self.used_gpus = {position: part for position, part in used.items() if part}

    def emptied(self, *, keep_foreign: bool = False) -> "Capacity":
        node = copy(self)
        node.used_cpus = node.used_memory = 0
        node.used_gpus, node.exclusive = {}, False
        node.foreign_gpus = self.foreign_gpus if keep_foreign else frozenset()
        return node

    def narrowed(self, later: "Capacity") -> "Capacity":
        """With only what is free both now and then."""
        node = copy(self)
        node.used_cpus = max(self.used_cpus, later.used_cpus)
        node.used_memory = max(self.used_memory, later.used_memory)
        node.exclusive = self.exclusive or later.exclusive
        if later.used_gpus:
            mine = self.used_gpus
            node.used_gpus = mine | {
                position: max(part, mine.get(position, 0))
                for position, part in later.used_gpus.items()
            }
        return node


def _as_words(gpu_type: str) -> str:
    return f"_{gpu_type.lower().replace('-', '_').replace(' ', '_')}_"


def allowed_names(
    nodes: dict[str, Capacity], spec: JobSpec, queue: Queue, settings: Settings
) -> set[str]:
    anywhere = queue.slave_queue and spec.layout  # See `Chunk.among`.
    names = set(nodes) if anywhere else nodes_of(queue, settings, nodes)
    if spec.nodes:
        names.intersection_update(spec.nodes)
    names.difference_update(spec.excluded_nodes)
    return {name for name in names if nodes[name].has(spec.features)} if spec.features else names
