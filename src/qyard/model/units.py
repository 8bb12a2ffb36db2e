"""Sizes, durations, numbers and signals, as people write and read them."""

import re

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import quoted

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_PREFIXES = "KMGTP"
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME_UNIT = r"w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"


def _times(number: str, unit: int) -> int:
    """Rounded up, and without floats, for which 1.1 hours are a little over 3960 seconds."""
    whole, _, fraction = number.partition(".")
    scale: int = 10 ** len(fraction)
    return -(-int(whole + fraction) * unit // scale)


def parse_size(text: str, bare_unit: int | None = None) -> int:
    """Bytes, from `512M`, `1.5gb` or `4GiB`, in powers of 1024.

    Schedulers disagree on what a bare number means, so it is refused without `bare_unit`.
    """
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([{_PREFIXES}])(?:I?B)?|(B))?", text.strip().upper())
    if not match:
        raise QyardError(f"{quoted(text)} is not a size: write it like 512M or 4G")
    number, prefix, in_bytes = match.groups()
    unit = 1024 ** (_PREFIXES.index(prefix) + 1) if prefix else 1 if in_bytes else bare_unit
    if unit is None and float(number):
        raise QyardError(f"the size {quoted(text)} needs a unit, such as {number}M or {number}G")
    size = _times(number, unit or 1)
    if size > bounds.SIZE_BYTES:
        raise QyardError(f"the size {quoted(text)} is too large")
    return size


def format_size(size: int, *, round_up: bool = False) -> str:
    """Rounded down, so that asking for the size shown of a node or a limit always fits."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    unit = 1024**power
    tenths = size * 10 // unit
    if round_up and _times(f"{tenths // 10}.{tenths % 10}", unit) < size:
        tenths += 1
    number = f"{tenths // 10}.{tenths % 10}".removesuffix(".0")
    return number + (_PREFIXES[power - 1] if power else "B")


def exact_size(size: int) -> str:
    """In the largest unit that leaves a whole number."""
    power = max(n for n in range(len(_PREFIXES) + 1) if size % 1024**n == 0)
    return f"{size // 1024**power}{f'B{_PREFIXES}'[power]}" if size else "0"


def parse_duration(text: str) -> int:
    """Seconds, from `90`, `1h30m`, `1:30` (minutes and seconds), `2:00:00` or `1-12:00:00`."""
    spelled = text.strip().lower()
    part = rf"({_NUMBER}) ?({_TIME_UNIT}) ?"
    if re.fullmatch(_NUMBER, spelled):
        seconds = _times(spelled, 1)
    elif re.fullmatch(rf"(?:{part}){{1,5}}", spelled):
        seconds = sum(_times(n, _SECONDS[unit[0]]) for n, unit in re.findall(part, spelled))
    elif clock := re.fullmatch(r"(?:(?:(\d{1,9})-)?(\d{1,9}):)?(\d{1,9}):(\d{1,9})", spelled):
        fields = zip(clock.groups(), "dhms", strict=True)
        seconds = sum(int(n or 0) * _SECONDS[unit] for n, unit in fields)
    else:
        raise QyardError(f"{quoted(text)} is not a duration: write it like 90s, 2h30m or 1:00:00")
    if seconds > bounds.SECONDS:
        raise QyardError(f"the duration {quoted(text)} is longer than 100 years")
    return seconds


def format_duration(seconds: float) -> str:
    """A form that `parse_duration` reads back, to the second."""
    left = int(seconds)
    parts = []
    for unit in "dhms":
        count, left = divmod(left, _SECONDS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def parse_integer(text: str, least: int = 0, most: int = bounds.COUNT) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", text.strip()):
        raise QyardError(f"{quoted(text)} is not a whole number")
    if not least <= (number := int(text.strip())) <= most:
        raise QyardError(f"{quoted(text)} is outside the range {least:,} to {most:,}")
    return number


def parse_flag(text: str) -> bool:
    word = text.strip().lower()
    if word in ("y", "yes", "t", "true", "on", "1"):
        return True
    if word in ("n", "no", "f", "false", "off", "0"):
        return False
    raise QyardError(f"{quoted(text)} is neither yes nor no")


def or_none(text: str) -> str:
    """The word with which people clear a value."""
    return "" if text.lower() == "none" else text


def parse_signal(text: str) -> int:
    """A signal's number, from `10`, `usr1` or `SIGUSR1`."""
    import signal

    name = "SIG" + text.strip().upper().removeprefix("SIG")
    if name in signal.Signals.__members__:
        return int(signal.Signals[name])
    if re.fullmatch(r"[0-9]{1,2}", text) and 0 < int(text) < signal.NSIG:
        return int(text)
    raise QyardError(f"{quoted(text)} is not a signal: give a name such as USR1, or its number")


def format_signal(number: int) -> str:
    import signal

    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def format_moment(epoch: float) -> str:
    """Local time, to the second."""
    from datetime import datetime

    return datetime.fromtimestamp(epoch).isoformat(" ", "seconds")


def parse_moment(text: str, now: float) -> float:
    """Epoch seconds, from `now`, `+2h`, `22:00` (the next one) or an ISO 8601 date and time."""
    from datetime import datetime, time, timedelta

    spelled = text.strip().upper()
    if spelled == "NOW":
        return now
    if delay := re.fullmatch(r"(?:NOW ?)?\+(.+)", spelled):
        return now + parse_duration(delay[1])
    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", spelled):
            hour, minute, second = (int(field or 0) for field in clock.groups())
            today = datetime.combine(datetime.fromtimestamp(now), time(hour, minute, second))
            return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
        return datetime.fromisoformat(spelled).timestamp()
    except (ValueError, OverflowError):
        raise QyardError(
            f"{quoted(text)} is not a time: write it like +2h, 22:00 or 2030-01-31T08:00"
        ) from None
