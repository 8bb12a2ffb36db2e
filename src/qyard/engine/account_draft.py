"""A copy of the accounts with a request's edits made, and the rules that it must obey."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.msgpack import encode
from msgspec.structs import replace

from qyard.engine.edits import edited
from qyard.model import account_edits as edits
from qyard.model import bounds
from qyard.model.account_tree import find, in_effect
from qyard.model.accounts import ROOT, Accounts, Association, Person, Qos
from qyard.model.errors import Cause, QyardError
from qyard.model.limits import check_limit
from qyard.model.setting_values import check_user_name
from qyard.model.spec import DEFAULT_QOS
from qyard.model.text import check_identifier, quoted, unknown
from qyard.model.validation import check_length, check_range

Record = TypeVar("Record")


def differences(
    before: Mapping[str, Record], after: Mapping[str, Record]
) -> dict[str, tuple[Record | None, Record | None]]:
    pairs = ((key, before.get(key), after.get(key)) for key in {**before, **after})
    return {key: (old, new) for key, old, new in pairs if old is not new and old != new}


class Draft:
    """Once made it is a sound tree, whose names all lead somewhere."""

    def __init__(self, before: Accounts, wanted: Collection[edits.Edit]) -> None:
        check_range("the number of edits", len(wanted), 0, bounds.ACCOUNT_EDITS)
        self.before = before
        self.after = Accounts(dict(before.associations), dict(before.people), dict(before.qos))
        self.usage: list[edits.SetUsage] = []
        self._below: dict[str, dict[str, None]] = {}
        self._of_user: dict[str, dict[str, None]] = {}
        self._left: set[str] = set()
        for association in before.associations.values():
            self._index(association)
        for edit in wanted:
            self._make(edit)
        self._settle_people()
        self.associations = differences(before.associations, self.after.associations)
        self.people = differences(before.people, self.after.people)
        self.qos = differences(before.qos, self.after.qos)
        self._check_tree()
        self._check_qos()
        for key, (_, changed) in self.associations.items():
            if changed:
                _check_association(key, changed)
        for _, person in self.people.values():
            if person:
                check_user_name(person.name)
        check_length("text of all accounts", len(encode(self.after)), bounds.ACCOUNTS_BYTES)

    def _make(self, edit: edits.Edit) -> None:
        people, qos = self.after.people, self.after.qos
        match edit:
            case edits.PutAssociation(association):
                self._put(association)
            case edits.ChangeAssociation(key, changes, create):
                fresh = create and key not in self.after.associations
                was = Association.of_key(key) if fresh else find(self.after, key)
                if (changed := edited(was, changes)).key != key:
                    raise QyardError(f"{quoted(key)} cannot be renamed")
                self._put(changed)
            case edits.RemoveAssociation(key):
                if find(self.after, key).key == ROOT:
                    raise QyardError("the root account cannot be removed")
                self._remove(key)
            case edits.PutPerson(person):
                people[person.name] = person
                self._left.discard(person.name)
            case edits.ChangePerson(name, changes, create):
                if not (create or name in people):
                    raise unknown("user", name, people)
                people[name] = replace(edited(people.get(name, Person(name)), changes), name=name)
            case edits.RemovePerson(name):
                if people.pop(name, None) is None:
                    raise unknown("user", name, people)
                for key in list(self._of_user.get(name, ())):
                    self._remove(key)
            case edits.PutQos(new):
                qos[new.name] = new
            case edits.ChangeQos(name, changes, create):
                if not (create or name in qos):
                    raise unknown("QOS", name, qos)
                qos[name] = replace(edited(qos.get(name, Qos(name)), changes), name=name)
            case edits.RemoveQos(name):
                if qos.pop(name, None) is None:
                    raise unknown("QOS", name, qos)
            case edits.SetUsage():
                check_range("the usage", edit.seconds, 0, bounds.COUNT)
                self.usage.append(edit)

    def _account_names(self) -> list[str]:
        return [key for key, each in self.after.associations.items() if not each.user]

    def _index(self, association: Association) -> None:
        self._below.setdefault(association.parent_key, {})[association.key] = None
        if association.user:
            self._of_user.setdefault(association.user, {})[association.key] = None

    def _put(self, association: Association) -> None:
        # Names are checked first, since a stray "/" would make the key of another.
        check_identifier("new account", association.account)
        if association.user:
            check_user_name(association.user)
            self.after.people.setdefault(association.user, Person(association.user))
        elif association.queue:
            raise QyardError("only a user's association can be for one queue")
        elif not association.parent and association.account != ROOT:
            association = replace(association, parent=ROOT)
        if was := self.after.associations.get(association.key):
            del self._below[was.parent_key][was.key]
        self.after.associations[association.key] = association
        self._index(association)

    def _remove(self, top: str) -> None:
        ahead = [top]
        while ahead:
            if gone := self.after.associations.pop(ahead.pop(), None):
                self._below.get(gone.parent_key, {}).pop(gone.key, None)
                ahead += self._below.pop(gone.key, ())
                if gone.user:
                    del self._of_user[gone.user][gone.key]
                    self._left.add(gone.user)

    def _settle_people(self) -> None:
        associations, people = self.after.associations, self.after.people
        for name, person in list(people.items()):
            theirs = [associations[key].account for key in self._of_user.get(name, ())]
            was = self.before.people.get(name, Person(name))
            default = person.default_account
            if default and default not in theirs:
                if default != was.default_account:
                    find(self.after, default)
                    raise QyardError(f"{quoted(name)} is not in {default}, to have it as default")
                if len(set(theirs)) > 1:
                    raise QyardError(
                        f"{default} is the default account of {name}: choose another first"
                    )
                default = ""
            for account in set(person.coordinates).difference(was.coordinates):
                if find(self.after, account).user:
                    raise unknown("account", account, self._account_names())
            kept = tuple(sorted({each for each in person.coordinates if each in associations}))
            settled = Person(name, default or next(iter(theirs), ""), person.role, kept)
            if name in self._left and settled == Person(name):
                del people[name]
            elif settled != person:
                people[name] = settled

    def _check_tree(self) -> None:
        associations = self.after.associations
        check_range("the number of associations", len(associations), 1, bounds.ASSOCIATIONS)
        if associations[ROOT].parent:
            raise QyardError("the root account cannot have a parent")
        for parent, keys in self._below.items():
            if parent and keys and find(self.after, parent).user:
                raise unknown("account", parent, self._account_names())
        level, reached = [ROOT], {ROOT}
        for _ in range(bounds.ACCOUNT_DEPTH):
            level = [key for parent in level for key in self._below.get(parent, ())]
            reached.update(level)
        if any(self._below.get(key) for key in level):
            raise QyardError(f"the account tree may be at most {bounds.ACCOUNT_DEPTH} levels deep")
        for key in self.associations:
            if key in associations and key not in reached and not associations[key].user:
                raise QyardError(f"account {key} would be below itself")
        spellings: dict[str, str] = {}
        for name in self._account_names():
            if (other := spellings.setdefault(name.lower(), name)) != name:
                raise QyardError(f"the accounts {other} and {name} differ only in letter case")

    def _check_qos(self) -> None:
        known = self.after.qos
        check_range("the number of QOS", len(known), 0, bounds.QOS)
        if DEFAULT_QOS not in known:
            raise QyardError(f"the QOS {DEFAULT_QOS} cannot be removed")
        for name, (_, qos) in self.qos.items():
            if qos:
                check_identifier("QOS", name)
                check_range("the priority", qos.priority, -bounds.PRIORITY, bounds.PRIORITY)
                _check_limits_and_labels(qos)
        for key, each in self.after.associations.items():
            for name in filter(None, (*each.qos, each.default_qos)):
                if name in self.qos and name not in known:
                    raise QyardError(f"the QOS {name} is in use by {key}", Cause.BUSY)
                if name not in known:
                    raise unknown("QOS", name, known)
            if each.default_qos and each.default_qos not in in_effect(self.after, each).qos:
                raise QyardError(f"{key} would not be allowed its default QOS {each.default_qos}")


def _check_association(key: str, association: Association) -> None:
    if association.user and association.parent:
        raise QyardError(f"{key} is a user, and only an account has a parent")
    check_range("the shares", association.shares, 0, bounds.PRIORITY)
    check_range("the priority", association.priority or 0, -bounds.PRIORITY, bounds.PRIORITY)
    check_range("the number of QOS", len(association.qos), 0, bounds.QOS)
    _check_limits_and_labels(association)


def _check_limits_and_labels(record: Association | Qos) -> None:
    for name, cap in record.limits.items():
        check_limit(name)
        check_range(f"the limit {name}", cap, 0, bounds.LIMIT)
    for name in record.labels:
        check_identifier("label", name)
    labels = (*record.labels, *record.labels.values())
    check_length("text of the labels", sum(map(len, labels)), bounds.ACCOUNT_LABEL_BYTES)
