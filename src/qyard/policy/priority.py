"""The order of waiting jobs.

Within a tier, a job is treated as if it had been submitted earlier by a head start for being
small and one for its user's fair share. Both are bounded, so no job is overtaken for ever, and
since all jobs age alike the order needs no sorting as time passes. Sort keys replace both.
"""

import math

from qyard.model.limits import POOL
from qyard.model.settings import Settings
from qyard.model.task import Task

Key = tuple[float, ...]

# Chosen by replaying workload logs; docs/simulator.md has the results.
_LIMIT_IN_LENGTH = 0.28
"""How far a predicted run time is drawn towards the time limit."""
_WIDTH_IN_SIZE = 0.9
_MIDDLE_SIZE = 6.0
_SIZE_SCALE = 1.75
_NEWEST_RUN_PART = 0.5
_SHORTEST_SPAN = 600
"""So little is gained below this that a limit is taken at its word."""
_MOST_HISTORIES = 100_000


def waits_since(task: Task) -> float:
    return max(task.eligible or task.submitted, task.spec.start_after)


class Predictor:
    """A moving geometric mean of the run times of a user's jobs with the same time limit, or
    failing those with any. It decides order, and ends no job.
    """

    def __init__(self) -> None:
        self._logs: dict[tuple[str, int], float] = {}

    def learn(self, task: Task, seconds: float) -> None:
        newest = math.log(max(seconds, 1))
        for key in ((task.owner.name, task.spec.time_limit), (task.owner.name, 0)):
            mean = self._logs.pop(key, newest)
            self._logs[key] = mean + (newest - mean) * _NEWEST_RUN_PART
            if len(self._logs) > _MOST_HISTORIES:
                del self._logs[next(iter(self._logs))]

    def run_time(self, task: Task) -> float:
        limit, user = task.spec.time_limit, task.owner.name
        usual = self._logs.get((user, limit), self._logs.get((user, 0), math.inf))
        if usual >= math.log(limit):
            return limit
        return math.exp(usual + (math.log(limit) - usual) * _LIMIT_IN_LENGTH)


class Order:
    def __init__(self, settings: Settings, predictor: Predictor, *, prime: bool) -> None:
        self._settings = settings
        self._predictor = predictor
        other = settings.nonprime_sort
        self.keys = settings.sort if prime or other is None else other
        weights = settings.size_weight, settings.predict_run_times, settings.resource.get(POOL)
        self.rules = self.keys, settings.max_starve, *weights
        """The settings that go into a row's key."""
        self.totals: dict[str, int] = {}
        """The cluster's `cpus` and `gpus`, and its counted resources."""

    def weigh(self, task: Task) -> tuple[float, float, float]:
        """Its head start for size, how long plans take it to run, and its likely run time."""
        limit, settings = task.spec.time_limit, self._settings
        weight = 0 if self.keys else settings.size_weight
        if not limit:
            # Nothing tells such jobs apart, so they keep their order.
            return weight / 2, math.inf, math.inf
        likely = self._predictor.run_time(task) if settings.predict_run_times else limit
        size = math.log(likely) + math.log(self._fraction(task)) * _WIDTH_IN_SIZE
        head_start = weight / (1 + math.exp((size - _MIDDLE_SIZE) / _SIZE_SCALE))
        return head_start, min(limit, max(likely, _SHORTEST_SPAN)), likely

    def _fraction(self, task: Task) -> float:
        """The largest part that it takes of anything."""
        spec, totals = task.spec, self.totals
        if POOL in spec.resources:
            return spec.resources[POOL] / (totals.get(POOL) or 1)
        fraction = (spec.cpus or 1) / (totals.get("cpus") or 1)
        if spec.gpus or spec.layout:
            return max(fraction, spec.total_gpus / (totals.get("gpus") or 1))
        return fraction

    def key(self, task: Task, priority: int, since: float, *, starving: bool) -> Key:
        """Lower goes first. `since` is the start of its wait, less its head start."""
        if not self.keys:
            return -priority, since, task.order, task.key
        values = (0 if starving else _sort_value(task, key) for key in self.keys)
        first = 0 if "priority" in self.keys or "-priority" in self.keys else -priority
        return first, not starving, *values, since, task.order, task.key


def _sort_value(task: Task, key: str) -> float:
    spec = task.spec
    values: dict[str, float] = {
        "size": spec.resources.get(POOL, spec.cpus),
        "cpus": spec.cpus,
        "memory": spec.total_memory,
        "time": spec.time_limit or math.inf,
        "priority": spec.priority,
        "submitted": task.submitted,
        "fair_share": 0,  # Filled in for the whole line.
    }
    return -values[key[1:]] if key.startswith("-") else values[key]
