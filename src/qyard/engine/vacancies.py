"""What is free on the nodes at one moment, in words for the rows that it is too little for."""

from typing import NamedTuple

from qyard.engine.cluster import Cluster
from qyard.model.spec import JobSpec
from qyard.model.task import WHOLE_GPU, Task
from qyard.model.text import counted
from qyard.model.units import format_size
from qyard.policy.placement import place
from qyard.policy.room import Capacity


class _Survey(NamedTuple):
    free_cpus: int
    most_free_cpus: int
    idle_nodes: int
    all_gpus: int
    free_gpus: int
    foreign_gpus: int
    roomiest: Capacity


class Vacancies:
    """The nodes are gone through once for all rows that want the same kind."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._surveys: dict[tuple[frozenset[str], str, float], _Survey] = {}

    def _survey(self, task: Task) -> _Survey:
        usable, spec = self._cluster.scheduler.reach.usable(task), task.spec
        if (key := (usable, spec.gpu_type, spec.gpus)) not in self._surveys:
            nodes = [self._cluster.capacities[name] for name in sorted(usable)]
            self._surveys[key] = _survey(nodes, spec.gpu_type, spec.gpus)
        return self._surveys[key]

    def suffice_for(self, task: Task) -> bool:
        scheduler, spec = self._cluster.scheduler, task.spec
        survey, usable = self._survey(task), scheduler.reach.usable(task)
        if spec.cpus > (survey.free_cpus if spec.layout else survey.most_free_cpus):
            return False
        return bool(
            place((n for name, n in scheduler.holdings.open.items() if name in usable), spec)
        )

    def describe(self, task: Task) -> str:
        return _describe(task.spec, self._survey(task))


def _survey(nodes: list[Capacity], gpu_type: str, gpus: float) -> _Survey:
    part = round(gpus * WHOLE_GPU) if 0 < gpus < 1 else WHOLE_GPU
    equipped = [node for node in nodes if node.gpu_types]
    enough = [node for node in equipped if gpus and len(node.gpus_with_room(gpu_type, 1)) >= gpus]
    free = [node.free_cpus for node in nodes]
    return _Survey(
        free_cpus=sum(free),
        most_free_cpus=max(free),
        idle_nodes=sum(not node.used_cpus for node in nodes),
        all_gpus=sum(len(node.gpu_types) for node in equipped),
        free_gpus=sum(len(node.gpus_with_room(gpu_type, part)) for node in equipped),
        foreign_gpus=sum(len(node.foreign_gpus) for node in equipped),
        roomiest=max(enough or nodes, key=lambda node: (node.free_cpus, node.free_memory)),
    )


def _describe(spec: JobSpec, survey: _Survey) -> str:
    if survey.free_gpus < spec.total_gpus:
        return (
            f"waits for {spec.total_gpus:g} GPU{'s' * (spec.total_gpus > 1)}: {survey.free_gpus} "
            f"of {survey.all_gpus} are free"
        ) + f", and {survey.foreign_gpus} busy outside qyard" * bool(survey.foreign_gpus)
    cpus, node = counted(spec.cpus, "CPU"), survey.roomiest
    if spec.layout:
        on = f" on {counted(spec.least_nodes, 'node')}" * (spec.least_nodes > 1)
        free = f"{survey.free_cpus} are free; idle nodes: {survey.idle_nodes}"
        return f"waits for room for {cpus}{on}: {free}"
    if spec.exclusive:
        return f"waits for a node to itself: {node.name} is in use"
    if spec.cpus > node.free_cpus:
        return f"waits for {cpus}: {node.free_cpus} of {node.cpus} are free on {node.name}"
    if spec.memory > node.free_memory:
        asked, left = format_size(spec.memory, round_up=True), format_size(node.free_memory)
        return (
            f"waits for {asked} of memory: {left} of {format_size(node.memory)} are free on "
            f"{node.name}"
        )
    return f"waits for room on one node: what is free on {node.name} is too little or is kept"
