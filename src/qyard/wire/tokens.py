"""Requests about the tokens with which users sign in from elsewhere, such as over HTTP."""

from msgspec import Struct

from qyard.model.access import Role
from qyard.model.users import Entry


class _Message(Struct, tag=True):
    pass


class SignIn(_Message):
    """From here on the connection is the token's user's. After a refusal it is nobody's."""

    token: str
    user: str = ""
    """The one to act as, which must be the token's own unless that may name others."""


class SignedIn(_Message):
    name: str
    uid: int
    role: Role
    expires: float
    home: str
    shell: str
    cluster: str


class IssueAccessToken(_Message):
    seconds: int
    user: str = ""
    """Empty for the caller."""
    entry: Entry | None = None
    """What the caller's host knows of that user. It counts only under clientIds."""


class AccessToken(_Message):
    token: str
    user: str
    expires: int


class GetTokenKey(_Message):
    pass


class TokenKey(_Message):
    key: bytes


class ReplaceTokenKey(_Message):
    """Revokes every token."""


Request = IssueAccessToken | GetTokenKey | ReplaceTokenKey
