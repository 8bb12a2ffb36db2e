"""Runs of array indices, and references to jobs and their tasks."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import gcd

from msgspec import Struct

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted


class Indices(Struct, frozen=True, order=True, array_like=True, gc=False):
    """`first`, `first + step`, and so on up to and including `last`."""

    first: int
    last: int
    step: int = 1

    @property
    def count(self) -> int:
        return (self.last - self.first) // self.step + 1

    def expand(self) -> range:
        return range(self.first, self.last + 1, self.step)

    def overlap(self, other: "Indices") -> "Indices | None":
        """The indices in both, found without listing either."""
        divisor = gcd(self.step, other.step)
        distance, remainder = divmod(other.first - self.first, divisor)
        if remainder:
            return None
        period = other.step // divisor
        step = self.step * period
        shared = self.first + self.step * (distance * pow(self.step // divisor, -1, period))
        low, high = max(self.first, other.first), min(self.last, other.last)
        first = low + (shared - low) % step
        return Indices(first, high - (high - first) % step, step) if first <= high else None

    def __str__(self) -> str:
        if self.first == self.last:
            return str(self.first)
        return f"{self.first}-{self.last}" + (f":{self.step}" if self.step > 1 else "")


class Ref(Struct, frozen=True, array_like=True, gc=False):
    """A job, some tasks of an array, or one task by a number of its own (`Task.number`)."""

    job: int
    indices: tuple[Indices, ...] = ()
    origin: str = ""
    """The cluster to which it was submitted, and whose number `job` is; empty for this one."""

    def __post_init__(self) -> None:
        if not 0 <= self.job <= bounds.JOB_ID:
            raise QyardError(f"{self.job} is not a job id")
        if self.indices:
            _check(self.indices)

    def __str__(self) -> str:
        text = format_task_id(self.job, self.indices) if self.indices else str(self.job)
        return f"{text}.{printable(self.origin)}" if self.origin else text


def format_indices(runs: Iterable[Indices]) -> str:
    return ",".join(map(str, runs))


def format_task_id(job: int, runs: Sequence[Indices]) -> str:
    single = len(runs) == 1 and runs[0].count == 1
    return f"{job}_{runs[0]}" if single else f"{job}_[{format_indices(runs)}]"


def parse_ref(text: str) -> Ref:
    """`12`, `12_3`, `12_[1-5,9]` or `12_1-5`; PBS's `12[]` and `12[3]`. `.CLUSTER` may follow."""
    if text.isascii() and text.isdigit() and len(text) <= 16:
        return Ref(int(text))
    own, _, origin = text.strip().partition(".")
    if not origin[:1].isalpha():  # Steps are written like that.
        own, origin = text.strip(), ""
    match = re.fullmatch(r"([0-9]{1,16})(?:_?\[(.+?)(?:%[0-9]+)?\]|_(.+)|\[\])?", own)
    if not match:
        raise QyardError(f"{quoted(text)} is not a job id such as 12, 12_3 or 12_[1-5]")
    tasks = match[2] or match[3]
    return Ref(int(match[1]), parse_indices(tasks) if tasks else (), origin)


def parse_indices(text: str) -> tuple[Indices, ...]:
    """`1-100`, `0-20:5` or `1,4,7-9`."""
    runs = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,30})(?:-([0-9]{1,30})(?::([0-9]{1,30}))?)?\s*", part)
        if not match:
            raise QyardError(
                f"{quoted(part)} is not a range of array indices such as 1-100, 0-20:5 or 1,4,7"
            )
        runs.append(Indices(int(match[1]), int(match[2] or match[1]), int(match[3] or 1)))
    return normalise(runs)


def parse_array(text: str) -> tuple[tuple[Indices, ...], int]:
    """The indices of `1-100%4`, and the number that may run at once (0: any)."""
    indices, throttled, throttle = text.partition("%")
    if throttled and not re.fullmatch(r"[0-9]{1,9}", throttle):
        raise QyardError(f"{quoted(text)}: '%' must be followed by how many tasks may run at once")
    return parse_indices(indices), int(throttle or 0)


def _check(runs: Sequence[Indices]) -> None:
    if len(runs) > bounds.ARRAY_RANGES:
        raise QyardError(f"an array may have at most {bounds.ARRAY_RANGES:,} separate ranges")
    for run in runs:
        if run.step < 1:
            raise QyardError("the step of an array range must be at least 1")
        if not 0 <= run.first <= run.last:
            raise QyardError(f"the array range {run.first}-{run.last} runs backwards")
    if sum(run.count for run in runs) > bounds.ARRAY_TASKS:
        raise QyardError(f"an array may have at most {bounds.ARRAY_TASKS:,} tasks")
    if any(max(run.last, run.step) > bounds.ARRAY_INDEX for run in runs):
        raise QyardError(f"an array index may be at most {bounds.ARRAY_INDEX:,}")


def normalise(runs: Sequence[Indices]) -> tuple[Indices, ...]:
    """The same indices, each once, as ascending runs that do not interleave."""
    _check(runs)
    ordered = sorted(Indices(run.first, run.expand()[-1], run.step) for run in runs)
    if any(left.last >= right.first for left, right in pairwise(ordered)):
        if sum(run.count for run in ordered) > bounds.ARRAY_RANGES:
            raise QyardError(
                f"array ranges that overlap may hold at most {bounds.ARRAY_RANGES:,} tasks"
            )
        ordered = [Indices(i, i) for i in sorted({i for run in ordered for i in run.expand()})]
    joined: list[Indices] = []
    for run in ordered:
        step = run.step if run.count > 1 else 1
        if joined and joined[-1].step == step and joined[-1].last + step == run.first:
            joined[-1] = Indices(joined[-1].first, run.last, step)
        else:
            joined.append(Indices(run.first, run.last, step))
    return tuple(joined)
