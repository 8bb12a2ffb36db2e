"""The secrets of a site's server, and all that is done with them."""

import hmac
import logging
import os
import ssl
import time
from functools import partial

from qyard.auth import certificates, keys, munge, tls, tokens
from qyard.engine import heads, membership
from qyard.local.background import off_loop
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model import setting_values
from qyard.model.access import Caller
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import Head
from qyard.model.site import Member
from qyard.model.text import check_identifier, printable, quoted
from qyard.model.validation import check_range
from qyard.server.connection import Connection
from qyard.server.core import Core
from qyard.server.directory import Directory
from qyard.server.heads import leadership_of
from qyard.wire import site as wire
from qyard.wire.requests import Credential, IssueToken, Prove, Token

_LONGEST_TOKEN_SECONDS = 90 * 86400
_MUNGE_SECONDS = 5


def tls_context(home: Home, config: SiteConfig) -> ssl.SSLContext | None:
    """The server's own key is new at every start, and never on a disk."""
    if config.security == "plain":
        return None
    authority, key = (keys.server_secret(home, n) for n in (keys.AUTHORITY, keys.AUTHORITY_KEY))
    private, public = certificates.new_key_pair()
    identity = private + certificates.issue(authority, key, "qyard server", public, server=True)
    context = tls.context(identity, authority, server=True)
    context.verify_mode = ssl.CERT_OPTIONAL  # Without one, all that a host can do is enrol.
    return context


class Authority:
    def __init__(self, home: Home, config: SiteConfig, core: Core, directory: Directory) -> None:
        self._config, self._core, self._directory = config, core, directory
        self._home = home
        read = partial(keys.server_secret, home)
        self._server_key, self._cluster_key = read(keys.SERVER_KEY), read(keys.CLUSTER_KEY)
        self._certificate = read(keys.AUTHORITY)
        self._issue = partial(certificates.issue, self._certificate, read(keys.AUTHORITY_KEY))

    def verifying_context(self) -> ssl.SSLContext | None:
        """For looking at the other heads."""
        return tls.verifying(self._certificate) if self._config.security == "tls" else None

    def issue_token(self, request: IssueToken, caller: Caller) -> Token:
        check_range("the life of a token in seconds", request.seconds, 1, _LONGEST_TOKEN_SECONDS)
        config, expires, salt = self._config, int(time.time()) + request.seconds, os.urandom(6)
        if request.head:
            heads.require_trust(caller, "add a head")
            heads.check_room(self._core.cluster)
        secret = tokens.secret_of(self._server_key, expires, salt, head=request.head)
        token = tokens.JoinToken(
            config.server,
            config.port,
            config.security,
            expires,
            salt,
            secret,
            config.identity,
            others=tuple(leadership_of(self._core).addresses[1:]),
            service_user=config.service_user if request.head else "",
        )
        return Token(str(token), expires)

    def _new_head(self, name: str, application: wire.Application, salt: bytes) -> Head:
        cluster = self._core.cluster
        if any(member.serial.startswith(salt) for member in cluster.site.members.values()):
            raise QyardError("a token joins one head, and this one has been used", Cause.DENIED)
        address, port = application.address or ("", 0)
        check_range("a head's port", port, 1, 65534)
        heads.check_room(cluster, head := Head(name, setting_values.address(address), port))
        return head

    def _head_secrets(self) -> wire.HeadSecrets:
        names = [keys.SERVER_KEY, keys.CLUSTER_KEY, keys.AUTHORITY, keys.AUTHORITY_KEY]
        names += [os.path.basename(self._home.passfile)] * os.path.exists(self._home.passfile)
        files = {name: keys.server_secret(self._home, name) for name in names}
        return wire.HeadSecrets(files, self._config.store)

    async def enrol(self, request: wire.Enrol, nonce: bytes, address: str) -> wire.Sealed:
        secret = tokens.secret_of(
            self._server_key, request.expires, request.salt, head=request.head
        )
        application = tokens.unseal(secret, request.sealed, wire.Application)
        if request.expires < time.time():
            raise QyardError(
                "the join token has expired; 'qyard site token' makes a new one", Cause.DENIED
            )
        if application.nonce != nonce:
            raise QyardError("the application was made for another connection", Cause.DENIED)
        name = application.name or await self._directory.name_of_address(address)
        if not name:
            aliases = self._directory.names_of_host(application.own_name)
            name = aliases[0].partition(".")[0] if aliases else application.own_name
        check_identifier("host", name)
        head = self._new_head(name, application, request.salt) if request.head else None
        secrets = self._head_secrets() if head else None
        certificate = self._issue(name, application.public_key, server=False)
        declared = {key: application.declared.get(key) for key in wire.DECLARABLE}
        with self._core.changing() as cluster:
            if name == self._config.host_name:
                raise QyardError(f"{name} is the name of the head node; add --name", Cause.DENIED)
            wanted = {key: value for key, value in declared.items() if value}
            member = membership.enrol(
                cluster, name, request.salt * request.head + os.urandom(16), wanted
            )
            if head:
                heads.add(cluster, head)
        await self._core.committed()
        logging.info("host %s (#%d) has joined from %s", name, member.number, address)
        config = self._config
        granted = wire.Membership(
            nonce=nonce,
            name=name,
            number=member.number,
            auth=config.auth,
            munge_socket=config.munge_socket,
            host_key=self._host_key(name, member),
            cluster_key=self._cluster_key if config.auth == "key" or head else b"",
            authority=self._certificate,
            certificate=certificate,
            leadership=leadership_of(self._core),
            head=secrets,
        )
        return wire.Sealed(tokens.seal(secret, granted))

    def _host_key(self, name: str, member: Member) -> bytes:
        return keys.host_key(self._server_key, name, member.serial)

    def welcome(self, connection: Connection, proof: wire.HostProof, nonce: bytes) -> wire.Welcome:
        member = self._core.cluster.site.members.get(proof.name)
        if member is None:
            message = f"host {quoted(proof.name)} has not joined this site, or was revoked"
            raise QyardError(message, Cause.DENIED)
        if self._config.security == "tls":
            shown = connection.transport.get_extra_info("peercert") or {}
            if shown.get("subject") != ((("commonName", proof.name),),):
                raise QyardError(f"host {proof.name} did not show its certificate", Cause.DENIED)
        key = self._host_key(proof.name, member)
        if not hmac.compare_digest(proof.signature, keys.host_signature(key, nonce, proof)):
            raise QyardError(f"host {proof.name} has the wrong key", Cause.DENIED)
        return wire.Welcome(keys.server_signature(key, nonce, proof))

    async def identify(
        self, connection: Connection, proof: wire.HostProof, nonce: bytes
    ) -> wire.Identity:
        """The user on whose behalf a host has connected."""
        if self._config.auth == "key":
            return keys.open_user_token(self._cluster_key, nonce, proof.user_token)
        connection.send(Prove(nonce))
        claim = (await connection.receive(Credential)).credential
        ids = None
        if self._config.auth == "munge":
            decode = partial(munge.decode, claim, self._config.munge_socket)
            claim, *ids = await off_loop("munged on the server", decode, _MUNGE_SECONDS)
        if not claim.startswith(nonce):
            raise QyardError("the credential was made for another connection", Cause.DENIED)
        name = printable(claim.removeprefix(nonce))
        if ids:
            return wire.Identity(ids[0], ids[1], name)
        if account := await self._directory.account(name):
            return wire.Identity(account.uid, account.gid, name)
        raise QyardError(f"there is no account {quoted(name)} on the head node", Cause.DENIED)

    def renew(self, name: str, request: wire.Renew) -> wire.Renewed:
        return wire.Renewed(self._issue(name, request.public_key, server=False))

    async def compare(self, request: wire.Compare, nonce: bytes, address: str) -> wire.Compared:
        learned = self._core.cluster.site.users
        uids = {name: learned[name] for name in request.users if name in learned}
        uids |= await self._directory.uids(list(request.users))
        return wire.Compared(
            address,
            await self._directory.name_of_address(address) or "",
            {name: uid for name, uid in uids.items() if uid != request.users[name]},
            hmac.compare_digest(request.key_check, keys.sign(self._cluster_key, "check", nonce)),
            self._config.auth,
            self._config.identity,
        )
