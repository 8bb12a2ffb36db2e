"""A queue's calendar as prime or non-prime time, of which a cluster has one definition."""

import re
from itertools import groupby

from qyard.dialects.sge.attributes import NONE
from qyard.dialects.sge.importing.reading import Reading
from qyard.model.errors import QyardError
from qyard.model.text import quoted

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = 24 * 60
_WEEK = frozenset(range(7 * _DAY))
_WORKING_HOUR = 2 * _DAY + 12 * 60


def period_of(reading: Reading, name: str) -> str:
    site = reading.site
    if (record := reading.of_kind("calendar").get(name)) is None:
        raise QyardError(f"the files lack the calendar {name}")
    if not (closed := _closed_minutes(record.values.get("week", NONE))):
        return "any"
    period, prime = ("nonprime", closed) if _WORKING_HOUR in closed else ("prime", _WEEK - closed)
    if site.settings.get(("prime_hours", ""), _hours(prime)) != _hours(prime):
        raise QyardError(f"there is one weekly calendar, and {name} differs from an earlier one")
    site.set("prime_hours", _hours(prime))
    return period


def _closed_minutes(week: str) -> frozenset[int]:
    """From `mon-fri=6-20 sat,sun=off`. An entry that says `on` prevails."""
    states: dict[bool, set[int]] = {True: set(), False: set()}
    for entry in re.sub(r" ?([,=]) ?", r"\1", week.lower()).split():
        parts = [] if entry == "none" else entry.split("=")
        state = parts.pop() if parts and parts[-1] in ("on", "off", "suspended") else "off"
        days = parts.pop(0) if parts and parts[0][:1].isalpha() else "mon-sun"
        if len(parts) > 1:
            raise QyardError(f"{quoted(entry)} is not like mon-fri=6-20=off")
        minutes = _minutes(parts[0] if parts else "0-24") if entry != "none" else set()
        states[state == "on"].update(day * _DAY + each for day in _days(days) for each in minutes)
    return frozenset(states[False] - states[True])


def _days(text: str) -> list[int]:
    found: list[int] = []
    for ends in (each.split("-") for each in text.split(",")):
        if len(ends) > 2 or not set(ends) <= set(_DAYS):
            raise QyardError(f"{quoted(text)} is not days such as mon-fri")
        first, last = _DAYS.index(ends[0]), _DAYS.index(ends[-1])
        found += (day % 7 for day in range(first, first + (last - first) % 7 + 1))
    return found


def _minutes(text: str) -> set[int]:
    """A range that ends before it begins takes both ends of the same day."""
    found: set[int] = set()
    clock = r"([01]?[0-9]|2[0-4])(?::([0-5]?[0-9]))?(?::0?0)?"
    for span in text.split(","):
        if not (match := re.fullmatch(f"{clock}-{clock}", span)):
            raise QyardError(f"{quoted(span)} is not hours such as 6-20:30")
        begins, ends = (min(int(match[n]) * 60 + int(match[n + 1] or 0), _DAY) for n in (1, 3))
        found.update(range(begins, ends) if begins < ends else (*range(ends), *range(begins, _DAY)))
    return found


def _hours(minutes: frozenset[int]) -> str:
    spans = []
    for day, name in enumerate(_DAYS):
        for inside, run in groupby(range(_DAY), key=lambda it: day * _DAY + it in minutes):
            if inside:
                first, *_, end = (*(own := list(run)), own[-1] + 1)
                spans.append(
                    f"{name} {first // 60:02}:{first % 60:02}-{end // 60:02}:{end % 60:02}"
                )
    return ", ".join(spans)
