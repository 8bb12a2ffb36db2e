"""The account tree, its users, and qualities of service."""

from msgspec import Struct

from qyard.model.access import Role
from qyard.model.limits import Limits
from qyard.model.spec import DEFAULT_QOS

ROOT = "root"


class Association(Struct, frozen=True, omit_defaults=True, gc=False):
    """An account, or with `user` that user's place in it, for all queues or for one.

    Where `priority`, `qos`, `default_qos` or a limit that is not pooled is unset, the nearest
    value on the way up holds.
    """

    account: str
    user: str = ""
    queue: str = ""
    parent: str = ""
    """Of an account other than the root."""
    shares: int = 1
    limits: Limits = {}
    priority: int | None = None
    qos: tuple[str, ...] = ()
    """Those that its jobs may ask for."""
    default_qos: str = ""
    labels: dict[str, str] = {}
    """Kept and shown: `description`, `organization`, `comment`."""

    @classmethod
    def of_key(cls, key: str) -> "Association":
        """With nothing set."""
        account, user, queue = [*key.split("/", 2), "", ""][:3]
        return cls(account, user, queue)

    @property
    def key(self) -> str:
        return association_key(self.account, self.user, self.queue)

    @property
    def parent_key(self) -> str:
        """Empty for the root."""
        return self.account if self.user else self.parent


def association_key(account: str, user: str = "", queue: str = "") -> str:
    return "/".join(filter(None, (account, user, queue)))


class Person(Struct, frozen=True, omit_defaults=True, gc=False):
    """Known by name, so that a user needs no Linux account on the server's host."""

    name: str
    default_account: str = ""
    role: Role = Role.USER
    coordinates: tuple[str, ...] = ()
    """Accounts, each with all that is below it."""


class Qos(Struct, frozen=True, omit_defaults=True):
    name: str
    priority: int = 0
    limits: Limits = {}
    deny_on_limit: bool = False
    """A job that is too large on its own is refused, and does not wait."""
    labels: dict[str, str] = {}


class Accounts(Struct):
    associations: dict[str, Association] = {}
    """By key."""
    people: dict[str, Person] = {}
    qos: dict[str, Qos] = {}

    @classmethod
    def initial(cls) -> "Accounts":
        return cls({ROOT: Association(ROOT)}, {}, {DEFAULT_QOS: Qos(DEFAULT_QOS)})

    def lineage(self, association: Association) -> list[Association]:
        """Itself and all above it, ending with the root."""
        found = [association]
        while found[-1].parent_key:
            found.append(self.associations[found[-1].parent_key])
        return found

    def association_of(self, account: str, user: str, queue: str) -> Association | None:
        """The one that a job is charged to."""
        get = self.associations.get
        return get(association_key(account, user, queue)) or get(association_key(account, user))


class Consumption(Struct, array_like=True, gc=False):
    """Decayed use by measure, in units times seconds, as it stood at a moment."""

    at: float
    used: dict[str, float]


class Standing(Struct, frozen=True, omit_defaults=True):
    """Where an account or user stands in fair share. A user with no account is under the root."""

    account: str
    user: str
    queue: str
    parent: str
    shares: int
    target: float
    """Its part of the whole cluster, 0 to 1."""
    used: dict[str, float]
    """As in `Consumption`, now."""
    usage: float
    """The figure that fair share goes by: CPU seconds, or those of the pool where there is one."""
    usage_part: float
    """Its part of all usage, 0 to 1."""
    effective_part: float
    """That, drawn towards its parent's."""
    factor: float
    """1 with no usage, 0.5 at its target, and towards 0 beyond."""
    rank: int
    """By the walk down the tree that the sort key `fair_share` makes; lower goes first."""
    running: dict[str, int] = {}
