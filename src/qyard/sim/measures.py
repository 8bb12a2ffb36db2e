"""The figures by which policies are compared."""

from collections.abc import Callable
from statistics import fmean

from msgspec import Struct

from qyard.sim.replay import Replayed, Run

SHORTEST_SECONDS = 10
"""A shorter job counts as this long, so that a moment's wait is no great slowdown."""


class Summary(Struct, frozen=True):
    jobs: int
    mean_wait: float
    mean_bounded_slowdown: float
    max_wait: float
    utilisation: float


def summarise(replayed: Replayed) -> Summary:
    runs = replayed.runs
    if not runs:
        return Summary(0, 0, 0, 0, 0)
    span = max(run.ended for run in runs) - min(run.submitted for run in runs)
    waits = [run.wait for run in runs]
    return Summary(
        jobs=len(runs),
        mean_wait=fmean(waits),
        mean_bounded_slowdown=fmean(
            max(1, (run.ended - run.submitted) / max(run.run_time, SHORTEST_SECONDS))
            for run in runs
        ),
        max_wait=max(waits),
        utilisation=sum(run.size * run.run_time for run in runs) / (replayed.capacity * span or 1),
    )


def utilisation_over_time(replayed: Replayed, first: float, last: float, bins: int) -> list[float]:
    width = (last - first) / bins or 1
    busy = [0.0] * bins
    for run in replayed.runs:
        # A job that was suspended meanwhile worked for only a part of its span.
        rate = run.size * run.run_time / (run.ended - run.started or 1)
        begins, ends = (run.started - first) / width, (run.ended - first) / width
        for at in range(int(begins), min(int(ends) + 1, bins)):
            busy[at] += rate * (min(ends, at + 1) - max(begins, at))
    return [each / replayed.capacity for each in busy]


def waits_by_size(replayed: Replayed) -> dict[int, list[float]]:
    """By the power of two that a job's size does not exceed."""
    found: dict[int, list[float]] = {}
    for run in replayed.runs:
        found.setdefault(1 << max(run.size - 1, 0).bit_length(), []).append(run.wait)
    return found


def parts_by_user(replayed: Replayed, amount: Callable[[Run], float]) -> dict[str, float]:
    """Each user's part of the whole, 0 to 1."""
    totals: dict[str, float] = {}
    for run in replayed.runs:
        totals[run.user] = totals.get(run.user, 0) + amount(run)
    whole = sum(totals.values()) or 1
    return {user: total / whole for user, total in totals.items()}
