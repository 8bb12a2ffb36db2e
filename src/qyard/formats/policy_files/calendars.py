"""`holidays` and `dedicated_time`."""

import re
from calendar import isleap
from datetime import date, datetime, timedelta

from qyard.formats.policy_files.lines import Reading
from qyard.model.errors import QyardError
from qyard.model.text import quoted, suggestion
from qyard.model.units import parse_integer

_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = {"weekday": _WEEK[:5], **{day: (day,) for day in _WEEK}}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WHOLE_DAY = ["00:00-24:00"]
_MOMENT = r"([0-9]{1,2})/([0-9]{1,2})/([0-9]{4}|[0-9]{2})\s+([0-9]{1,2}):([0-9]{2})"


def holidays(reading: Reading) -> None:
    """A day that has no line is all prime time."""
    year, days_off = 0, []
    hours = dict.fromkeys(_WEEK, _WHOLE_DAY)
    lines = [line for line in reading.lines if line.text[0] != "*"]
    dated = any(line.text.lower().startswith("year") for line in lines)
    for line in lines:
        word, *rest = line.text.partition("*")[0].lower().split()
        with reading.at(line):
            if word == "year" and len(rest) == 1:
                year = parse_integer(rest[0], 1970, 9998)
            elif word in _DAYS and len(rest) == 2:
                hours |= dict.fromkeys(_DAYS[word], _prime_hours(*rest))
            elif word in _DAYS:
                raise QyardError(f"write the starts of prime and non-prime time: {word} 0600 1730")
            elif word.isdecimal():
                if year:
                    days_off.append(_holiday(reading, year, word, rest))
                elif dated and not reading.faults:
                    raise QyardError("this holiday comes before the YEAR line")
            elif word != "holidayfile_version1":
                hint = suggestion(word, [*_DAYS, "year"])
                raise QyardError(f"{quoted(line.text)} is no year, weekday or holiday{hint}")
    if year:
        spans = (f"{day[:3]} {span}" for day in _WEEK for span in hours[day])
        reading.set("prime_hours", ", ".join(spans) or "none")
        reading.set("holidays", ",".join(days_off))
        if year < date.today().year:
            reading.remark(f"its holidays end with {year}; its prime hours still hold")
    elif lines:
        reading.remark("it has no YEAR line, so all time is prime time")


def _prime_hours(prime: str, nonprime: str) -> list[str]:
    if prime == nonprime:
        raise QyardError(f"prime and non-prime time cannot both start at {quoted(prime)}")
    begins, ends = (word if word in ("all", "none") else _clock(word) for word in (prime, nonprime))
    if prime == "all" or nonprime == "none":
        return _WHOLE_DAY
    if prime == "none" or nonprime == "all":
        return []
    spans = [(begins, ends)] if begins < ends else [("00:00", ends), (begins, "24:00")]
    return [f"{first}-{last}" for first, last in spans if first != last]


def _clock(word: str) -> str:
    match = re.fullmatch(r"([0-9]{1,2}):?([0-5][0-9])", word)
    if not match or int(match[1] + match[2]) > 2400:
        raise QyardError(f"{quoted(word)} is neither a time such as 0600, nor all, nor none")
    return f"{match[1]:0>2}:{match[2]}"


def _holiday(reading: Reading, year: int, number: str, words: list[str]) -> str:
    day = date(year, 1, 1) + timedelta(parse_integer(number, 1, 365 + isleap(year)) - 1)
    written = re.match(r"([a-z]{3})[a-z.]* ([0-9]{1,2})\b", " ".join(words))
    named = (
        (_MONTHS.index(written[1]) + 1, int(written[2]))
        if written and written[1] in _MONTHS
        else None
    )
    if named and named != (day.month, day.day):
        reading.remark(f"day {number} is {day}, not the date beside it; the number counts")
    return day.isoformat()


def dedicated_time(reading: Reading) -> None:
    periods = []
    for line in reading.lines:
        with reading.at(line):
            match = re.fullmatch(rf"{_MOMENT}\s+{_MOMENT}", line.text)
            if not match:
                raise QyardError(
                    f"{quoted(line.text)} is not a period such as 04/15/2030 08:00 04/15/2030 17:00"
                )
            fields = [int(field) for field in match.groups()]
            if any(fields):  # A line of zeros stands for no period.
                begins, ends = _moment(*fields[:5]), _moment(*fields[5:])
                if begins >= ends:
                    raise QyardError("this period does not end after it begins")
                periods.append(f"{begins:%Y-%m-%dT%H:%M}/{ends:%Y-%m-%dT%H:%M}")
    if periods:
        reading.set("dedicated_time", ", ".join(periods))
        reading.set("dedicated_prefix", "ded")


def _moment(month: int, day: int, year: int, hour: int, minute: int) -> datetime:
    year += 0 if year > 99 else 1900 if year > 70 else 2000
    if not (1970 < year < 9998 and minute < 60 and (hour, minute) <= (24, 0)):
        raise QyardError(f"{year} {hour}:{minute:02} is no year and time")
    try:
        return datetime(year, month, day) + timedelta(hours=hour, minutes=minute)
    except ValueError:
        raise QyardError(f"{month:02}/{day:02}/{year} is no date: the month comes first") from None
