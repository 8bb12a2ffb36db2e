"""The values of POSIX's `qsub`, which PBS and NQSV read alike."""

import re

from qyard.command.context import Context
from qyard.dialects.options import Options
from qyard.model.errors import QyardError
from qyard.model.spec import MailEvent
from qyard.model.text import quoted

_ITEM = re.compile(r"""(?:[^,"'\\]+|\\.?|"[^"]*"|'[^']*'|["'])+""", re.DOTALL)
_QUOTING = re.compile(r"""\\([,"'\\])|"([^"]*)"|'([^']*)'""")
_MAIL: dict[str, MailEvent] = {"a": "fail", "f": "fail", "b": "start", "e": "end"}


def split_list(text: str) -> list[str]:
    """At the commas that are neither quoted nor escaped."""
    items = (item.strip() for item in _ITEM.findall(text))
    return [_QUOTING.sub(lambda found: "".join(found.groups("")), item) for item in items if item]


def exported(options: Options, context: Context, warnings: list[str]) -> dict[str, str]:
    """What `-v` names."""
    variables = {}
    for given in options.all("-v"):
        for item in split_list(given.value):
            name, equals, value = item.partition("=")
            if not name:
                raise given.error(f"{quoted(item)} has no name: write NAME or NAME=VALUE")
            if equals or name in context.environment:
                variables[name] = value if equals else context.environment[name]
            else:
                warnings.append(given.warning(f"{quoted(name)} is not set, so it is not passed on"))
    return variables


def mail_events(text: str) -> tuple[MailEvent, ...]:
    if not re.fullmatch("[abefj,]+|n|p", text):
        raise QyardError(f"{quoted(text)} is neither n nor made of a, b and e")
    return tuple(dict.fromkeys(_MAIL[letter] for letter in text if letter in _MAIL))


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
