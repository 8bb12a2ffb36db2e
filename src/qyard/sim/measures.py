"""The figures by which policies are compared."""

from statistics import fmean

from msgspec import Struct

from qyard.sim.replay import Replayed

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
