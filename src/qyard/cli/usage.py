"""`qyard usage`."""

import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from qyard.cli.account_options import names
from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.command.spreadsheet import write_csv
from qyard.model.account_edits import Charge
from qyard.model.account_tree import standings_by_tree
from qyard.model.accounts import ROOT, Accounts
from qyard.model.errors import QyardError
from qyard.model.limits import CPUS, GPUS, MEMORY, NODES
from qyard.model.text import printable, quoted, unknown
from qyard.model.units import parse_duration, parse_moment
from qyard.model.usage import accounts_above, by_tree, summed

Row = dict[str, Any]

_HOURS = {
    "cpu_hours": (CPUS, 3600),
    "gpu_hours": (GPUS, 3600),
    "node_hours": (NODES, 3600),
    "memory_gib_hours": (MEMORY, 3600 << 30),
}
_CHARGE_FIELDS = ("account", "user", "jobs", *_HOURS)
_STANDING_FIELDS = (
    *("account", "user", "queue", "shares", "target_percent", "usage_percent"),
    *("decayed_cpu_hours", "factor", "running_cpus"),
)


def _past(text: str) -> float:
    now = time.time()
    try:
        if "-" in text or text.lower() == "now":
            return parse_moment(text, now)
        if ":" not in text and not text.isdecimal():
            return max(now - parse_duration(text), 0)
    except QyardError:
        pass
    raise QyardError(f"{quoted(text)} is neither a date such as 2030-01-31 nor an age such as 7d")


def usage(argv: Sequence[str], context: Context) -> int:
    about = "Show what jobs held, by account and user. An account's line includes all below it."
    examples = ("", "--since 2030-01-01 --until 2030-02-01 --by user --csv", "--fair-share")
    parser = Parser("usage", context, about, *examples)
    add, moment = parser.add_argument, checked(_past)
    add("--since", type=moment, metavar="WHEN", help="a date, or an age; default: 30d")
    add("--until", type=moment, metavar="WHEN", help="default: now")
    add("--account", type=names, default=[], metavar="NAMES", help="only these, and below them")
    add("--user", type=names, default=[], metavar="NAMES", help="only these")
    add("--by", choices=("account", "user"), help="one line each, with no job counted twice")
    add("--fair-share", action="store_true", help="the standing that orders waiting jobs, now")
    add("--csv", action="store_true", help="print CSV for a spreadsheet")
    parser.add_json()
    options = parser.parse(argv)
    if options.csv and options.json:
        parser.error("give --csv or --json, not both")
    if options.fair_share and (options.since, options.until, options.by) != (None,) * 3:
        parser.error("--fair-share is of the present, and takes no --since, --until or --by")
    accounts = context.client.accounts.get()
    if options.fair_share:
        _print(context, options, _STANDING_FIELDS, _standings(context, accounts, options))
    else:
        fields = [each for each in _CHARGE_FIELDS if {each, options.by} != {"account", "user"}]
        _print(context, options, fields, _charges(context, accounts, options))
    return 0


def _is_wanted(accounts: Accounts, options: Namespace, account: str, user: str) -> bool:
    below = not set(options.account).isdisjoint(accounts_above(accounts, account))
    return (below or not options.account) and (user in options.user or not options.user)


def _names(accounts: Accounts) -> set[str]:
    return {each.account for each in accounts.associations.values()}


def _check_accounts(options: Namespace, known: set[str]) -> None:
    for name in set(options.account) - known:
        raise unknown("account", name, known)


def _charges(context: Context, accounts: Accounts, options: Namespace) -> list[tuple[int, Row]]:
    until = time.time() if options.until is None else options.until
    since = max(until - 30 * 86400, 0) if options.since is None else options.since
    if since >= until:
        raise QyardError("the period ends before it begins")
    charges = context.client.accounts.charges(since, until)
    _check_accounts(options, {each.account for each in charges} | _names(accounts))
    charges = [each for each in charges if _is_wanted(accounts, options, each.account, each.user)]
    if not options.by:
        return [(depth, _charge_row(each)) for depth, each in by_tree(accounts, charges)]
    sums = summed(
        charges, lambda it: [("", it.user) if options.by == "user" else (it.account or ROOT, "")]
    )
    return [(0, _charge_row(it)) for it in sorted(sums.values(), key=lambda it: -it.used[CPUS])]


def _charge_row(charge: Charge) -> Row:
    hours = {name: charge.used[measure] / unit for name, (measure, unit) in _HOURS.items()}
    return {"account": charge.account, "user": charge.user, "jobs": charge.jobs} | hours


def _standings(context: Context, accounts: Accounts, options: Namespace) -> list[tuple[int, Row]]:
    _check_accounts(options, _names(accounts))
    rows = []
    for depth, each in standings_by_tree(context.client.accounts.standings()):
        if _is_wanted(accounts, options, each.account, each.user):
            values = (
                *(each.account, each.user, each.queue, each.shares),
                *(100.0 * each.target, 100.0 * each.usage_part, each.used.get(CPUS, 0) / 3600),
                *(each.factor, each.running.get(CPUS, 0)),
            )
            rows.append((depth, dict(zip(_STANDING_FIELDS, values, strict=True))))
    return rows


def _print(
    context: Context, options: Namespace, fields: Sequence[str], rows: list[tuple[int, Row]]
) -> None:
    values = [[row[field] for field in fields] for _, row in rows]
    rounded = [[round(it, 6) if isinstance(it, float) else it for it in row] for row in values]
    if options.json:
        print_json(context, [dict(zip(fields, row, strict=True)) for row in rounded])
    elif options.csv:
        write_csv(context.stdout, [fields, *rounded])
    else:
        cells = [list(map(_cell, row)) for row in values]
        for (depth, _), row in zip(rows, cells, strict=True):
            row[0] = "  " * depth + row[0]
        titles = [field.upper().replace("_", " ").replace("PERCENT", "%") for field in fields]
        print_table(context, titles, cells)


def _cell(value: object) -> str:
    return f"{value:,.2f}" if isinstance(value, float) else printable(str(value)) or "-"
