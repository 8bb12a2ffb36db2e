"""The answers to requests about peers."""

import asyncio
from typing import TYPE_CHECKING

from msgspec.structs import replace

from qyard.engine import peers
from qyard.model.errors import QyardError
from qyard.model.site import Peer
from qyard.model.text import printable
from qyard.server.core import Core
from qyard.server.peer_links import PeerLinks
from qyard.wire import peers as rq
from qyard.wire.requests import Done

if TYPE_CHECKING:
    from qyard.server.invitations import Invitations

Request = rq.ListPeers | rq.SurveyPeer | rq.InvitePeer | rq.AcceptPeer | rq.EditPeer | rq.RemovePeer

_FIRST_LINK_SECONDS = 5


class PeerDesk:
    def __init__(self, core: Core, links: PeerLinks) -> None:
        self._core, self._links = core, links
        self.invitations: Invitations | None = None
        """On a site that has a port."""

    async def answer(self, request: Request) -> object:
        core, reply = self._core, object()
        match request:
            case rq.ListPeers():
                reply = rq.Peers(list(map(self._status, core.cluster.site.peers.values())))
            case rq.SurveyPeer(name):
                peers.find(core.cluster, name)
                reply = rq.PeerSurvey(await self._links.survey(name))
            case rq.InvitePeer(name, seconds, changes):
                if self.invitations is None:
                    raise QyardError(
                        "this cluster opens no port, so it cannot invite; it can accept the "
                        "invitation of a site that does, and jobs then go both ways"
                    )
                reply = self.invitations.invite(name, seconds, changes)
            case rq.AcceptPeer():
                reply = rq.Peers([await self._accept(request)])
            case rq.EditPeer(name, changes):
                with core.changing() as cluster:
                    peers.edit(cluster, name, changes)
                reply = Done()
            case rq.RemovePeer(name, force):
                with core.changing() as cluster:
                    peers.remove(cluster, name, force=force)
                reply = Done()
        await core.committed()
        return reply

    async def _accept(self, request: rq.AcceptPeer) -> rq.PeerStatus:
        from qyard.auth import pacts, tokens

        core, invitation = self._core, tokens.parse(request.invitation, pacts.Invitation)
        own, invited = core.cluster.settings.cluster_name, printable(invitation.guest)
        if own != invitation.guest:
            raise QyardError(
                f"the invitation is for a cluster called {invited}, and this one is {own}; ask for "
                f"another, or rename this one: qyard config set cluster_name {invited}"
            )
        peers.check_new(core.cluster, invitation.host)
        peers.changed(Peer("", b""), request.changes)
        peer = await pacts.enrol(invitation)
        with core.changing() as cluster:
            peers.add(cluster, peer, request.changes)
        await core.committed()
        for _ in range(_FIRST_LINK_SECONDS * 20):
            await asyncio.sleep(0.05)
            if peer.name in core.cluster.traffic.linked or peer.name in self._links.problems:
                break
        return self._status(peers.find(core.cluster, peer.name))

    def _status(self, peer: Peer) -> rq.PeerStatus:
        cluster, contact = self._core.cluster, peer.contact
        return rq.PeerStatus(
            replace(peer, pact=b"", serial=b"", contact=None),
            f"{contact.server}:{contact.port}" if contact else "",
            peer.name in cluster.traffic.linked,
            self._links.problems.get(peer.name, ""),
            *peers.jobs_with(cluster, peer.name),
            enforced=self._links.enforced_by(peer.name),
        )
