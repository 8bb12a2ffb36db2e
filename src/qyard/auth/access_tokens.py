"""JSON Web Tokens with Slurm's claims, signed with HS256."""

import math
from contextlib import suppress
from typing import Annotated, Any

import jwt
import msgspec
from msgspec import Meta, Struct

from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.model.users import Entry

_Id = Annotated[int, Meta(ge=0, lt=2**32 - 1)]
_Text = Annotated[str, Meta(min_length=1)]


class Claims(Struct, frozen=True):
    user: str
    expires: float
    entry: Entry | None = None
    plain: bool = False
    """It gives no role, because its user had none on the host where it was made."""


class _Required(Struct):
    exp: float
    sun: str = ""
    username: str = ""
    qyard_plain: bool = False


class _Account(Struct):
    name: _Text
    gecos: _Text
    dir: _Text
    shell: _Text
    gids: list[_Id] | None = None
    groups: dict[str, _Id] | None = None


class _Identity(Struct):
    uid: _Id
    gid: _Id
    id: _Account


def encode(claims: Claims, key: bytes, now: float) -> str:
    fields: dict[str, Any] = {"sun": claims.user, "iat": int(now), "exp": int(claims.expires)}
    if claims.plain:
        fields["qyard_plain"] = True
    if entry := claims.entry:
        groups = {name or str(gid): gid for gid, name in entry.groups}
        texts = (entry.gecos or entry.name, entry.home or "/", entry.shell or "/bin/sh")
        identity = _Identity(entry.uid, entry.gid, _Account(entry.name, *texts, groups=groups))
        fields |= msgspec.to_builtins(identity)
        del fields["id"]["gids"]
    return jwt.encode(fields, key, "HS256")


def decode(token: str, key: bytes, now: float) -> Claims:
    if len(token) > bounds.TOKEN_BYTES:
        raise _bad(f"is longer than {bounds.TOKEN_BYTES:,} bytes")
    try:
        # A token that was made on another host may come from a clock that is a little ahead.
        fields = jwt.decode(token, key, ["HS256"], {"verify_exp": False, "verify_iat": False})
        required = msgspec.convert(fields, _Required)
    except jwt.InvalidSignatureError:
        raise _bad("was not signed with this cluster's key, or has been revoked") from None
    except jwt.InvalidAlgorithmError:
        raise _bad("is not signed with HS256") from None
    except (jwt.InvalidTokenError, msgspec.ValidationError, RecursionError) as error:
        raise _bad(f"is malformed: {printable(str(error)[:200])}") from None
    user = required.sun or required.username
    if not user or not user.isprintable():
        raise _bad("names no user in its claim 'sun'")
    if math.isnan(required.exp) or required.exp <= now:
        raise _bad("has expired")
    if required.exp > now + bounds.TOKEN_SECONDS + 3600:
        raise _bad(f"lasts longer than the limit of {bounds.TOKEN_SECONDS // 86400} days")
    return Claims(user, required.exp, _entry(fields, user), required.qyard_plain)


def _entry(fields: dict[str, Any], user: str) -> Entry | None:
    """An incomplete set of claims is ignored."""
    with suppress(msgspec.ValidationError):
        identity = msgspec.convert(fields, _Identity)
        account = identity.id
        if account.name != user:
            raise _bad("has the identity of another user than the one that it names")
        if account.groups is None and account.gids is None:
            return None
        named = {gid: name for name, gid in (account.groups or {}).items()}
        groups = dict.fromkeys((identity.gid, *(account.gids or ())), "") | named
        texts = (account.gecos, account.dir, account.shell)
        return Entry(user, identity.uid, identity.gid, *texts, tuple(groups.items()))
    return None


def _bad(what: str) -> QyardError:
    return QyardError(f"the token {what}; 'qyard token' makes a new one", Cause.BAD_TOKEN)
