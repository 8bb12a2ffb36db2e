"""Following a cluster: one request, and replies for as long as the connection lasts."""

from msgspec import Struct

from qyard.model.events import Event
from qyard.model.indices import Ref
from qyard.model.task import Task


class Follow(Struct, tag=True):
    """Without `refs`, all jobs. Answered at once by `Following`, and then by `News`."""

    refs: list[Ref] = []
    users: frozenset[str] = frozenset()


class Following(Struct, tag=True):
    refs: list[Ref]
    """Resolved, and one for each job."""
    ended: list[int]
    """The jobs of which no followed task is live."""


class News(Struct, tag=True):
    events: list[Event] = []
    tasks: list[Task] = []
    ended: list[int] = []
    missed: bool = False
    """Events and rows were dropped since the last one."""
    site_changed: bool = False
