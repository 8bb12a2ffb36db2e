"""`qyard account`."""

import time
from argparse import Namespace
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import asdict

from qyard.cli.account_options import add_changes, add_outcome, names, read_changes
from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.formats.declaration import amendments
from qyard.formats.limit_values import limit_text
from qyard.model import account_edits as edits
from qyard.model.access import Role
from qyard.model.account_edits import Amendment, Edit
from qyard.model.account_tree import find, in_effect, walk
from qyard.model.accounts import ROOT, Accounts, Association, association_key
from qyard.model.errors import QyardError
from qyard.model.limits import Limits
from qyard.model.setting_values import one_of
from qyard.model.text import counted, printable, unknown
from qyard.model.units import format_moment, parse_duration
from qyard.wire.accounts import Amended

_ROLES = tuple(role.name.lower() for role in Role)
_TARGET = "ACCOUNT, or ACCOUNT/USER for a user's place in it, or ACCOUNT/USER/QUEUE for one queue"


def print_changes(context: Context, amended: Amended, options: Namespace) -> None:
    if options.json:
        changes = list(map(_amendment_json, amended.amendments))
        result = {"dry_run": options.dry_run, "changes": changes, "cancelled": amended.cancelled}
        print_json(context, result)
        return
    context.print(*map(amendments.line, amended.amendments))
    if jobs := amended.cancelled:
        listed = " ".join(map(str, jobs[:20])) + " ..." * (len(jobs) > 20)
        verb = "would cancel" if options.dry_run else "cancelled"
        context.print(f"{verb} {counted(len(jobs), 'job')}: {listed}")
    if not amended.amendments:
        context.print("nothing to change")
    elif options.dry_run:
        context.print("this was a dry run: nothing was changed")


def _amendment_json(amendment: Amendment) -> dict[str, Any]:
    return asdict(amendment) | {"fields": amendments.values(amendment)}


def _edit(context: Context, wanted: Iterable[Edit], options: Namespace) -> int:
    print_changes(context, context.client.accounts.edit(wanted, dry_run=options.dry_run), options)
    return 0


def _limits(limits: Limits) -> str:
    return " ".join(f"{name}={limit_text(name, limits[name])}" for name in sorted(limits))


def _tree(argv: Sequence[str], context: Context) -> int:
    about = "Show the accounts, with their users and limits."
    parser = Parser("account tree", context, about, "", "physics --inherited")
    parser.add_argument("top", nargs="?", default=ROOT, metavar="ACCOUNT")
    parser.add_argument("--inherited", action="store_true", help="with what comes from above")
    parser.add_argument("--no-users", action="store_true", help="only the accounts")
    parser.add_json()
    options = parser.parse(argv)
    accounts = context.client.accounts.get()
    rows = [
        (depth, in_effect(accounts, each) if options.inherited else each)
        for depth, each in walk(accounts, find(accounts, options.top).key)
        if not (each.user and options.no_users)
    ]
    if options.json:
        print_json(context, [asdict(each) for _, each in rows])
        return 0
    cells = (
        (
            "  " * depth + each.key,
            str(each.shares),
            "-" if each.priority is None else str(each.priority),
            _qos_text(each),
            _limits(each.limits) or "-",
            printable(each.labels.get("description", "")),
        )
        for depth, each in rows
    )
    print_table(context, ("ACCOUNT", "SHARES", "PRIORITY", "QOS", "LIMITS", "DESCRIPTION"), cells)
    return 0


def _qos_text(association: Association) -> str:
    default = association.default_qos and f"(default {association.default_qos})"
    return " ".join(filter(None, (",".join(association.qos), default))) or "-"


def _keys(target: str) -> list[str]:
    """`physics/alice,bob` stands for two."""
    account, users, queue = [*target.split("/", 2), "", ""][:3]
    if not account or ("/" in target and not names(users)):
        raise QyardError(f"name an {_TARGET}")
    return [association_key(account, user, queue) for user in names(users) or [""]]


def _targets(verb: str, context: Context, about: str, *examples: str) -> Parser:
    parser = Parser(f"account {verb}", context, about, *examples)
    parser.add_argument("keys", type=checked(_keys), metavar="NAME", help=_TARGET)
    return parser


def _add(argv: Sequence[str], context: Context) -> int:
    parser = _targets(
        "add",
        context,
        "Add an account, or users to an account. A user's first account is their default.",
        "physics running.cpus=400 --shares 3",
        "theory --parent physics user_running.jobs=10",
        "theory/alice,bob",
    )
    add_changes(parser)
    options = parser.parse(argv)
    existing = context.client.accounts.get().associations
    if taken := [key for key in options.keys if key in existing]:
        raise QyardError(f"{taken[0]} already exists; 'qyard account set' changes it")
    changes = read_changes(options)
    return _edit(
        context, (edits.ChangeAssociation(k, changes, True) for k in options.keys), options
    )


def _set(argv: Sequence[str], context: Context) -> int:
    parser = _targets(
        "set",
        context,
        "Change an account, or a user's place in it. Running jobs are spared by a lower limit.",
        "physics running.gpus=8 used.cpus=100000h",
        "theory/alice job.time=2d user_running.jobs=none",
    )
    add_changes(parser)
    parser.add_argument("--reset-usage", action="store_true", help="forget all that it has used")
    options = parser.parse(argv)
    changes = read_changes(options)
    if not (changes or options.reset_usage):
        parser.error("nothing to change: give a limit such as running.cpus=64, or an option")
    wanted: list[Edit] = [edits.ChangeAssociation(key, changes) for key in options.keys if changes]
    wanted += [edits.SetUsage(key) for key in options.keys if options.reset_usage]
    return _edit(context, wanted, options)


def _remove(argv: Sequence[str], context: Context) -> int:
    about = "Remove an account, or users from an account. Their jobs are cancelled."
    parser = _targets("remove", context, about, "theory/alice", "physics --recursive --dry-run")
    parser.add_argument("-r", "--recursive", action="store_true", help="with all that is below it")
    add_outcome(parser)
    options = parser.parse(argv)
    accounts = context.client.accounts.get()
    below = sum(each.parent_key in options.keys for each in accounts.associations.values())
    if below and not options.recursive:
        raise QyardError(f"{options.keys[0]} has users or accounts below it; add --recursive")
    return _edit(context, map(edits.RemoveAssociation, options.keys), options)


def _users(argv: Sequence[str], context: Context) -> int:
    about = "List the users of accounts, or change those that are named."
    examples = ("", "alice --default-account theory", "bob --coordinates physics")
    parser = Parser("account users", context, about, *examples, "carol --role operator")
    parser.add_argument("names", nargs="*", metavar="USER")
    parser.add_argument("--default-account", metavar="ACCOUNT", help="for jobs that name none")
    parser.add_argument("--role", type=checked(partial(one_of, _ROLES)), help=", ".join(_ROLES))
    parser.add_argument("--coordinates", type=names, metavar="ACCOUNTS", help="a list, or none")
    parser.add_argument("--remove", action="store_true", help="from all accounts; cancels jobs")
    add_outcome(parser)
    options = parser.parse(argv)
    role = options.role and Role[options.role.upper()]
    given = vars(options) | {"role": role}
    fields = ("default_account", "role", "coordinates")
    changes = {field: given[field] for field in fields if given[field] is not None}
    if not (changes or options.remove):
        _print_users(context, context.client.accounts.get(), options)
        return 0
    if not options.names or (changes and options.remove):
        parser.error("name the users, and either change or remove them")
    if options.remove:
        return _edit(context, map(edits.RemovePerson, options.names), options)
    create = "default_account" not in changes
    return _edit(context, (edits.ChangePerson(n, changes, create) for n in options.names), options)


def _print_users(context: Context, accounts: Accounts, options: Namespace) -> None:
    places: dict[str, set[str]] = {}
    for each in accounts.associations.values():
        places.setdefault(each.user, set()).add(each.account)
    for name in set(options.names) - accounts.people.keys():
        raise unknown("user", name, accounts.people)
    people: list[dict[str, Any]] = [
        asdict(person)
        | {"role": person.role.name.lower(), "accounts": sorted(places.get(name, ()))}
        for name, person in sorted(accounts.people.items())
        if not options.names or name in options.names
    ]
    if options.json:
        print_json(context, people)
        return
    cells = (
        [each["name"], each["role"], each["default_account"] or "-"]
        + [",".join(each[field]) or "-" for field in ("accounts", "coordinates")]
        for each in people
    )
    print_table(context, ("USER", "ROLE", "DEFAULT", "ACCOUNTS", "COORDINATES"), cells)


def _qos(argv: Sequence[str], context: Context) -> int:
    about = "List the qualities of service, or make, change or remove the one that is named."
    examples = ("", "urgent --priority 10 job.time=1h --deny-on-limit yes", "urgent --remove")
    parser = Parser("account qos", context, about, *examples)
    parser.add_argument("name", nargs="?", metavar="QOS")
    add_changes(parser, of_qos=True)
    parser.add_argument("--add", action="store_true", help="make it, even with nothing set")
    parser.add_argument("--remove", action="store_true", help="if nothing uses it")
    options = parser.parse(argv)
    changes = read_changes(options)
    if changes or options.add or options.remove:
        if not options.name or (options.remove and (changes or options.add)):
            parser.error("name the QOS, and either change or remove it")
        change = edits.ChangeQos(options.name, changes, create=True)
        return _edit(
            context, [edits.RemoveQos(options.name) if options.remove else change], options
        )
    known = context.client.accounts.get().qos
    if options.name and options.name not in known:
        raise unknown("QOS", options.name, known)
    listed = [qos for name, qos in sorted(known.items()) if options.name in (None, name)]
    if options.json:
        print_json(context, list(map(asdict, listed)))
        return 0
    cells = (
        (
            qos.name,
            str(qos.priority),
            "is refused" if qos.deny_on_limit else "waits",
            _limits(qos.limits) or "-",
            printable(qos.labels.get("description", "")),
        )
        for qos in listed
    )
    print_table(context, ("QOS", "PRIORITY", "TOO LARGE A JOB", "LIMITS", "DESCRIPTION"), cells)
    return 0


def _log(argv: Sequence[str], context: Context) -> int:
    parser = Parser("account log", context, "Show who changed what.", "", "physics --since 7d")
    parser.add_argument("name", nargs="?", metavar="NAME", help="only of this account, user or QOS")
    parser.add_argument("--by", metavar="USER", help="only what they changed")
    parser.add_argument("--since", type=checked(parse_duration), metavar="TIME", help="such as 7d")
    parser.add_json()
    options = parser.parse(argv)
    since = 0 if options.since is None else time.time() - options.since
    lines = [
        each
        for each in context.client.accounts.log(since)
        if options.by in (None, each.by)
        and options.name in (None, each.name, *each.name.split("/"))
    ]
    if options.json:
        print_json(context, list(map(_amendment_json, lines)))
        return 0
    cells = (
        (format_moment(it.at), it.by, f"{it.verb} {it.subject}", it.name, amendments.detail(it))
        for it in lines
    )
    rows = (list(map(printable, row)) for row in cells)
    print_table(context, ("TIME", "BY", "CHANGE", "NAME", "DETAIL"), rows)
    return 0


_VERBS: dict[str, Verb] = {
    "tree": (_tree, "show the accounts, with their users and limits"),
    "add": (_add, "add an account, or users to one"),
    "set": (_set, "change limits, shares, priority or QOS"),
    "remove": (_remove, "remove an account, or users from one"),
    "users": (_users, "list users; set default accounts, roles and coordinators"),
    "qos": (_qos, "list, make and change qualities of service"),
    "log": (_log, "show who changed what"),
}


def account(argv: Sequence[str], context: Context) -> int:
    return dispatch(
        "account", _VERBS, ["tree", *argv[1:]] if argv[:1] == ["list"] else argv, context
    )
