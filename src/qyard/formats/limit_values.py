"""Limits as qyard's own commands and files spell them: `running.cpus=4`, `used.gpus=500h`."""

import re

from qyard.formats import slurm_limits
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.limits import MEMORY, TIME, TIMED, check_limit, split_limit
from qyard.model.text import quoted
from qyard.model.units import exact_size, format_duration, parse_duration, parse_integer, parse_size
from qyard.model.validation import check_range

_UNITS = {"h": 3600, "m": 60, "s": 1}


def read_limit(name: str, text: str) -> dict[str, int | None]:
    """None lifts a limit. One of Slurm's names takes Slurm's values, and may set several."""
    if name.lower().startswith(("grp", "max")) and "." not in name:
        key = slurm_limits.usual_key(name, slurm_limits.SPELLINGS)
        return slurm_limits.read_limit(slurm_limits.SPELLINGS[key], text)
    kind, dot, measure = name.partition(".")
    name = kind.lower().replace("-", "_") + dot + measure
    check_limit(name)
    return {name: None if text.strip().lower() == "none" else _cap(name, text)}


def _cap(name: str, text: str) -> int:
    kind, measure = split_limit(name)
    if kind not in TIMED:
        return {TIME: parse_duration, MEMORY: parse_size}.get(measure, parse_integer)(text)
    amount, times, span = text.strip().rpartition("*")
    if span == "0":
        return 0
    if (measure == MEMORY and not times) or re.fullmatch(r"[0-9.]+", span):
        example = "64G*100h" if measure == MEMORY else "1000h"
        raise QyardError(f"{name} counts over time: write it like {example}, not {quoted(text)}")
    cap = (parse_size if measure == MEMORY else parse_integer)(amount) if times else 1
    # A million CPU hours are longer than any duration.
    whole = re.fullmatch(r"([0-9]{1,19}) ?([hms])", span.strip().lower())
    cap *= int(whole[1]) * _UNITS[whole[2]] if whole else parse_duration(span)
    check_range(name, cap, 0, bounds.LIMIT)
    return cap


def limit_text(name: str, cap: int) -> str:
    """Exactly, in a form that `read_limit` reads."""
    kind, measure = split_limit(name)
    if kind not in TIMED:
        return {TIME: format_duration, MEMORY: exact_size}.get(measure, str)(cap)
    unit, seconds = next(each for each in _UNITS.items() if cap % each[1] == 0)
    if measure == MEMORY and cap:
        return f"{exact_size(cap // seconds)}*1{unit}"
    return f"{cap // seconds}{unit}" if cap else "0"
