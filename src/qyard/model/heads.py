"""The heads of a site: the hosts that run a server, of which one leads."""

from typing import Literal

from msgspec import Struct

Address = tuple[str, int]

MOST_HEADS = 8


class Head(Struct, frozen=True):
    name: str
    address: str
    port: int

    @property
    def where(self) -> Address:
        return self.address, self.port


class HeadStatus(Struct, frozen=True):
    head: Head
    state: Literal["leader", "standby", "no_database", "down"]
    """`no_database`: it runs, and cannot reach the store, so it could not take over."""


class Term(Struct, frozen=True):
    """One server's time in office."""

    store: str = ""
    """Epochs of different stores do not compare."""
    epoch: int = 0

    def is_before(self, other: "Term") -> bool:
        return self.store == other.store and self.epoch < other.epoch


class Leadership(Struct, frozen=True):
    """What a server tells each host. Only a site whose servers hold an election lists heads."""

    term: Term = Term()
    leader: str = ""
    heads: tuple[Head, ...] = ()
    """In the order in which they joined."""
    takeover_timeout: int = 0

    @property
    def addresses(self) -> list[Address]:
        """The leader's first."""
        return [head.where for head in sorted(self.heads, key=lambda h: h.name != self.leader)]


def relay_of(server: Address) -> Address:
    return server[0], server[1] + 1
