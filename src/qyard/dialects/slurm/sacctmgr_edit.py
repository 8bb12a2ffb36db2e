"""sacctmgr add, modify and delete, as edits and the lines that tell of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from qyard.dialects.slurm import notation
from qyard.dialects.slurm.clauses import Clauses, keyword
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.sacctmgr_list import Books, name_as
from qyard.formats import slurm_limits as slurm
from qyard.model import account_edits as edits
from qyard.model.account_edits import Edit
from qyard.model.account_tree import in_effect
from qyard.model.accounts import ROOT, Association, Qos
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted, unknown
from qyard.model.units import parse_integer

_PLACES = ("names", "users", "accounts", "clusters", "partitions")
_CONTACT = "        Contact your admin to add this account."


class Proposal(NamedTuple):
    edits: list[Edit]
    lines: list[str]


def _listed(title: str, names: Iterable[str]) -> list[str]:
    lines = [f"  {printable(name)}" for name in names]
    return [title, *lines] if lines else []


def _needed(names: list[str], what: str) -> list[str]:
    if not names:
        raise Failure(f" Need name of {what}.", bare=True)
    return names


def _existing(books: Books, given: str, *complaint: str) -> str:
    if (name := books.account(given)) not in books.accounts.associations or "/" in name:
        known = (key for key in books.accounts.associations if "/" not in key)
        hint = str(unknown("account", name, known))
        lines = complaint or (f" This account {quoted(name)} doesn't exist.", _CONTACT)
        raise Failure(*lines, bare=True, hint=hint, quiet=True)
    return name


def _changes(books: Books, association: Association, clauses: Clauses) -> slurm.Changes:
    return slurm.association_changes(clauses.settings, in_effect(books.accounts, association).qos)


def _setting_lines(record: Association | Qos, parent: str = "") -> list[str]:
    shown: dict[str, object] = {
        key: slurm.limit_text(record.limits, limit, notation.clock)
        for key, limit in slurm.LIMITS.items()
    }
    shown |= {"Parent": parent, "Priority": record.priority}
    if isinstance(record, Association):
        shown = {"Fairshare": record.shares != 1 and str(record.shares), **shown}
        shown |= {"QOS": ",".join(record.qos), "DefQOS": record.default_qos}
    return [f"  {key:<14}= {printable(str(value))}" for key, value in shown.items() if value]


def _partition(association: Association) -> str:
    return f" P = {association.queue:<10}" if association.queue else ""


def _add_accounts(books: Books, clauses: Clauses) -> Proposal:
    names = map(books.account, _needed(clauses.listed("names", "accounts"), "account to add"))
    new = [name for name in dict.fromkeys(names) if name not in books.accounts.associations]
    given = clauses.take("parent", 3) or ROOT
    missing = f" Parent account {quoted(given)} doesn't exist on cluster {books.cluster}"
    parent = _existing(books, given, missing, _CONTACT, " No associations created.")
    blank = Association("", parent=parent)
    model = slurm.changed(blank, _changes(books, blank, clauses))
    lines = [
        *_listed(" Adding Account(s)", new),
        " Settings",
        f"  Description     = {printable(model.labels.get('description', 'Account Name'))}",
        f"  Organization    = {printable(model.labels.get('organization', 'Parent/Account Name'))}",
        *_listed(" Associations", (f"A = {name:<10} C = {books.cluster:<10}" for name in new)),
        " Settings",
        *_setting_lines(model, parent),
    ]
    made = (slurm.changed(model, {"account": name}) for name in new)
    return Proposal(list(map(edits.PutAssociation, made)), lines)


def _person_changes(books: Books, clauses: Clauses) -> slurm.Changes:
    changes: slurm.Changes = {}
    if (default := clauses.take("defaultaccount", 8)) is not None:
        changes["default_account"] = _existing(books, default)
    if (level := clauses.take("adminlevel", 2)) is not None:
        changes["role"] = slurm.role(level)
    return changes


def _add_users(books: Books, clauses: Clauses) -> Proposal:
    users = _needed(clauses.listed("names", "users"), "user to add")
    own = _person_changes(books, clauses)
    named = clauses.listed("accounts") or [*filter(None, [own.get("default_account")])]
    accounts = [_existing(books, each) for each in _needed(named, "account to add user to")]
    wanted = (
        Association(account, user, queue)
        for user in users
        for account in accounts
        for queue in clauses.listed("partitions") or [""]
    )
    made = [
        slurm.changed(each, _changes(books, each, clauses))
        for each in wanted
        if each.key not in books.accounts.associations
    ]
    if not made:
        return Proposal([], [])
    shown = [f"Default Account = {own['default_account']}"] if "default_account" in own else []
    shown += [f"Admin Level     = {slurm.ROLES[own['role']]}"] if "role" in own else []
    places = (
        f"U = {each.user:<9} A = {each.account:<10} C = {books.cluster:<10}{_partition(each)}"
        for each in reversed(made)
    )
    lines = [
        *_listed(" Adding User(s)", (user for user in users if user not in books.accounts.people)),
        *_listed(" Settings =", shown),
        *_listed(" Associations =", places),
        " Non Default Settings",
        *_setting_lines(made[0]),
    ]
    people = [edits.ChangePerson(user, own) for user in users if own]
    return Proposal([*map(edits.PutAssociation, made), *people], lines)


def _add_qos(books: Books, clauses: Clauses) -> Proposal:
    names = _needed(clauses.listed("names"), "qos to add")
    changes = slurm.qos_changes(clauses.settings)
    made = [slurm.changed(Qos(name), changes) for name in names if name not in books.accounts.qos]
    if not made:
        return Proposal([], [])
    description = printable(made[0].labels.get("description", made[0].name))
    lines = [
        *_listed(" Adding QOS(s)", (qos.name for qos in made)),
        *(" Settings", f"  Description    = {description}", *_setting_lines(made[0])),
    ]
    return Proposal(list(map(edits.PutQos, made)), lines)


def _coordination(books: Books, clauses: Clauses) -> tuple[list[str], list[str]]:
    users = _needed(clauses.listed("names", "users"), "user to be a coordinator")
    for user in set(users) - books.accounts.people.keys():
        raise unknown("user", user, books.accounts.people)
    return users, [_existing(books, each) for each in clauses.listed("accounts")]


def _add_coordinators(books: Books, clauses: Clauses) -> Proposal:
    if clauses.settings:
        raise QyardError("a coordinator takes only names= and account=")
    users, accounts = _coordination(books, clauses)
    _needed(accounts, "account to coordinate")
    people = books.accounts.people
    return Proposal(
        [
            edits.ChangePerson(user, {"coordinates": (*people[user].coordinates, *accounts)})
            for user in users
        ],
        _listed(" Adding Coordinator User(s)", users)
        + _listed(" To Account(s) and all sub-accounts", accounts),
    )


def _delete_coordinators(books: Books, clauses: Clauses) -> Proposal:
    users, accounts = _coordination(books, clauses)
    wanted, gone = list[Edit](), []
    for user in users:
        held = books.accounts.people[user].coordinates
        if lost := [each for each in held if not accounts or each in accounts]:
            wanted.append(edits.ChangePerson(user, {"coordinates": list({*held} - {*lost})}))
            gone += [f"U = {user:<9} A = {account:<10}" for account in lost]
    lines = [
        *_listed(" Removing Coordinators with user name", users),
        *(_listed(" From Account(s)", accounts) or [" From all accounts"]),
        *_listed(" Removed Coordinators (sub accounts not listed)...", gone),
    ]
    return Proposal(wanted, lines)


def _add_cluster(books: Books, clauses: Clauses) -> Proposal:
    if books.cluster in clauses.listed("names"):
        return Proposal([], [f" This cluster {books.cluster} already exists.  Not adding."])
    hint = "to rename it: qyard config set cluster_name NAME"
    raise QyardError(f"these accounts are those of the one cluster {books.cluster}; {hint}")


def _chosen(books: Books, clauses: Clauses, key: str) -> list[Association]:
    """Of accounts or of users. Without a condition it would be all, which is rarely meant."""
    name_as(key, clauses)
    if not clauses.given:
        raise QyardError(f"say which {key}: give a name, or for all cluster={books.cluster}")
    return [each for _, each in books.matching(clauses) if bool(each.user) == (key == "users")]


def _usage_resets(clauses: Clauses, keys: Iterable[str]) -> list[Edit]:
    usage = clauses.take("rawusage", 7)
    return [edits.SetUsage(key, parse_integer(usage)) for key in keys if usage is not None]


def _place(books: Books, each: Association) -> str:
    opening = f"C = {books.cluster:<10} A = {each.account}"
    if each.user:
        return f"{opening:<39} U = {each.user:<9}{_partition(each).rstrip()}"
    return f"{opening} of {each.parent}" if each.parent else opening


def _modify(books: Books, clauses: Clauses, chosen: list[Association], kind: str) -> Proposal:
    wanted = _usage_resets(clauses, (each.key for each in chosen))
    parent = clauses.take("parent", 3) if kind == "account" else None
    moved = {} if parent is None else {"parent": _existing(books, parent)}
    given: slurm.Changes = {}
    for each in chosen:
        if given := _changes(books, each, clauses) | moved:
            wanted.append(edits.ChangeAssociation(each.key, given))
    if kind == "account" and given.keys() == {"labels"}:
        return Proposal(wanted, _listed(" Modified accounts...", (each.key for each in chosen)))
    places = (_place(books, each) for each in chosen if given)
    return Proposal(wanted, _listed(f" Modified {kind} associations...", places))


def _modify_accounts(books: Books, clauses: Clauses) -> Proposal:
    return _modify(books, clauses, _chosen(books, clauses, "accounts"), "account")


def _modify_cluster(books: Books, clauses: Clauses) -> Proposal:
    ours = clauses.allows(books.cluster, "names", "clusters")
    return _modify(books, clauses, [books.accounts.associations[ROOT]] * ours, "cluster")


def _named_users(books: Books, clauses: Clauses, chosen: list[Association]) -> list[str]:
    """With those that are named alone and have no association."""
    bare = clauses.listed("users") if clauses.given.keys() <= {"names", "users"} else []
    return sorted({each.user for each in chosen} | (books.accounts.people.keys() & bare))


def _modify_users(books: Books, clauses: Clauses) -> Proposal:
    chosen, own = _chosen(books, clauses, "users"), _person_changes(books, clauses)
    users = _named_users(books, clauses, chosen) if own else []
    wanted, lines = _modify(books, clauses, chosen, "user")
    wanted += (edits.ChangePerson(user, own) for user in users)
    return Proposal(wanted, _listed(" Modified users...", users) + lines)


def _chosen_qos(books: Books, clauses: Clauses) -> list[str]:
    return [name for name in _needed(clauses.listed("names"), "qos") if name in books.accounts.qos]


def _modify_qos(books: Books, clauses: Clauses) -> Proposal:
    names = _chosen_qos(books, clauses)
    wanted = _usage_resets(clauses, (f":{name}" for name in names))
    if changes := slurm.qos_changes(clauses.settings):
        wanted += (edits.ChangeQos(name, changes) for name in names)
    return Proposal(wanted, _listed(" Modified qos...", names))


def _delete_accounts(books: Books, clauses: Clauses) -> Proposal:
    names = {each.key: each for each in _chosen(books, clauses, "accounts")}
    tops = [key for key, each in names.items() if names.keys().isdisjoint(books.above(each)[1:])]
    return Proposal(
        list(map(edits.RemoveAssociation, tops)), _listed(" Deleting accounts...", names)
    )


def _delete_users(books: Books, clauses: Clauses) -> Proposal:
    chosen = _chosen(books, clauses, "users")
    users = _named_users(books, clauses, chosen)
    if clauses.given.keys() <= {"names", "users"}:
        return Proposal(list(map(edits.RemovePerson, users)), _listed(" Deleting users...", users))
    keys = [each.key for each in chosen]
    gone = set(keys)
    staying = {each.user for _, each in books.tree if each.key not in gone}
    leaving = [user for user in users if user not in staying]
    places = (
        f"C = {books.cluster:<10} A = {each.account:<10} U = {each.user:<9}{_partition(each)}"
        for each in chosen
    )
    return Proposal(
        [*map(edits.RemoveAssociation, keys), *map(edits.RemovePerson, leaving)],
        _listed(" Deleting user associations...", places)
        + _listed(" Deleting users (No Associations)...", leaving),
    )


def _delete_qos(books: Books, clauses: Clauses) -> Proposal:
    """It is struck from lists. One that it would leave empty would allow more, and stops it."""
    names = _chosen_qos(books, clauses)
    wanted: list[Edit] = [
        edits.ChangeAssociation(each.key, {"qos": kept})
        for _, each in books.tree
        if (kept := tuple(name for name in each.qos if name not in names)) and kept != each.qos
    ]
    return Proposal([*wanted, *map(edits.RemoveQos, names)], _listed(" Deleting QOS(s)...", names))


_Verb = tuple[Callable[[Books, Clauses], Proposal], Sequence[str]]
_OF_ACCOUNTS = ("names", "accounts", "clusters")
VERBS: dict[str, dict[str, _Verb]] = {
    "add": {
        "accounts": (_add_accounts, _OF_ACCOUNTS),
        "clusters": (_add_cluster, ("names",)),
        "coordinators": (_add_coordinators, _PLACES[:4]),
        "qos": (_add_qos, ("names",)),
        "users": (_add_users, _PLACES),
    },
    "modify": {
        "accounts": (_modify_accounts, (*_OF_ACCOUNTS, "parents")),
        "clusters": (_modify_cluster, ("names", "clusters")),
        "qos": (_modify_qos, ("names",)),
        "users": (_modify_users, _PLACES),
    },
    "delete": {
        "accounts": (_delete_accounts, (*_OF_ACCOUNTS, "parents")),
        "coordinators": (_delete_coordinators, _PLACES[:3]),
        "qos": (_delete_qos, ("names",)),
        "users": (_delete_users, _PLACES),
    },
}


def propose(verb: str, words: Sequence[str], books: Books) -> Proposal:
    entity = keyword(words[0], VERBS[verb]) if words else ""
    if not entity:
        hint = f"{quoted(''.join(words[:1]))} is not one of {', '.join(VERBS[verb])}"
        raise Failure(f"No valid entity in {verb} command", bare=True, hint=hint)
    make, keys = VERBS[verb][entity]
    clauses = Clauses(words[1:], keys, open_ended=verb == "add")
    if verb == "add" and not clauses.allows(books.cluster, "clusters"):
        raise unknown("cluster", clauses.given["clusters"], [books.cluster])
    if verb != "add" and bool(clauses.settings) != (verb == "modify"):
        raise QyardError("modify needs 'set KEY=VALUE' after its conditions, and delete takes none")
    return make(books, clauses)
