"""Between the two ends of a delivery. The far end opens with `Hail`.

For each parcel the sender gives `Start`, its entries with the chunks and the sum of each file,
and `End`. The receiver answers with a `Receipt` once all of it is on the disk.
"""

from typing import Literal

from msgspec import Struct

from qyard.model.delivery import Receipt
from qyard.model.errors import Cause
from qyard.model.spec import Ticket


class Hail(Struct, tag=True):
    token: bytes


class Start(Struct, tag=True):
    position: int


class Entry(Struct, tag=True):
    name: bytes
    """Relative, and begins with the last part of the source's path."""
    kind: Literal["file", "directory", "link"] = "file"
    mode: int = 0
    modified_ns: int = 0
    target: bytes = b""
    matched: bool = False
    """The source was a pattern."""


class Chunk(Struct, tag=True):
    data: bytes


class Sum(Struct, tag=True):
    sha256: bytes


class End(Struct, tag=True):
    problem: str = ""
    lasting: bool = False


class Done(Struct, tag=True):
    """The sender has let go of its copies, so nothing will come again."""


class Shortcut(Struct, tag=True):
    """Without a ticket: the node asks for a way around the relay, or the far end has none."""

    ticket: Ticket | None = None


class Taken(Struct, tag=True):
    """Whether the node got through, and goes on over the new connection."""

    taken: bool


class Read(Struct, tag=True):
    """From a command. The answer is an `Excerpt` or `Unreadable`."""

    offset: int
    limit: int


class Excerpt(Struct, tag=True):
    found: tuple[bytes, int] | None
    """The data and the size of the whole, if there is such a file."""


class Unreadable(Struct, tag=True):
    cause: Cause
    message: str


Piece = Entry | Chunk | Sum | End
ParcelMessage = (
    Hail | Start | Piece | Receipt | Done | Shortcut | Taken | Read | Excerpt | Unreadable
)
