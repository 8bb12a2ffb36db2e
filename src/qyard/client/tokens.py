"""The tokens with which a user reaches the cluster over HTTP."""

from qyard.client.channel import Channel
from qyard.local.identity import look_up
from qyard.wire import tokens as rq
from qyard.wire.requests import Done

DEFAULT_SECONDS = 1800


class TokensClient:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def issue(self, seconds: int = DEFAULT_SECONDS, user: str = "") -> rq.AccessToken:
        """Only root and the service user may name another. None outlasts the caller's own."""
        request = rq.IssueAccessToken(seconds, user, look_up(user) if user else None)
        return self._channel.call(request, rq.AccessToken)

    def key(self) -> bytes:
        """With which tokens can be made elsewhere, for any user."""
        return self._channel.call(rq.GetTokenKey(), rq.TokenKey).key

    def revoke_all(self) -> None:
        """Replace the key."""
        self._channel.call(rq.ReplaceTokenKey(), Done)
