"""sacctmgr list."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects.options import Options
from qyard.dialects.slurm import notation, report, values
from qyard.dialects.slurm.clauses import Clauses, keyword
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.report import Item
from qyard.formats import slurm_limits as slurm
from qyard.formats.declaration import amendments
from qyard.model.account_edits import Amendment
from qyard.model.account_tree import in_effect, walk
from qyard.model.accounts import ROOT, Association, Person, Qos
from qyard.model.limits import Limits
from qyard.model.spec import DEFAULT_QOS
from qyard.model.text import printable, quoted

_OF_USER = "Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
_POOLED = "GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,GrpCPUMins"
DEFAULT_FIELDS = {
    "accounts": "Account,Description,Organization",
    "associations": (
        "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,"
        "GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,"
        "GrpTRESRunMins"
    ),
    "clusters": "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,"
    "MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS",
    "qos": "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,"
    "UsageFactor,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,"
    "MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,"
    "MaxSubmitPA,MinTRES",
    "transactions": "Time,Action,Actor,Where,Info",
    "users": "User,DefaultAccount,AdminLevel",
}
_WITH_ASSOCIATIONS = {
    "accounts": f"Cluster,ParentName,User,{_OF_USER.replace('Priority', f'Priority,{_POOLED}')}",
    "users": f"Cluster,Account,Partition,{_OF_USER}",
}
_OF_ASSOCIATIONS = ("accounts", "users", "clusters", "partitions", "parents", "qoslevel")
_KEYS = {
    "accounts": ("names", *_OF_ASSOCIATIONS, "descriptions", "organizations"),
    "associations": _OF_ASSOCIATIONS,
    "clusters": ("names", "clusters"),
    "qos": ("names", "descriptions"),
    "transactions": ("actors", "accounts", "users", "start", "end"),
    "users": ("names", *_OF_ASSOCIATIONS, "defaultaccounts", "adminlevel"),
}
_FLAGS = (
    *("tree", "withassociations", "withcoord", "withsubaccounts"),
    *("wopl", "wolimits", "onlydefaults"),
)


class Books:
    """The accounts as one command sees them."""

    def __init__(self, context: Context) -> None:
        self.status = context.client.status()
        self.accounts = context.client.accounts.get()
        self.cluster = self.status.settings.cluster_name
        self.tree = list(walk(self.accounts))
        self._spellings = {each.account.lower(): each.account for _, each in self.tree}

    def account(self, given: str) -> str:
        """Slurm's names of accounts are in lower case, however they are typed."""
        return self._spellings.get(given.lower(), given.lower())

    def above(self, association: Association) -> list[str]:
        return [each.account for each in self.accounts.lineage(association)]

    def label(self, account: str, name: str) -> str:
        association = self.accounts.associations[account]
        default = "default root account" if account == ROOT else account
        if name == "organization":
            default = account if association.parent in ("", ROOT) else association.parent
        return association.labels.get(name, default)

    @cached_property
    def coordinations(self) -> list[tuple[str, str]]:
        """Each user with each account that they coordinate, sub-accounts included."""
        direct: dict[str, list[str]] = {}
        for person in self.accounts.people.values():
            for account in person.coordinates:
                direct.setdefault(account, []).append(person.name)
        accounts = (each for _, each in self.tree if not each.user)
        pairs = (
            (user, each.account)
            for each in accounts
            for top in self.above(each)
            for user in direct.get(top, ())
        )
        return sorted(set(pairs))

    def matching(self, clauses: Clauses) -> Iterator[tuple[int, Association]]:
        if not clauses.allows(self.cluster, "clusters"):
            return
        for depth, each in self.tree:
            names = self.above(each) if "withsubaccounts" in clauses.flags else [each.account]
            wanted_qos = clauses.listed("qoslevel")
            if (
                clauses.allows(each.user, "users")
                and clauses.allows(each.queue, "partitions")
                and clauses.allows(each.parent, "parents")
                and any(clauses.allows(name, "accounts") for name in names)
                and (not wanted_qos or {*wanted_qos} & {*in_effect(self.accounts, each).qos})
                and ("onlydefaults" not in clauses.flags or self._is_default(each))
            ):
                yield depth, each

    def _is_default(self, association: Association) -> bool:
        person = self.accounts.people.get(association.user)
        return bool(person and person.default_account == association.account)


class _Row(NamedTuple):
    books: Books
    association: Association | None = None
    person: Person | None = None
    qos: Qos | None = None
    indent: int = 0
    of_user: bool = False

    @property
    def limits(self) -> Limits:
        record = self.qos or self.association
        return record.limits if record else {}


def _of_association(value: Callable[[Association], object]) -> Callable[[_Row], object]:
    return lambda row: value(row.association) if row.association else ""


def _label(name: str, row: _Row) -> str:
    if row.qos:
        usual = "Normal QOS default" if row.qos.name == DEFAULT_QOS else row.qos.name
        return printable(row.qos.labels.get(name, usual))
    return printable(row.books.label(row.association.account, name)) if row.association else ""


def _limit(limit: slurm.Limit, row: _Row) -> str:
    return slurm.limit_text(row.limits, limit, notation.clock)


def _priority(row: _Row) -> object:
    record = row.qos or row.association
    return "" if record is None or record.priority is None else record.priority


def _coordinations(row: _Row) -> str:
    pairs = row.books.coordinations
    if row.of_user and row.person:
        return ",".join(account for user, account in pairs if user == row.person.name)
    ours = row.association and row.association.account
    return ",".join(user for user, account in pairs if account == ours)


def _name(row: _Row) -> str:
    named = row.qos or (row.person if row.of_user else None)
    return named.name if named else row.association.account if row.association else ""


_LIMIT_WIDTHS = {
    "GrpJobs": 7,
    "GrpSubmit": 9,
    "GrpWall": 11,
    "GrpCPUs": 8,
    "GrpNodes": 8,
    "GrpMem": 7,
    "GrpCPUMins": 11,
    "MaxJobs": 7,
    "MaxSubmit": 9,
    "MaxWall": 11,
    "MaxCPUs": 8,
    "MaxNodes": 8,
    "MaxCPUMins": 11,
    "MaxTRESPerNode": 14,
    "MaxJobsPU": 9,
    "MaxSubmitPU": 11,
}
_LIMIT_TITLES = {
    "GrpSubmitJobs": "GrpSubmit",
    "GrpMemory": "GrpMem",
    "MaxSubmitJobs": "MaxSubmit",
    "MaxTRESPerJob": "MaxTRES",
    "MaxTRESMinsPerJob": "MaxTRESMins",
    "MaxWallDurationPerJob": "MaxWall",
    "MaxTRESPerUser": "MaxTRESPU",
    "MaxJobsPerUser": "MaxJobsPU",
    "MaxCPUsPerJob": "MaxCPUs",
    "MaxNodesPerJob": "MaxNodes",
    **dict.fromkeys(("MaxSubmitJobsPerUser", "MaxSubmitJobsPU"), "MaxSubmitPU"),
}
_BLANK = """
    ControlPort:12 RPC:5 GraceTime:10 Preempt:10 PreemptExemptTime:19 PreemptMode:11 UsageThres:10
    UsageFactor:11 MaxTRESPA:13 MaxJobsPA:9 MaxSubmitPA:11 MinTRES:13
"""
TABLE: tuple[Item[_Row], ...] = (
    Item("Account", 10, lambda r: " " * r.indent + r.association.account if r.association else ""),
    Item("User", 10, lambda row: row.person.name if row.person else ""),
    Item("Name", 10, _name),
    Item("Cluster", 10, lambda row: row.books.cluster if row.association else ""),
    Item("Partition", 10, _of_association(lambda each: each.queue)),
    Item("ParentName", 10, _of_association(lambda each: each.parent)),
    *(
        Item(name, 9, _of_association(lambda each: each.shares), "Share")
        for name in ("Shares", "FairShare")
    ),
    Item("Priority", 10, _priority),
    Item("QOSLevel", 20, _of_association(lambda each: ",".join(sorted(each.qos))), "QOS"),
    Item("Description", 20, partial(_label, "description"), "Descr"),
    Item("Organization", 20, partial(_label, "organization"), "Org"),
    Item("DefaultAccount", 10, lambda r: r.person.default_account if r.person else "", "Def Acct"),
    Item("DefaultQOS", 9, _of_association(lambda each: each.default_qos), "Def QOS"),
    Item("AdminLevel", 9, lambda row: slurm.ROLES[row.person.role] if row.person else "", "Admin"),
    Item("Coordinators", 20, _coordinations, "Coord Accounts"),
    Item("Comment", 20, _of_association(lambda each: printable(each.labels.get("comment", "")))),
    Item("ControlHost", 15, lambda row: row.books.status.host),
    Item("Flags", 40, lambda row: "DenyOnLimit" if row.qos and row.qos.deny_on_limit else ""),
    *(
        Item(name, _LIMIT_WIDTHS.get(title, 13), partial(_limit, limit), title)
        for name, limit in slurm.SPELLINGS.items()
        if (title := _LIMIT_TITLES.get(name, name))
    ),
    *(Item(name, int(width)) for name, width in (word.split(":") for word in _BLANK.split())),
)


def show(words: Sequence[str], options: Options, context: Context) -> int:
    entity = keyword(words[0], DEFAULT_FIELDS) if words else ""
    if not entity:
        hint = f"{quoted(''.join(words[:1]))} is not one of {', '.join(DEFAULT_FIELDS)}"
        raise Failure("No valid entity in list command", bare=True, hint=hint)
    clauses = Clauses(words[1:], (*_KEYS[entity], "format"), _FLAGS)
    if "--associations" in options:
        clauses.flags.add("withassociations")
    fields = clauses.given.get("format") or _default_fields(entity, clauses.flags)
    if entity == "transactions":
        items = report.choose(_transaction_table(notation.Calendar(context.environment)), fields)
        context.print(*report.lines(items, _transactions(clauses, context), options))
        return 0
    table = [replace(TABLE[0], width=-20), *TABLE[1:]] if "tree" in clauses.flags else TABLE
    rows = _ROWS[entity](Books(context), clauses)
    context.print(*report.lines(report.choose(table, fields), rows, options))
    return 0


def _default_fields(entity: str, flags: set[str]) -> str:
    fields = DEFAULT_FIELDS[entity]
    if "wolimits" in flags and entity == "associations":
        return "Cluster,Account,User,Partition"
    if "withassociations" in flags:
        fields += "," + _WITH_ASSOCIATIONS.get(entity, "")
    return fields + ",Coordinators" * ("withcoord" in flags)


def _associations(books: Books, clauses: Clauses) -> Iterator[_Row]:
    for depth, each in books.matching(clauses):
        shown = each if "wopl" in clauses.flags else in_effect(books.accounts, each)
        person = books.accounts.people.get(each.user)
        yield _Row(books, shown, person, indent=depth * ("tree" in clauses.flags))


def name_as(key: str, clauses: Clauses) -> None:
    """Bare names are those of the entity."""
    if "names" in clauses.given:
        clauses.given[key] = ",".join(clauses.listed("names", key))


def _accounts(books: Books, clauses: Clauses) -> Iterator[_Row]:
    name_as("accounts", clauses)
    rows: dict[str, list[_Row]] = {}
    for row in _associations(books, clauses):
        account = row.association.account if row.association else ""
        labels = ("description", "organization")
        if all(clauses.allows(books.label(account, each), f"{each}s") for each in labels):
            rows.setdefault(account, []).append(row)
    for account in sorted(rows):
        bare = [_Row(books, in_effect(books.accounts, books.accounts.associations[account]))]
        yield from rows[account] if "withassociations" in clauses.flags else bare


def _users(books: Books, clauses: Clauses) -> Iterator[_Row]:
    name_as("users", clauses)
    rows: dict[str, list[_Row]] = {}
    for row in _associations(books, clauses):
        rows.setdefault(row.person.name if row.person else "", []).append(
            row._replace(of_user=True)
        )
    placed_only = clauses.given.keys() & set(_OF_ASSOCIATIONS) - {"users"}
    roles = set(map(slurm.role, clauses.listed("adminlevel")))
    for name, person in sorted(books.accounts.people.items()):
        if (
            clauses.allows(name, "users")
            and clauses.allows(person.default_account, "defaultaccounts")
            and (not roles or person.role in roles)
            and (name in rows or not placed_only)
        ):
            own = rows.get(name) if "withassociations" in clauses.flags else None
            yield from own or [_Row(books, person=person, of_user=True)]


def _clusters(books: Books, clauses: Clauses) -> Iterator[_Row]:
    if clauses.allows(books.cluster, "names", "clusters"):
        yield _Row(books, in_effect(books.accounts, books.accounts.associations[ROOT]))


def _qos(books: Books, clauses: Clauses) -> Iterator[_Row]:
    for name, qos in books.accounts.qos.items():
        description = qos.labels.get("description", name)
        if clauses.allows(name, "names") and clauses.allows(description, "descriptions"):
            yield _Row(books, qos=qos)


_ROWS = {
    "accounts": _accounts,
    "associations": _associations,
    "clusters": _clusters,
    "qos": _qos,
    "users": _users,
}


def _transactions(clauses: Clauses, context: Context) -> Iterator[Amendment]:
    start, end = (
        values.moment(clauses.given[key], past=True) if key in clauses.given else default
        for key, default in (("start", 0), ("end", float("inf")))
    )
    for each in context.client.accounts.log(start):
        account, user, *_ = f"{'/' * (each.subject == 'user')}{each.name}/".split("/")
        if (
            each.at <= end
            and clauses.allows(each.by, "actors")
            and clauses.allows("" if each.subject == "qos" else account, "accounts")
            and clauses.allows(user, "users")
        ):
            yield each


def _action(amendment: Amendment) -> str:
    verb = "Modify" if amendment.verb == "change" else amendment.verb.title()
    nouns = {"qos": "QOS", "usage": "Usage"}
    return f"{verb} {nouns.get(amendment.subject, f'{amendment.subject.title()}s')}"


def _transaction_table(calendar: notation.Calendar) -> list[Item[Amendment]]:
    return [
        Item("TimeStamp", 19, lambda each: calendar.show(each.at), "Time"),
        Item("Action", 20, _action),
        Item("Actor", 10, lambda each: printable(each.by)),
        Item("Where", 20, lambda each: printable(each.name)),
        Item("Info", 20, amendments.detail),
    ]
