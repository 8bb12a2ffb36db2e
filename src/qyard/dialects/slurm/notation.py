"""Durations, moments, sizes and names as Slurm prints them."""

import grp
import pwd
import time
from collections.abc import Mapping
from functools import cache

from qyard.model.bounds import MIB

NULL = "(null)"
UNITS = "KMGTP"

_STANDARD_TIME = "%Y-%m-%dT%H:%M:%S"
_NEAR_DAYS = {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}


def clock(seconds: float) -> str:
    """`00:05:00` or `1-02:03:00`."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hour:02}:{minute:02}:{second:02}"


def short_clock(seconds: float) -> str:
    """`5:00`, `1:30:00` or `1-02:03:00`."""
    if seconds < 3600:
        return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
    return clock(seconds).removeprefix("0")


def cpu_clock(seconds: float) -> str:
    """With milliseconds below an hour."""
    if not seconds or seconds >= 3600:
        return clock(seconds)
    return f"{clock(seconds)[3:]}.{int(seconds % 1 * 1000):03}"


def size(count: int, unit: str = "", least: str = "M") -> str:
    """In `unit`, or else in the largest from `least` up that leaves a whole number or a half."""
    power = UNITS.index(unit or least)
    number = count / 1024 ** (power + 1) if unit else -(-count // 1024 ** (power + 1))
    while not unit and number >= 1024 and number % 512 == 0 and power < len(UNITS) - 1:
        number, power = number / 1024, power + 1
    return f"{number:.2f}".removesuffix(".00") + UNITS[power] if count else "0"


def mebibytes(count: int) -> int:
    return count // MIB


class Calendar:
    """The present, and moments in the form that SLURM_TIME_FORMAT asks for."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.now = time.time()
        self._format = environment.get("SLURM_TIME_FORMAT", "")

    def show(self, moment: float | None, missing: str = "Unknown") -> str:
        if moment is None:
            return missing
        local = time.localtime(moment)
        if self._format == "relative":
            return time.strftime(self._relative(local), local)
        return time.strftime(self._format if "%" in self._format else _STANDARD_TIME, local)

    def _relative(self, local: time.struct_time) -> str:
        today = time.localtime(self.now)
        days = (local.tm_year - today.tm_year) * 365 + local.tm_yday - today.tm_yday
        if abs(days) > 365:
            return "%-d %b %Y"
        return _NEAR_DAYS.get(days, "%a %H:%M" if 0 < days < 7 else "%-d %b %H:%M")


@cache
def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def user_name(given: str) -> str | None:
    """From a name or a uid. None if there is no such user."""
    try:
        return (pwd.getpwuid(int(given)) if given.isdecimal() else pwd.getpwnam(given)).pw_name
    except (KeyError, ValueError, OverflowError):
        return given if given.isdecimal() else None
