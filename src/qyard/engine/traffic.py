"""What a cluster remembers of routing beside its rows. Losing it costs only a few more offers."""

import math
from typing import NamedTuple

from msgspec import Struct
from sortedcontainers import SortedList

from qyard.engine.desks import Desks
from qyard.model.access import Caller
from qyard.model.destinations import Destination
from qyard.model.spec import JobSpec
from qyard.model.task import Task, Transfer, Waiting

Passage = tuple[str, Transfer]
"""With the peer at its other end."""

LONGEST_PAUSE = 60
_JOBS_PER_PASS = 1000


def pause_after(failures: int, longest: int) -> float:
    """It doubles with each, up to `longest`, or to the usual one if that is 0."""
    return float(min(2 ** min(failures, 30), longest or LONGEST_PAUSE))


class Rebuff(NamedTuple):
    reason: str
    final: bool
    until: float = math.inf
    """When to ask again."""


class Question(NamedTuple):
    """What the engine cannot find out by itself. `routing.answered` takes the answer."""

    task: Task
    router: str
    destinations: tuple[str, ...]


class Journey(Struct):
    """The search for a job's next queue."""

    spec: JobSpec
    rebuffs: dict[Destination, Rebuff] = {}
    tries: int = 0
    detail: str = ""
    """Why it has not left; continues the words "job 12 ..."."""
    parked_until: float = 0
    """While its rows are out of their line."""
    caller: Caller | None = None
    choice: tuple[Destination, ...] | None = None
    """The router's."""

    def pause(self, longest: int) -> float:
        self.tries += 1
        return pause_after(self.tries - 1, longest)


class Traffic:
    def __init__(self) -> None:
        self.linked: set[str] = set()
        self.site_changed = False
        self.due = math.inf
        """When there is work, apart from `retries`."""
        self.budget = 0
        """How many more jobs this pass may look at."""

        self.journeys: dict[int, Journey] = {}
        self.retries: SortedList[tuple[float, int]] = SortedList()
        self.asked: set[int] = set()
        """The jobs about which a question is open."""
        self.full: dict[Destination, float] = {}
        """Those of peers that take jobs on demand, and until when each counts as full."""
        self.pulls: dict[str, dict[str, tuple[str, ...]]] = {}
        """What each peer has asked for."""
        self.pulled_at = -math.inf

        self.sent: dict[Passage, int] = {}
        """The job, while some of what was sent is live."""
        self.doubts: dict[Passage, Task] = {}
        """Offers without a verdict."""
        self.wishes: set[Passage] = set()
        """Those of which the peer is to be told what is wanted."""

        self.desks: Desks | None = None
        """Made from the rows when it is first needed."""

        self.guests: dict[Passage, int] = {}
        self.arriving: set[Passage] = set()
        self.followed: set[Passage] = set()
        self.untold: set[Passage] = set()
        """Followed anew, so the sender is to hear of all their rows."""
        self.reasons: dict[int, Waiting] = {}
        self.reasons_at = -math.inf
        self.hungry: dict[tuple[str, str], Task] = {}
        """By peer and the queue that it named, the job for which there was no room."""
        self.pulling: dict[str, dict[str, tuple[str, ...]]] = {}
        """What each peer has been asked for."""

    def begin_pass(self) -> None:
        self.due, self.budget = math.inf, _JOBS_PER_PASS

    def see(self, task: Task) -> None:
        """A live row that has come from or gone to another cluster."""
        if away := task.away:
            self.sent[away.peer, away.transfer] = task.job
            if not away.job:
                self.doubts[away.peer, away.transfer] = task
        if guest := task.guest:
            self.guests[guest.peer, guest.transfer] = task.job
            if guest.arriving:
                self.arriving.add((guest.peer, guest.transfer))

    def journey(self, task: Task) -> Journey:
        """An altered job starts afresh."""
        found = self.journeys.get(task.job)
        if found is None or found.spec is not task.spec:
            self.forget(task.job)
            found = self.journeys[task.job] = Journey(task.spec)
        return found

    def forget(self, job: int) -> None:
        if (journey := self.journeys.pop(job, None)) and journey.parked_until:
            self.retries.discard((journey.parked_until, job))
            self.retries.add((0, job))  # Some of its rows may still be out of their line.

    def leave(self, task: Task, others: list[Task]) -> None:
        """A row has ended, and these of its job have not."""
        if not others:
            self.forget(task.job)
        if (away := task.away) and not any(
            other.away and other.away.transfer == away.transfer for other in reversed(others)
        ):
            self.sent.pop((away.peer, away.transfer), None)
