"""Walking the account tree, and what an association inherits."""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from qyard.model.accounts import ROOT, Accounts, Association, Standing
from qyard.model.errors import QyardError
from qyard.model.limits import POOLED, split_limit
from qyard.model.spec import DEFAULT_QOS
from qyard.model.text import quoted, unknown


def find(accounts: Accounts, key: str) -> Association:
    if found := accounts.associations.get(key):
        return found
    account, _, user = key.partition("/")
    if user and account in accounts.associations:
        raise QyardError(f"{quoted(user)} is not in account {account}")
    raise unknown("account", account, (each for each in accounts.associations if "/" not in each))


def children(accounts: Accounts) -> dict[str, list[Association]]:
    """By account: its users and then its sub-accounts, each in the order of their names."""
    found: dict[str, list[Association]] = {}
    for each in sorted(accounts.associations.values(), key=_place):
        found.setdefault(each.parent_key, []).append(each)
    return found


def _place(association: Association | Standing) -> tuple[bool, str, str, str]:
    return not association.user, association.account, association.user, association.queue


def walk(accounts: Accounts, top: str = ROOT) -> Iterator[tuple[int, Association]]:
    """An association and all below it, each with its depth and before its children."""
    below = children(accounts)
    ahead = [(0, accounts.associations[top])]
    while ahead:
        depth, association = ahead.pop()
        yield depth, association
        ahead += ((depth + 1, child) for child in reversed(below.get(association.key, ())))


def standings_by_tree(standings: Iterable[Standing]) -> Iterator[tuple[int, Standing]]:
    """In the order of `walk`."""
    below: dict[str, list[Standing]] = {}
    for each in sorted(standings, key=_place):
        below.setdefault(each.account if each.user else each.parent, []).append(each)
    ahead = [(0, each) for each in below.get("", ())]
    while ahead:
        depth, each = ahead.pop()
        yield depth, each
        if not each.user:
            ahead += ((depth + 1, child) for child in reversed(below.get(each.account, ())))


def highest_of(accounts: Accounts, key: str, tops: Collection[str]) -> str:
    """Of these accounts, the highest that is the association or above it; empty for none."""
    association = accounts.associations.get(key)
    lineage = accounts.lineage(association) if association else []
    return next((each.key for each in reversed(lineage) if each.key in tops), "")


def in_effect(accounts: Accounts, association: Association) -> Association:
    """With what it leaves unset filled in from above. Pooled limits are not inherited."""
    lineage = accounts.lineage(association)
    inherited = {
        name: cap
        for each in reversed(lineage[1:])
        for name, cap in each.limits.items()
        if split_limit(name)[0] not in POOLED
    }
    return replace(
        association,
        limits=inherited | association.limits,
        priority=next((each.priority for each in lineage if each.priority is not None), None),
        qos=next((each.qos for each in lineage if each.qos), (DEFAULT_QOS,)),
        default_qos=next((each.default_qos for each in lineage if each.default_qos), ""),
    )
