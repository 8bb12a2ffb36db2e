"""sshare: where accounts and users stand in fair share."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.slurm import notation, report
from qyard.dialects.slurm.frontend import QUERY, command, listed, named_cluster, refuse_operands
from qyard.dialects.slurm.report import Item
from qyard.formats import slurm_limits as slurm
from qyard.model import bounds
from qyard.model.account_tree import standings_by_tree
from qyard.model.accounts import Standing, association_key
from qyard.model.filters import Filter
from qyard.model.limits import CPUS, MEMORY, NODES, TIME
from qyard.model.task import ON_NODE
from qyard.model.usage import accounts_above, held_by

GRAMMAR = Grammar(
    "sshare [OPTION...]",
    (
        Option("-U --Users", "", "only users, without the accounts' own lines"),
        Option("-a --all", "", "all users"),
        Option("-u --users", "USERS", "these users; default: you"),
        Option("-A --accounts", "NAMES", "only these accounts"),
        Option("-m --partition", "", "with the partitions of associations"),
        Option("-o --format", "FIELDS", "the columns"),
        Option("-l --long", "", "more columns"),
        *report.OPTIONS,
        *QUERY,
    ),
)

_DEFAULT = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = _DEFAULT.replace("Eff", "NormUsage,Eff") + ",LevelFS,GrpTRESMins,TRESRunMins"


class _Site:
    def __init__(self, context: Context) -> None:
        self._client = context.client
        self.standings = self._client.accounts.standings()
        self.accounts = self._client.accounts.get()
        self.by_account = {each.account: each for each in self.standings if not each.user}

    @cached_property
    def cluster(self) -> str:
        return self._client.status().settings.cluster_name

    @cached_property
    def promised(self) -> dict[str, dict[str, float]]:
        """By association: what its running jobs hold, times their time limits."""
        sums: dict[str, dict[str, float]] = {}
        for task in self._client.tasks(Filter(states=ON_NODE)):
            above = accounts_above(self.accounts, task.spec.account)
            own = self.accounts.association_of(above[-1], task.owner.name, task.spec.queue)
            for key in (*above, own.key if own else association_key(above[-1], task.owner.name)):
                total = sums.setdefault(key, {})
                for measure, amount in held_by(task).items():
                    total[measure] = total.get(measure, 0) + amount * task.spec.time_limit
        return sums


class _Row(NamedTuple):
    site: _Site
    indent: int
    standing: Standing

    @property
    def key(self) -> str:
        return association_key(self.standing.account, self.standing.user, self.standing.queue)

    @property
    def parent(self) -> Standing | None:
        own = self.standing
        return self.site.by_account.get(own.account if own.user else own.parent)


def _below_root(value: Callable[[Standing], str]) -> Callable[[_Row], str]:
    return lambda row: value(row.standing) if row.parent else ""


def _level(row: _Row) -> str:
    """Its part of its siblings' shares, over its part of their usage."""
    if (parent := row.parent) is None:
        return ""
    share = row.standing.target / parent.target if parent.target else 0
    if not row.standing.usage:
        return "inf" if share else f"{0:f}"
    return f"{share * parent.usage / row.standing.usage:f}"


def _minutes(used: dict[str, float]) -> str:
    amounts = dict.fromkeys((CPUS, MEMORY, NODES), 0.0) | used
    return ",".join(
        f"{slurm.tres_name(measure)}={amount / 60 / (bounds.MIB if measure == MEMORY else 1):.0f}"
        for measure, amount in amounts.items()
        if measure != TIME and (amount or measure in (CPUS, MEMORY, NODES))
    )


def _allowance(row: _Row) -> str:
    own = row.site.accounts.associations.get(row.key)
    return slurm.limit_text(own.limits, slurm.LIMITS["GrpTRESMins"], str) if own else ""


_TABLE: tuple[Item[_Row], ...] = (
    Item("Account", -20, lambda row: " " * row.indent + row.standing.account),
    Item("User", 10, lambda row: row.standing.user),
    Item("RawShares", 10, _below_root(lambda own: str(own.shares))),
    Item("NormShares", 11, lambda row: f"{row.standing.target:f}"),
    Item("RawUsage", 11, lambda row: round(row.standing.usage)),
    Item("NormUsage", 11, _below_root(lambda own: f"{own.usage_part:f}")),
    Item("EffectvUsage", 13, lambda row: f"{row.standing.effective_part:f}"),
    Item("FairShare", 10, _below_root(lambda own: f"{own.factor:f}")),
    Item("LevelFS", 10, _level),
    Item("GrpTRESMins", 30, _allowance),
    Item("GrpTRESRaw", 30, lambda row: _minutes(row.standing.used)),
    Item("TRESRunMins", 30, lambda row: _minutes(row.site.promised.get(row.key, {}))),
    Item("Cluster", 10, lambda row: row.site.cluster),
    Item("Partition", 12, lambda row: row.standing.queue),
)
FIELDS = {"Fields": [item.name for item in _TABLE]}


def _sshare(options: Options, context: Context) -> int:
    refuse_operands(options)
    default = _LONG if "--long" in options else _DEFAULT
    if "--partition" in options:
        default = default.replace("User,", "User,Partition,")
    items = report.choose(_TABLE, options.text("--format") or default)
    named_cluster(options, context)
    site = _Site(context)
    named = listed(options, "--users") or [str(os.getuid())]
    users = {notation.user_name(each) or each for each in named}
    accounts = {each.lower() for each in listed(options, "--accounts")}
    only_users = "--Users" in options
    rows = [
        _Row(site, 0 if only_users else bool(each.user) if accounts else depth, each)
        for depth, each in standings_by_tree(site.standings)
        if (not accounts or each.account.lower() in accounts)
        and ("--all" in options or each.user in users if each.user else not only_users)
    ]
    context.print(*report.lines(items, rows, options))
    return 0


main = command(GRAMMAR, _sshare)
