"""The reasons for which an attempt is frozen. It runs when there is none."""

from qyard.local.polling import clock
from qyard.node.containment import Containment

SUSPENDED, DETACHED, PAUSED = "suspended", "detached", "paused"


class Freezer:
    def __init__(self, containment: Containment) -> None:
        self._containment = containment
        self._since: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self._since)

    def __contains__(self, reason: str) -> bool:
        return reason in self._since

    def set(self, reason: str, holds: bool) -> float:
        """Returns how long the reason had held, if this ends it."""
        was_frozen, now, lasted = bool(self), clock(), 0.0
        if holds:
            self._since.setdefault(reason, now)
        else:
            lasted = now - self._since.pop(reason, now)
        if was_frozen != bool(self):
            self._containment.freeze(bool(self))
        return lasted

    def thaw(self) -> None:
        for reason in list(self._since):
            self.set(reason, False)
