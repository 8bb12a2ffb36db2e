"""`Client.peers`: the other clusters that this one trusts."""

from collections.abc import Mapping
from typing import Any

from qyard.client.channel import Channel
from qyard.model.peering import Prospectus
from qyard.wire import peers as rq
from qyard.wire.requests import Done, Token


class PeersClient:
    """`changes` has values for the `may_` fields, `same_names` and `users` of `Peer`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def list(self) -> list[rq.PeerStatus]:
        return self._channel.call(rq.ListPeers(), rq.Peers).peers

    def survey(self, name: str) -> Prospectus:
        """Its queues and devices as they are now. It must let this cluster submit."""
        return self._channel.call(rq.SurveyPeer(name), rq.PeerSurvey).prospectus

    def invite(self, name: str, seconds: int, changes: Mapping[str, Any]) -> Token:
        """For the manager of the cluster of that name to accept, once and within that time."""
        return self._channel.call(rq.InvitePeer(name, seconds, dict(changes)), Token)

    def accept(self, invitation: str, changes: Mapping[str, Any]) -> rq.PeerStatus:
        return self._channel.call(rq.AcceptPeer(invitation, dict(changes)), rq.Peers).peers[0]

    def edit(self, name: str, changes: Mapping[str, Any]) -> None:
        self._channel.call(rq.EditPeer(name, dict(changes)), Done)

    def remove(self, name: str, *, force: bool = False) -> None:
        """Refused while jobs to or from it are live, unless forced."""
        self._channel.call(rq.RemovePeer(name, force), Done)
