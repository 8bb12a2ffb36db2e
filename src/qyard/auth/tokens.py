"""Join tokens. The server keeps no list of them: it can work out a token's secret again."""

import base64
import binascii
from typing import ClassVar, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from msgspec import Struct

from qyard.auth.keys import sign
from qyard.local.site import Security
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import Address
from qyard.model.users import IdentityMode

Contents = TypeVar("Contents")
Kind = TypeVar("Kind", bound="Token")


class Token(Struct, frozen=True, array_like=True):
    """One word for a person to pass on."""

    PREFIX: ClassVar[str]
    DAMAGED: ClassVar[str]

    def __str__(self) -> str:
        packed = base64.urlsafe_b64encode(msgspec.msgpack.encode(self))
        return self.PREFIX + packed.decode().rstrip("=")


class JoinToken(Token, frozen=True):
    PREFIX: ClassVar[str] = "qy1-"
    DAMAGED: ClassVar[str] = "this is not a whole join token; 'qyard site token' makes one"

    server: str
    port: int
    security: Security
    expires: int
    salt: bytes
    secret: bytes
    identity: IdentityMode = "local"
    others: tuple[Address, ...] = ()
    """The other heads."""
    service_user: str = ""
    """Only in a token that joins a head."""


def parse_token(text: str) -> JoinToken:
    return parse(text, JoinToken)


def parse(text: str, kind: type[Kind]) -> Kind:
    try:
        packed = base64.urlsafe_b64decode("".join(text.split()).removeprefix(kind.PREFIX) + "==")
        return msgspec.msgpack.decode(packed, type=kind)
    except (binascii.Error, msgspec.DecodeError, ValueError):
        raise QyardError(kind.DAMAGED) from None


def secret_of(server_key: bytes, expires: int, salt: bytes, *, head: bool = False) -> bytes:
    return sign(server_key, "join as a head" if head else "join", expires, salt)


def seal(secret: bytes, contents: object) -> bytes:
    return _fernet(secret).encrypt(msgspec.msgpack.encode(contents))


def unseal(secret: bytes, sealed: bytes, expected: type[Contents]) -> Contents:
    try:
        return msgspec.msgpack.decode(_fernet(secret).decrypt(sealed), type=expected)
    except (InvalidToken, msgspec.DecodeError):
        raise QyardError("the join token is not one of this site's", Cause.DENIED) from None


def _fernet(secret: bytes) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(sign(secret, "seal")))
