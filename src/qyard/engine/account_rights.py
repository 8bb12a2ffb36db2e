"""Who may make which edits. A draft is judged by its result, so no order of edits gets round it."""

from collections.abc import Collection

from qyard.engine.access import coordinated, require, role_of
from qyard.engine.account_draft import Draft
from qyard.engine.cluster import Cluster
from qyard.model.access import Caller, Role
from qyard.model.account_tree import highest_of, in_effect
from qyard.model.accounts import Accounts, Association, Person
from qyard.model.errors import Cause, QyardError
from qyard.model.limits import POOLED, Kind, Limits, split_limit


def check_rights(cluster: Cluster, caller: Caller, draft: Draft) -> None:
    for pair in draft.people.values():
        old, new = (person.role if person else Role.USER for person in pair)
        if old != new:
            needed = max(old, new)
            require(cluster, caller, needed, f"make or unmake {needed.name.lower()}s")
    if role_of(cluster, caller) >= Role.OPERATOR:
        return
    if draft.qos or draft.usage:
        require(cluster, caller, Role.OPERATOR, "change a QOS" if draft.qos else "change usage")
    coordinator = _Coordinator(caller.owner.name, coordinated(cluster, caller), draft)
    for key, (before, after) in draft.associations.items():
        coordinator.check_association(key, before, after)
    for each in (old for old, new in draft.associations.values() if old and not new):
        _check_budget(cluster, coordinator.tops, each)
    for name, (was, person) in draft.people.items():
        coordinator.check_person(was or Person(name), person or Person(name))


def _check_budget(cluster: Cluster, tops: Collection[str], leaving: Association) -> None:
    """A user takes their usage along, which would refill a budget that others have set."""
    accounts, tallies = cluster.accounts, cluster.scheduler.tallies
    for above in accounts.lineage(accounts.associations[highest_of(accounts, leaving.key, tops)]):
        for kind, measure in map(split_limit, above.limits):
            if (
                kind is Kind.USED
                and tallies.used(tallies.of(leaving.key), measure, cluster.now) >= 1
            ):
                raise QyardError(
                    f"only an operator may remove {leaving.key}, whose usage counts towards "
                    f"{kind}.{measure} of {above.key}; running.jobs=0 stops its jobs",
                    Cause.DENIED,
                )


class _Coordinator:
    """Any user, with the accounts that they coordinated before the request."""

    def __init__(self, name: str, tops: Collection[str], draft: Draft) -> None:
        self.name, self.tops = name, frozenset(tops)
        self.before, self.after = draft.before, draft.after

    def _top(self, accounts: Accounts, key: str) -> str:
        if top := highest_of(accounts, key, self.tops):
            return top
        account = key.partition("/")[0]
        raise QyardError(
            f"{self.name} is neither an operator nor a coordinator of {account}", Cause.DENIED
        )

    def _refusal(self, what: str) -> QyardError:
        return QyardError(f"a coordinator may not {what}", Cause.DENIED)

    def check_person(self, old: Person, new: Person) -> None:
        if old == new:
            raise QyardError("only an operator may add or remove a bare user", Cause.DENIED)
        for account in set(new.coordinates) - set(old.coordinates):
            self._top(self.after, account)
        for account in set(old.coordinates) - set(new.coordinates):
            self._top(self.before, account)
        if old.default_account == new.default_account or new.name == self.name:
            return
        if old.default_account:
            self._top(self.before, old.default_account)
        # A user who is left with one account gets it as their default, wherever it is.
        left = self.after.association_of(old.default_account, old.name, "") is None
        if new.default_account and not (old.default_account and left):
            self._top(self.after, new.default_account)

    def check_association(self, key: str, old: Association | None, new: Association | None) -> None:
        top = self._top(self.before if old else self.after, key)
        if new is None:
            if key == top:
                raise self._refusal(f"remove their own account {key}")
            return
        if old and old.parent != new.parent:
            if key == top or highest_of(self.after, key, self.tops) != top:
                raise self._refusal(f"move {key} out of {top}")
            self._check_move(old, new)
        if old and key == top:
            self._check_grant(old, new, self.before, old)
            cleared = old.limits.keys() - new.limits.keys()
            if cleared or new.shares > old.shares:
                what = f"clear the limit {min(cleared)}" if cleared else "raise the shares"
                raise self._refusal(f"{what} of their own account {key}")
        else:
            parent = self.after.associations[new.parent_key]
            self._check_grant(old or Association(new.account), new, self.after, parent)

    def _check_move(self, old: Association, new: Association) -> None:
        """What it brings along must fit under its new parent."""
        parent = self.after.associations[new.parent]
        self._check_grant(Association(old.account), new, self.after, parent)

    def _check_grant(
        self, old: Association, new: Association, accounts: Accounts, giver: Association
    ) -> None:
        """Nothing that changes may end above what the giver holds."""
        held, granted = in_effect(accounts, giver), in_effect(self.after, new)
        for name, most in _ceilings(accounts, held).items():
            cap = new.limits.get(name)
            if cap is not None and cap > most and cap > old.limits.get(name, most):
                raise self._refusal(f"raise {name} of {new.key} above that of {giver.key}")
        if new.priority != old.priority and (granted.priority or 0) > (held.priority or 0):
            raise self._refusal(f"raise the priority of {new.key} above that of {giver.key}")
        if extra := set(granted.qos if new.qos != old.qos else ()) - {*held.qos, *old.qos}:
            raise self._refusal(f"give {new.key} the QOS {min(extra)}, which {giver.key} lacks")


def _ceilings(accounts: Accounts, held: Association) -> Limits:
    ceilings = dict(held.limits)
    for above in accounts.lineage(held)[1:]:
        for name, cap in above.limits.items():
            if split_limit(name)[0] in POOLED:
                ceilings[name] = min(cap, ceilings.get(name, cap))
    return ceilings
