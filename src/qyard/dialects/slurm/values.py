"""Reading the values of options as Slurm spells them."""

import os
import re
import time

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.indices import parse_ref
from qyard.model.spec import Condition, Dependency, MailEvent, WarningSignal
from qyard.model.templates import literal
from qyard.model.text import quoted, suggestion
from qyard.model.units import parse_duration, parse_integer, parse_signal, parse_size

NORMAL_PRIORITY = 10_000
"""What Slurm's commands show for qyard's priority 0: theirs is positive, and 0 means held."""

CONDITIONS = {
    "after": Condition.STARTED,
    "afterok": Condition.OK,
    "afternotok": Condition.NOT_OK,
    "afterany": Condition.ENDED,
    "aftercorr": Condition.EACH_OK,
    "singleton": Condition.SINGLETON,
}
MAIL_TYPES: dict[str, tuple[MailEvent, ...]] = {
    "NONE": (),
    "BEGIN": ("start",),
    "END": ("end",),
    "FAIL": ("fail",),
    "ALL": ("start", "end", "fail"),
}
_UNSENT_MAIL = r"REQUEUE|STAGE_OUT|INVALID_DEPEND|ARRAY_TASKS|TIME_LIMIT(_[589]0)?"

_NAMED_TIMES = {"midnight": "0:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_MOMENT = re.compile(
    r"(?:(?P<day>today|tomorrow)|(?P<iso>\d{4}-\d\d?-\d\d?)"
    r"|(?P<us>\d\d?[/.]\d\d?(?:[/.]\d\d)?|\d{4}(?:\d\d)?))?[t -]?"
    r"(?:(?P<hour>\d\d?)(?=:|\s*[ap]m)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?))?)?"
    r"\s*(?P<half>[ap]m)?)?"
)


def memory(text: str) -> int:
    """Bytes, rounded up to whole MiB."""
    return -(-parse_size(text, bounds.MIB) // bounds.MIB) * bounds.MIB


def is_slurm_memory(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+([KMGT]B?)?", text.strip().upper()))


def count(text: str) -> int:
    return parse_integer(text, 1, bounds.CPUS)


def is_cyclic(text: str) -> bool:
    """Of `nodes[:sockets[:cores]][,pack]`, only the first part has an effect."""
    first = re.split("[:,]", text.strip().lower())[0]
    if first not in ("block", "cyclic", "*"):
        raise QyardError(f"{quoted(text)} is not supported: use block or cyclic")
    return first == "cyclic"


def priority(text: str) -> int:
    if text.upper() == "TOP":
        return bounds.PRIORITY
    return parse_integer(text, 0, bounds.PRIORITY) - NORMAL_PRIORITY


def niceness(text: str) -> int:
    """As a priority."""
    return -parse_integer(text or "100", -bounds.PRIORITY, bounds.PRIORITY)


def moment(text: str, *, past: bool = False) -> float:
    """A time of day alone is the next one, or with `past` today's."""
    now, spelled = time.time(), text.strip().lower()
    if offset := re.fullmatch(r"now(?:([+-])(.+))?", spelled):
        return now + parse_duration(offset[2] or "0") * (-1 if offset[1] == "-" else 1)
    match = _MOMENT.fullmatch(_NAMED_TIMES.get(spelled, spelled))
    try:
        if not (match and any(match.groups())):
            raise ValueError
        return _resolve_moment(match, now, past)
    except (ValueError, OverflowError):
        raise QyardError(
            f"{quoted(text)} is not a time: write it like now+1hour, 16:00 or 2030-01-31T08:00"
        ) from None


def _resolve_moment(match: re.Match[str], now: float, past: bool) -> float:
    from datetime import datetime, timedelta

    today = datetime.fromtimestamp(now)
    year, month, day = today.year, today.month, today.day
    years: list[int] = []
    if match["iso"]:
        year, month, day = map(int, match["iso"].split("-"))
    elif match["us"]:
        month, day, *years = map(int, re.findall(r"\d\d?", match["us"]))
        year = 2000 + years[0] if years else year
    hour, minute, second = (int(match[field] or 0) for field in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    result = datetime(year, month, day, hour, minute, second)
    dated = match["day"] or match["iso"] or match["us"]
    if match["day"] == "tomorrow" or not (dated or past or result > today):
        result += timedelta(days=1)
    elif match["us"] and not years and not past and result.date() < today.date():
        result = result.replace(year=year + 1)
    return result.timestamp()


def dependencies(text: str) -> tuple[tuple[Dependency, ...], bool]:
    """Those of `afterok:1:2,afterany:3`, and whether one is enough, as `?` for the comma says."""
    if text.strip() in ("", "0"):
        return (), False
    if "?" in text and "," in text:
        raise QyardError("join dependencies with ',' (all) or with '?' (any), not with both")
    found = []
    condition = Condition.ENDED
    for part in filter(None, re.split("[,?]", text.strip())):
        jobs = part.split(":")
        if not part[0].isdigit():
            word = jobs.pop(0).lower()
            if word not in CONDITIONS:
                hint = suggestion(word, CONDITIONS) or f": use {', '.join(CONDITIONS)}"
                raise QyardError(f"{quoted(word)} is not a kind of dependency{hint}")
            condition = CONDITIONS[word]
        if (condition is Condition.SINGLETON) == any(jobs):
            raise QyardError(f"write {quoted(part)} like afterok:12:13, or singleton alone")
        if condition is Condition.SINGLETON:
            found.append(Dependency(condition))
        for job in filter(None, jobs):
            found += _on_job(condition, job)
    return tuple(found), "?" in text


def _on_job(condition: Condition, text: str) -> list[Dependency]:
    if "+" in text:
        raise QyardError(f"the delay in {quoted(text)} is not supported")
    ref = parse_ref(text.removesuffix("_*"))
    if ref.origin:
        raise QyardError(f"{quoted(text)} is not the number of a job of this cluster")
    if sum(run.count for run in ref.indices) > bounds.DEPENDENCIES:
        raise QyardError(f"a job may have at most {bounds.DEPENDENCIES:,} dependencies")
    indices = [index for run in ref.indices for index in run.expand()]
    return [Dependency(condition, ref.job, each) for each in indices] or [
        Dependency(condition, ref.job)
    ]


def warning_signal(text: str) -> WarningSignal:
    """`[B:]SIGNAL[@SECONDS]`."""
    flags, _, rest = text.rpartition(":")
    if flags.upper() not in ("", "B", "R", "RB", "BR"):
        raise QyardError(f"{quoted(text)} is not a warning such as USR1@90 or B:USR1@90")
    name, timed, seconds = rest.partition("@")
    before = parse_integer(seconds, 0, 65535) if timed else 60
    return WarningSignal(parse_signal(name), before, "main" if "B" in flags.upper() else "steps")


def mail_events(text: str) -> tuple[list[MailEvent], list[str]]:
    """The events, and the types for which no mail is sent."""
    events, unsent = list[MailEvent](), []
    for word in filter(None, text.upper().split(",")):
        if re.fullmatch(_UNSENT_MAIL, word):
            unsent.append(word)
        elif word in MAIL_TYPES:
            events += MAIL_TYPES[word]
        else:
            raise QyardError(f"{quoted(word)} is not one of {', '.join(MAIL_TYPES)}")
    return events, unsent


def counted_resources(text: str) -> dict[str, int]:
    """`name[:count],...`. Those with a count of 0 are left out."""
    counts: dict[str, int] = {}
    for item in text.split(",") if text.lower() not in ("", "none") else ():
        match = re.fullmatch(r"(.+?)(?:[:*]([0-9]+))?", item.strip(), re.DOTALL)
        if not match:
            raise QyardError(f"{quoted(text)} is not a list such as matlab:2,abaqus")
        counts[match[1]] = counts.get(match[1], 0) + parse_integer(match[2] or "1")
    return {name: amount for name, amount in counts.items() if amount}


def file_pattern(text: str, *, array: bool, step: bool) -> bytes:
    """The template for a name such as `%x-%A_%3a.out`."""
    if text.lower() == "none":
        return os.fsencode(os.devnull)
    pattern = literal(os.fsencode(text))
    if b"\\" in pattern:
        return pattern.replace(b"\\", b"")
    meanings = {
        b"%": b"%",
        b"A": b"{job}",
        b"a": b"{index}" if array else b"4294967294",
        b"J": b"{number}.{step}" if step else b"{number}",
        b"j": b"{number}",
        b"N": b"{host}",
        b"n": b"{step_node_index}" if step else b"0",
        b"s": b"{step}" if step else b"batch",
        b"t": b"{rank}",
        b"u": b"{user}",
        b"x": b"{name}",
    }

    def fact(field: re.Match[bytes]) -> bytes:
        meaning, width = meanings.get(field[2], field[0]), min(int(field[1] or 0), 10)
        if meaning.isdigit():
            return meaning.zfill(width)
        return meaning.replace(b"}", b":%d}" % width, 1) if width else meaning

    return re.sub(rb"%([0-9]{0,9})([%A-Za-z])", fact, pattern)
