"""Holding back the tasks that were sent ahead (see `engine.lanes`) until it is their turn.

They are only in memory. Without a record of them the server knows that they never began.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from qyard.model.reports import Report
from qyard.model.task import AttemptId, Outcome, State
from qyard.wire.agent import ForShepherd, Launch

_PATIENCE_SECONDS = 0.1


class Lanes:
    def __init__(self, hand_back: Callable[[Report], None]) -> None:
        self._hand_back = hand_back
        self._lane_of: dict[AttemptId, int] = {}
        """For the array tasks that run or are held."""
        self._held: dict[int, deque[Launch]] = {}
        """For each lane in which a task runs."""
        self._moved: set[int] = set()
        self._review: asyncio.TimerHandle | None = None

    def admits(self, order: ForShepherd) -> bool:
        """Whether to pass an order on now."""
        if not isinstance(order, Launch):
            held = self._held.get(self._lane_of.get(order.attempt, -1), ())
            if any(launch.attempt == order.attempt for launch in held):
                self._empty(self._lane_of[order.attempt])
                return False
            return True
        task = order.task
        if not task.array or order.attempt in self._lane_of:
            return not task.array
        lane = self._lane_of[order.attempt] = task.lane or task.key
        self._moved.add(lane)
        if lane not in self._held:
            self._held[lane] = deque()
            return True
        self._held[lane].append(order)
        if self._review is None:
            self._review_later()
        return False

    def next_after(self, ended: Report) -> Launch | None:
        lane = self._lane_of.pop(ended.attempt, None)
        if lane is None:
            return None
        if ended.fault or ended.stuck or ended.unstarted or ended.interrupted:
            self._empty(lane)  # The server may not want more jobs here.
        if self._held[lane]:
            self._moved.add(lane)
            return self._held[lane].popleft()
        del self._held[lane]
        self._moved.discard(lane)
        return None

    def forget_held(self) -> None:
        """The server is gone, and the next one finds that the node has no record of them."""
        for held in self._held.values():
            while held:
                del self._lane_of[held.pop().attempt]

    def _empty(self, lane: int) -> None:
        outcome = Outcome(State.CANCELLED, time.time(), detail="was sent ahead and not needed yet")
        while self._held[lane]:
            attempt = self._held[lane].pop().attempt
            del self._lane_of[attempt]
            self._hand_back(Report(attempt, outcome=outcome, handed_back=True))

    def _review_later(self) -> None:
        self._review = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._look)

    def _look(self) -> None:
        for lane in self._held.keys() - self._moved:
            self._empty(lane)
        self._moved.clear()
        self._review = None
        if any(self._held.values()):
            self._review_later()
