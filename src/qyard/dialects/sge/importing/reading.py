"""The state of one import, and how a line comes to be listed as not honoured."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from qyard.dialects.sge.complexes import Declared
from qyard.dialects.sge.importing.records import Record
from qyard.dialects.sge.site import ALL_HOSTS
from qyard.dialects.sge.translation import names
from qyard.formats.migration.inventory import Inventory
from qyard.model.errors import QyardError
from qyard.model.text import quoted

Handler = Callable[[str], object] | str | None
"""What honours a value, or why nothing does, or None if it asks for nothing."""

_NOTHING = ("none", "infinity", "0", "false", "undefined", "00:00:00", "0:0:0", "0.000000")


def says_nothing(value: str) -> bool:
    return value.lower() in _NOTHING


class Reading:
    def __init__(self, site: Inventory) -> None:
        self.site = site
        self.records: dict[str, dict[str, Record]] = {}
        """By kind and name."""
        self.declared: dict[str, Declared] = {}

    def of_kind(self, kind: str) -> dict[str, Record]:
        return self.records.get(kind, {})

    def each(self, kind: str, read: Callable[[Record], None]) -> None:
        for record in self.of_kind(kind).values():
            with self.site.at(record.path, record.line):
                read(record)

    @contextmanager
    def at(self, record: Record, key: str) -> Iterator[None]:
        with self.site.at(record.path, record.numbers.get(key, record.line)):
            try:
                yield
            except QyardError as error:
                raise QyardError(f"{key}: {error}") from None

    def honour(self, record: Record, handlers: Mapping[str, Handler], otherwise: str = "") -> None:
        """A value that is no list, such as a count of slots, is handled even if it is 0."""
        for key, value in record.values.items():
            handler = handlers.get(key, otherwise or f"a {record.kind} has no such attribute here")
            with self.at(record, key):
                if not value:
                    raise QyardError("it has no value")
                if callable(handler):
                    handler(value)
                elif handler and (not says_nothing(value) or not (otherwise or key in handlers)):
                    raise QyardError(handler)

    def members_of(self, family: str) -> dict[str, str]:
        """The settings of one family so far, by their names."""
        keys = (key.partition(".") for key, _ in self.site.settings)
        own = (name for kind, _, name in keys if kind == family)
        return {name: self.site.settings.get((f"{family}.{name}", ""), "") for name in own}

    def host(self, name: str) -> str:
        """A node, or `@` and a host group."""
        if not name.startswith("@"):
            if name.replace(".", "").isdecimal():
                raise QyardError(f"{quoted(name)} is an address, and nodes go by their names")
            return self.site.node(name)
        if name not in self.of_kind("host group"):
            if name == ALL_HOSTS:
                return "*"
            self._missing("host group", name)
        return name

    def user_sets(self, text: str) -> list[str]:
        for name in names(text):
            if name not in self.of_kind("user set"):
                self._missing("user set", name)
        return [f"@{name}" for name in names(text)]

    def _missing(self, kind: str, name: str) -> None:
        self.site.set(f"{kind.replace(' ', '_')}.{name.removeprefix('@')}", "none")
        self.site.omit(f"the files lack the {kind} {name}, so it is empty")

    def add_rule(self, quota: str, rule: str) -> None:
        before = self.site.settings.get((f"quota.{quota}", ""))
        self.site.set(f"quota.{quota}", f"{before}; {rule}" if before else rule)
