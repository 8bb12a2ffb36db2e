"""Which of a node's CPUs a share is pinned to."""

from collections.abc import Set
from zlib import crc32

from qyard.model.site import Topology


def rotated(topology: Topology, seed: str) -> Topology:
    """So that personal clusters which share a machine do not all begin on its first core."""
    turn = crc32(seed.encode())
    domains = [
        cores[turn % len(cores) :] + cores[: turn % len(cores)] for cores in topology if cores
    ]
    turn %= len(domains) or 1
    return tuple(domains[turn:] + domains[:turn])


def choose_cores(topology: Topology, taken: Set[int], count: int) -> tuple[int, ...]:
    """On as few NUMA nodes as can be, and on whole cores. Empty if too few are free."""
    domains = [
        [(len(core), free) for core in cores if (free := [c for c in core if c not in taken])]
        for cores in topology
    ]
    sized = sorted(
        ((sum(len(free) for _, free in cores), cores) for cores in domains), key=lambda d: d[0]
    )
    chosen: list[int] = []
    while sized and (left := count - len(chosen)):
        at = next((at for at, (size, _) in enumerate(sized) if size >= left), -1)
        chosen += _from_domain(sized.pop(at)[1], left)
    return tuple(chosen) if len(chosen) == count else ()


def _from_domain(cores: list[tuple[int, list[int]]], count: int) -> list[int]:
    """Idle cores first: a thread beside another job's is slower than one on its own."""
    ordered = sorted(cores, key=lambda core: core[0] - len(core[1]))
    return [cpu for _, free in ordered for cpu in free][:count]
