"""Measuring what a running attempt uses, and finding when it has passed a limit."""

from collections.abc import Callable

from qyard.model.task import Share, State, Task, Usage
from qyard.model.units import format_duration, format_size
from qyard.node import processes, residence
from qyard.node.containment import Containment
from qyard.node.ward import Verdict

_FIRST_SECONDS = 0.1
_DATA_HEADROOM = 4 << 30
_COUNTS: dict[str, Callable[[set[int]], int]] = {
    "processes": len,
    "open_files": lambda pids: sum(len(processes.descriptors(pid)) for pid in pids),
}


def out_of_memory(task: Task, share: Share) -> Verdict:
    where = f" on node {share.node}" if len(task.allocation) > 1 else ""
    detail = f"ran out of memory{where}: its limit is {format_size(share.memory)}"
    return State.OUT_OF_MEMORY, detail


def data_limit(memory: int, containment: Containment) -> int:
    """Sampling can be outrun by one huge allocation; far below that, address space is not use."""
    sampled = memory and not containment.limits_memory
    return 2 * memory + _DATA_HEADROOM if sampled else 0


class Meter:
    """Samples often at first and then more rarely, so that short and long jobs both cost little."""

    def __init__(self, now: float) -> None:
        self.due = now + _FIRST_SECONDS
        self._interval = _FIRST_SECONDS
        self._sampled = Usage()
        self._reaped = Usage()
        self._residence = residence.Residence(now)

    @property
    def usage(self) -> Usage:
        sampled, reaped = self._sampled, self._reaped
        timed = sampled if sampled.cpu_seconds > reaped.cpu_seconds else reaped
        peak = max(sampled.peak_memory, reaped.peak_memory)
        return Usage(timed.user_seconds, timed.system_seconds, peak)

    @property
    def sampled_peak(self) -> int:
        return self._sampled.peak_memory

    def look(
        self, task: Task, share: Share, containment: Containment, now: float
    ) -> Verdict | None:
        """Take a sample, and say why the attempt must be stopped, if it must."""
        spec, sampled_limit = task.spec, 0 if containment.limits_memory else share.memory
        watched = share.memory or spec.cpu_time_limit or spec.limits or residence.is_limited(spec)
        longest = 0.25 if sampled_limit or "processes" in spec.limits else 1 if watched else 5
        self._sample(pids := containment.pids(), now, longest)
        if containment.ran_out_of_memory() or 0 < sampled_limit < self.sampled_peak:
            return out_of_memory(task, share)
        if 0 < spec.cpu_time_limit < self.usage.cpu_seconds:
            limit = format_duration(spec.cpu_time_limit)
            return State.TIMEOUT, f"was stopped at its limit of {limit} of CPU time"
        for name, count in _COUNTS.items():
            if name in spec.limits and count(pids) > spec.limits[name]:
                return State.SIGNALLED, f"was stopped at its limit of {name}={spec.limits[name]}"
        if residence.is_limited(spec) and (
            passed := self._residence.excess(spec, pids, self.usage.cpu_seconds, now)
        ):
            return State.SIGNALLED, f"was stopped at its limit of {passed}"
        return None

    def _sample(self, pids: set[int], now: float, longest_interval: float) -> None:
        seen = processes.sample(pids, self.sampled_peak)
        running = Usage(
            seen.user_seconds + self._reaped.user_seconds,
            seen.system_seconds + self._reaped.system_seconds,
        )
        timed = running if running.cpu_seconds > self._sampled.cpu_seconds else self._sampled
        peak = max(seen.peak_memory, self.sampled_peak)
        self._sampled = Usage(timed.user_seconds, timed.system_seconds, peak)
        self._interval = min(self._interval * 1.5, longest_interval)
        self.due = now + self._interval

    def add(self, ended: Usage) -> None:
        """The kernel's exact figures for a program that has ended."""
        self._reaped = Usage(
            self._reaped.user_seconds + ended.user_seconds,
            self._reaped.system_seconds + ended.system_seconds,
            max(self._reaped.peak_memory, ended.peak_memory),
        )
