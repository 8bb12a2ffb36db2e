"""Control groups: v2, and v2 beside v1 memory and devices. Always beneath the agent's own."""

import os
from contextlib import suppress

from qyard.local.delegation import DAEMON_GROUP, own_cgroups
from qyard.node import devices
from qyard.node.processes import read
from qyard.wire.shepherd import CgroupLayout


def detect() -> CgroupLayout:
    own = own_cgroups()
    home = own.get("", "")
    unified = os.path.dirname(home) if os.path.basename(home) == DAEMON_GROUP else home
    if not _may_make_groups(unified):
        return CgroupLayout()
    if unified != home:
        with suppress(OSError):
            _write(unified, "cgroup.subtree_control", "+memory")
    has_memory = b"memory" in read(f"{unified}/cgroup.subtree_control").split()
    memory_v1, devices_v1 = (
        own[name] if _may_make_groups(own.get(name, "")) else "" for name in ("memory", "devices")
    )
    if not devices.may_deny():
        return CgroupLayout(unified, home, has_memory, memory_v1)
    filters = not devices_v1 and devices.can_filter()
    return CgroupLayout(unified, home, has_memory, memory_v1, devices_v1, filters)


def describe(layout: CgroupLayout) -> str:
    if not layout.unified:
        return ""
    if layout.unified_has_memory:
        return "cgroup v2"
    return "cgroup v2 with v1 memory" if layout.memory_v1 else "cgroup v2, memory by sampling"


def _may_make_groups(parent: str) -> bool:
    return bool(parent) and all(os.access(f"{parent}/{n}", os.W_OK) for n in ("", "cgroup.procs"))


def _write(group: str, name: str, value: object) -> None:
    descriptor = os.open(f"{group}/{name}", os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def members(group: str) -> set[int]:
    """Those of groups that the job made inside it too."""
    return {
        int(pid)
        for directory, _, _ in os.walk(group)
        for pid in read(f"{directory}/cgroup.procs").split()
    } - {0}


def remove(group: str) -> None:
    for directory, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            os.rmdir(directory)


def directories(layout: CgroupLayout, name: str) -> list[str]:
    """All that a `Cgroup` of this name may make."""
    parents = layout.unified, layout.memory_v1, layout.devices_v1
    return [f"{parent}/{name}" for parent in parents if parent]


class Cgroup:
    """The groups of one shepherd. Raises `OSError` if they cannot be made."""

    def __init__(self, layout: CgroupLayout, name: str, memory: int, gpus: devices.Minors) -> None:
        self._unified = f"{layout.unified}/{name}"
        self._homes = {self._unified: layout.unified_home}
        self._events = ""
        try:
            os.makedirs(self._unified, exist_ok=True)
            if memory and layout.unified_has_memory:
                self._limit(self._unified, "memory.max", memory, "memory.swap.max", 0)
                self._events = f"{self._unified}/memory.events"
            elif memory and layout.memory_v1:
                group = f"{layout.memory_v1}/{name}"
                self._homes[group] = layout.memory_v1
                os.mkdir(group)
                swap = "memory.memsw.limit_in_bytes"
                self._limit(group, "memory.limit_in_bytes", memory, swap, memory)
                self._events = f"{group}/memory.oom_control"
            if gpus is not None and layout.devices_v1:
                group = f"{layout.devices_v1}/{name}"
                self._homes[group] = layout.devices_v1
                os.mkdir(group)
                for rule in devices.denial_rules(gpus):
                    _write(group, "devices.deny", rule)
            elif gpus is not None and layout.filters_devices:
                devices.attach_filter(self._unified, gpus)
            for group in self._homes:
                os.chmod(group, 0o755)  # Java, Dask and others size themselves by their limits.
        except OSError:
            self.remove()
            raise

    @staticmethod
    def _limit(group: str, name: str, limit: int, swap_name: str, swap_limit: int) -> None:
        _write(group, name, limit)
        with suppress(FileNotFoundError):  # Kernels may be built or booted without swap accounts.
            _write(group, swap_name, swap_limit)

    @property
    def limits_memory(self) -> bool:
        return bool(self._events)

    def admit(self, pid: int) -> None:
        for group in self._homes:
            _write(group, "cgroup.procs", pid)

    def evict(self, pid: int) -> None:
        for home in self._homes.values():
            with suppress(OSError):
                _write(home, "cgroup.procs", pid)

    def members(self) -> set[int]:
        return members(self._unified)

    def freeze(self, frozen: bool) -> None:
        _write(self._unified, "cgroup.freeze", int(frozen))

    def kill(self) -> None:
        with suppress(FileNotFoundError):  # Before Linux 5.14.
            _write(self._unified, "cgroup.kill", 1)

    def ran_out_of_memory(self) -> bool:
        """A shell can outlive the child that was killed, so its exit status does not tell."""
        count = read(self._events).partition(b"\noom_kill ")[2].split()[:1] if self._events else []
        return bool(count) and count != [b"0"]

    def remove(self) -> None:
        for group in self._homes:
            remove(group)
