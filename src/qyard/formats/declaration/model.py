"""A declared state, and the way to it from another."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from qyard.model.account_edits import Edit, edits_between
from qyard.model.accounts import ROOT, Accounts, Association, Person, Qos
from qyard.model.settings import Assignment, Settings, check_key
from qyard.model.site import DEFAULT_NETWORK_QUEUE, Device, Queue, Slurm
from qyard.model.spec import DEFAULT_QOS

Record = TypeVar("Record")

_USUAL_QUEUE = Settings().default_queue


class User(Struct, frozen=True):
    person: Person
    associations: tuple[Association, ...] = ()


class Declaration(Struct, frozen=True):
    """A section that is None is left alone. Any other is complete: what it lacks is removed."""

    settings: dict[str, str] | None = None
    hosts: dict[str, dict[str, str]] | None = None
    """The settings of single hosts."""
    queues: dict[str, Queue] | None = None
    qos: dict[str, Qos] | None = None
    accounts: dict[str, Association] | None = None
    users: dict[str, User] | None = None
    devices: dict[str, Device] | None = None
    slurms: dict[str, Slurm] | None = None

    @classmethod
    def of(
        cls,
        accounts: Accounts,
        queues: Iterable[Queue] | None = None,
        assignments: Iterable[Assignment] | None = None,
    ) -> "Declaration":
        places: dict[str, list[Association]] = {}
        for each in accounts.associations.values():
            places.setdefault(each.user, []).append(each)
        hosts = {"": {"default_queue": _USUAL_QUEUE}}
        for assignment in assignments or ():
            hosts.setdefault(assignment.host, {})[assignment.key] = assignment.value
        return cls(
            None if assignments is None else hosts.pop(""),
            None if assignments is None else hosts,
            None if queues is None else {queue.name: queue for queue in queues},
            accounts.qos,
            {each.account: each for each in places.get("", ())},
            {
                name: User(person, tuple(places.get(name, ())))
                for name, person in accounts.people.items()
            },
        )

    def over(self, other: "Declaration") -> "Declaration":
        """With the sections that it lacks taken from the other."""
        return replace(other, **{name: it for name, it in asdict(self).items() if it is not None})


class Plan(NamedTuple):
    edits: list[Edit]
    queues: list[Queue]
    removed_queues: list[str]
    assignments: list[tuple[str, str | None, str]]
    """Key, value and host."""


def plan(live: Declaration, declared: Declaration) -> Plan:
    """The root account and the QOS `normal` stay as they are unless declared."""
    wanted = declared.over(live)
    before, after = _accounts(live), _accounts(wanted)
    after.associations.setdefault(ROOT, before.associations[ROOT])
    after.qos.setdefault(DEFAULT_QOS, before.qos[DEFAULT_QOS])
    if declared.users is None:  # Those of an account that goes leave with it.
        for key, each in before.associations.items():
            if each.user and each.account not in after.associations:
                del after.associations[key]
    queues = wanted.queues or {}
    old, new = _assignments(live), _assignments(wanted)
    if had_default := old.get(("default_queue", "")):  # It cannot be unset.
        new.setdefault(
            ("default_queue", ""), _USUAL_QUEUE if _USUAL_QUEUE in queues else had_default
        )
    return Plan(
        edits_between(before, after),
        *changed(live.queues, declared.queues),
        [
            *((key, None, host) for key, host in sorted(old.keys() - new)),
            *(
                (key, value, host)
                for (key, host), value in new.items()
                if not _means_the_same(key, old.get((key, host)), value)
            ),
        ],
    )


def changed(
    live: dict[str, Record] | None, declared: dict[str, Record] | None
) -> tuple[list[Record], list[str]]:
    """Of one section: the records to put, and the names to remove."""
    had = live or {}
    wanted = had if declared is None else declared
    put = [record for name, record in wanted.items() if had.get(name) != record]
    # The default network queue comes by itself, and so need not be declared.
    return put, [name for name in had if name not in wanted and had[name] != DEFAULT_NETWORK_QUEUE]


def _accounts(declaration: Declaration) -> Accounts:
    users = declaration.users or {}
    places = {each.key: each for user in users.values() for each in user.associations}
    people = {name: user.person for name, user in users.items()}
    return Accounts((declaration.accounts or {}) | places, people, dict(declaration.qos or {}))


def _assignments(declaration: Declaration) -> dict[tuple[str, str], str]:
    hosts = {"": declaration.settings or {}} | (declaration.hosts or {})
    return {(key, host): value for host, own in hosts.items() for key, value in own.items()}


def _means_the_same(key: str, old: str | None, new: str) -> bool:
    parse = check_key(key, "").parse
    return old is not None and parse(old) == parse(new)
