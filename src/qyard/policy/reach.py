"""Which nodes a row may use, and whether they would hold it if they were empty."""

import math
from collections.abc import Iterable

from qyard.model.changes import Site
from qyard.model.settings import Settings
from qyard.model.site import Reservation
from qyard.model.task import Task
from qyard.policy.backlog import Entry, Shape, shape_of
from qyard.policy.placement import place
from qyard.policy.room import Capacity, allowed_names

_MOST_REMEMBERED = 10_000


class Reach:
    def __init__(self, site: Site, nodes: dict[str, Capacity]) -> None:
        self._queues, self._reservations, self._nodes = site.queues, site.reservations, nodes
        self._settings = Settings()
        self._usable: dict[tuple[object, ...], frozenset[str]] = {}
        self._fitting: dict[tuple[Shape, tuple[str, ...]], bool] = {}
        self._version = 0

    def forget(self, settings: Settings) -> None:
        """After any change to nodes, queues, reservations or settings."""
        self._settings = settings
        self._usable.clear()
        self._fitting.clear()
        self._version += 1

    def usable(self, task: Task) -> frozenset[str]:
        """The nodes that it may use and that take jobs."""
        spec = task.spec
        key: tuple[object, ...]
        key = spec.queue, spec.reservation, spec.nodes, spec.excluded_nodes, spec.features
        key += (spec.layout is None,)
        if (names := self._usable.get(key)) is None:
            allowed = allowed_names(self._nodes, spec, self._queues[spec.queue], self._settings)
            if (own := self._reservations.get(spec.reservation)) and own.nodes:
                allowed.intersection_update(own.nodes)
            if len(self._usable) > _MOST_REMEMBERED:
                self._usable.clear()
            names = frozenset(name for name in allowed if self._nodes[name].accepting)
            self._usable[key] = names
        return names

    def unreserved(self, nodes: list[Capacity], task: Task, start: float) -> list[Capacity]:
        return _outside(nodes, self.reservations_in_the_way(task, start))

    def reservations_in_the_way(self, task: Task, start: float) -> list[Reservation]:
        if not self._reservations:
            return []
        end = start + (task.spec.time_limit or math.inf)
        if own := self._reservations.get(task.spec.reservation):
            end = min(end, own.end)
        others = (each for each in self._reservations.values() if each is not own)
        return [each for each in others if start < each.end and each.start < end]

    def lacks_nodes_until(self, entry: Entry, now: float) -> float:
        """Later than now if it would not fit even were its nodes empty."""
        if entry.fitted == self._version and not self._reservations:
            return now
        task = entry.task
        if not self.fits(task, []):
            return math.inf
        entry.fitted = self._version
        in_the_way = self.reservations_in_the_way(task, now)
        if in_the_way and not self.fits(task, in_the_way):
            return min(each.end for each in in_the_way)
        return now

    def fits(self, task: Task, in_the_way: list[Reservation]) -> bool:
        key = shape_of(task.spec), tuple(each.name for each in in_the_way)
        if (fits := self._fitting.get(key)) is None:
            if len(self._fitting) > _MOST_REMEMBERED:
                self._fitting.clear()
            fits = self._fitting[key] = self._fits_empty(task, in_the_way)
        return fits

    def _fits_empty(self, task: Task, in_the_way: list[Reservation]) -> bool:
        nodes: Iterable[Capacity] = map(self._nodes.__getitem__, self.usable(task))
        if in_the_way:
            nodes = _outside(list(nodes), in_the_way)
        empty = (node.emptied(keep_foreign=True) if node.is_used else node for node in nodes)
        if task.spec.layout:
            return place(empty, task.spec) is not None
        return any(place((node,), task.spec) for node in empty)


def _outside(nodes: list[Capacity], reservations: list[Reservation]) -> list[Capacity]:
    for reservation in reservations:
        kept = set(reservation.nodes)
        nodes = [node for node in nodes if kept and node.name not in kept]
    return nodes
