"""A job's history."""

from enum import StrEnum

from msgspec import Struct

from qyard.model.indices import Indices


class Happening(StrEnum):
    SUBMITTED = "submitted"
    STARTED = "started"
    ENDED = "ended"
    REQUEUED = "requeued"
    CANCELLING = "cancelling"
    HELD = "held"
    RELEASED = "released"
    ALTERED = "altered"
    SUSPENDED = "suspended"
    RESUMED = "resumed"
    SIGNALLED = "signalled"
    ROUTED = "routed"
    EXITING = "exiting"
    DELIVERED = "delivered"
    KEPT = "kept"


class Event(Struct, frozen=True, array_like=True, gc=False):
    """A line of a job's history. It is for people: nothing is ever rebuilt from it."""

    job: int
    indices: Indices | None
    at: float
    happening: Happening
    detail: str = ""
