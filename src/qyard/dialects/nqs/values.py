"""Sizes, times and dates as NQS writes them."""

import calendar
import re
import time
from datetime import date, datetime, timedelta, timezone

from qyard.model.ceilings import SIZE, TIME, Ceiling
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_duration, parse_integer, parse_size

_WORD_BYTES = 8
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_ZONES = {"utc": 0, "gmt": 0, "ut": 0, "jst": 9, "cet": 1, "met": 1, "cest": 2, "mest": 2}
_ZONES |= {f"{z}st": -5 - n for n, z in enumerate("ecmp")}
_ZONES |= {f"{z}dt": -4 - n for n, z in enumerate("ecmp")}
_CLOCK = re.compile(
    r"(?<![0-9:])([0-9]{1,2})(?=:|\s*[ap]?m\b)(?::([0-5][0-9]))?(?::([0-5][0-9]))?(?:\s*([ap]?m)\b)?"
    r"(?![0-9:])|\b(noon|midnight)\b"
)


def size(text: str) -> int:
    """A bare number is bytes, and `w` stands for words."""
    spelled = text.strip().lower()
    words = spelled.endswith("w")
    try:
        return parse_size(spelled[:-1] + "b" if words else spelled, 1) * (
            _WORD_BYTES if words else 1
        )
    except QyardError:
        raise QyardError(f"{quoted(text)} is not a size: write it like 700mb or 4mw") from None


def duration(text: str) -> int:
    """`[[hours:]minutes:]seconds[.fraction]`, rounded up."""
    if clock := re.fullmatch(r"([0-9]+(?::[0-9]+){1,2})\.([0-9]*)", text.strip()):
        return parse_duration(clock[1]) + bool(clock[2].strip("0"))
    return parse_duration(text)


def limit(ceiling: Ceiling, text: str) -> int | None:
    """None for `unlimited`, which may be cut short."""
    word = text.strip().lower()
    if word and "unlimited".startswith(word):
        return None
    parse = size if ceiling.unit is SIZE else duration if ceiling.unit is TIME else parse_integer
    ceiling.check(value := parse(text))
    return value


def _named(word: str, names: tuple[str, ...]) -> int | None:
    return next(
        (n for n, name in enumerate(names) if len(word) > 2 and name.startswith(word)), None
    )


def _seconds_into_day(clock: re.Match[str]) -> int:
    """NQS has `12m` for noon, and both `12pm` and `midnight` at the end of the day."""
    if clock[5]:
        return (12 if clock[5] == "noon" else 24) * 3600
    hour, within, half = int(clock[1]), int(clock[2] or 0) * 60 + int(clock[3] or 0), clock[4]
    if (half == "m" and (hour, within) != (12, 0)) or (half and not 1 <= hour <= 12):
        raise ValueError
    if half in ("am", "pm"):
        hour = 24 if (half, hour, within) == ("pm", 12, 0) else hour % 12 + 12 * (half == "pm")
    if hour * 3600 + within > 86400:
        raise ValueError
    return hour * 3600 + within


def _days(words: list[str], today: date) -> list[date]:
    """Those that the words may mean, the nearest first."""
    numbers = [word for word in words if word.isdecimal()]
    names = [word for word in words if not word.isdecimal()]
    months = [month for name in names if (month := _named(name, _MONTHS)) is not None]
    weekdays = [nth for name in names if (nth := _named(name, _WEEKDAYS)) is not None]
    if not words:
        return [today, today + timedelta(1)]
    if len(words) == 1 and (ahead := _named(words[0], ("today", "tomorrow"))) is not None:
        return [today + timedelta(ahead)]
    if len(words) == len(weekdays) == 1:
        return [today + timedelta((weekdays[0] - today.weekday()) % 7 + n) for n in (0, 7)]
    if len(numbers) == 3 and not names and len(numbers[0]) == 4:
        return [date(*map(int, numbers))]
    if len(months) != 1 or len(weekdays) != len(names) - 1 or len(numbers) not in (1, 2):
        raise ValueError
    month, (day, *year) = months[0] + 1, sorted(numbers, key=lambda number: len(number) > 2)
    if year and len(year[0]) != 4:
        raise ValueError
    years = [int(year[0])] if year else range(today.year, today.year + 9)
    found = [
        date(y, month, int(day)) for y in years if int(day) <= calendar.monthrange(y, month)[1]
    ]
    found = [each for each in found if year or each >= today][:1]
    if not found or any(found[0].weekday() != weekday for weekday in weekdays):
        raise ValueError
    return found


def moment(text: str, now: float) -> float:
    """From a date, a time and a zone, each of which may be missing. Without a date, the next."""
    spelled = text.lower()
    try:
        clock = _CLOCK.search(spelled)
        seconds = _seconds_into_day(clock) if clock else 0
        rest = f"{spelled[: clock.start()]} {spelled[clock.end() :]}" if clock else spelled
        words = re.findall(r"[0-9]+|[a-z]+|[^\s,.-]", rest)
        zones = [word for word in words if word in _ZONES or word.upper() in time.tzname]
        if len(zones) > 1 or not (clock or len(words) > len(zones)):
            raise ValueError
        zone = timezone(timedelta(hours=_ZONES[zones[0]])) if zones and zones[0] in _ZONES else None
        today = datetime.fromtimestamp(now, zone).date()
        days = _days([word for word in words if word not in zones], today)
        starts = (datetime.combine(day, datetime.min.time(), zone) for day in days)
        moments = [(start + timedelta(seconds=seconds)).timestamp() for start in starts]
    except (ValueError, OverflowError):
        example = "'11:30pm', 'tomorrow noon' or 'April 1, 2031 13:01-PDT'"
        raise QyardError(f"{quoted(text)} is not a date and time such as {example}") from None
    return next((each for each in moments if each > now), moments[-1])
