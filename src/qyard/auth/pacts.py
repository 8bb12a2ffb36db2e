"""The invited cluster's side of the trust between two: enrolling once, and dialling ever after."""

import hmac
import os
from typing import ClassVar

from qyard.auth import keys, tls, tokens
from qyard.auth.call import Call, reaching
from qyard.auth.leader import find_leader
from qyard.local.site import Security
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import Address
from qyard.model.site import Contact, Peer
from qyard.wire import site as wire


class Invitation(tokens.Token, frozen=True):
    PREFIX: ClassVar[str] = "qyp1-"
    DAMAGED: ClassVar[str] = "this is not a whole invitation; 'qyard peer invite' makes one"

    server: str
    port: int
    security: Security
    host: str
    guest: str
    """The names of the two clusters."""
    secret: bytes
    others: tuple[Address, ...] = ()
    """Its other heads."""


async def enrol(invitation: Invitation) -> Peer:
    context = tls.unverified() if invitation.security == "tls" else None
    addresses = [(invitation.server, invitation.port), *invitation.others]
    call, challenge = await find_leader(addresses, context)
    async with reaching(*call.address):
        try:
            sealed = tokens.seal(invitation.secret, challenge.nonce)
            reply = await call.ask(wire.PeerEnrol(invitation.guest, sealed), wire.Sealed)
        finally:
            call.close()
    pact = tokens.unseal(invitation.secret, reply.sealed, wire.Pact)
    if pact.nonce != challenge.nonce:
        raise QyardError("the answer was made for another connection", Cause.DENIED)
    contact = Contact(
        invitation.server, invitation.port, pact.authority, pact.key, invitation.others
    )
    return Peer(invitation.host, os.urandom(16), contact)


def signatures(key: bytes, challenge: bytes, name: str, nonce: bytes) -> tuple[bytes, bytes]:
    """That of the cluster that dials, and that of the other."""
    return keys.sign(key, "peer", challenge, name, nonce), keys.sign(
        key, "inviter", challenge, nonce
    )


async def dial(own_name: str, contact: Contact) -> Call:
    """Each end shows that it knows the key."""
    context = tls.verifying(contact.authority) if contact.authority else None
    call, challenge = await find_leader(contact.addresses, context)
    async with reaching(*call.address):
        try:
            nonce = os.urandom(16)
            ours, theirs = signatures(contact.key, challenge.nonce, own_name, nonce)
            welcome = await call.ask(wire.PeerProof(own_name, nonce, ours), wire.Welcome)
            if not hmac.compare_digest(welcome.signature, theirs):
                raise QyardError("what answered is not that cluster's server", Cause.DENIED)
        except BaseException:
            call.close()
            raise
        return call
