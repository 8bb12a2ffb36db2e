"""Times, sizes, dates and ranges, as Grid Engine writes them."""

import re
import time
from collections.abc import Iterable

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.indices import Indices
from qyard.model.text import printable, quoted

INFINITY = "INFINITY"

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})"


def parse_time(text: str) -> int:
    """Seconds, from `90` or `h:m:s`, where an empty field is zero. 0 for no limit."""
    if text.upper() == INFINITY:
        return 0
    if not re.fullmatch(rf"{_NUMBER}|(?:{_NUMBER}?:){{2}}{_NUMBER}?", text):
        raise QyardError(f"{quoted(text)} is not a time: write seconds (600) or h:m:s (0:10:00)")
    fields = reversed(text.split(":"))
    seconds = sum(float(field or 0) * 60**place for place, field in enumerate(fields))
    if seconds > bounds.SECONDS:
        raise QyardError(f"the time {quoted(text)} is longer than 100 years")
    return -int(-seconds // 1)


def format_time(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def parse_memory(text: str) -> int:
    """Bytes. Capitals are powers of 1024, small letters of 1000. 0 for no limit."""
    if text.upper() == INFINITY:
        return 0
    match = re.fullmatch(rf"({_NUMBER})(?:([kmgtKMGT])(i?[bB])?|[bB])?", text)
    if not match:
        raise QyardError(f"{quoted(text)} is not a size: write it like 512M or 4G")
    number, prefix, suffix = match.groups("")
    base = 1000 if prefix.islower() and not suffix.startswith("i") else 1024
    size = float(number) * base ** ("KMGT".index(prefix.upper()) + 1 if prefix else 0)
    if size > bounds.SIZE_BYTES:
        raise QyardError(f"the size {quoted(text)} is too large")
    return -int(-size // 1)


def format_memory(size: int) -> str:
    """Exactly, so that `parse_memory` reads it back."""
    for power, prefix in ((4, "T"), (3, "G"), (2, "M"), (1, "K")):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power}{prefix}"
    return str(size)


def scaled(size: float, digits: int = 3) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.{digits}f}{' KMGT'[power]}".rstrip()


def parse_date(text: str) -> float:
    match = re.fullmatch(r"([0-9]{4}|[0-9]{2})?([0-9]{8})(?:\.([0-9]{2}))?", text)
    try:
        if not match:
            raise ValueError
        year = match[1] or time.strftime("%Y")
        form = f"{'%Y' if len(year) == 4 else '%y'} %m%d%H%M %S"
        return time.mktime(time.strptime(f"{year} {match[2]} {match[3] or '00'}", form))
    except (ValueError, OverflowError):
        raise QyardError(f"{quoted(text)} is not a date: write [[CC]YY]MMDDhhmm[.SS]") from None


def reservation_name(text: str) -> str:
    """Of an id. One that another front door named goes by that name."""
    return "" if text == "0" else "R" * text.isdigit() + printable(text)


def format_tasks(runs: Iterable[Indices]) -> str:
    """Neighbouring runs are joined: `1`, `2,3` or `1-9:2`."""
    joined: list[Indices] = []
    for run in sorted(runs):
        if joined:
            last = joined[-1]
            gap = run.first - last.last
            if all(each.count == 1 or each.step == gap for each in (last, run)) and gap > 0:
                joined[-1] = Indices(last.first, run.last, gap)
                continue
        joined.append(run)
    return ",".join(
        f"{run.first}-{run.last}:{run.step}" if run.count > 2 else ",".join(map(str, run.expand()))
        for run in joined
    )


def parse_slots(text: str) -> tuple[int, int]:
    """The least and the most of `4`, `2-8`, `-8`, `2-` or `2,4`."""
    if not re.fullmatch(r"-?[0-9]{1,7}|[0-9]{1,7}[-,][0-9]{0,7}", text):
        raise QyardError(f"{quoted(text)} is not a number of slots such as 4 or 2-8")
    first, *rest = re.split("[-,]", text)
    ends = int(first or 1), int(rest[0] or bounds.CPUS) if rest else int(first)
    return min(ends), max(ends)


def split_pairs(text: str) -> list[tuple[str, str | None]]:
    """`a=1,b,c="x,y"`. None where there is no `=`."""
    pairs: list[tuple[str, str | None]] = []
    for entry in re.findall(r"""[^,=]*=(?:"[^"]*"|'[^']*')(?=,|$)|[^,]+""", text):
        name, equals, value = entry.partition("=")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        pairs.append((name.strip(), value if equals else None))
    return pairs
