"""Keeping hold of a job's processes: as their subreaper always, and in a cgroup where allowed.

A runner waits inside the cgroup, so that what it starts is born there. Moving a process between
groups can take longer than a short job runs, so the runner is moved out only when it would be
frozen or killed with the job, and a group without a memory limit serves job after job.
"""

import logging
import os
import signal
from collections.abc import Iterable

from qyard.node import processes
from qyard.node.cgroups import Cgroup
from qyard.node.devices import Minors
from qyard.wire.shepherd import CgroupLayout


class Containment:
    def __init__(self, layout: CgroupLayout, name: str) -> None:
        self._layout = layout
        self._name = name
        self._cgroup: Cgroup | None = None
        self._gpus: Minors = None
        self._inside: set[int] = set()
        self.runners: set[int] = set()
        """Ours, and so never part of the job."""

    @property
    def limits_memory(self) -> bool:
        return self._cgroup is not None and self._cgroup.limits_memory

    def prepare(self, memory: int, gpus: Minors, *, use_cgroups: bool) -> None:
        """A limit gets a new group, which is not charged for what earlier jobs left in memory."""
        use_cgroups = use_cgroups and bool(self._layout.unified)
        if memory or self.limits_memory or gpus != self._gpus or not use_cgroups:
            self.dismantle()
        self._gpus = gpus
        if use_cgroups and not self._cgroup:
            try:
                self._cgroup = Cgroup(self._layout, self._name, memory, gpus)
            except OSError as error:
                logging.warning("no cgroup for this job, so it is sampled: %s", error)

    def dismantle(self) -> None:
        if self._cgroup:
            self.evict(self.runners)
            self._cgroup.remove()
            self._cgroup = None

    def admit(self, runner: int) -> None:
        if self._cgroup and runner not in self._inside:
            self._inside.add(runner)
            try:
                self._cgroup.admit(runner)
            except OSError as error:
                logging.warning("a runner cannot enter its cgroup: %s", error)
                if len(self.runners) == 1:
                    self.dismantle()

    def evict(self, runners: Iterable[int]) -> None:
        for runner in self._inside.intersection(runners):
            self._inside.remove(runner)
            if self._cgroup:
                self._cgroup.evict(runner)

    def forget(self, runner: int) -> None:
        self.runners.discard(runner)
        self._inside.discard(runner)

    def pids(self) -> set[int]:
        found = processes.descendants(os.getpid())
        return (found | self._cgroup.members() if self._cgroup else found) - self.runners

    def freeze(self, frozen: bool) -> None:
        if self._cgroup:
            self.evict(self.runners)
            self._cgroup.freeze(frozen)
            return
        signalled: set[int] = set()
        while fresh := self.pids() - signalled:  # They may fork until they are stopped.
            processes.send_signal(fresh, signal.SIGSTOP if frozen else signal.SIGCONT)
            signalled |= fresh
            if not frozen:
                return

    def kill(self) -> None:
        if self._cgroup:
            self.evict(self.runners)
            self._cgroup.kill()
        processes.send_signal(self.pids(), signal.SIGKILL)

    def ran_out_of_memory(self) -> bool:
        return self._cgroup is not None and self._cgroup.ran_out_of_memory()
