"""Requests for as much as fits on a screen. They are apart so that short commands skip them."""

from msgspec import Struct

from qyard.model.bookings import NodeBookings
from qyard.model.filters import Filter, Tally, Window
from qyard.wire.requests import TaskPage


class ListJobs(Struct, tag=True):
    filter: Filter
    window: Window
    by_task: bool = False


class JobPage(TaskPage):
    """Unless by task, a job comes as its first row in each state. The last part has the rest."""

    tallies: list[Tally]
    total: int


class ListBookings(Struct, tag=True):
    nodes: list[str]
    most: int


class Bookings(Struct, tag=True):
    nodes: list[NodeBookings]
    now: float
