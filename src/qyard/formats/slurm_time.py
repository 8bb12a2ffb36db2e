"""Time limits as Slurm spells them, on a command line or in slurm.conf."""

import re

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_duration

_NO_LIMIT = ("-1", "INFINITE", "UNLIMITED")
_CLOCK = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")


def time_limit(text: str) -> int:
    """Seconds, rounded up to whole minutes; 0 for no limit."""
    text = text.strip()
    if text.upper() in _NO_LIMIT:
        return 0
    if clock := _CLOCK.fullmatch(text):
        fields = [int(field) for field in clock[2].split(":")]
        units = (3600, 60, 1) if clock[1] or len(fields) == 3 else (60, 1)
        seconds = int(clock[1] or 0) * 86400 + sum(map(int.__mul__, fields, units))
    elif re.fullmatch(r"[0-9]+\.[0-9]*", text):
        seconds = parse_duration(f"{text}m")
    elif re.fullmatch(r"[0-9][0-9a-zA-Z. ]*[a-zA-Z]", text):
        seconds = parse_duration(text)
    else:
        raise QyardError(
            f"{quoted(text)} is not a time limit: write minutes, M:S, H:M:S or D-H:M:S"
        )
    if seconds > bounds.SECONDS:
        raise QyardError(f"the time limit {quoted(text)} is longer than 100 years")
    return -(-seconds // 60) * 60


def is_slurm_time_limit(text: str) -> bool:
    """`time_limit` also reads `2h` and `60.0`, which Slurm itself refuses."""
    return text.strip().upper() in _NO_LIMIT or bool(_CLOCK.fullmatch(text.strip()))
