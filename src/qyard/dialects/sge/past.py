"""The lines of Grid Engine's accounting file."""

import re

from qyard.formats.migration.logs import NEVER_RAN, state_of
from qyard.model.errors import QyardError
from qyard.model.past import PastJob
from qyard.model.task import State
from qyard.model.units import parse_duration, parse_integer

_COLUMNS = {
    "queue": 0,
    "host": 1,
    "owner": 3,
    "name": 4,
    "number": 5,
    "submitted": 8,
    "started": 9,
    "ended": 10,
    "failed": 11,
    "status": 12,
    "project": 31,
    "environment": 33,
    "slots": 34,
    "task": 35,
    "cpu": 36,
    "category": 39,
    "slave": 41,
}
_LEAST_COLUMNS = 43
_OVER_A_LIMIT = 37
_MILLISECONDS_FROM = 10**11
"""Univa's releases count in those."""


class Reader:
    def __call__(self, line: str) -> PastJob | str | None:
        if len(cells := line.split(":")) < _LEAST_COLUMNS:
            raise QyardError(f"it has {len(cells)} fields, and a record at least {_LEAST_COLUMNS}")
        given = {name: cells[at] for name, at in _COLUMNS.items()}
        if given["slave"] != "NONE":
            return None  # The job's own record has all its slots.
        times = (parse_integer(given[key]) for key in ("submitted", "started", "ended"))
        submitted, started, ended = (it / 1000 if it > _MILLISECONDS_FROM else it for it in times)
        if not started:
            return NEVER_RAN
        status, slots = parse_integer(given["status"]), parse_integer(given["slots"])
        code, signal = (0, status - 128) if 128 < status < 193 else (status, 0)
        limit = re.search(r"\bh_rt=([0-9]+)(?![^,\s])", given["category"])
        timed_out = parse_integer(given["failed"]) == _OVER_A_LIMIT
        return PastJob(
            number=parse_integer(given["number"]),
            id=given["number"] + f".{given['task']}" * (given["task"] != "0"),
            user=given["owner"],
            name=given["name"],
            queue=given["queue"],
            account="" if given["project"] == "NONE" else given["project"],
            submitted=submitted,
            started=started,
            ended=ended,
            state=State.TIMEOUT if timed_out else state_of(code, signal),
            exit_code=code,
            signal=signal,
            time_limit=parse_duration(limit[1]) if limit else 0,
            cpus=slots,
            nodes=(given["host"].partition(".")[0],),
            may_span=given["environment"] != "NONE" and slots > 1,
            cpu_seconds=parse_integer(given["cpu"].partition(".")[0]),
        )
