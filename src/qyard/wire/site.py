"""The opening of a connection over the network, which only root on a host of the site can make.

A server that does not lead sends `StandBy` and hangs up.
The leader sends `Challenge`. A new host answers `Enrol` and gets `Sealed`. A member answers
`HostProof` and gets `Welcome`; the connection is then its agent's, or one user's.
Another cluster does likewise with `PeerEnrol` and `PeerProof`, and goes on with `model.peering`.
"""

from msgspec import Struct

from qyard.model.heads import Address, Leadership, Term
from qyard.model.users import Entry, IdentityMode


class Challenge(Struct, tag=True):
    nonce: bytes
    now: float
    term: Term = Term()


class StandBy(Struct, tag=True):
    leader: Address | None
    has_database: bool
    has_yielded: bool
    """It has handed over since it was started, so it does not ask to lead again."""


class Identity(Struct, frozen=True):
    uid: int
    gid: int
    name: str
    """What the user's own host calls that uid; only for finding mismatches."""
    entry: Entry | None = None
    """Under clientIds, all that it knows of them."""


class HostProof(Struct, tag=True):
    name: str
    nonce: bytes
    signature: bytes
    for_user: bool
    """The rest comes from a user, who must not speak as the host."""
    user_token: bytes = b""
    """Under the cluster key: that user's `Identity`, signed."""


class Welcome(Struct, tag=True):
    signature: bytes


class Enrol(Struct, tag=True):
    expires: int
    salt: bytes
    sealed: bytes
    """An `Application`, sealed with the secret of the join token."""
    head: bool = False


class Sealed(Struct, tag=True):
    sealed: bytes
    """A `Membership`, or for a peer a `Pact`."""


DECLARABLE = ("cpus", "memory", "gpus", "features")


class Application(Struct):
    nonce: bytes
    public_key: bytes
    own_name: str
    name: str = ""
    """Overrides the name of the address from which it connects."""
    declared: dict[str, str] = {}
    """Values for the settings in `DECLARABLE`."""
    address: Address | None = None
    """Of a new head's own server."""


class HeadSecrets(Struct):
    files: dict[str, bytes]
    """For `sched_priv`."""
    store: str


class Membership(Struct):
    nonce: bytes
    name: str
    number: int
    auth: str
    munge_socket: str
    host_key: bytes
    cluster_key: bytes
    authority: bytes
    certificate: bytes
    leadership: Leadership = Leadership()
    head: HeadSecrets | None = None


class PeerEnrol(Struct, tag=True):
    name: str
    sealed: bytes
    """The nonce of the challenge, sealed with the secret of the invitation."""


class Pact(Struct):
    nonce: bytes
    key: bytes
    authority: bytes


class PeerProof(Struct, tag=True):
    name: str
    nonce: bytes
    signature: bytes


class Renew(Struct, tag=True):
    public_key: bytes


class Renewed(Struct, tag=True):
    certificate: bytes


class Compare(Struct, tag=True):
    """For `qyard doctor`."""

    users: dict[str, int]
    key_check: bytes


class Compared(Struct, tag=True):
    address: str
    resolved_name: str
    other_uids: dict[str, int]
    """The server's, for those of the users whose uid differs there."""
    same_key: bool
    auth: str
    identity: IdentityMode
