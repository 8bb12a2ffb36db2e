"""`qstat -T`: when jobs are expected to start."""

import math
import time
from collections.abc import Iterable

from qyard.client.api import Client
from qyard.dialects.pbs.listing import Entry

_WEEK = 7 * 86400
_YEARS_SHOWN = 5


def by_start(entries: Iterable[Entry], client: Client) -> list[Entry]:
    """With their estimates. Those that have begun come first, and those without one last."""
    found = list(entries)
    waiting = {entry.task.job for entry in found if entry.state in "QB"}
    starts = {key: each.start for key, each in client.prospects(waiting).items()}
    for entry in found:
        known = (starts.get(row.key) for row in entry.rows or [entry.task])
        entry.estimate = min(filter(None, known), default=None)
        if entry.state == "W":
            entry.estimate = entry.task.spec.start_after
    return sorted(found, key=lambda e: (e.has_run and e.task.started) or e.estimate or math.inf)


def show(moment: float, now: float, *, wide: bool) -> str:
    then, today = time.localtime(moment), time.localtime(now)
    if then[:3] == today[:3]:
        return time.strftime("Today %H:%M" if wide else "%H:%M", then)
    if moment - now < _WEEK and then.tm_wday != today.tm_wday:
        day = time.strftime("%a", then)
        return time.strftime(f"{day} %H:%M" if wide else f"{day[:2]} %H", then)
    if then.tm_year == today.tm_year:
        return time.strftime("%a %b %d %H:%M" if wide else "%b", then)
    if wide:
        return time.strftime("%a %b %d %Y %H:%M", then)
    return str(then.tm_year) if then.tm_year - today.tm_year <= _YEARS_SHOWN else ">5yrs"
