"""Files that travel between a job's node and the host that asked for them."""

import re
from typing import Literal

from msgspec import Struct

from qyard.model.indices import Indices
from qyard.model.text import printable

Output = Literal["stdout", "stderr", "report"]
Kind = Output | Literal["stage-in", "stage-out"]

EVENT_NUMBERS = {"report": 29, "stdout": 30, "stderr": 31}
"""As NQS has them."""


def split_host(text: bytes) -> tuple[str, bytes]:
    """`host:/path`. Any other colon is part of a name."""
    match = re.match(rb"([\w.-]+):(?=/)", text) if b":" in text else None
    return (match[1].decode(), text[match.end() :]) if match else ("", text)


class Staged(Struct, frozen=True, array_like=True, gc=False):
    """A file or directory to copy before or after a job. Both paths are templates."""

    local: bytes
    """On its first node, from the directory in which it runs."""
    host: str
    """Empty for the one that it was submitted on."""
    remote: bytes


class Parcel(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    kind: Kind
    item: int = 0
    """Its position among the job's staged files."""
    node: str
    local: bytes = b""
    host: str
    path: bytes
    shared: bool = False
    """The node reaches `path` itself, and `host` has no part in it."""
    appends: bool = False
    state: Literal["open", "due", "done", "kept"] = "open"
    problem: str = ""
    """Of the last try. One that is kept without any was meant to stay."""
    in_doubt: bool = False
    """Its spool may be missing with no harm done: a try was cut short, or the job never ran."""

    @property
    def is_spooled(self) -> bool:
        return self.kind in ("stdout", "stderr")

    def is_same(self, other: "Parcel") -> bool:
        return (self.kind, self.item, self.local) == (other.kind, other.item, other.local)

    @property
    def destination(self) -> str:
        return ("" if self.shared else f"{printable(self.host)}:") + printable(self.path)

    @property
    def whereabouts(self) -> str:
        here = f"{printable(self.node)}:{printable(self.local)}"
        why = f": {printable(self.problem)}" * bool(self.problem)
        if self.kind == "stage-in":
            return f"from {self.destination} to {here}"
        if self.state == "done":
            return f"delivered to {self.destination}"
        if self.state == "open":
            source = f"spooled in {here}, " if self.is_spooled else ""
            return f"{source}for {self.destination}"
        if self.state == "due":
            return f"on its way to {self.destination}{why}"
        if not self.problem:
            return f"kept in {here}"
        place = f"; look for it in {here}" if self.local else ""
        place = f"; it is kept in {here}" if self.is_spooled else place
        return f"not delivered to {self.destination}{why}{place}"


class Call(Struct, frozen=True, omit_defaults=True, gc=False):
    """The node waits for the other end of a transfer, which the job's origin is to start."""

    label: str
    """Unique within the job. With the job's key it makes the ticket."""
    parcels: tuple[int, ...] = ()
    """Positions. Without any, the other end is a command that reads the spool."""


class Delivery(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    directory: bytes
    stdout: bytes
    stderr: bytes
    """On the node, these three stand in for the fields of `JobSpec`."""
    far_from_home: bool = False
    """So its directory may not be there."""
    parcels: tuple[Parcel, ...] = ()
    calls: tuple[Call, ...] = ()
    failures: int = 0
    """Tries in a row."""
    failing_since: float = 0

    @property
    def spooled(self) -> dict[int, Parcel]:
        """By position, the stdout and stderr that have not left their node."""
        listed = enumerate(self.parcels)
        return {n: each for n, each in listed if each.is_spooled and each.state != "done"}

    @property
    def outstanding(self) -> list[Parcel]:
        return [each for each in self.parcels if each.state in ("due", "kept")]

    @property
    def undelivered(self) -> list[Parcel]:
        return [each for each in self.parcels if each.state == "kept" and each.problem]


class Item(Struct, frozen=True, omit_defaults=True):
    """A parcel as one end of its transfer knows it."""

    position: int
    kind: Kind
    path: bytes
    name: str = ""
    """Is the same in every try."""
    appends: bool = False
    in_doubt: bool = False
    text: bytes = b""
    """Of the report."""
    shared_path: bytes = b""


class Leg(Struct, frozen=True, omit_defaults=True):
    """What an errand of a delivery is to do."""

    label: str
    items: tuple[Item, ...] = ()
    directory: bytes = b""
    """The job's, for the end on its node."""
    repeat: bool = False
    """An earlier try may have delivered some of it, or left a draft."""
    once: bool = False
    """A bridge that serves one connection, and that nobody recalls."""
    may_shortcut: bool = False
    port_range: tuple[Indices, ...] = ()
    stream_address: str = ""
    """The far host's settings, for a connection that avoids the relay."""


class Receipt(Struct, frozen=True, omit_defaults=True, tag=True):
    """What became of one parcel."""

    position: int
    problem: str = ""
    lasting: bool = False
    """Another try would end the same way."""
