"""Who is asking."""

from enum import IntEnum

from msgspec import Struct

from qyard.model.task import Owner
from qyard.model.users import Entry


class Role(IntEnum):
    """Each may do all that those before it may."""

    USER = 1
    OPERATOR = 2
    MANAGER = 3


class Caller(Struct, frozen=True):
    """From the kernel or a signature, never from a field of a request."""

    owner: Owner
    host: str
    """Its usual name."""
    host_aliases: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    runs_cluster: bool = False
    """Root or the server's own user, on the server's host."""
    is_guest: bool = False
    """Stands for a user of a peer, and so has no role of this cluster's giving."""
    operates: bool = False
    """A guest who is an operator at home, of a peer that may operate, for one action on its job."""
    entry: Entry | None = None
    """For their jobs, unless nodes look users up themselves."""
    expires: float = 0
    """Of one who signed in with a token."""
    plain: bool = False
    """Their token was made where they had no role, and gives them none."""

    @property
    def may_hold_secrets(self) -> bool:
        """Not by a token, which root on any host can make, and which the secrets would outlast."""
        return self.runs_cluster and not self.expires
