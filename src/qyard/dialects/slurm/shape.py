"""The size of a job in Slurm's terms: nodes, tasks, and what each of them needs."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct

from qyard.dialects import layouts
from qyard.dialects.slurm import labels
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.text import counted
from qyard.model.validation import encoded


class Shape(Struct, frozen=True, omit_defaults=True):
    """Zero is "not asked for". A job keeps it as a label, for listings, steps and updates."""

    least_nodes: int = 0
    most_nodes: int = 0
    named_nodes: tuple[str, ...] = ()
    spread: bool = False
    tasks: int = 0
    tasks_per_node: int = 0
    cpus_per_task: int = 0
    cpus_per_node: int = 0
    overcommit: bool = False
    memory: int = 0
    memory_per_cpu: int = 0
    gpus: int = 0
    gpus_per_node: float = 0
    gpus_per_task: int = 0
    gpu_type: str = ""
    cpus_per_gpu: int = 0
    memory_per_gpu: int = 0

    @classmethod
    def of(cls, spec: JobSpec) -> "Shape":
        """A job from another front door has a task for each of its pieces."""
        if labels.COMMAND in spec.labels or labels.SHAPE in spec.labels:
            try:
                return msgspec.json.decode(spec.labels.get(labels.SHAPE, b"{}"), type=cls)
            except msgspec.DecodeError:  # Anyone can write a label.
                pass
        layout = spec.layout
        tasks = sum(chunk.count * chunk.slots for chunk in layout.chunks) if layout else spec.ranks
        return cls(
            least_nodes=spec.least_nodes,
            most_nodes=layout.most_nodes if layout else 1,
            tasks=tasks,
            cpus_per_task=spec.cpus // max(tasks, 1),
            memory=spec.total_memory // spec.least_nodes,
            gpus_per_node=spec.total_gpus / spec.least_nodes,
            gpu_type=spec.gpu_type,
        )

    @property
    def label(self) -> bytes:
        return encoded(self, msgspec.json.encode)

    @property
    def node_count(self) -> int:
        """The fewest."""
        named = len(self.named_nodes)
        packed = -(-self.tasks // self.tasks_per_node) if self.tasks_per_node else 1
        return max(self.least_nodes, min(named, self.most_nodes or named), packed, 1)

    @property
    def stated_tasks(self) -> int:
        """0 unless an option implies a number."""
        by_gpu = self.gpus // self.gpus_per_task if self.gpus_per_task else 0
        return self.tasks or self.tasks_per_node * self.node_count or by_gpu

    @property
    def task_count(self) -> int:
        return self.stated_tasks or self.node_count

    def fields(self) -> dict[str, Any]:
        """Of a `JobSpec`, all but the features."""
        nodes, tasks, most = self.node_count, self.task_count, self.most_nodes
        if nodes > tasks:
            raise QyardError(f"{counted(tasks, 'task')} cannot use {nodes} nodes")
        if most and nodes > most:
            raise QyardError(f"{tasks} tasks need {nodes} nodes, at {self.tasks_per_node} on each")
        if self.gpus and self.gpus < nodes:
            raise QyardError(f"{counted(self.gpus, 'GPU')} cannot be shared by {nodes} nodes")
        if not self.stated_tasks or (self.tasks_per_node and not (self.tasks and most)):
            most = nodes
        by_node = self._is_by_node(tasks)
        choice = 0 < most <= len(self.named_nodes)
        layout = Layout(
            self._node_chunks(nodes, tasks) if by_node else (self._task_chunk(tasks),),
            least_nodes=nodes,
            most_nodes=nodes if by_node else min(most, tasks),
            most_per_node=1 if by_node else self.tasks_per_node,
            widely=self.spread or (most > 1 and not by_node),
            required_nodes=() if choice else self.named_nodes,
        )
        memory = self.memory or int(self.memory_per_gpu * self.gpus_per_node)
        fields = {"nodes": self.named_nodes if choice else (), "gpu_type": self.gpu_type}
        fields |= layouts.spec_fields(layout, memory, self.gpus_per_node)
        per_cpu = self.cpus_per_task or self.cpus_per_gpu or self.memory_per_cpu
        sized = self.stated_tasks or by_node or per_cpu
        del fields["features"]
        return fields if sized or fields["layout"] else fields | {"cpus": 0}

    def _is_by_node(self, tasks: int) -> bool:
        """Whether a node's part is not simply so many times that of a task."""
        uneven = self.gpus % tasks or (self.gpus_per_node and self.cpus_per_gpu)
        return bool(self.overcommit or uneven or self.cpus_per_node > self.cpus_per_task)

    def _chunk(self, count: int, cpus: int, gpus: int, slots: int) -> Chunk:
        cpus = max(cpus, int(self.cpus_per_gpu * (gpus + self.gpus_per_node)))
        memory = cpus * self.memory_per_cpu + gpus * self.memory_per_gpu
        return Chunk(count, cpus, memory, gpus, slots)

    def _task_chunk(self, tasks: int) -> Chunk:
        gpus = self.gpus_per_task or self.gpus // tasks
        return self._chunk(tasks, self.cpus_per_task or 1, gpus, 1)

    def _node_chunks(self, nodes: int, tasks: int) -> tuple[Chunk, ...]:
        parts = Counter(zip(_dealt(tasks, nodes), _dealt(self.gpus, nodes), strict=True))
        return tuple(
            self._chunk(
                count,
                max(
                    (1 if self.overcommit else own) * (self.cpus_per_task or 1), self.cpus_per_node
                ),
                gpus or own * self.gpus_per_task,
                own,
            )
            for (own, gpus), count in parts.items()
        )


def main_step(spec: JobSpec) -> str:
    """Under which name a job's own program is listed among its steps; empty if it has none."""
    if not spec.attached:
        return "batch"
    only_steps = spec.labels.get(labels.COMMAND) == b"salloc" or (spec.layout and spec.ranks > 1)
    return "" if only_steps else "0"


def _dealt(count: int, nodes: int) -> list[int]:
    each, rest = divmod(count, nodes)
    return [each + 1] * rest + [each] * (nodes - rest)
