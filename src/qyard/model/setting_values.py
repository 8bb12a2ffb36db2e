"""Reading the values of settings."""

import re
from contextlib import suppress
from typing import NamedTuple

from qyard.model import bounds
from qyard.model.destinations import check_destination
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, parse_indices
from qyard.model.text import check_identifier, quoted, suggestion
from qyard.model.units import parse_duration, parse_flag, parse_integer

SORT_KEYS = ("size", "cpus", "memory", "time", "priority", "submitted", "fair_share")

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_ENFORCED = {
    "none": (),
    "associations": ("associations",),
    "limits": ("associations", "limits"),
    "safe": ("associations", "limits", "safe"),
    "qos": ("associations", "qos"),
    "all": ("associations", "limits", "qos", "safe"),
}


class PrimeHours(NamedTuple):
    weekday: int
    """0 is Monday."""
    first_minute: int
    end_minute: int


class Load(NamedTuple):
    value: float
    per_cpu: bool

    def on(self, cpus: int) -> float:
        return self.value * cpus if self.per_cpu else self.value


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def name(text: str) -> str:
    check_identifier("queue or cluster", text)
    return text


def remote_queues(text: str) -> tuple[str, ...]:
    for word in _words(text) or [text]:
        if not re.fullmatch(r"[^@]+@[^@]+", word):
            raise QyardError(f"{quoted(word)} is not written queue@cluster")
        check_destination(word)
    return tuple(_words(text))


def absolute_path(text: str) -> str:
    if not text.startswith("/") or "\0" in text or len(text) > bounds.PATH_BYTES:
        raise QyardError(f"{quoted(text)} is not an absolute path")
    return text


def shared_paths(text: str) -> tuple[tuple[str, str, str], ...]:
    """Each is a host, a path there, and that path on the node."""
    rules = []
    for rule in filter(None, map(str.strip, text.split(",") if text.lower() != "none" else ())):
        if not (match := re.fullmatch(r"([^\s:]+):(/[^\s\0]*)\s+(/[^\s\0]*)", rule)):
            raise QyardError(f"{quoted(rule)} is not like *:/home /home")
        rules.append((match[1], match[2], match[3]))
    return tuple(rules)


def one_of(choices: tuple[str, ...], text: str) -> str:
    if text.lower() not in choices:
        if len(choices) == 2:
            raise QyardError(f"{quoted(text)} is neither {choices[0]} nor {choices[1]}")
        hint = suggestion(text.lower(), choices)
        raise QyardError(f"{quoted(text)} is none of {', '.join(choices)}{hint}")
    return text.lower()


def head_name(text: str) -> str:
    check_identifier("head", text)
    return text


def parse_names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(_words(text)))
    for each in names:
        if not re.fullmatch(r"\w[\w.@$-]{0,252}", each):
            raise QyardError(f"{quoted(each)} is not the name of a user, group or host")
    return names


def members(text: str) -> tuple[str, ...]:
    """Of a set, which may be empty. `@NAME` is another set, and `%NAME` a Unix group."""
    names = () if text.strip().lower() == "none" else tuple(dict.fromkeys(_words(text)))
    for each in names:
        if not re.fullmatch(r"[@%]?\w[\w.@$-]{0,252}", each):
            raise QyardError(f"{quoted(each)} is not the name of a user, group or host")
    return names


def hosts(text: str) -> tuple[str, ...]:
    if "[" in text:
        raise QyardError("name each host of a group: ranges such as n[1-4] are not expanded")
    return members(text)


def selection(text: str) -> tuple[str, ...]:
    """As `model.sets.selects` reads it."""
    entries = tuple(dict.fromkeys(_words(text)))
    for each in entries:
        if not re.fullmatch(r"!?(@\w[\w.-]{0,63}|%?[\w*?][\w.@$*?-]{0,252})", each):
            raise QyardError(f"{quoted(each)} is not a name, @SET, %GROUP or wildcard")
    return entries


def quota(text: str) -> tuple[str, ...]:
    from qyard.model.quotas import parse_rules

    return parse_rules(text)


def load(text: str) -> Load:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)(/cpu)?", text.lower())
    if not match:
        raise QyardError(f"{quoted(text)} is not a load such as 16 or 1.75/cpu")
    return Load(float(match[1]), bool(match[2]))


def check_user_name(text: str) -> None:
    if parse_names(text) != (text,):
        raise QyardError(f"{quoted(text)} is not the name of a user")


def features(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(_words(text)))
    for each in names:
        if not re.fullmatch(r"\w[\w.=:+-]{0,63}", each, re.ASCII):
            raise QyardError(f"{quoted(each)} is not a feature such as avx512 or rack=3")
    return names


def forms(text: str) -> tuple[str, ...]:
    for word in _words(text):
        check_identifier("form", word)
    return tuple(dict.fromkeys(_words(text)))


def gpus(text: str) -> tuple[str, ...]:
    """The type of each, from `4`, `a100:2,t4` or `none`."""
    types: list[str] = []
    for word in [] if text.lower() == "none" else _words(text.lower()):
        match = re.fullmatch(r"([0-9]{1,3})|([\w.-]{1,64})(?::([0-9]{1,3}))?", word, re.ASCII)
        if not match:
            raise QyardError(f"{quoted(word)} is not a number of GPUs such as 4 or a100:2")
        types += [match[2] or "gpu"] * int(match[1] or match[3] or 1)
    if len(types) > bounds.GPUS_PER_NODE:
        raise QyardError(f"a node can have at most {bounds.GPUS_PER_NODE} GPUs")
    return tuple(types)


def period(text: str) -> int:
    if not (seconds := parse_duration(text)):
        raise QyardError("this time must be at least one second")
    return seconds


def signed_duration(text: str) -> int:
    return -parse_duration(text[1:]) if text.startswith("-") else parse_duration(text)


def escape_character(text: str) -> str:
    if text.lower() != "none" and not re.fullmatch(r"[!-~]", text):
        raise QyardError(f"{quoted(text)} is neither one visible character nor none")
    return text if len(text) == 1 else ""


def ports(text: str) -> tuple[Indices, ...]:
    if text.lower() == "none":
        return ()
    with suppress(QyardError):
        ranges = parse_indices(text)
        if ranges[0].first > 0 and ranges[-1].last < 65536:
            return ranges
    raise QyardError(f"{quoted(text)} is not a list of ports such as 50100-50200:2,51000")


def address(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9:][A-Za-z0-9.:-]{0,252}", text):
        raise QyardError(f"{quoted(text)} is not the name or address of a host")
    return text


def cpus(text: str) -> int:
    return parse_integer(text, 1, bounds.CPUS)


def job_number(text: str) -> int:
    return parse_integer(text, 1, bounds.GIVEN_JOB_ID)


def keep_active(text: str) -> str:
    return "error" if text.lower() == "error" else str(parse_flag(text)).lower()


def enforced(text: str) -> tuple[str, ...]:
    """With all that each word implies."""
    words = _words(text.lower())
    if unknown := {"wckeys", "nosteps", "nojobs"}.intersection(words):
        raise QyardError(
            f"{min(unknown)} is not supported: there are no wckeys, and all jobs and steps are kept"
        )
    found = {each for word in words for each in _ENFORCED[one_of(tuple(_ENFORCED), word)]}
    return tuple(sorted(found))


def sort_keys(text: str) -> tuple[str, ...]:
    """Each is smallest first, or with a minus largest first."""
    keys = [] if text.lower() == "none" else _words(text.lower())
    for key in keys:
        one_of(SORT_KEYS, key.removeprefix("-"))
    if "-fair_share" in keys:
        raise QyardError("fair_share has only one direction")
    return tuple(dict.fromkeys(keys))


def prime_hours(text: str) -> tuple[PrimeHours, ...]:
    """From `mon-fri 06:00-17:30, sat 09:00-12:00` or `none`."""
    found = []
    for part in [] if text.lower() == "none" else text.lower().split(","):
        day, clock = "(" + "|".join(_DAYS) + ")", r"([0-9]{1,2}):([0-5][0-9])"
        match = re.fullmatch(rf"\s*{day}(?:-{day})?\s+{clock}\s*-\s*{clock}\s*", part)
        begins, ends = (int(match[n]) * 60 + int(match[n + 1]) if match else 0 for n in (3, 5))
        if not (match and begins < ends <= 24 * 60):
            raise QyardError(f"{quoted(part.strip())} is not hours such as mon-fri 06:00-17:30")
        first, last = _DAYS.index(match[1]), _DAYS.index(match[2] or match[1])
        days = range(first, first + (last - first) % 7 + 1)
        found += [PrimeHours(weekday % 7, begins, ends) for weekday in days]
    return tuple(sorted(found))


def dates(text: str) -> tuple[str, ...]:
    from datetime import date

    found = set()
    for word in _words(text):
        try:
            found.add(date.fromisoformat(word).isoformat())
        except ValueError:
            raise QyardError(f"{quoted(word)} is not a date such as 2030-12-25") from None
    return tuple(sorted(found))


def periods(text: str) -> tuple[tuple[str, str], ...]:
    """From `2030-01-31T08:00/2030-01-31T17:00, ...`, in the cluster's time zone."""
    from datetime import datetime

    found = []
    for part in filter(None, map(str.strip, text.split(","))):
        try:
            begins, ends = (datetime.fromisoformat(each.strip()) for each in part.split("/"))
            valid = not (begins.tzinfo or ends.tzinfo) and 1970 < begins.year <= ends.year < 9999
        except ValueError:
            valid = False
        if not valid or begins >= ends:
            example = "2030-01-31T08:00/2030-01-31T17:00"
            raise QyardError(f"{quoted(part)} is not a period such as {example}")
        found.append((begins.isoformat(), ends.isoformat()))
    return tuple(sorted(found))


def time_zone(text: str) -> str:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(text).key
    except (KeyError, ValueError, OSError):
        raise QyardError(f"{quoted(text)} is not a time zone such as Europe/Paris") from None
