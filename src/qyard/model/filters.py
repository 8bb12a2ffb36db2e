"""Which tasks a query is about."""

from msgspec import Struct

from qyard.model.indices import Ref
from qyard.model.task import State


class Filter(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Every field that is set must match. Unknown ids and names match nothing."""

    refs: tuple[Ref, ...] = ()
    states: frozenset[State] = frozenset()
    users: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    names: tuple[bytes, ...] = ()
    ended_after: float | None = None
    """Leaves out those that ended earlier. Live tasks always pass."""
    undelivered: bool = False
    """Only those with files that are on their way or kept."""
    search: bytes = b""
    """A part of the name, in either case of ASCII letters, or the job's number."""
    arrays: bool = False
    """Only the rows of arrays, less any that is an array's first task alone."""
    errands: bool = False
    """Takes in the errands that the engine made, which otherwise only `refs` finds."""


class Count(Struct, frozen=True, array_like=True):
    queue: str
    state: State
    tasks: int


class Window(Struct, frozen=True, array_like=True):
    """Which page of a listing."""

    offset: int
    limit: int
    newest_first: bool = False


class Tally(Struct, frozen=True, array_like=True):
    """The tasks of one job in one state."""

    job: int
    state: State
    tasks: int
    ended: float | None
    """When the last of them did."""
