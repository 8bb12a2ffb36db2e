"""What is learnt of an old site from its files, and what of them cannot be honoured."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec.structs import replace

from qyard.formats.declaration.model import Declaration
from qyard.model import bounds
from qyard.model.accounts import Accounts
from qyard.model.errors import QyardError
from qyard.model.settings import Assignment, check_key
from qyard.model.site import Queue
from qyard.model.text import check_identifier
from qyard.model.units import parse_integer
from qyard.model.validation import check_length


class File(NamedTuple):
    path: str
    text: str
    """Without a byte order mark; its lines end with a line feed."""


class Place(NamedTuple):
    path: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class Omission(NamedTuple):
    place: Place
    reason: str


class Inventory:
    def __init__(self) -> None:
        self.settings: dict[tuple[str, str], str] = {}
        """By key and host."""
        self.nodes: dict[str, None] = {}
        self.queues: dict[str, Queue] = {}
        self.accounts = Accounts.initial()
        self.omissions: list[Omission] = []
        self.place = Place("")

    @contextmanager
    def at(self, path: str, line: int = 0) -> Iterator[None]:
        """A `QyardError` inside is the reason for which that line is not honoured."""
        outer, self.place = self.place, Place(path, line)
        try:
            yield
        except QyardError as error:
            self.omit(str(error))
        finally:
            self.place = outer

    @contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """Likewise, for one of several things on a line."""
        try:
            yield
        except QyardError as error:
            self.omit(f"{subject}: {error}")

    def omit(self, reason: str) -> None:
        """Also for what is honoured only in part."""
        self.omissions.append(Omission(self.place, reason))

    def set(self, key: str, value: str, host: str = "") -> None:
        check_length(f"value of {key}", len(value), bounds.LABEL_BYTES)
        check_key(key, host).parse(value)
        self.settings[key, host] = value

    def raise_next_job(self, text: str) -> None:
        had = int(self.settings.get(("next_job_id", ""), 1))
        self.set("next_job_id", str(max(had, parse_integer(text))))

    def node(self, name: str) -> str:
        """Expects it, and returns its name here, which has no domain."""
        check_identifier("node", short := name.partition(".")[0])
        self.nodes[short] = None
        return short

    def change_queue(self, name: str, /, **fields: Any) -> None:
        """Makes it if it is missing."""
        check_identifier("queue", name)
        self.queues[name] = replace(self.queues.get(name, Queue(name)), **fields)

    def declaration(self) -> Declaration:
        """Without the sections of which the files say nothing."""
        assignments = [Assignment(key, value, host) for (key, host), value in self.settings.items()]
        if self.nodes:
            assignments.append(Assignment("expected_nodes", ", ".join(self.nodes)))
        whole = Declaration.of(self.accounts, self.queues.values(), assignments)
        settings = {each.key: each.value for each in assignments if not each.host}
        whole = replace(
            whole, settings=settings or None, hosts=whole.hosts or None, queues=whole.queues or None
        )
        blank = Accounts.initial()
        if self.accounts.associations == blank.associations and not self.accounts.people:
            whole = replace(whole, accounts=None, users=None)
        return replace(whole, qos=None) if self.accounts.qos == blank.qos else whole
