"""Where a pipe queue sends jobs."""

from typing import NamedTuple

from qyard.model.errors import QyardError
from qyard.model.text import check_identifier

ATTACHED_STAYS = "a job that is attached to a command cannot leave its cluster; use qyard submit"
LOOP = "the job has been there already, so the route is a loop"


class Destination(NamedTuple):
    queue: str
    """Empty for the default queue of another cluster."""
    cluster: str = ""
    """Empty for this one."""

    def __str__(self) -> str:
        return f"{self.queue}@{self.cluster}" if self.cluster else self.queue


def parse_destination(text: str, own_cluster: str) -> Destination:
    queue, _, cluster = text.partition("@")
    return Destination(queue, "" if cluster == own_cluster else cluster)


def check_destination(text: str) -> None:
    queue, at, cluster = text.partition("@")
    if not text:
        raise QyardError("a destination is empty")
    if queue:
        check_identifier("queue", queue)
    if at:
        check_identifier("cluster", cluster)


def queue_towards(peer: str) -> str:
    """The pipe queue of the jobs that name a queue of this peer themselves."""
    return f"to-{peer}"
