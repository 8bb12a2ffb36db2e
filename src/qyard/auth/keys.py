"""Signatures, and the files that hold a host's secrets."""

import hmac
import os
from pathlib import Path

import msgspec

from qyard.local.home import Home
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.wire.site import HostProof, Identity

_SIGNATURE_BYTES = 32

# In sched_priv, on the head.
SERVER_KEY = "server.key"
AUTHORITY_KEY = "authority.key"
# In node_priv.
HOST_KEY = "host.key"
HOST_CERTIFICATE = "host.pem"
# In both.
CLUSTER_KEY = "cluster.key"
AUTHORITY = "authority.crt"


def new_key() -> bytes:
    return os.urandom(32)


def read_secret(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise QyardError(f"cannot read {printable(path)}: {error.strerror}") from None


def server_secret(home: Home, name: str) -> bytes:
    return read_secret(home.file(f"sched_priv/{name}"))


def host_secret(home: Home, name: str) -> bytes:
    return read_secret(home.file(f"node_priv/{name}"))


def sign(key: bytes, purpose: str, *parts: object) -> bytes:
    """A signature made for one purpose is good for no other."""
    return hmac.digest(key, msgspec.msgpack.encode((purpose, parts)), "sha256")


def host_key(server_key: bytes, name: str, serial: bytes) -> bytes:
    return sign(server_key, "host key", name, serial)


def host_signature(key: bytes, challenge: bytes, proof: HostProof) -> bytes:
    return sign(key, "host", challenge, proof.name, proof.nonce, proof.for_user, proof.user_token)


def server_signature(key: bytes, challenge: bytes, proof: HostProof) -> bytes:
    return sign(key, "server", challenge, proof.nonce)


def user_token(cluster_key: bytes, challenge: bytes, identity: Identity) -> bytes:
    """Good on the one connection that was given this challenge."""
    body = msgspec.msgpack.encode(identity)
    return sign(cluster_key, "user", challenge, body) + body


def open_user_token(cluster_key: bytes, challenge: bytes, token: bytes) -> Identity:
    signature, body = token[:_SIGNATURE_BYTES], token[_SIGNATURE_BYTES:]
    if not hmac.compare_digest(signature, sign(cluster_key, "user", challenge, body)):
        raise QyardError("the token was not signed with the cluster key", Cause.DENIED)
    return msgspec.msgpack.decode(body, type=Identity)
