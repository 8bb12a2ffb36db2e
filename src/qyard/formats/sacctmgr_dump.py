"""The file of `sacctmgr dump` and `sacctmgr load`."""

import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from qyard.formats import slurm_limits as slurm
from qyard.model.access import Role
from qyard.model.account_tree import children, in_effect, walk
from qyard.model.accounts import ROOT, Accounts, Association, Person, Qos
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted, suggestion

Sift = Callable[[dict[str, str]], dict[str, str]]

_TITLES = ("Cluster", "QOS", "Parent", "Account", "User")
_LONG_NAMES = {
    "MaxTRES": "MaxTRESPerJob",
    "MaxTRESMins": "MaxTRESMinsPerJob",
    "MaxWall": "MaxWallDurationPerJob",
}
# A colon ends a field, except in quotes and in a time such as 1:30:00.
_FIELD = re.compile(r"""(?:'[^']*'|"[^"]*"|(?<=[0-9]):(?=[0-9])|[^:'"])+""")


def read(text: str, source: str, base: Accounts) -> Accounts:
    """`base` with what the file says laid over it."""
    accounts = Accounts(dict(base.associations), dict(base.people), dict(base.qos))
    parent = ROOT
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                parent = read_line(accounts, parent, line.strip())
            except QyardError as error:
                raise QyardError(f"{source}, line {number}: {error}") from None
    return accounts


def _unquoted(text: str) -> str:
    return re.sub(r"""'([^']*)'|"([^"]*)\"""", lambda match: match[match.lastindex or 0], text)


def read_line(accounts: Accounts, parent: str, line: str, sift: Sift = dict) -> str:
    """Returns the parent for the lines that follow. `sift` may leave some limits out."""
    title, _, rest = (part.strip() for part in line.partition("-"))
    fields = _FIELD.findall(rest)
    if title.lower() not in map(str.lower, _TITLES) or not fields:
        raise QyardError(f"a line starts like Account - 'NAME'{suggestion(title, _TITLES)}")
    if _FIELD.sub("", rest).strip(":"):
        raise QyardError("a quote is not closed")
    name, settings = _unquoted(fields[0].strip()), {}
    for field in fields[1:]:
        key, equals, value = field.partition("=")
        if not equals:
            raise QyardError(f"{quoted(field)} is not of the form KEY=VALUE")
        settings[key.strip().lower()] = _unquoted(value.strip())
    match title.lower():
        case "parent":
            if "/" in name or name not in accounts.associations:
                hint = suggestion(name, accounts.associations)
                raise QyardError(f"there is no account {quoted(name)} before this line{hint}")
            return name
        case "qos":
            was = accounts.qos.get(name, Qos(name))
            accounts.qos[name] = slurm.changed(was, slurm.qos_changes(sift(settings)))
        case "cluster":
            _associate(accounts, Association(ROOT), sift(settings))
        case "account":
            if name in (each.key for each in accounts.lineage(accounts.associations[parent])):
                raise QyardError(f"account {name} would be below itself")
            _associate(accounts, Association(name, parent=parent), sift(settings))
        case _:
            _read_person(accounts, name, parent, settings)
            place = Association(parent, name, settings.pop("partition", ""))
            _associate(accounts, place, sift(settings))
    return parent


def _read_person(accounts: Accounts, name: str, account: str, settings: dict[str, str]) -> None:
    was = accounts.people.get(name, Person(name))
    coordinates = {*was.coordinates, *settings.pop("coordinator", "").replace(",", " ").split()}
    accounts.people[name] = Person(
        name,
        settings.pop("defaultaccount", was.default_account or account),
        slurm.role(settings.pop("adminlevel")) if "adminlevel" in settings else was.role,
        tuple(sorted(coordinates)),
    )


def _associate(accounts: Accounts, blank: Association, settings: dict[str, str]) -> None:
    was = replace(accounts.associations.get(blank.key, blank), parent=blank.parent)
    changes = slurm.association_changes(settings, in_effect(accounts, was).qos)
    accounts.associations[was.key] = slurm.changed(was, changes)


def write(accounts: Accounts, cluster: str) -> Iterator[str]:
    """Lines for QOS, which newer releases of Slurm write too, are there if there is any to tell."""
    for qos in accounts.qos.values():
        if accounts.qos != Accounts.initial().qos:
            own = {
                "Priority": qos.priority or "",
                "Flags": _quote("DenyOnLimit" * qos.deny_on_limit),
            }
            yield _line("QOS", qos.name, _labels(qos) | _limits(qos) | own)
    yield _line("Cluster", cluster, _settings(accounts.associations[ROOT]))
    below = children(accounts)
    for _, parent in walk(accounts):
        if parent.key in below:
            yield _line("Parent", parent.key, {})
        for each in below.get(parent.key, ()):
            if each.user:
                place = {"Partition": _quote(each.queue)} | _of_person(accounts.people[each.user])
                yield _line("User", each.user, place | _settings(each))
            else:
                yield _line("Account", each.account, _settings(each))


def _quote(text: str) -> str:
    pieces = re.findall(r"[^']+|'", printable(text))
    return "".join('"\'"' if piece == "'" else f"'{piece}'" for piece in pieces)


def _line(title: str, name: str, settings: dict[str, object]) -> str:
    fields = (f":{key}={value}" for key, value in settings.items() if value != "")
    return f"{title} - {_quote(name)}{''.join(fields)}"


def _of_person(person: Person) -> dict[str, object]:
    return {
        "DefaultAccount": _quote(person.default_account),
        "AdminLevel": "" if person.role is Role.USER else _quote(slurm.ROLES[person.role]),
        "Coordinator": _quote(",".join(person.coordinates)),
    }


def _labels(record: Association | Qos) -> dict[str, object]:
    keys = ("Description", "Organization", "Comment")[: 1 if isinstance(record, Qos) else 3]
    return {key: _quote(record.labels.get(key.lower(), "")) for key in keys}


def _limits(record: Association | Qos) -> dict[str, object]:
    return {
        _LONG_NAMES.get(key, key): slurm.limit_text(record.limits, limit, _minutes)
        for key, limit in slurm.LIMITS.items()
    }


def _minutes(seconds: int) -> str:
    return str(-(-seconds // 60))


def _settings(association: Association) -> dict[str, object]:
    return {
        **_labels(association),
        "DefaultQOS": _quote(association.default_qos),
        "Fairshare": association.shares,
        **_limits(association),
        "Priority": "" if association.priority is None else association.priority,
        "QOS": _quote(",".join(association.qos)),
    }
