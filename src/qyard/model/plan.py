"""What the scheduler expects for the jobs that wait."""

from msgspec import Struct


class Prospect(Struct, frozen=True, omit_defaults=True):
    """For a pending row that is in line: one that no hold, dependency or start time keeps back.

    Rows go by the priority of their queue, then of their QOS, then their own. Among equals the
    highest sum of `age`, `size` and `fair_share` goes first, unless sort keys are set.
    """

    key: int
    """`Task.key`."""
    place: int
    """1 for the first in line."""
    queue_priority: int
    qos_priority: int
    job_priority: int
    """With that of its association."""
    age: float
    """Like the next two, in seconds."""
    size: float
    fair_share: float
    start: float | None = None
    """An estimate for its first task, if there is one."""
    nodes: tuple[str, ...] = ()
    run_time: float | None = None
    """Predicted."""
