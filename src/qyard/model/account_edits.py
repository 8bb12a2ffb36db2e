"""Changes to accounts, their users and QOS, and what is recorded of them.

A `Put` makes or replaces a record. A `Change` gives values for some of its fields: dictionaries
are merged, and None in one removes that entry.
"""

from typing import Any, Literal

from msgspec import Struct

from qyard.model.accounts import Accounts, Association, Person, Qos


class _Edit(Struct, tag=True, frozen=True, omit_defaults=True):
    pass


class PutAssociation(_Edit, frozen=True):
    """An account without a parent goes under the root. A user's first account is their default."""

    association: Association


class ChangeAssociation(_Edit, frozen=True):
    key: str
    changes: dict[str, Any]
    create: bool = False
    """Make it if it is missing."""


class RemoveAssociation(_Edit, frozen=True):
    """With all that is below it. Their jobs are cancelled."""

    key: str


class PutPerson(_Edit, frozen=True):
    person: Person


class ChangePerson(_Edit, frozen=True):
    name: str
    changes: dict[str, Any]
    create: bool = False


class RemovePerson(_Edit, frozen=True):
    """With all their associations."""

    name: str


class PutQos(_Edit, frozen=True):
    qos: Qos


class ChangeQos(_Edit, frozen=True):
    name: str
    changes: dict[str, Any]
    create: bool = False


class RemoveQos(_Edit, frozen=True):
    name: str


class SetUsage(_Edit, frozen=True):
    key: str
    """That of an association, or a QOS's name after a colon."""
    seconds: float = 0


Edit = (
    PutAssociation
    | ChangeAssociation
    | RemoveAssociation
    | PutPerson
    | ChangePerson
    | RemovePerson
    | PutQos
    | ChangeQos
    | RemoveQos
    | SetUsage
)


def edits_between(before: Accounts, after: Accounts) -> list[Edit]:
    kept = after.associations
    return [
        *(PutQos(qos) for name, qos in after.qos.items() if before.qos.get(name) != qos),
        *(RemoveQos(name) for name in before.qos if name not in after.qos),
        *(
            PutAssociation(each)
            for key, each in kept.items()
            if before.associations.get(key) != each
        ),
        *(
            RemoveAssociation(key)
            for key, each in before.associations.items()
            if key not in kept and each.parent_key in kept
        ),
        *(RemovePerson(name) for name in before.people if name not in after.people),
        *(
            PutPerson(each)
            for name, each in after.people.items()
            if before.people.get(name) != each
        ),
    ]


Verb = Literal["add", "change", "remove"]
Subject = Literal[
    "account", "association", "user", "qos", "usage", "queue", "setting", "device", "slurm"
]


class Amendment(Struct, frozen=True, array_like=True, gc=False):
    """A line of the record of who changed what."""

    at: float
    by: str
    verb: Verb
    subject: Subject
    name: str
    fields: dict[str, tuple[Any, Any]] = {}
    """Each before and after; None for unset. An entry of a dictionary is `FIELD.KEY`."""


class Charge(Struct, array_like=True, gc=False):
    """What one user's jobs in one account held during a period, without decay."""

    account: str
    user: str
    jobs: int = 0
    used: dict[str, float] = {}
    """By measure, in units times seconds; for `time`, seconds."""
