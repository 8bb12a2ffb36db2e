"""Prime time, holidays and dedicated time: when a job of a queue may start."""

import math
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from qyard.model import bounds
from qyard.model.setting_values import PrimeHours
from qyard.model.settings import Settings
from qyard.model.site import Queue

_HORIZON_DAYS = 400
_HORIZON_SECONDS = _HORIZON_DAYS * 86400
LAST_MOMENT = bounds.EPOCH_SECONDS - _HORIZON_SECONDS
"""The calendar looks ahead from a moment, and dates end with the year 9999."""
_MOST_REMEMBERED = 10_000
_ALL_WEEK = tuple(PrimeHours(weekday, 0, 24 * 60) for weekday in range(7))


class Calendar:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._zone = ZoneInfo(settings.time_zone) if settings.time_zone else None
        self._hours = _ALL_WEEK if settings.prime_hours is None else settings.prime_hours
        self._holidays = set(map(date.fromisoformat, settings.holidays))
        self._known = (math.inf, math.inf, True)
        self._waits: dict[tuple[str, float], tuple[float, float]] = {}
        """By queue and length, when it was asked and the answer: a search may span a year."""
        self.dedicated: list[tuple[float, float]] = []
        for period in settings.dedicated_time:
            begins, ends = (self._epoch(datetime.fromisoformat(each)) for each in period)
            if self.dedicated and begins <= self.dedicated[-1][1]:
                begins, earlier_end = self.dedicated.pop()
                ends = max(ends, earlier_end)
            self.dedicated.append((begins, ends))

    def _epoch(self, wall: datetime) -> float:
        return wall.replace(tzinfo=self._zone).timestamp()

    def period_at(self, moment: float) -> tuple[bool, float]:
        """Whether it is prime time, and until when it stays as it is."""
        since, until, prime = self._known
        if not since <= moment < until:
            prime, until = self._find_period(moment)
            self._known = moment, until, prime
        return prime, until

    def _find_period(self, moment: float) -> tuple[bool, float]:
        today = datetime.fromtimestamp(moment, self._zone).date()
        prime_until = None
        for day in (today + timedelta(days) for days in range(_HORIZON_DAYS)):
            midnight = datetime.combine(day, time())
            for weekday, *minutes in () if day in self._holidays else self._hours:
                if weekday != day.weekday():
                    continue
                begins, ends = (self._epoch(midnight + timedelta(minutes=m)) for m in minutes)
                if ends <= moment:
                    continue
                if begins > (prime_until or moment):
                    return (True, prime_until) if prime_until else (False, begins)
                prime_until = max(ends, prime_until or ends)
        horizon = moment + (_HORIZON_DAYS - 2) * 86400
        if prime_until and prime_until < horizon:
            return True, prime_until
        return prime_until is not None, math.inf

    def restricts(self, queue: Queue) -> bool:
        return bool(self.dedicated) or self._settings.prime_policy or queue.period != "any"

    def earliest(self, queue: Queue, length: float, now: float) -> float:
        """The first moment from now on at which a job of that length may start; else infinity."""
        asked, answer = self._waits.get((queue.name, length), (math.inf, 0))
        if not asked <= now <= min(answer, asked + 86400):
            if len(self._waits) > _MOST_REMEMBERED:
                self._waits.clear()
            answer = self._search(queue, length, now)
            self._waits[queue.name, length] = now, answer
        return answer

    def _search(self, queue: Queue, length: float, now: float) -> float:
        if queue.period == "dedicated":
            starts = ((max(now, begins), ends) for begins, ends in self.dedicated if ends > now)
            fitting = (at for at, ends in starts if length == math.inf or at + length <= ends)
            return next(fitting, math.inf)
        moment = clear_since = now
        while moment < min(clear_since + _HORIZON_SECONDS, LAST_MOMENT):
            in_the_way = (e for b, e in self.dedicated if moment < e and b < moment + length)
            if clash_ends := max(in_the_way, default=0):
                moment = clear_since = clash_ends
                continue
            prime, until = self.period_at(moment)
            if self._may_start(queue, prime, ends_in_time=moment + length <= until):
                return moment
            moment = until
        return math.inf

    def _may_start(self, queue: Queue, prime: bool, *, ends_in_time: bool) -> bool:
        if queue.period not in ("any", "prime" if prime else "nonprime"):
            return False
        if not self._settings.prime_policy:
            return True
        if queue.name == self._settings.prime_queue:
            return ends_in_time or not prime
        return ends_in_time and not prime
