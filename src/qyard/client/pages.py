"""Pages of jobs, whose cost does not grow with the size of their arrays."""

from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from qyard.client.channel import Channel
from qyard.client.summary import Summary, summaries
from qyard.model.filters import Filter, Tally, Window
from qyard.wire import pages as rq


class Page(NamedTuple):
    jobs: list[Summary]
    total: int
    """On all pages."""


def page(channel: Channel, wanted: Filter, window: Window, *, by_task: bool) -> Page:
    parts = list(channel.pages(rq.ListJobs(wanted, window, by_task), rq.JobPage))
    rows = [task for part in parts for task in part.annotated()]
    if by_task:
        return Page(list(summaries(rows, by_task=True)), parts[-1].total)
    tallies: dict[int, list[Tally]] = {}
    for tally in parts[-1].tallies:
        tallies.setdefault(tally.job, []).append(tally)
    jobs = [
        Summary(firsts, whole=True, tallies=tallies[job])
        for job, firsts in groupby(rows, attrgetter("job"))
    ]
    return Page(jobs[::-1] if window.newest_first else jobs, parts[-1].total)
