"""The users, groups and accounts of a cluster file."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import count

from qyard.formats import slurm_limits
from qyard.formats.sind_model import SYSTEM_IDS, User
from qyard.formats.yaml_values import Fields, Value, items, section
from qyard.model.access import Role
from qyard.model.account_edits import Edit, PutAssociation, PutPerson
from qyard.model.accounts import ROOT, Association, Person
from qyard.model.errors import QyardError
from qyard.model.text import quoted, suggestion
from qyard.model.units import parse_integer

_ACCOUNTING = ("accounts", "coordinator", "adminLevel")
_LEVELS = {"operator": Role.OPERATOR, "admin": Role.MANAGER}
_RESERVED_IDS = (65534, 65535)
_ONLY_NOTED = ("MaxTRESRunMins", "MinPrioThresh", "Flags")
"""sind takes them, so a file that has them is no mistake."""


def _user_name(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", text):
        raise QyardError(
            f"{quoted(text)} cannot name a user or a group: use up to 32 lowercase letters, "
            "digits, '_' and '-', and begin with a letter or '_'"
        )
    if text in SYSTEM_IDS:
        raise QyardError(f"every node already has {text}")
    return text


def _declared(
    listed: list[Value], known: Collection[str], parse_name: Callable[[str], str] = _user_name
) -> dict[str, Fields]:
    declared: dict[str, Fields] = {}
    for item in listed:
        fields = item.fields(known) if item.is_map else {"name": item}
        if "name" not in fields:
            item.fail(f"{item.key} needs a name")
        if (name := fields["name"].parse(parse_name)) in declared:
            item.fail(f"{name} was already declared on line {declared[name]['name'].line}")
        declared[name] = fields
    return declared


def _given_ids(declared: dict[str, Fields], key: str) -> dict[str, int]:
    owners: dict[int, str] = {}
    for name, fields in declared.items():
        if value := fields.get(key):
            number = value.parse(partial(parse_integer, least=1000, most=2**31 - 1))
            if number in owners or number in _RESERVED_IDS:
                value.fail(f"the {key} {number} belongs to {owners.get(number, 'the system')}")
            owners[number] = name
    return {name: number for number, name in owners.items()}


def _free_ids(*taken: Collection[int]) -> Iterator[int]:
    return (n for n in count(1000) if all(n not in ids for ids in (_RESERVED_IDS, *taken)))


def linux_accounts(top: Fields) -> tuple[tuple[User, ...], dict[str, int]]:
    groups = _declared(items(top, "groups"), ("name", "gid"))
    users = _users(top)
    uids, gids = _given_ids(users, "uid"), _given_ids(groups, "gid")
    for name, fields in users.items():
        is_private = "group" not in fields
        if name not in uids:
            uids[name] = next(_free_ids(uids.values(), gids.values() if is_private else ()))
        if is_private and (name in groups or uids[name] in gids.values()):
            fields["name"].fail(
                f"the private group of {name} (gid {uids[name]}) clashes with a declared group; "
                "name the primary group with 'group'"
            )
        if is_private:
            gids[name] = uids[name]
    for name in groups:
        if name not in gids:
            gids[name] = next(_free_ids(gids.values()))

    group = partial(_one_of, groups, "groups")
    return tuple(
        User(
            name,
            uids[name],
            gids[group(fields["group"]) if "group" in fields else name],
            tuple(map(group, items(fields, "groups"))),
        )
        for name, fields in users.items()
    ), gids


def _users(top: Fields) -> dict[str, Fields]:
    return _declared(items(top, "users"), ("name", "uid", "group", "groups", *_ACCOUNTING))


def _one_of(declared: Collection[str], where: str, value: Value) -> str:
    if (name := value.text()) not in declared:
        value.fail(f"{quoted(name)} is not declared under {where}{suggestion(name, declared)}")
    return name


def _account_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_-]{0,63}", text):
        raise QyardError(
            f"{quoted(text)} cannot name an account: use up to 64 lowercase letters, digits, "
            "'_' and '-', and do not begin with '-'"
        )
    if text == ROOT:
        raise QyardError("every cluster already has the account root")
    return text


def account_edits(top: Fields, notes: list[str], qos: Collection[str] | None) -> list[Edit]:
    """With root's own association. `qos` has those that exist, if that is known."""
    declared = _declared(items(top, "accounts"), ("name", "parent", "limits"), _account_name)
    made: dict[str, Association] = {}
    for name, fields in declared.items():
        parent = (
            _one_of((ROOT, *declared), "accounts", fields["parent"]) if "parent" in fields else ROOT
        )
        if parent not in (ROOT, *made):
            fields["parent"].fail(f"the parent {parent} must be declared before {name}")
        made[name] = _with_limits(Association(name, parent=parent), fields, notes, qos)
    edits: list[Edit] = [*map(PutAssociation, (Association(ROOT, "root"), *made.values()))]
    for name, fields in _users(top).items():
        edits += _membership(name, fields, made)
    return edits


def _with_limits(
    account: Association, fields: Fields, notes: list[str], qos: Collection[str] | None
) -> Association:
    lines: dict[str, int] = {}
    for key, value in section(fields, "limits").items():
        if noted := next((each for each in _ONLY_NOTED if each.lower() == key.lower()), None):
            notes.append(
                f"{value.place}: {noted} is not applied: {slurm_limits.UNSUPPORTED[noted]}"
            )
            continue
        changes = value.parse(partial(_changes, key))
        for field, new in changes.items():
            for target in new if isinstance(new, dict) else [field]:
                if target in lines:
                    value.fail(f"{value.key} sets what line {lines[target]} has set already")
                lines[target] = value.line
        account = slurm_limits.changed(account, changes)
        for name in filter(None, (*account.qos, account.default_qos)):
            if qos is not None and name not in qos:
                value.fail(f"there is no QOS {quoted(name)}: a new cluster has {', '.join(qos)}")
    return account


def _changes(key: str, text: str) -> slurm_limits.Changes:
    return slurm_limits.association_changes({key: text})


def _membership(name: str, fields: Fields, declared: Collection[str]) -> list[Edit]:
    def accounts(key: str) -> list[str]:
        return list(dict.fromkeys(_one_of(declared, "accounts", x) for x in items(fields, key)))

    if not (own := accounts("accounts")):
        for key in filter(fields.__contains__, _ACCOUNTING):
            fields[key].fail(f"{key} needs {name} to be in an account: add 'accounts: [NAME]'")
        return []
    role = _LEVELS[fields["adminLevel"].choice(_LEVELS)] if "adminLevel" in fields else Role.USER
    person = Person(name, own[0], role, tuple(sorted(accounts("coordinator"))))
    return [*(PutAssociation(Association(each, name)) for each in own), PutPerson(person)]
