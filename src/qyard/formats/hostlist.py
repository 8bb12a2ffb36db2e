"""Lists of hosts with bracketed ranges, such as `n[01-03],gpu7`."""

import re
from collections.abc import Iterable
from itertools import groupby, product

from qyard.model.errors import QyardError
from qyard.model.text import quoted

_MOST_HOSTS = 1 << 16
_NAME_LENGTH = 255
_ITEM = re.compile(r"(?:[^\s,\[\]]++|\[[^\[\]]*+\])+")


def expand(text: str) -> list[str]:
    if _ITEM.sub("", text).strip(", \t\n"):
        raise QyardError(f"the brackets in the host list {quoted(text)} do not match")
    hosts: list[str] = []
    for item in _ITEM.findall(text):
        choices, count, length = [], 1, 0
        for at, part in enumerate(re.split(r"[\[\]]", item)):
            choices.append(_numbers(part) if at % 2 else [part])
            count *= len(choices[-1])
            length += max(map(len, choices[-1]))
            _check_size(len(hosts) + count)
            if length > _NAME_LENGTH:
                raise QyardError(f"the name of a host may have at most {_NAME_LENGTH} characters")
        hosts += map("".join, product(*choices))
    return hosts


def expand_some(text: str) -> list[str]:
    """For a list that must name a host, which an unset variable in a script does not."""
    if not (hosts := expand(text)):
        raise QyardError("the list of hosts is empty")
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not (match and span):
            raise QyardError(f"{quoted(part)} is not a range of hosts such as 01-16")
        _check_size(len(numbers) + len(span))
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def _check_size(count: int) -> None:
    if count > _MOST_HOSTS:
        raise QyardError(f"a host list may name at most {_MOST_HOSTS:,} hosts")


def _split(host: str) -> tuple[str, str]:
    stem = host.rstrip("0123456789")
    return (stem, host[len(stem) :]) if len(host) - len(stem) <= 18 else (host, "")


def natural_order(host: str) -> tuple[str, int]:
    stem, digits = _split(host)
    return stem, int(digits or -1)


def compress(hosts: Iterable[str]) -> str:
    """Keeps the order."""
    items = []
    for (stem, numbered), group in groupby(map(_split, hosts), lambda s: (s[0], bool(s[1]))):
        numbers = [digits for _, digits in group]
        if numbered and len(numbers) > 1:
            items.append(f"{stem}[{ranges(numbers)}]")
        else:
            items += (stem + digits for digits in numbers)
    return ",".join(items)


def ranges(numbers: Iterable[str]) -> str:
    """Such as `01-03,07`."""
    runs: list[list[str]] = []
    for digits in numbers:
        if runs and str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])) == digits:
            runs[-1][1] = digits
        else:
            runs.append([digits, digits])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def repeats(counts: Iterable[int]) -> str:
    """A number for each host, such as `4(x2),1`."""
    runs = ((count, len(list(equal))) for count, equal in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
