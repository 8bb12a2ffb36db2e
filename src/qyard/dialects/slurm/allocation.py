"""Waiting for the resources of srun or salloc."""

import time

from qyard.client.session import Session
from qyard.command.context import Context
from qyard.dialects.options import Option, Options
from qyard.dialects.slurm import queueing
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.job_options import value_of
from qyard.dialects.slurm.rejections import Rejection
from qyard.model.errors import QyardError
from qyard.model.spec import Submission
from qyard.model.task import Outcome, Task
from qyard.model.text import quoted
from qyard.model.units import parse_integer

IMMEDIATE = Option("-I --immediate", "[SECONDS]", "give up unless it starts at once, or this soon")
X11 = Option("--x11", "[all|first|last]", "forward X11 from the tasks to the display of srun")


def inform(options: Options, context: Context, message: str) -> None:
    if "--quiet" not in options:
        context.warn(f"{context.command}: {message}")


def wants_x11(options: Options) -> bool:
    return value_of(options, "--x11", _x11_nodes, False)


def _x11_nodes(text: str) -> bool:
    """Whatever the choice, the first node gets the display."""
    if not set(text.lower().split(",")) <= {"", "all", "batch", "first", "last"}:
        raise QyardError(f"{quoted(text)} is none of all, first and last")
    return True


def deadline(options: Options) -> float:
    """On the monotonic clock."""
    patience = value_of(options, "--immediate", lambda text: parse_integer(text or "0"), None)
    return float("inf") if patience is None else time.monotonic() + patience


def allocate(session: Session, job: Submission, options: Options, context: Context) -> Task:
    """Use within `cancelling`, which withdraws the job if this gives up."""
    give_up = deadline(options)
    queueing.chosen_cluster(options, context)
    number = queueing.offer(job, options, session.submit)
    context.advise(job.spec.warnings)
    waited = False

    def on_wait(task: Task) -> None:
        nonlocal waited
        if time.monotonic() >= give_up:
            detail = task.waiting.detail if task.waiting else "cannot start now"
            raise Rejection("Requested nodes are busy", f"job {number} {detail}")
        if not waited:
            waited = True
            if context.command == "salloc":
                inform(options, context, f"Pending job allocation {number}")
            inform(options, context, f"job {number} queued and waiting for resources")

    started = session.await_start(on_wait)
    if isinstance(started, Outcome):
        raise Failure(
            f"{context.command}: Job allocation {number} has been revoked",
            bare=True,
            hint=f"job {number} {started.detail}",
        )
    if waited:
        inform(options, context, f"job {number} has been allocated resources")
    return started
