"""What this host has."""

import math
import os
from pathlib import Path

from qyard.local.delegation import own_cgroups
from qyard.local.home import host_name
from qyard.model.site import Machine, Topology
from qyard.node import cgroups
from qyard.node.processes import read
from qyard.wire.shepherd import CgroupLayout


def detect(name: str, spool: str, layout: CgroupLayout) -> Machine:
    """A container's limits count, not only the hardware."""
    cpus = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for own in own_cgroups().values():
        for group in (own, *map(str, Path(own).parents)):
            limits = _numbers(group, "memory.max") + _numbers(group, "memory.limit_in_bytes")
            memory = min([memory, *limits])
            quota = _numbers(group, "cpu.max") or [
                *_numbers(group, "cpu.cfs_quota_us"),
                *_numbers(group, "cpu.cfs_period_us"),
            ]
            if len(quota) == 2:
                cpus = min(cpus, math.ceil(quota[0] / quota[1]))
    return Machine(
        name or host_name(),
        cpus,
        memory,
        _incarnation(spool),
        cgroups.describe(layout),
        topology(os.sched_getaffinity(0)),
        denies_devices=bool(layout.devices_v1 or layout.filters_devices),
    )


def topology(usable: set[int], cpu_directory: str = "/sys/devices/system/cpu") -> Topology:
    """Where sysfs is silent, each CPU is a core and all are on one NUMA node."""
    numa_nodes: dict[int, dict[bytes | int, list[int]]] = {}
    for cpu in sorted(usable):
        directory = Path(cpu_directory, f"cpu{cpu}")
        numa_node = next((int(link.name[4:]) for link in directory.glob("node[0-9]*")), 0)
        core = read(f"{directory}/topology/thread_siblings_list") or cpu
        numa_nodes.setdefault(numa_node, {}).setdefault(core, []).append(cpu)
    return tuple(tuple(map(tuple, cores.values())) for _, cores in sorted(numa_nodes.items()))


def _numbers(group: str, name: str) -> list[int]:
    """Leaves out "max" and "-1", which mean no limit."""
    return [int(word) for word in read(f"{group}/{name}").split() if word.isdigit()]


def _incarnation(spool: str) -> str:
    spool_id = Path(spool, "id")
    if not spool_id.is_symlink():
        spool_id.parent.mkdir(parents=True, exist_ok=True)
        spool_id.symlink_to(os.urandom(8).hex())
    boot_id = read("/proc/sys/kernel/random/boot_id").decode().strip()
    return f"{boot_id} {spool_id.readlink()}"
