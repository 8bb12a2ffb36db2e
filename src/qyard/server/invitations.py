"""The inviting cluster's side of the trust between two. It stores no secret of its peers."""

import hmac
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from qyard.auth import keys, pacts, tokens
from qyard.engine import peers
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Peer
from qyard.model.text import quoted
from qyard.model.validation import check_range
from qyard.server.core import Core
from qyard.server.heads import leadership_of
from qyard.wire import site as wire
from qyard.wire.requests import Token

_LONGEST_SECONDS = 90 * 86400


class Invitations:
    def __init__(self, home: Home, config: SiteConfig, core: Core) -> None:
        self._config, self._core = config, core
        self._server_key = keys.server_secret(home, keys.SERVER_KEY)
        self._authority = keys.server_secret(home, keys.AUTHORITY)

    def invite(self, name: str, seconds: int, changes: Mapping[str, Any]) -> Token:
        check_range("the life of an invitation in seconds", seconds, 1, _LONGEST_SECONDS)
        config = self._config
        peer = Peer(name, os.urandom(16), invited_until=int(time.time()) + seconds)
        with self._core.changing() as cluster:
            peers.add(cluster, peer, changes)
        own = cluster.settings.cluster_name
        where = config.server, config.port, config.security
        others = tuple(leadership_of(self._core).addresses[1:])
        invitation = pacts.Invitation(*where, own, name, self._secret(peer), others)
        return Token(str(invitation), peer.invited_until)

    def _secret(self, peer: Peer) -> bytes:
        return keys.sign(self._server_key, "invitation", peer.pact)

    def _key(self, peer: Peer) -> bytes:
        return keys.sign(self._server_key, "peer key", peer.name, peer.serial)

    def _invited(self, name: str) -> Peer:
        peer = self._core.cluster.site.peers.get(name)
        if peer is None or peer.contact:
            raise QyardError(
                f"cluster {quoted(name)} was not invited, or was removed", Cause.DENIED
            )
        return peer

    async def enrol(self, request: wire.PeerEnrol, nonce: bytes) -> wire.Sealed:
        """Until the new peer has connected it may try again, in case it lost the answer."""
        peer = self._invited(request.name)
        again = "; 'qyard peer invite' makes a new one"
        try:
            made_for = tokens.unseal(self._secret(peer), request.sealed, bytes)
        except QyardError:
            raise QyardError(f"the invitation is not the latest{again}", Cause.DENIED) from None
        if made_for != nonce:
            raise QyardError("the application was made for another connection", Cause.DENIED)
        if peer.invited_until < time.time():
            what = "has expired" if peer.invited_until else "has been used"
            raise QyardError(f"the invitation {what}{again}", Cause.DENIED)
        peer = replace(peer, serial=os.urandom(16))
        with self._core.changing() as cluster:
            peers.put(cluster, peer)
        await self._core.committed()
        logging.info("cluster %s has accepted its invitation", peer.name)
        authority = self._authority if self._config.security == "tls" else b""
        return wire.Sealed(
            tokens.seal(self._secret(peer), wire.Pact(nonce, self._key(peer), authority))
        )

    def welcome(self, proof: wire.PeerProof, nonce: bytes) -> wire.Welcome:
        peer = self._invited(proof.name)
        theirs, ours = pacts.signatures(self._key(peer), nonce, peer.name, proof.nonce)
        if not (peer.serial and hmac.compare_digest(proof.signature, theirs)):
            raise QyardError(f"cluster {peer.name} has the wrong key", Cause.DENIED)
        if peer.invited_until:
            with self._core.changing() as cluster:
                peers.put(cluster, replace(peer, invited_until=0))
        return wire.Welcome(ours)
