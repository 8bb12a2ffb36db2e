"""Requests about peers. They are apart so that a submission need not import them."""

from typing import Any

from msgspec import Struct

from qyard.model.peering import Prospectus
from qyard.model.site import Enforced, Peer


class _Message(Struct, tag=True):
    pass


class ListPeers(_Message):
    pass


class PeerStatus(Struct):
    peer: Peer
    """Without its secrets."""
    address: str
    """Empty for one that dials."""
    linked: bool
    problem: str
    sent: int
    guests: int
    """Live jobs, as is `sent`."""
    enforced: list[Enforced] = []
    """By its nodes, while it is linked."""


class Peers(_Message):
    peers: list[PeerStatus]


class SurveyPeer(_Message):
    name: str


class PeerSurvey(_Message):
    prospectus: Prospectus


class InvitePeer(_Message):
    name: str
    seconds: int
    changes: dict[str, Any]


class AcceptPeer(_Message):
    invitation: str
    changes: dict[str, Any]


class EditPeer(_Message):
    name: str
    changes: dict[str, Any]


class RemovePeer(_Message):
    name: str
    force: bool = False
