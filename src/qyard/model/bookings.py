"""What nodes are taken for, now and by the scheduler's plan."""

from msgspec import Struct


class Booking(Struct, kw_only=True):
    """A job on one node. The tasks of an array that run there together are one booking."""

    id: str
    name: str
    """Printable."""
    user: str
    state: str
    """That of the job, or `planned`."""
    tasks: int
    cpus: int
    start: float
    end: float | None
    """By its time limit, if it has one."""
    row: int = 0
    """Bookings of one node that overlap in time have different rows."""


class NodeBookings(Struct):
    bookings: list[Booking]
    left_out: int
