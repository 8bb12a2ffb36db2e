"""For how long a job and each of its processes have been on a CPU, and each one's working set."""

from qyard.model.spec import JobSpec
from qyard.model.units import exact_size, format_duration
from qyard.node import processes

_JOB = 0, 0
"""Among processes, which go by pid and start time."""


def is_limited(spec: JobSpec) -> bool:
    timed = "resident_time" in spec.limits or "process_resident_time" in spec.limits
    return timed or "rss" in spec.process_limits


class Residence:
    """Between two samples, it takes the CPU time that was used or the time that passed if less."""

    def __init__(self, now: float) -> None:
        self._at = now
        self._seen: dict[tuple[int, int], tuple[float, float]] = {}
        """CPU time and resident time."""

    def excess(self, spec: JobSpec, pids: set[int], cpu_seconds: float, now: float) -> str:
        """The limit that has been passed, if any, with its value."""
        found = {pid: figures for pid in pids if (figures := processes.figures(pid))}
        used = {(pid, each.began): each.cpu_seconds for pid, each in found.items()}
        before, self._seen = self._seen, {}
        for key, seconds in (used | {_JOB: cpu_seconds}).items():
            earlier, resident = before.get(key, (0, 0))
            resident += min(seconds - earlier, now - self._at)
            self._seen[key] = seconds, resident
            name = "resident_time" if key == _JOB else "process_resident_time"
            if name in spec.limits and resident > spec.limits[name]:
                return f"{name}={format_duration(spec.limits[name])}"
        self._at, most = now, spec.process_limits.get("rss")
        if most is not None and any(each.memory > most for each in found.values()):
            return f"process_working_set={exact_size(most)}"
        return ""
