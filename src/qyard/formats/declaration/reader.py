"""Reading a declaration. A mistake is told with its line, and with what may have been meant."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from qyard.formats import sind
from qyard.formats.declaration.fields import read_fields, words
from qyard.formats.declaration.model import Declaration, User
from qyard.formats.yaml_values import Value, load
from qyard.model import bounds
from qyard.model.account_edits import PutAssociation, PutPerson
from qyard.model.accounts import ROOT, Accounts, Association, Person, Qos
from qyard.model.errors import QyardError
from qyard.model.limits import AMOUNTS, JOBS, TIME, split_limit
from qyard.model.setting_values import check_user_name, parse_names
from qyard.model.settings import KEYS, check_key, usual_key
from qyard.model.site import Device, Queue, Slurm
from qyard.model.spec import DEFAULT_QOS
from qyard.model.text import check_identifier, quoted, suggestion
from qyard.model.validation import check_length

Result = TypeVar("Result")

MOST_BYTES = 8 * bounds.MIB

_SECTIONS = Declaration.__struct_fields__
_NAMES = {
    "parent": "account",
    "default_account": "account",
    "coordinates": "account",
    "qos": "QOS",
    "default_qos": "QOS",
    "nodes": "host",
    "devices": "device",
    "default_device_queue": "queue",
    "default_queue": "queue",
    "queue_alias": "queue",
}
"""What a field or setting names."""


def read(
    content: bytes, source: str, live: Declaration, hosts: Collection[str], notes: list[str]
) -> Declaration:
    """Its names may lead into `live` where it lacks a section. `notes` gets what has no effect."""
    check_length("file", len(content), MOST_BYTES)
    file = load(content, source, "'qyard export' writes one to start from")
    if file.is_map and "kind" in file.entries():
        return _from_sind(content, source, notes)
    reader = _Reader()
    sections = {}
    for name, section in file.entries(_SECTIONS).items():
        if section.is_empty and not section.is_map:
            section.fail(f"{name} is empty: leave it out to keep what there is, or write {{}}")
        sections[name] = getattr(reader, name)(section)
    declared = Declaration(**sections)
    reader.check_names(declared.over(live), live, hosts)
    return declared


def _from_sind(content: bytes, source: str, notes: list[str]) -> Declaration:
    edits = sind.read_accounts(content, source, notes)
    if len(edits) == 1:  # Root's own association.
        notes.append(f"{source} is a sind cluster file without accounts, so it declares nothing")
        return Declaration()
    accounts = Accounts()
    for edit in edits:
        if isinstance(edit, PutAssociation):
            each = edit.association
            accounts.associations[each.key] = replace(
                each, parent="" if each.user else each.parent or ROOT
            )
            if each.user:
                accounts.people.setdefault(each.user, Person(each.user, each.account))
        elif isinstance(edit, PutPerson):
            accounts.people[edit.person.name] = edit.person
    return replace(Declaration.of(accounts), qos=None)


def _at(value: Value, action: Callable[[], Result]) -> Result:
    try:
        return action()
    except QyardError as error:
        value.fail(str(error))


def _named(section: Value, check: Callable[[str], None]) -> Iterator[tuple[str, Value]]:
    for name, value in section.entries().items():
        _at(value, partial(check, name))
        yield name, value


class _Reader:
    """Has a method for each section."""

    def __init__(self) -> None:
        self._mentions: list[tuple[str, str, Value]] = []
        """Kind, name and place."""
        self._associations = 0

    def check_names(self, whole: Declaration, live: Declaration, hosts: Collection[str]) -> None:
        sections = (whole.settings or {}, *(whole.hosts or {}).values())
        settings = [key.partition(".") for section in sections for key in section]
        resources = {name for key, _, name in settings if key in ("resource", "server_dyn_res")}
        former_hosts = (node for queue in (live.queues or {}).values() for node in queue.nodes)
        expected = parse_names((whole.settings or {}).get("expected_nodes", ""))
        known = {
            "account": {ROOT, *(whole.accounts or ())},
            "QOS": {DEFAULT_QOS, *(whole.qos or ())},
            "device": set(whole.devices or ()),
            "queue": set(whole.queues or ()),
            "host": {*hosts, *(live.hosts or ()), *former_hosts, *expected},
            "resource": {*AMOUNTS, JOBS, TIME, *resources},
        }
        for kind, name, place in self._mentions:
            if name not in known[kind] and not (kind == "host" and name.startswith("@")):
                place.fail(f"there is no {kind} {quoted(name)}{suggestion(name, known[kind])}")

    def _fields(
        self, value: Value, record: Any, *implied: str, more: Collection[str] = ()
    ) -> tuple[dict[str, Any], dict[str, Value]]:
        fields, given = read_fields(value, record, implied, more)
        for field in fields.keys() & _NAMES:
            self._mentions += ((_NAMES[field], it.text(), it) for it in words(given[field]))
        for name in fields.get("limits", ()):
            place = given["limits"].entries().get(name, given["limits"])
            self._mentions.append(("resource", split_limit(name)[1], place))
        return fields, given

    def settings(self, section: Value, host: str = "") -> dict[str, str]:
        found: dict[str, str] = {}
        for key, value in _flattened(section):
            known = _at(value, partial(check_key, key, host))
            if key in found:
                value.fail(f"{key} is given twice")
            if value.is_list:
                value = value.part(known.joint.join(item.text() for item in value.items()))
            elif value.is_empty:
                value.fail(f"{key} has no value: leave it out for the default")
            value.parse(known.parse)
            found[key] = value.text()
            if kind := _NAMES.get(key.partition(".")[0]):
                self._mentions.append((kind, value.text(), value))
        return found

    def hosts(self, section: Value) -> dict[str, dict[str, str]]:
        given = {host: value for host, value in section.entries().items() if not value.is_empty}
        self._mentions += (("host", host, value) for host, value in given.items())
        return {host: self.settings(value, host) for host, value in given.items()}

    def queues(self, section: Value) -> dict[str, Queue]:
        return {
            name: Queue(name, **self._fields(value, Queue, "name")[0])
            for name, value in _named(section, partial(check_identifier, "queue"))
        }

    def devices(self, section: Value) -> dict[str, Device]:
        return {
            name: Device(name, **self._fields(value, Device, "name")[0])
            for name, value in _named(section, partial(check_identifier, "device"))
        }

    def slurms(self, section: Value) -> dict[str, Slurm]:
        return {
            name: Slurm(name, **self._fields(value, Slurm, "name")[0])
            for name, value in _named(section, partial(check_identifier, "cluster"))
        }

    def qos(self, section: Value) -> dict[str, Qos]:
        return {
            name: Qos(name, **self._fields(value, Qos, "name")[0])
            for name, value in _named(section, partial(check_identifier, "QOS"))
        }

    def accounts(self, section: Value) -> dict[str, Association]:
        found: dict[str, Association] = {}
        places = dict(_named(section, partial(check_identifier, "new account")))
        for name, value in places.items():
            implied = ("account", "user", "queue", *["parent"] * (name == ROOT))
            blank = Association(name, parent="" if name == ROOT else ROOT)
            found[name] = replace(blank, **self._fields(value, Association, *implied)[0])
        for name, value in places.items():
            above = name
            for _ in range(bounds.ACCOUNT_DEPTH):
                above = found[above].parent if above in found else ""
                if above == name:
                    value.fail(f"account {name} would be below itself")
        return found

    def users(self, section: Value) -> dict[str, User]:
        return {name: self._user(name, value) for name, value in _named(section, check_user_name)}

    def _user(self, name: str, value: Value) -> User:
        fields, given = self._fields(value, Person, "name", more=["accounts"])
        places = []
        if listed := given.get("accounts"):
            if listed.is_map:
                for key, own in listed.entries().items():
                    own_fields = self._fields(
                        own, Association, "account", "user", "queue", "parent"
                    )
                    places.append(replace(self._place(name, own.part(key)), **own_fields[0]))
            else:
                places = [self._place(name, word) for word in words(listed)]
        accounts = [each.account for each in places]
        default = fields.setdefault("default_account", next(iter(accounts), ""))
        if default and default not in accounts:
            hint = suggestion(default, accounts)
            given["default_account"].fail(f"{quoted(default)} is not among {name}'s accounts{hint}")
        fields["coordinates"] = tuple(sorted(set(fields.get("coordinates", ()))))
        return User(Person(name, **fields), tuple(places))

    def _place(self, user: str, word: Value) -> Association:
        self._associations += 1
        if self._associations > bounds.ASSOCIATIONS:
            word.fail(f"there may be at most {bounds.ASSOCIATIONS:,} associations")
        account, slash, queue = word.text().partition("/")
        self._mentions += [("account", account, word), *[("queue", queue, word)] * len(slash)]
        return Association(account, user, queue)


def _flattened(section: Value) -> Iterator[tuple[str, Value]]:
    """`resource: {matlab: 4}` is `resource.matlab: 4`."""
    for given, value in section.entries().items():
        key = usual_key(given)
        if value.is_map and key in KEYS and KEYS[key].family:
            yield from ((f"{key}.{name}", each) for name, each in value.entries().items())
        else:
            yield key, value
