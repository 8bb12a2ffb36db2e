"""Which nodes a task goes to, and what it gets on each."""

import re
from collections.abc import Callable, Iterable

from qyard.model import bounds
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.task import WHOLE_GPU, Share
from qyard.policy.room import Capacity

Allocation = tuple[Share, ...]
Preference = Callable[[Capacity], tuple[object, ...]]


def packing(node: Capacity) -> tuple[object, ...]:
    """The fullest node, which keeps emptier ones for wide jobs and those with GPUs for theirs."""
    if node.time_shared:
        return bool(node.gpu_types), node.cpus, node.used_cpus, node.name
    return bool(node.gpu_types), node.free_cpus, 0, node.name


def preference(placement: str, submit_host: str) -> Preference:
    if placement == "pack":
        return packing
    favourite = submit_host if placement == "submit_host" else ""
    return lambda node: (node.name != favourite, node.used_cpus / (node.cpus or 1), node.name)


def place(
    nodes: Iterable[Capacity], spec: JobSpec, prefer: Preference = packing
) -> Allocation | None:
    """On any of these nodes, as they are now."""
    cpus = min(chunk.cpus for chunk in spec.layout.chunks) if spec.layout else spec.cpus
    roomy = [
        node
        for node in nodes
        if cpus <= node.free_cpus
        and (not spec.memory or spec.memory <= node.free_memory)
        and not (spec.exclusive and node.used_cpus)
        and (not spec.gpus or len(_gpus_with_room(node, spec)) >= spec.gpus)
    ]
    if not roomy:
        return None
    if spec.layout:
        return _lay_out(roomy, spec, spec.layout, prefer)
    node = roomy[0] if len(roomy) == 1 else min(roomy, key=prefer)
    return (_share(node, spec, cpus, 0, 0, cpus),)


def _gpu_part(spec: JobSpec) -> int:
    return max(round(spec.gpus * WHOLE_GPU), 1) if 0 < spec.gpus < 1 else WHOLE_GPU


def _gpus_with_room(node: Capacity, spec: JobSpec) -> list[int]:
    return node.gpus_with_room(spec.gpu_type, _gpu_part(spec))


def _share(node: Capacity, spec: JobSpec, cpus: int, memory: int, gpus: int, slots: int) -> Share:
    cpus, memory = node.cpus if spec.exclusive else cpus, spec.memory + memory
    if not (spec.gpus or gpus):
        return Share(node.name, cpus, memory, slots)
    devices = _gpus_with_room(node, spec)[: int(-(-spec.gpus // 1)) + gpus]
    return Share(node.name, cpus, memory, slots, (), tuple(sorted(devices)), _gpu_part(spec))


class _Draft:
    """The chunks that a node has been dealt so far."""

    __slots__ = ("_cpus", "_gpus", "_memory", "_places", "dealt", "node")

    def __init__(self, node: Capacity, spec: JobSpec, layout: Layout) -> None:
        self.node = node
        self.dealt: dict[int, int] = {}
        """How many, by position in the layout."""
        self._cpus = node.free_cpus
        self._memory = node.free_memory - spec.memory
        self._gpus = len(_gpus_with_room(node, spec)) - int(spec.gpus) if node.gpu_types else 0
        self._places = layout.most_per_node or sum(chunk.count for chunk in layout.chunks)

    def take(self, position: int, chunk: Chunk, most: int) -> int:
        if chunk.node not in ("", self.node.name) or not self.node.has(chunk.features):
            return 0
        if chunk.among and self.node.name not in chunk.among:
            return 0
        count = min(most, self._places, self._cpus // chunk.cpus)
        if chunk.memory:
            count = min(count, self._memory // chunk.memory)
        if chunk.gpus:
            count = min(count, self._gpus // chunk.gpus)
        if count:
            self.dealt[position] = self.dealt.get(position, 0) + count
            self._places -= count
            self._cpus -= count * chunk.cpus
            self._memory -= count * chunk.memory
            self._gpus -= count * chunk.gpus
        return count

    def share(self, spec: JobSpec, layout: Layout) -> Share:
        chunks = [(layout.chunks[position], count) for position, count in self.dealt.items()]
        sums = (
            sum(getattr(chunk, field) * count for chunk, count in chunks)
            for field in ("cpus", "memory", "gpus", "slots")
        )
        return _share(self.node, spec, *sums)


def _lay_out(
    nodes: list[Capacity], spec: JobSpec, layout: Layout, prefer: Preference
) -> Allocation | None:
    if len(nodes) < spec.least_nodes or sum(node.free_cpus for node in nodes) < spec.cpus:
        return None
    required = set(layout.required_nodes)
    used = None
    if layout.most_nodes == 1 or (spec.least_nodes == 1 and not layout.widely):
        whole = sorted((node for node in nodes if node.free_cpus >= spec.cpus), key=prefer)
        tries = (_deal([_Draft(node, spec, layout)], spec, layout) for node in whole)
        used = next(filter(None, tries), None)
    if used is None and layout.most_nodes != 1:
        # With one chunk on each, any node that has room is as good as an emptier one.
        tight = layout.most_per_node == 1
        nodes.sort(key=prefer)
        nodes.sort(key=lambda node: (node.name not in required, 0 if tight else -node.free_cpus))
        used = _deal([_Draft(node, spec, layout) for node in nodes], spec, layout)
    if used is None:
        return None
    # The program runs where the first chunk lies.
    used.sort(key=lambda draft: (0 not in draft.dealt, _natural(draft.node.name)))
    return tuple(draft.share(spec, layout) for draft in used)


def _deal(drafts: list[_Draft], spec: JobSpec, layout: Layout) -> list[_Draft] | None:
    """First one chunk to each of the nodes that it must have, then the rest. Hardest first."""
    most = layout.most_nodes or len(drafts)
    wanted = most if layout.widely else min(spec.least_nodes, most)
    used: list[_Draft] = []
    for position, chunk in sorted(enumerate(layout.chunks), key=_difficulty, reverse=True):
        left = chunk.count
        for draft in drafts:
            if not left or len(used) >= wanted:
                break
            if not draft.dealt and draft.take(position, chunk, 1):
                used.append(draft)
                left -= 1
        takers = used
        while left and takers:
            each = max(left // len(takers), 1) if layout.widely else left
            served = []
            for draft in takers:
                if taken := draft.take(position, chunk, min(each, left)):
                    left -= taken
                    served.append(draft)
            takers = served
        for draft in drafts:
            if not left or len(used) >= most:
                break
            if not draft.dealt and (taken := draft.take(position, chunk, left)):
                used.append(draft)
                left -= taken
        if left:
            return None
    names = {draft.node.name for draft in used}
    return used if len(used) >= spec.least_nodes and names >= set(layout.required_nodes) else None


def _difficulty(numbered: tuple[int, Chunk]) -> tuple[int, ...]:
    chunk = numbered[1]
    choice = 1 if chunk.node else len(chunk.among) or bounds.CPUS
    return -choice, len(chunk.features), chunk.gpus, chunk.memory, chunk.cpus


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]
