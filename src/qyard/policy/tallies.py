"""Decaying usage on the account tree, and the standing in fair share that follows from it.

A tally integrates what is running, so usage is exact at any moment and nothing is charged late.
Only those of users and of qualities of service are stored; an account's is the sum of its own.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

from qyard.model.accounts import ROOT, Accounts, Consumption, Standing, association_key
from qyard.model.limits import CPUS, JOBS, TIME

Amounts = dict[str, float]

_MILD_PART = 0.025
"""Of the weight, what ordinary overuse can cost. The rest is for taking most of the cluster."""
_STALE_SECONDS = 1800
_STALE_GROWTH = 1.01


class Tally:
    __slots__ = ("at", "child_shares", "key", "parent", "running", "shares", "used", "view")

    def __init__(self, key: str, at: float = 0, used: Amounts | None = None) -> None:
        self.key, self.at, self.used = key, at, used or {}
        self.running: Amounts = {}
        self.parent: Tally | None = None
        self.shares, self.child_shares = 1, 0
        self.view: _View | None = None


class _View:
    """A tally's place in the tree, as of the last review."""

    __slots__ = ("effective", "excess", "part", "review", "target", "walk")

    def __init__(self, review: int, part: float, fraction: float, above: "_View | None") -> None:
        self.review, self.part = review, part
        self.target: float = fraction * above.target if above else 1
        below_root = above and above.walk
        self.effective: float = (
            part + (above.effective - part) * fraction if above and below_root else part
        )
        ratio = part / self.target if self.target else math.inf
        self.walk: tuple[float, ...] = (*above.walk, ratio) if above else ()
        own = (part - self.target) / (1 - self.target) if part > self.target < 1 else 0
        self.excess: float = max(own, above.excess if above else 0)

    @property
    def factor(self) -> float:
        return self.target / (self.target + self.effective) if self.target else 0


class Tallies:
    def __init__(self, stored: Mapping[str, Consumption]) -> None:
        self._all = {key: Tally(key, each.at, dict(each.used)) for key, each in stored.items()}
        self._all[ROOT] = self._root = Tally(ROOT)
        self._shared = {ROOT}
        self._rate = 0.0
        self._measure = CPUS
        self._changed: set[Tally] = set()
        self._review, self._reviewed_at, self._reviewed_usage = 0, -math.inf, 0.0

    def restructure(
        self,
        accounts: Accounts,
        half_life: int,
        measure: str,
        now: float,
        shared: Iterable[str],
    ) -> None:
        """`measure` is what fair share goes by. Users of `shared` accounts need no association."""
        known = accounts.associations
        self._shared = {ROOT} | known.keys() & shared
        if self._review:
            for tally in self._all.values():
                self._advance(tally, now)
        self._rate, self._measure = math.log(2) / half_life if half_life else 0, measure
        leaves = [tally for key, tally in self._all.items() if _is_stored(key)]
        self._all = {tally.key: tally for tally in leaves}
        for key in known.keys() - self._all.keys():
            self._all[key] = Tally(key, now)
        self._root = self._all[ROOT]
        for key, tally in list(self._all.items()):
            if association := known.get(key):
                tally.shares = association.shares
                self._hang(tally, self._all.get(association.parent_key))
            elif (account := key.partition("/")[0]) in self._shared and key.count("/") == 1:
                tally.shares = 1
                self._hang(tally, self._all[account])
            else:
                tally.parent = None  # A QOS, or an association that is gone.
        for leaf in leaves:
            self._advance(leaf, now)
            for above in list(_upwards(leaf))[1:]:
                _add(above.used, leaf.used, 1)
                _add(above.running, leaf.running, 1)
        self._review += 1

    @staticmethod
    def _hang(tally: Tally, parent: Tally | None) -> None:
        tally.parent = parent
        if parent:
            parent.child_shares += tally.shares

    def of(self, key: str) -> Tally:
        """A key that is not known is that of a QOS, or of a user with no association."""
        if (tally := self._all.get(key)) is None:
            tally = self._all[key] = Tally(key)
            if not key.startswith(":"):
                account = key.partition("/")[0]
                self._hang(tally, self._all[account if account in self._shared else ROOT])
                self._reviewed_at = -math.inf
        return tally

    def run(self, tally: Tally, amounts: Amounts, sign: int, now: float) -> None:
        """Something starts or ends. With a negative `now`, it was running already."""
        if now >= 0:
            self._changed.add(tally)
        level: Tally | None = tally
        while level:
            self._advance(level, now)
            _add(level.running, amounts, sign)
            level = level.parent

    def _advance(self, tally: Tally, now: float) -> None:
        passed = now - tally.at
        if passed <= 0:
            return
        tally.at, used = now, tally.used
        gained = passed
        if rate := self._rate:
            lost = -math.expm1(-rate * passed)
            gained = lost / rate
            for measure in used:
                used[measure] *= 1 - lost
        for measure, amount in tally.running.items():
            used[measure] = used.get(measure, 0) + amount * gained

    def used(self, tally: Tally, measure: str, now: float) -> float:
        self._advance(tally, now)
        return tally.used.get(JOBS if measure == TIME else measure, 0)

    def set_usage(self, key: str, seconds: float, now: float) -> None:
        """Of a user. The other measures change in proportion."""
        tally = self.of(key)
        before = self.used(tally, self._measure, now)
        scale = seconds / before if before else 0
        change = {measure: amount * (scale - 1) for measure, amount in tally.used.items()}
        change[self._measure] = seconds - before
        for level in _upwards(tally):
            self._advance(level, now)
            for measure, amount in change.items():
                level.used[measure] = max(level.used.get(measure, 0) + amount, 0)
        self._changed.add(tally)
        self._reviewed_at = -math.inf

    def add_past(self, key: str, amounts: Amounts, start: float, end: float, now: float) -> None:
        """A run that has ended, as much of it as would be left had it been counted then."""
        start, end = min(start, now), min(end, now)
        seconds = end - start
        if rate := self._rate:
            seconds = math.exp(-rate * (now - end)) * -math.expm1(-rate * seconds) / rate
        for level in _upwards(tally := self.of(key)):
            self._advance(level, now)
            _add(level.used, {measure: n * seconds for measure, n in amounts.items()}, 1)
        self._changed.add(tally)
        self._reviewed_at = -math.inf

    def take_changes(self) -> dict[str, Consumption]:
        changed, self._changed = self._changed, set()
        return {tally.key: Consumption(tally.at, tally.used.copy()) for tally in changed}

    def review(self, now: float) -> bool:
        """Have standings worked out anew if usage has moved enough to matter; say if so."""
        usage = self.used(self._root, self._measure, now)
        recent = 0 <= now - self._reviewed_at < _STALE_SECONDS
        if recent and usage <= self._reviewed_usage * _STALE_GROWTH:
            return False
        self._review += 1
        self._reviewed_at, self._reviewed_usage = now, usage
        return True

    def _view(self, tally: Tally, now: float) -> _View:
        view = tally.view
        if view is None or view.review != self._review:
            parent, total = tally.parent, self.used(self._root, self._measure, now)
            part = min(self.used(tally, self._measure, now) / total, 1) if total else 0
            fraction = tally.shares / (parent.child_shares or 1) if parent else 1
            above = self._view(parent, now) if parent else None
            view = tally.view = _View(self._review, part, fraction, above)
        return view

    def credit(self, tally: Tally, now: float) -> float:
        """From 1 for no usage down towards 0: how much of `fair_share_weight` its jobs get."""
        view = self._view(tally, now)
        if not view.target:
            return 0
        return _MILD_PART * view.factor + (1 - _MILD_PART) * (1 - view.excess**2)

    def walk(self, tally: Tally, now: float) -> tuple[float, ...]:
        """Usage over target at each level from the top. The lower goes first."""
        return self._view(tally, now).walk

    def standings(self, now: float) -> list[Standing]:
        self._review += 1
        tree = [tally for tally in self._all.values() if tally.parent or tally is self._root]
        walks = sorted({self.walk(tally, now) for tally in tree})
        ranks = {walk: rank for rank, walk in enumerate(walks)}
        found = []
        for tally in tree:
            view, (account, user, queue) = self._view(tally, now), f"{tally.key}//".split("/")[:3]
            found.append(
                Standing(
                    account=account,
                    user=user,
                    queue=queue,
                    parent=tally.parent.key if tally.parent else "",
                    shares=tally.shares,
                    target=view.target,
                    used={TIME if m == JOBS else m: amount for m, amount in tally.used.items()},
                    usage=tally.used.get(self._measure, 0),
                    usage_part=view.part,
                    effective_part=view.effective,
                    factor=view.factor,
                    rank=ranks[view.walk],
                    running={m: math.ceil(amount) for m, amount in tally.running.items()},
                )
            )
        return found


def qos_key(name: str) -> str:
    return f":{name}"


def loner_key(user: str) -> str:
    """Where a user with no account is charged."""
    return association_key(ROOT, user)


def _is_stored(key: str) -> bool:
    return "/" in key or key.startswith(":")


def _upwards(tally: Tally | None) -> Iterator[Tally]:
    while tally:
        yield tally
        tally = tally.parent


def _add(totals: Amounts, amounts: Amounts, sign: int) -> None:
    for measure, amount in amounts.items():
        total = totals.get(measure, 0) + sign * amount
        if total > 1e-9:
            totals[measure] = total
        else:
            totals.pop(measure, None)
