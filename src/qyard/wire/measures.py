"""What a server has counted and timed since it started."""

from bisect import bisect_left

from msgspec import Struct

from qyard.model.events import Happening
from qyard.model.filters import Count
from qyard.model.task import State


class Histogram(Struct):
    """Of seconds."""

    bounds: tuple[float, ...]
    counts: list[int]
    """Up to each bound from the one before it, and beyond the last."""
    sum: float = 0

    @classmethod
    def empty(cls, *bounds: float) -> "Histogram":
        return cls(bounds, [0] * (len(bounds) + 1))

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.sum += seconds

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        return self.sum / (self.count or 1)


class EventCount(Struct, array_like=True):
    queue: str
    happening: Happening
    outcome: State | None
    """Of those that ended."""
    tasks: int


class GetMeasures(Struct, tag=True):
    pass


class Measures(Struct, tag=True):
    host: str
    since: float
    live: list[Count]
    """From memory, at a cost that does not grow with the pending jobs."""
    events: list[EventCount]
    waits: dict[str, Histogram]
    """By queue: from when a task could first have started to when it did."""
    passes: Histogram
    commits: Histogram
