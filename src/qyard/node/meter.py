"""Measuring what a running attempt uses."""

from qyard.model.task import Usage
from qyard.node import processes

_FIRST_SECONDS = 0.1


class Meter:
    """Samples often at first and then more rarely, so that short and long jobs both cost little."""

    def __init__(self, now: float) -> None:
        self.due = now + _FIRST_SECONDS
        self._interval = _FIRST_SECONDS
        self._sampled = Usage()
        self._reaped = Usage()

    @property
    def usage(self) -> Usage:
        sampled, reaped = self._sampled, self._reaped
        timed = sampled if sampled.cpu_seconds > reaped.cpu_seconds else reaped
        peak = max(sampled.peak_memory, reaped.peak_memory)
        return Usage(timed.user_seconds, timed.system_seconds, peak)

    @property
    def sampled_peak(self) -> int:
        return self._sampled.peak_memory

    def sample(self, pids: set[int], now: float, longest_interval: float) -> None:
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
