"""A host's connection to its server."""

import hmac
import os
import ssl

from qyard.auth import keys, tls
from qyard.auth.call import Call, reaching
from qyard.auth.leader import find_leader
from qyard.local import heads
from qyard.local.home import Home
from qyard.local.site import SiteConfig, write_file
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import Term
from qyard.wire.site import Challenge, HostProof, Identity, Renew, Renewed, Welcome


def host_context(home: Home, config: SiteConfig) -> ssl.SSLContext | None:
    if config.security == "plain":
        return None
    identity = keys.host_secret(home, keys.HOST_CERTIFICATE)
    return tls.context(identity, keys.host_secret(home, keys.AUTHORITY), server=False)


async def prove_host(
    call: Call, challenge: Challenge, home: Home, config: SiteConfig, user: Identity | None = None
) -> None:
    """Each end shows that it knows this host's key."""
    key = keys.host_secret(home, keys.HOST_KEY)
    proof = HostProof(config.host_name, os.urandom(16), b"", user is not None)
    if user and config.auth == "key":
        cluster_key = keys.host_secret(home, keys.CLUSTER_KEY)
        proof.user_token = keys.user_token(cluster_key, challenge.nonce, user)
    proof.signature = keys.host_signature(key, challenge.nonce, proof)
    welcome = await call.ask(proof, Welcome)
    if not hmac.compare_digest(
        welcome.signature, keys.server_signature(key, challenge.nonce, proof)
    ):
        raise QyardError("what answered is not this site's server", Cause.DENIED)


async def dial(
    home: Home, config: SiteConfig, user: Identity | None = None, *, after: Call | None = None
) -> Call:
    """Connect as this host, or on behalf of one of its users.

    With `after`, only to a later server than that call reached, on another head.
    """
    known = heads.load(home)
    addresses, least = heads.addresses(known, config), known.term
    if after:
        addresses = [each for each in addresses if each != after.address]
        least = Term(after.term.store, after.term.epoch + 1)
    call, challenge = await find_leader(addresses, host_context(home, config), least)
    try:
        async with reaching(*call.address):
            await prove_host(call, challenge, home, config, user)
    except BaseException:
        call.close()
        raise
    return call


async def renew_certificate(home: Home, config: SiteConfig) -> bytes:
    """With a new private key, which never leaves this host."""
    from qyard.auth.certificates import new_key_pair

    private, public = new_key_pair()
    call = await dial(home, config)
    try:
        async with reaching(*call.address):
            certificate = (await call.ask(Renew(public), Renewed)).certificate
    finally:
        call.close()
    write_file(home.file(f"node_priv/{keys.HOST_CERTIFICATE}"), private + certificate)
    return certificate
