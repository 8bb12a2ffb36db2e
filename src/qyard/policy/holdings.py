"""What running tasks hold: room on nodes, cores, counted resources and parts of limits."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace
from sortedcontainers import SortedList

from qyard.model.task import Share, Task
from qyard.policy.cores import choose_cores
from qyard.policy.limits import Demand
from qyard.policy.need import Need
from qyard.policy.placement import Allocation, packing
from qyard.policy.room import Capacity
from qyard.policy.tallies import Amounts
from qyard.policy.terms import Terms

_MOST_NEEDS = 32


class Holding(Struct, order=True, gc=False):
    ends: float
    """By its time limit."""
    serial: int
    task: Task
    terms: Terms
    shares: Allocation
    exclusive: bool
    resources: dict[str, int]
    amounts: Amounts
    demands: list[Demand]
    charged: Amounts
    """As usage: nothing while its CPUs are lent."""


Due = tuple[float, int, str]
"""A holding's end and serial, and one of its nodes. It is quicker to compare than the holding."""


def without_cpus(shares: Allocation) -> Allocation:
    return tuple(replace(share, cpus=0, cores=()) for share in shares)


class Holdings:
    def __init__(self, nodes: dict[str, Capacity]) -> None:
        self.by_key: dict[int, Holding] = {}
        self.by_end: SortedList[Holding] = SortedList()
        self.on_node: dict[str, list[Holding]] = {}
        """By their ends."""
        self.lent: dict[int, Task] = {}
        self.open: dict[str, Capacity] = {}
        """The nodes that take jobs and have a CPU free."""
        self.used_resources: dict[str, int] = {}
        self._nodes = nodes
        self._cores: dict[str, set[int]] = {}
        self._kernels: dict[str, set[str]] = {}
        """The nodes that have pinned something, by the kernel that they run on."""
        self._serial = 0
        self._packing_keys: dict[str, tuple[object, ...]] = {}
        self._by_packing: SortedList[tuple[object, ...]] = SortedList()
        self._openings: dict[Need, dict[str, Due | None]] = {}

    def add(self, task: Task, terms: Terms, amounts: Amounts, demands: list[Demand]) -> Holding:
        spec, self._serial = task.spec, self._serial + 1
        ends = (task.started or 0) + task.suspended_seconds + (spec.time_limit or math.inf)
        shares = without_cpus(task.held) if task.lent else task.held
        holding = Holding(
            ends,
            self._serial,
            task,
            terms,
            shares,
            spec.exclusive,
            spec.resources,
            amounts,
            demands,
            {} if task.lent else amounts,
        )
        self.by_key[task.key] = holding
        self.by_end.add(holding)
        if task.lent:
            self.lent[task.key] = task
        self._book(holding, 1)
        return holding

    def remove(self, task: Task) -> Holding | None:
        if holding := self.by_key.pop(task.key, None):
            self.by_end.remove(holding)
            self.lent.pop(task.key, None)
            self._book(holding, -1)
        return holding

    def hand_over(self, task: Task, heir: Task) -> Holding:
        holding = self.by_key[heir.key] = self.by_key.pop(task.key)
        holding.task = heir
        self.lent.pop(task.key, None)
        return holding

    def _book(self, holding: Holding, sign: int) -> None:
        for share in holding.shares:
            node = self._nodes[share.node]
            node.book(share, holding.exclusive, sign)
            self.update_open(node)
            there = self.on_node.setdefault(share.node, [])
            if sign > 0:
                insort(there, holding)
            else:
                del there[bisect_left(there, holding)]
            if share.cores:
                self._kernels.setdefault(node.kernel, set()).add(node.name)
                cores = self._cores.setdefault(share.node, set())
                (cores.update if sign > 0 else cores.difference_update)(share.cores)
        for name, count in holding.resources.items():
            self.used_resources[name] = self.used_resources.get(name, 0) + sign * count

    def update_open(self, node: Capacity) -> None:
        for known in self._openings.values():
            known.pop(node.name, None)
        if key := self._packing_keys.pop(node.name, None):
            self._by_packing.remove(key)
        if node.accepting and node.free_cpus:
            self.open[node.name] = node
            self._packing_keys[node.name] = key = packing(node)
            self._by_packing.add(key)
        else:
            self.open.pop(node.name, None)

    def fullest_first(self) -> Iterator[Capacity]:
        """The open nodes, in the order in which `packing` prefers them."""
        return filter(None, (self.open.get(str(key[-1])) for key in self._by_packing))

    def openings(self, need: Need, names: frozenset[str]) -> list[Due]:
        """For each of these nodes, the holding before whose end it cannot meet the need."""
        known = self._openings[need] = self._openings.pop(need, {})
        if len(self._openings) > _MOST_NEEDS:
            del self._openings[next(iter(self._openings))]
        for name in names.difference(known):
            known[name] = self._opening(need, self._nodes[name])
        return list(filter(None, map(known.__getitem__, names)))

    def _opening(self, need: Need, node: Capacity) -> Due | None:
        if need.gpus and not node.gpu_types:
            return None
        cpus = node.used_cpus if need.exclusive else need.cpus - node.free_cpus
        memory = need.memory - node.free_memory
        for holding in self.on_node.get(node.name, ()):
            for share in holding.shares:
                if share.node == node.name:
                    cpus, memory = cpus - share.cpus, memory - share.memory
            if (cpus <= 0 and memory <= 0) or node.exclusive:
                return holding.ends, holding.serial, node.name
        return None

    def pinned(self, allocation: Allocation) -> Allocation:
        shares: list[Share] = []
        chosen: dict[str, list[int]] = {}
        for share in allocation:
            node = self._nodes[share.node]
            if node.topology:
                beside = chosen.setdefault(node.kernel, [])
                cores = self._least_used(node, share.cpus, beside)
                beside += cores
                shares.append(replace(share, cores=cores))
            else:
                shares.append(share)
        return tuple(shares)

    def _least_used(self, node: Capacity, count: int, beside: list[int]) -> tuple[int, ...]:
        """Of its free CPUs. Nodes that share a machine use the same ones."""
        taken = self._cores.get(node.name, set())
        load = Counter(beside)
        for name in self._kernels.get(node.kernel, set()) - {node.name}:
            load.update(self._cores[name])
        for least in sorted(set(load.values())):
            busy = {cpu for cpu, jobs in load.items() if jobs >= least}
            if cores := choose_cores(node.topology, taken | busy, count):
                return cores
        return choose_cores(node.topology, taken, count)

    def could_take_back(self, task: Task) -> bool:
        """Whether the very CPUs that a task lent are free again."""
        return all(
            (node := self._nodes[share.node]).free_cpus >= min(share.cpus, node.cpus)
            and not (task.spec.exclusive and node.used_cpus)
            and self._cores.get(share.node, set()).isdisjoint(share.cores)
            for share in task.held
        )
