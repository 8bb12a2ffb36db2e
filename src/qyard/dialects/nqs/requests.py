"""A job as NQS sees it: its id, its state and its queue."""

import os
from collections.abc import Callable, Sequence

from qyard.command.context import Context
from qyard.dialects.nqs.frame import UsageError
from qyard.model.actions import Action
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref, parse_ref
from qyard.model.task import LIVE, ON_NODE, Obstacle, State, Task
from qyard.model.text import printable, quoted

STATES = (
    *("EXITING", "POST-RUNNING", "RUNNING", "PRE-RUNNING", "SUSPENDING", "ROUTING", "QUEUED"),
    *("WAITING", "HOLDING", "ARRIVING"),
)
"""In the order in which a queue lists its requests."""
ENDED = "ENDED"

_STARTED = {
    State.STARTING: "PRE-RUNNING",
    State.RUNNING: "RUNNING",
    State.SUSPENDED: "SUSPENDING",
    State.FINISHING: "POST-RUNNING",
    State.EXITING: "EXITING",
}
_WAITING = {
    Obstacle.HELD: "HOLDING",
    Obstacle.START_TIME: "WAITING",
    Obstacle.DEPENDENCY: "WAITING",
    Obstacle.ROUTING: "ROUTING",
    Obstacle.ARRIVING: "ARRIVING",
}


def state(task: Task) -> str:
    if task.state is not State.PENDING:
        return _STARTED.get(task.state, ENDED)
    return _WAITING.get(task.waiting.obstacle, "QUEUED") if task.waiting else "QUEUED"


def request_id(task: Task) -> str:
    return printable(task.id if task.guest else f"{task.id}.{task.owner.cluster}")


def queue_of(task: Task) -> str:
    """With `@cluster` once another has taken it."""
    return printable(task.away.place if task.away and task.away.place else task.spec.queue)


def job_id(task: Task) -> str:
    """The session of its processes on its first node, which `ps -s` takes."""
    return str(task.pid) if task.pid and task.state in ON_NODE else "-"


def is_own(task: Task) -> bool:
    return task.owner.uid == os.getuid()


def parse_id(text: str) -> Ref:
    """Inside a request of NQSV, its id has a rank and a colon before it."""
    rank, colon, rest = text.partition(":")
    try:
        return parse_ref(rest if colon and rank.isdecimal() else text)
    except QyardError:
        raise QyardError(f"{quoted(text)} is not a request id such as 12 or 12.host") from None


def live_rows(ref: Ref, context: Context) -> list[Task]:
    rows = [task for task in context.client.job(ref) if task.state in LIVE]
    if not rows:
        raise QyardError(f"request {ref} has ended", Cause.ENDED)
    return rows


def apply(action: Action, ref: Ref, context: Context) -> None:
    (result,) = context.client.control(action, [ref])
    if result.cause:
        raise QyardError(result.message, result.cause)


def for_each(ids: Sequence[str], context: Context, step: Callable[[Ref], object]) -> int:
    """One that fails does not keep the command from the others."""
    if not ids:
        raise UsageError("no request is named")
    status = 0
    for text in ids:
        try:
            step(parse_id(text))
        except QyardError as error:
            if error.cause is Cause.UNREACHABLE:
                raise
            context.warn(f"{context.command}: {error}")
            status = 1
    return status
