"""What a cluster file asks for. Apart from its reader, which most commands need not import."""

import re

from msgspec import Struct

from qyard.model import bounds
from qyard.model.account_edits import Edit
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_integer, parse_size
from qyard.model.users import IdentityMode

ROLES = ("controller", "db", "api", "submitter", "worker")
BACKUP = "controller-backup"
MOST_NODES = 250
DEFAULT_NAME = "default"
DEFAULT_REALM = "sind"
SERVICE_USER = "qyard"
SYSTEM_IDS = {"root": 0, "tty": 5, "sshd": 100, SERVICE_USER: 990, "nobody": 65534}
"""Every node has a user and a group of each name."""


class NodeSpec(Struct, frozen=True):
    name: str
    role: str
    cpus: int = 1
    memory: int = 512 << 20
    tmp_size: int = 256 << 20
    managed: bool = True


class User(Struct, frozen=True):
    name: str
    uid: int
    gid: int
    groups: tuple[str, ...] = ()


class ClusterSpec(Struct, frozen=True):
    name: str
    realm: str
    nodes: tuple[NodeSpec, ...]
    users: tuple[User, ...]
    groups: dict[str, int]
    identity: IdentityMode
    controller_users: bool
    accounts: tuple[Edit, ...]
    data_source: str | None
    """A directory of the host, "" for one of the lab's own, or None if the file does not say."""
    data_path: str
    auth: str
    security: str
    dialect: str
    settings: dict[str, str]
    queues: dict[str, dict[str, str]]
    queue_verbs: dict[str, list[str]]
    notes: tuple[str, ...]
    """All that the file says and that has no effect."""

    @property
    def managed(self) -> bool:
        return self.nodes[0].managed

    @property
    def has_two_heads(self) -> bool:
        return self.managed and any(node.name == BACKUP for node in self.nodes)

    @property
    def login(self) -> str:
        """The submitter, or else the controller."""
        return "submitter" if any(n.role == "submitter" for n in self.nodes) else "controller"

    def has_users(self, node: NodeSpec) -> bool:
        """Whether a node gets the Linux accounts."""
        if self.identity == "local" or not node.managed:
            return True
        if self.identity == "nssSlurm":
            return node.role != "worker"
        return node.role == self.login or (node.role == "controller" and self.controller_users)


def parse_label(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?", text):
        raise QyardError(
            f"{quoted(text)} cannot name a cluster or a realm: use up to 63 lowercase letters, "
            "digits and inner hyphens"
        )
    return text


def parse_cpus(text: str) -> int:
    return parse_integer(text, 1, bounds.CPUS)


def parse_memory(text: str) -> int:
    """A bare number counts bytes, as it does for Docker."""
    if (size := parse_size(text, bare_unit=1)) < 6 << 20:
        raise QyardError(f"{quoted(text)} is less than 6m: write a size like 512m or 4g")
    return size
