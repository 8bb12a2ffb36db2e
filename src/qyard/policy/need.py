"""The least that a node must have free to be of any use to a row. It only rules nodes out."""

from typing import NamedTuple

from qyard.model.spec import JobSpec
from qyard.policy.room import Capacity


class Need(NamedTuple):
    cpus: int
    memory: int
    gpus: bool
    exclusive: bool
    most_pieces: int
    """On one node; 0 for any number."""

    def pieces_on(self, node: Capacity) -> int:
        """At most."""
        if (self.exclusive and node.used_cpus) or (self.gpus and not node.gpu_types):
            return 0
        pieces = node.free_cpus // self.cpus if node.free_memory >= self.memory else 0
        return min(pieces, self.most_pieces or pieces)


def need_of(spec: JobSpec) -> Need:
    if (layout := spec.layout) is None:
        return Need(spec.cpus or 1, _rounded_down(spec.memory), bool(spec.gpus), spec.exclusive, 1)
    memory = spec.memory + min(chunk.memory for chunk in layout.chunks)
    return Need(
        min(chunk.cpus for chunk in layout.chunks),
        _rounded_down(memory),
        bool(spec.gpus) or all(chunk.gpus for chunk in layout.chunks),
        spec.exclusive,
        layout.most_per_node,
    )


def pieces_of(spec: JobSpec) -> int:
    return sum(chunk.count for chunk in spec.layout.chunks) if spec.layout else 1


def _rounded_down(memory: int) -> int:
    """To a power of two, so that rows which all differ still have few needs."""
    return 1 << memory.bit_length() >> 1
