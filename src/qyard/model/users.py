"""What one host tells another of a user, so that the other needs no account for them."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.msgpack import encode
from msgspec.structs import replace

from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable, quoted

IdentityMode = Literal["local", "nssSlurm", "clientIds"]

FIRST_SITE_ID = 1000
"""Each host numbers the users and groups below this in its own way."""
_NOBODY = (65534, 65535)
_NAME_BYTES = 120
"""Two of them must fit into the name of a file."""


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A user's line of passwd, with their groups."""

    name: str
    uid: int
    gid: int
    gecos: str
    home: str
    shell: str
    groups: tuple[tuple[int, str], ...]
    """A group without a name has an empty one."""


def is_site_id(number: int) -> bool:
    return number >= FIRST_SITE_ID and number not in _NOBODY


def _is_field(text: str) -> bool:
    return text.isprintable() and ":" not in text


def _is_name(text: str) -> bool:
    """Directories have names such as `domain users` and `ana@lab.example`."""
    is_odd = re.search(r"[/,]|^(-|\.\.?$|\d*$)", text) or text != text.strip()
    return _is_field(text) and not is_odd and len(text.encode()) <= _NAME_BYTES


def portable(entry: Entry) -> Entry:
    """Fit for any host's user database. What is only shown is mended; the rest is refused."""
    groups = tuple((gid, name if _is_name(name) else "") for gid, name in entry.groups)
    mended = replace(entry, gecos=printable(entry.gecos).replace(":", " "), groups=groups)
    paths = (entry.home, entry.shell)
    if not _is_name(entry.name):
        problem = "its name cannot stand in a passwd file"
    elif not all(_is_field(path) and path[:1] in ("", "/") for path in paths):
        problem = "its home or its shell is no absolute path that can stand in a passwd file"
    elif not all(0 <= number < 2**32 - 1 for number in (entry.uid, entry.gid, *dict(groups))):
        problem = "one of its ids is out of range"
    elif len(encode(mended)) > bounds.ENTRY_BYTES:
        problem = f"with its {len(groups):,} groups it takes more than {bounds.ENTRY_BYTES:,} bytes"
    else:
        return mended
    raise QyardError(
        f"the account {quoted(entry.name)} cannot be sent to other hosts: {problem}", Cause.DENIED
    )
