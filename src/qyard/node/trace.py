"""A shepherd's diary of one session, for finding out why it misbehaved."""

import os
import time
from contextlib import suppress

from qyard.model.task import Outcome, State, Task


class Trace:
    """In `spool/active_jobs/JOB.ATTEMPT/trace`. Batch jobs have one only if it is to be kept."""

    def __init__(self, home: bytes, task: Task, keep: str) -> None:
        self._keep = keep
        self._directory = b""
        if task.spec.attached or keep != "false":
            self._directory = b"%s/spool/active_jobs/%d.%d" % (home, task.number, task.attempt)
            with suppress(OSError):
                os.makedirs(self._directory, 0o700, exist_ok=True)

    def note(self, what: str, about: object = "") -> None:
        if self._directory:
            with suppress(OSError), open(self._directory + b"/trace", "a") as file:
                print(time.strftime("%Y-%m-%d %H:%M:%S"), what, about, file=file)

    def close(self, outcome: Outcome | None) -> None:
        self.note("closed:", outcome)
        failed = outcome is None or outcome.state is not State.COMPLETED
        if self._directory and not (self._keep == "true" or (self._keep == "error" and failed)):
            with suppress(OSError):
                os.unlink(self._directory + b"/trace")
            with suppress(OSError):
                os.rmdir(self._directory)
