"""What a cluster remembers of its dealings with real Slurms. The rows can tell all that matters."""

from msgspec import Struct

from qyard.model.task import Transfer


class Desk(Struct):
    """For one user and one Slurm."""

    transfers: set[Transfer] = set()
    submitting: set[Transfer] = set()
    watcher: int = 0
    """The job of the errand."""
    stale: bool = True
    """The watcher does not know of everything that it is to watch or cancel."""
    next_look: float = 0
    problem: str = ""
    """Why Slurm could not be reached at the last try."""
    failures: int = 0
    resting_until: float = 0


Desks = dict[tuple[str, int], Desk]
