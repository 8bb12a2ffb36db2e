"""Reading another system's accounting logs. Each dialect has a `Reader`, in its module `past`."""

import pwd
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from msgspec import Struct, field
from msgspec.structs import replace

from qyard.formats.swf import log_lines
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.past import PastJob
from qyard.model.task import State
from qyard.model.text import printable

Reader = Callable[[str], PastJob | str | None]
"""From a line of one file: a job, why it is skipped, or None if the line stands for no job."""

NEVER_RAN = "never ran"


class Past(Struct):
    jobs: list[PastJob] = []
    skipped: Counter[str] = field(default_factory=Counter)
    damaged: list[str] = []


def read(paths: Iterable[str], new_reader: Callable[[], Reader]) -> Past:
    past, jobs = Past(), dict[str, PastJob]()
    for path in paths:
        reader = new_reader()
        for number, line in enumerate(log_lines(path), 1):
            try:
                found = reader(line) if line and not line.startswith("#") else None
                if isinstance(found, PastJob):
                    # The clocks of the server and the node may differ.
                    submitted = min(found.submitted, found.started)
                    job = replace(found, uid=_uid(found.user), submitted=submitted)
                    job.check()
                    past.skipped["are in the files twice"] += job.fingerprint in jobs
                    jobs[job.fingerprint] = job
                elif found:
                    past.skipped[found] += 1
            except QyardError as error:
                past.skipped["cannot be read"] += 1
                past.damaged.append(f"{printable(path)}:{number}: {error}")
            if len(jobs) + len(past.damaged) > bounds.LOG_LINES:
                raise QyardError(f"at most {bounds.LOG_LINES:,} jobs are read at once")
    past.jobs = list(jobs.values())
    return past


@cache
def _uid(name: str) -> int:
    try:
        return pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        return -1


def state_of(exit_code: int, signal: int) -> State:
    return State.SIGNALLED if signal else State.FAILED if exit_code else State.COMPLETED
