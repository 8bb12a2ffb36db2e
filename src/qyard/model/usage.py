"""Sums of what jobs held."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from qyard.model.account_edits import Charge
from qyard.model.accounts import ROOT, Accounts
from qyard.model.limits import CPUS, GPUS, MEMORY, NODES, TIME
from qyard.model.task import Task


def held_by(task: Task) -> dict[str, float]:
    held = {CPUS: task.cpus, MEMORY: task.memory, NODES: task.node_count, GPUS: task.gpus}
    return {**task.spec.resources, **held, TIME: 1}


def summed(
    charges: Iterable[Charge], keys: Callable[[Charge], Iterable[tuple[str, str]]]
) -> dict[tuple[str, str], Charge]:
    """Each charge counts for all of its keys, which are an account and a user."""
    sums: dict[tuple[str, str], Charge] = {}
    for charge in charges:
        for key in keys(charge):
            total = sums.setdefault(key, Charge(*key))
            total.jobs += charge.jobs
            for measure, amount in charge.used.items():
                total.used[measure] = total.used.get(measure, 0) + amount
    return sums


def accounts_above(accounts: Accounts, account: str) -> list[str]:
    """From the root down to itself. One that does not exist, or no longer, is under the root."""
    if (known := accounts.associations.get(account)) and not known.user:
        return [each.account for each in reversed(accounts.lineage(known))]
    return [ROOT, account] if account else [ROOT]


def by_tree(accounts: Accounts, charges: Iterable[Charge]) -> list[tuple[int, Charge]]:
    """With their depths: each account with all below it, then its users, then its sub-accounts."""
    sums = summed(
        charges,
        lambda charge: [
            *((account, "") for account in accounts_above(accounts, charge.account)),
            (charge.account or ROOT, charge.user),
        ],
    )
    paths = {account: accounts_above(accounts, account) for account, _ in sums}
    ordered = sorted(sums.values(), key=lambda each: (paths[each.account], each.user))
    return [(len(paths[each.account]) - (not each.user), each) for each in ordered]


class QuotaUse(Struct, frozen=True):
    """How much of one cap of a quota running jobs take."""

    rule: str
    measure: str
    used: float
    cap: float
    filters: dict[str, str]
