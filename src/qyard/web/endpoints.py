"""How a route is declared. One table serves the requests and makes the OpenAPI document."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from qyard.client.api import Client
from qyard.model.errors import Cause, QyardError
from qyard.wire.tokens import SignedIn

JSON = "application/json"
EVENT_STREAM = "text/event-stream"


class Call(NamedTuple):
    client: Client
    """Signed in as `user`."""
    user: SignedIn
    path: Mapping[str, str]
    query: Any
    body: Any
    headers: Mapping[str, str]


class Stream(NamedTuple):
    """What a handler of an `EVENT_STREAM` returns."""

    events: Iterator[Sequence[tuple[str, object]]]
    """Names with their data, in batches. An empty one shows that the stream is alive."""
    close: Callable[[], None]
    """Called from another thread."""


class Endpoint(NamedTuple):
    method: Literal["GET", "POST", "PATCH", "DELETE"]
    path: str
    handler: Callable[[Call], Any]
    """Runs in a thread, and raises `QyardError`."""
    summary: str
    reply: Any
    """The type of what the handler returns. Of a stream, that of each event's data by name."""
    query: Any = None
    body: Any = None
    """Like `query`, a struct. If all its fields have defaults, it may be left out."""
    status: int = 200
    media_type: str = JSON
    internal: bool = False
    """It may change in any release."""


class Api(NamedTuple):
    title: str
    version: str
    document: str
    """The path of its OpenAPI document."""
    endpoints: Sequence[Endpoint]
    failure: type
    describe_failure: Callable[[QyardError], object]
    spellings: Callable[[str], Sequence[str]] = lambda path: [path]
    """All the paths that stand for a documented one."""


class HttpError(QyardError):
    def __init__(self, status: int, message: str, cause: Cause = Cause.INVALID) -> None:
        super().__init__(message, cause)
        self.status = status


_STATUSES = {
    Cause.BAD_TOKEN: 401,
    **dict.fromkeys((Cause.DENIED, Cause.GROUP_DENIED), 403),
    Cause.UNKNOWN_JOB: 404,
    **dict.fromkeys((Cause.ENDED, Cause.WRONG_STATE, Cause.OVERLAP, Cause.BUSY), 409),
    Cause.QUEUE_DISABLED: 409,
    Cause.TOO_MANY_JOBS: 429,
    **dict.fromkeys((Cause.UNREACHABLE, Cause.STORE), 503),
}
_UNKNOWN = (Cause.UNKNOWN_NODE, Cause.UNKNOWN_QUEUE, Cause.UNKNOWN_RESERVATION)


def status_of(error: QyardError, path: str) -> int:
    """An unknown queue is "not found" if the path names it, and a bad request if a job does."""
    if isinstance(error, HttpError):
        return error.status
    if error.cause in _UNKNOWN and "{name}" in path:
        return 404
    return _STATUSES.get(error.cause, 400)
