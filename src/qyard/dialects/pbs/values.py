"""Sizes and times as PBS writes them."""

import re
from collections.abc import Callable

from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_duration, parse_size

Warn = Callable[[str], None]

_WORD_BYTES = 8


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
