"""Join tokens. The server keeps no list of them: it can work out a token's secret again."""

import base64
import binascii
from typing import TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from msgspec import Struct

from qyard.auth.keys import sign
from qyard.local.site import Security
from qyard.model.errors import Cause, QyardError
from qyard.model.users import IdentityMode

_PREFIX = "qy1-"

Contents = TypeVar("Contents")


class JoinToken(Struct, frozen=True, array_like=True):
    server: str
    port: int
    security: Security
    expires: int
    salt: bytes
    secret: bytes
    identity: IdentityMode = "local"

    def __str__(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")


def parse_token(text: str) -> JoinToken:
    try:
        packed = base64.urlsafe_b64decode("".join(text.split()).removeprefix(_PREFIX) + "==")
        return msgspec.msgpack.decode(packed, type=JoinToken)
    except (binascii.Error, msgspec.DecodeError, ValueError):
        raise QyardError("this is not a whole join token; 'qyard site token' makes one") from None


def secret_of(server_key: bytes, expires: int, salt: bytes) -> bytes:
    return sign(server_key, "join", expires, salt)


def seal(secret: bytes, contents: object) -> bytes:
    return _fernet(secret).encrypt(msgspec.msgpack.encode(contents))


def unseal(secret: bytes, sealed: bytes, expected: type[Contents]) -> Contents:
    try:
        return msgspec.msgpack.decode(_fernet(secret).decrypt(sealed), type=expected)
    except (InvalidToken, msgspec.DecodeError):
        raise QyardError("the join token is not one of this site's", Cause.DENIED) from None


def _fernet(secret: bytes) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(sign(secret, "seal")))
