"""sreport: what jobs held over a period, from their history."""

import pwd
import time
from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.slurm import nodes, notation, report, values
from qyard.dialects.slurm.clauses import Clauses, keyword
from qyard.dialects.slurm.frontend import QUERY, Failure, command, listed, named_cluster
from qyard.dialects.slurm.report import Item
from qyard.formats import slurm_limits as slurm
from qyard.model import bounds
from qyard.model.account_edits import Charge
from qyard.model.accounts import ROOT
from qyard.model.errors import QyardError
from qyard.model.limits import MEMORY
from qyard.model.text import printable, quoted
from qyard.model.units import parse_integer
from qyard.model.usage import accounts_above, by_tree, summed

GRAMMAR = Grammar(
    "sreport [OPTION...] cluster|user REPORT [start=TIME] [end=TIME] [KEY=VALUE...]",
    (
        Option("-t", "UNIT", "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer"),
        Option("-T --tres", "NAMES", "cpu, mem, node, gres/gpu, license/NAME, or ALL"),
        Option("-a --all_clusters", "", "all clusters, of which there is one"),
        *report.OPTIONS,
        *QUERY,
    ),
)


class _Report(NamedTuple):
    title: str
    fields: str
    keys: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


_WHOSE = ("accounts", "users")
_REPORTS = {
    "cluster": {
        "accountutilizationbyuser": _Report(
            "Cluster/Account/User Utilization",
            "Cluster,Accounts,Login,Proper,Used,Energy",
            _WHOSE,
            ("tree",),
        ),
        "utilization": _Report(
            "Cluster Utilization", "Cluster,Allocated,Down,PlannedDown,Idle,Planned,Reported"
        ),
        "userutilizationbyaccount": _Report(
            "Cluster/User/Account Utilization", "Cluster,Login,Proper,Accounts,Used,Energy", _WHOSE
        ),
    },
    "user": {
        "topusage": _Report(
            "Top {} Users",
            "Cluster,Login,Proper,Accounts,Used,Energy",
            (*_WHOSE, "topcount"),
            ("group",),
        )
    },
}
FIELDS = {
    "Reports": [
        *("cluster AccountUtilizationByUser", "cluster UserUtilizationByAccount"),
        *("cluster Utilization", "user TopUsage"),
    ]
}
_UNITS = {
    "seconds": ("Seconds", 1),
    "minutes": ("Minutes", 60),
    "hours": ("Hours", 3600),
    "percent": ("Percentage of Total", 0),
    "secper": ("Seconds/Percentage of Total", 1),
    "minper": ("Minutes/Percentage of Total", 60),
    "hourper": ("Hours/Percentage of Total", 3600),
}
_RULE = "-" * 80


class _Row(NamedTuple):
    account: str
    user: str
    measure: str
    used: float
    offered: float
    """By the nodes that the cluster has now, over the period."""


def _proper_name(user: str) -> str:
    try:
        return printable(pwd.getpwnam(user).pw_gecos.partition(",")[0])
    except KeyError:
        return ""


def _table(cluster: str, unit: str, tree: bool) -> list[Item[_Row]]:
    def amount(row: _Row, value: float) -> str:
        percent = f"{100 * value / row.offered if row.offered else 0:.2f}%"
        if unit == "percent":
            return percent
        number = f"{value / _UNITS[unit][1] / (bounds.MIB if row.measure == MEMORY else 1):.0f}"
        return f"{number}({percent})" if unit.endswith("per") else number

    width = 18 if unit.endswith("per") else 8
    return [
        Item("Cluster", 9, lambda _: cluster),
        Item("Accounts", -20 if tree else 15, lambda row: printable(row.account), "Account"),
        Item("Login", 9, lambda row: printable(row.user)),
        Item("Proper", 15, lambda row: _proper_name(row.user), "Proper Name"),
        Item("TresName", 14, lambda row: slurm.tres_name(row.measure), "TRES Name"),
        Item("Used", width, lambda row: amount(row, row.used)),
        Item("Allocated", width, lambda row: amount(row, row.used)),
        Item("Idle", width, lambda row: amount(row, max(row.offered - row.used, 0))),
        Item("Reported", width, lambda row: amount(row, row.offered)),
        Item("Energy", width),
        Item("Down", width),
        Item("Planned", width),
        Item("PlannedDown", width, title="PLND Down"),
    ]


def _period(clauses: Clauses) -> tuple[float, float]:
    """Yesterday, unless it is given."""
    today = date.today()
    start, end = (
        values.moment(clauses.given.get(key) or day.isoformat(), past=True)
        for key, day in (("start", today - timedelta(days=1)), ("end", today))
    )
    if "end" not in clauses.given and start >= end:
        end = time.time()
    if start >= end:
        raise QyardError("the period ends before it starts")
    return max(start, 0), end


def _charges(
    name: str, clauses: Clauses, charges: list[Charge], context: Context, measure: str
) -> Iterator[Charge]:
    accounts = context.client.accounts.get()
    charges = [
        each
        for each in charges
        if clauses.allows(each.user, "users")
        and any(clauses.allows(it, "accounts") for it in accounts_above(accounts, each.account))
    ]
    if name == "utilization":
        yield summed(charges, lambda _: [("", "")]).get(("", ""), Charge("", ""))
    elif name == "accountutilizationbyuser":
        for depth, each in by_tree(accounts, charges):
            above = accounts_above(accounts, each.account)
            if any(clauses.allows(it, "accounts") for it in above) and (
                each.user or "users" not in clauses.given
            ):
                indent = " " * depth * ("tree" in clauses.flags)
                yield Charge(indent + each.account, each.user, each.jobs, each.used)
    else:
        theirs: dict[str, dict[str, None]] = {}
        for each in charges:
            theirs.setdefault(each.user, {})[each.account or ROOT] = None
        grouped = "group" in clauses.flags
        sums = summed(
            charges,
            lambda it: [(",".join(theirs[it.user]) if grouped else it.account or ROOT, it.user)],
        )
        yield from sorted(sums.values(), key=lambda each: -each.used.get(measure, 0))


def _chosen_report(words: list[str]) -> tuple[str, _Report]:
    family, given, *_ = [*words, "", ""]
    reports = _REPORTS.get(keyword(family, _REPORTS), {})
    if not (name := keyword(given, reports)):
        wanted = quoted(f"{family} {given}".strip())
        raise Failure(hint=f"{wanted} is not one of the reports {', '.join(FIELDS['Reports'])}")
    return name, reports[name]


def _sreport(options: Options, context: Context) -> int:
    name, chosen = _chosen_report(options.operands)
    keys = ("start", "end", "format", "clusters", *chosen.keys)
    clauses = Clauses(options.operands[2:], keys, chosen.flags)
    if not (unit := keyword(options.text("-t", "minutes"), _UNITS)):
        raise Failure(hint=f"-t takes {', '.join(_UNITS)}, not {quoted(options.text('-t'))}")
    named_cluster(options, context)
    status, tres = context.client.status(), listed(options, "--tres")
    cluster, capacity = status.settings.cluster_name, nodes.capacity(status)
    everything = [each.lower() for each in tres] == ["all"]
    measures = list(capacity) if everything else list(map(slurm.measure_of, tres or ["cpu"]))
    start, end = _period(clauses)
    top = parse_integer(clauses.given.get("topcount", "10"), 1) if name == "topusage" else None
    charges = context.client.accounts.charges(start, end)
    seconds = max(min(end, time.time()) - start, 0)
    rows = [
        _Row(it.account, it.user, each, it.used.get(each, 0), capacity.get(each, 0) * seconds)
        for it in list(_charges(name, clauses, charges, context, measures[0]))[:top]
        for each in measures
        if clauses.allows(cluster, "clusters")
    ]
    fields = chosen.fields
    if tres:
        fields = fields.replace("Used,Energy", "TresName,Used").replace("Al", "TresName,Al")
    table = _table(cluster, unit, "tree" in clauses.flags)
    items = report.choose(table, clauses.given.get("format") or fields)
    if "--noheader" not in options:
        show = notation.Calendar(context.environment).show
        length = "" if name == "utilization" else f" ({end - start:.0f} secs)"
        what = "" if unit == "percent" else "TRES " if tres else "CPU "
        title = f"{chosen.title.format(top)} {show(start)} - {show(end - 1)}{length}"
        context.print(_RULE, title, f"Usage reported in {what}{_UNITS[unit][0]}", _RULE)
    context.print(*report.lines(report.widened(items, rows), rows, options))
    return 0


main = command(GRAMMAR, _sreport)
