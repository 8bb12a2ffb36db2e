"""Sizes, times, dates and lists as PBS writes them."""

import re
from collections.abc import Callable

from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_duration, parse_size

Warn = Callable[[str], None]

_WORD_BYTES = 8
_ITEM = re.compile(r"""(?:[^,"'\\]+|\\.?|"[^"]*"|'[^']*'|["'])+""", re.DOTALL)
_QUOTING = re.compile(r"""\\([,"'\\])|"([^"]*)"|'([^']*)'""")


def split_list(text: str) -> list[str]:
    """At the commas that are neither quoted nor escaped."""
    items = (item.strip() for item in _ITEM.findall(text))
    return [_QUOTING.sub(lambda found: "".join(found.groups("")), item) for item in items if item]


def size(text: str, warn: Warn) -> int:
    """Bytes. A bare number is bytes too, and `w` stands for words."""
    spelled = text.strip().lower()
    words = spelled.endswith("w")
    try:
        count = parse_size(spelled[:-1] + "b" if words else spelled, 1)
    except QyardError:
        raise QyardError(f"{quoted(text)} is not a size: write it like 512mb or 4gb") from None
    if spelled.isdigit() and 0 < count < 1 << 20:
        warn(f"{spelled} without a unit means bytes; write {spelled}mb or {spelled}gb")
    elif not re.fullmatch(r"[0-9]+[kmgtp]?[bw]?", spelled):
        warn(f"PBS would refuse the size {quoted(text)}; it is read as {count:,} bytes")
    return count * (_WORD_BYTES if words else 1)


def duration(text: str, warn: Warn) -> int:
    """Seconds, from `[[[days:]hours:]minutes:]seconds[.fraction]`."""
    if clock := re.fullmatch(r"((?:[0-9]{1,9}:){0,3}[0-9]{1,12})(?:\.[0-9]*)?", text.strip()):
        parts = zip(reversed(clock[1].split(":")), (1, 60, 3600, 86400), strict=False)
        return parse_duration(str(sum(int(part) * unit for part, unit in parts)))
    try:
        seconds = parse_duration(text)
    except QyardError:
        raise QyardError(f"{quoted(text)} is not a time: write HH:MM:SS, or seconds") from None
    if re.fullmatch(r"\d+-\d+:\d+", text.strip()):
        raise QyardError(f"{quoted(text)} is ambiguous: write HH:MM:SS")
    warn(f"PBS would refuse the time {quoted(text)}; it is read as {seconds:,} seconds")
    return seconds


def moment(text: str, now: float, *, ahead: bool = True) -> float:
    """From `[[[[CC]YY]MM]DD]hhmm[.SS]`. With `ahead`, a date that is left open is the next one."""
    from datetime import datetime, timedelta

    problem = QyardError(f"{quoted(text)} is not a date: write [[[[CC]YY]MM]DD]hhmm[.SS]")
    match = re.fullmatch(r"((?:[0-9]{2}){2,6})(?:\.([0-9]{2}))?", text.strip())
    if not match:
        raise problem
    given, today = match[1], datetime.fromtimestamp(now)
    # The next 29 February can be eight years away.
    days = 8 * 366 if ahead and len(given) <= 8 else 1
    starts = (f"{today + timedelta(days=day):%Y%m%d}"[: 12 - len(given)] for day in range(days))
    for start in dict.fromkeys(starts):
        digits = start + given + (match[2] or "00")
        month, day, hour, minute, second = (int(digits[at : at + 2]) for at in range(4, 14, 2))
        try:
            found = datetime(int(digits[:4]), month, day, hour, minute, second).timestamp()
        except (ValueError, OverflowError):
            continue
        if days == 1 or found + 60 > now:
            return found
    raise problem
