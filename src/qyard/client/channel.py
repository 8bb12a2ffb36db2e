"""Requests and replies over the connection to a server."""

import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from qyard.local import sockets
from qyard.local.home import Home
from qyard.model.actions import Cancel, PutOnHold, Release
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.wire import requests as rq
from qyard.wire.link import Link
from qyard.wire.requests import Done, Hello, Prove, Refusal

if TYPE_CHECKING:
    from qyard.wire.tokens import SignIn

REPLY_SECONDS = 60
PATIENCE_SECONDS = 60
"""How long a wait that has begun outlasts the absence of the server."""

_TRIES = 4

Reply = TypeVar("Reply")


def patiently(ask: Callable[[], Reply], deadline: float = float("inf")) -> Reply:
    """For a caller that has begun to watch jobs, and so outlasts a restart of the server."""
    deadline = min(deadline, time.monotonic() + PATIENCE_SECONDS)
    while True:
        try:
            return ask()
        except QyardError as error:
            if error.cause is not Cause.UNREACHABLE or time.monotonic() >= deadline:
                raise
        time.sleep(0.25)


class _Unanswered(Exception):
    def __init__(self, was_sent: bool) -> None:
        self.was_sent = was_sent


def _is_repeatable(request: object) -> bool:
    """A `Wait` is not: its caller knows how much of the timeout is left."""
    if isinstance(request, rq.Control):
        return isinstance(request.action, Cancel | PutOnHold | Release)
    settles = rq.Submit | rq.Assign | rq.EditNode | rq.EditQueue | rq.HandOver | rq.IssueToken
    reads = type(request).__name__.startswith(("List", "Get", "Count", "Examine", "SignIn"))
    return (
        reads
        or isinstance(request, settles)
        or (isinstance(request, rq.Wait) and request.timeout == 0)
    )


class Channel:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._link: Link[Any] | None = None
        self._pid = os.getpid()
        self.credentials: SignIn | None = None
        """With these every connection is signed in before it is used."""
        self.unanswered = 0
        """How many requests were sent and got no answer."""

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def call(
        self, request: object, expected: type[Reply], timeout: float | None = REPLY_SECONDS
    ) -> Reply:
        (reply,) = self.pages(request, expected, timeout)
        return reply

    def pages(
        self, request: object, expected: type[Reply], timeout: float | None = REPLY_SECONDS
    ) -> Iterator[Reply]:
        """What is safe to ask twice is asked again, of whichever server has taken over."""
        for tries_left in reversed(range(_TRIES)):
            try:
                yield from self._pages(request, expected, timeout)
                return
            except _Unanswered as error:
                if not tries_left or (error.was_sent and not _is_repeatable(request)):
                    doubt = ", and may or may not have done it" * (not _is_repeatable(request))
                    raise self._unreachable(f"went away before it answered{doubt}") from None

    def _pages(
        self, request: object, expected: type[Reply], timeout: float | None
    ) -> Iterator[Reply]:
        if self._pid != os.getpid():  # A fork would take its parent's replies for its own.
            self.close()
            self._pid = os.getpid()
        # While a reply is open its connection is not on offer, so other calls make their own.
        link, self._link = self._link, None
        reusable = was_sent = has_begun = False
        try:
            if link is None or not _sent(link, request):
                link = self._connect()
                if self.credentials and request is not self.credentials:
                    self._sign_in(link)
                _sent(link, request)  # If it hung up, its reason is waiting to be read.
            was_sent = True
            link.socket.settimeout(timeout)
            link.unpacker.expect(expected | Refusal)
            while not reusable:
                reply = link.receive()
                reusable = not getattr(reply, "more", False)
                if isinstance(reply, Refusal):
                    raise QyardError(reply.message, reply.cause)
                has_begun = True
                yield reply
        except (TimeoutError, BlockingIOError):
            self.unanswered += was_sent
            raise self._unreachable(f"gave no answer for {REPLY_SECONDS} seconds") from None
        except OSError:
            if has_begun:
                raise self._unreachable("went away before it answered") from None
            self.unanswered += was_sent
            raise _Unanswered(was_sent) from None
        finally:
            if reusable and self._link is None:
                self._link = link
            elif link:
                link.close()

    def another(self) -> "Channel":
        """To the same server as the same user, for another thread."""
        other = object.__new__(Channel)
        vars(other).update(vars(self), _link=None)
        return other

    def open(self, request: object, expected: type[Reply]) -> tuple[Link[Any], Reply]:
        """The first reply, and the connection on which others follow, which is the caller's."""
        reply = self.call(request, expected)
        link, self._link = self._link, None
        assert link
        return link, reply

    def _connect(self) -> Link[Any]:
        where = printable(self._home.path)
        try:
            connection = sockets.connect(self._home.socket, REPLY_SECONDS)
        except (FileNotFoundError, ConnectionRefusedError):
            if self._home.is_site:
                message = "qyard is not running on this host; 'sudo qyard up' starts it"
                raise QyardError(message, Cause.UNREACHABLE) from None
            if not self._home.has_store:
                message = f"there is no cluster in {where}; 'qyard up' or a submission starts one"
                raise QyardError(message, Cause.UNREACHABLE) from None
            raise self._unreachable("is not running on this host; 'qyard up' starts it") from None
        except (PermissionError, NotADirectoryError) as error:
            message = f"cannot reach the cluster in {where}: {error.strerror}"
            raise QyardError(message, Cause.DENIED) from None
        # A site's server is its service user, but only root can have put the socket there.
        is_site = self._home.is_site
        owner = os.stat(self._home.path).st_uid if is_site else sockets.peer(connection)[1]
        if owner != (0 if is_site else os.getuid()):
            connection.close()
            raise QyardError(f"the cluster in {where} belongs to another user", Cause.DENIED)
        link: Link[Any] = Link(connection, Refusal)
        if self._home.is_site:
            try:
                self._introduce(link)
            except BaseException:
                link.close()
                raise
        return link

    def _introduce(self, link: Link[Any]) -> None:
        link.socket.settimeout(REPLY_SECONDS)
        link.unpacker.expect(Done | Prove | Refusal)
        _sent(link, Hello(for_token=self.credentials is not None))
        if isinstance(reply := link.receive(), Prove):
            from qyard.auth.credentials import answer

            _sent(link, answer(self._home, reply))
            reply = link.receive()
        if isinstance(reply, Refusal):
            raise QyardError(reply.message, reply.cause)

    def _sign_in(self, link: Link[Any]) -> None:
        from qyard.wire.tokens import SignedIn

        link.socket.settimeout(REPLY_SECONDS)
        link.unpacker.expect(SignedIn | Refusal)
        _sent(link, self.credentials)
        if isinstance(reply := link.receive(), Refusal):
            raise QyardError(reply.message, reply.cause)

    def _unreachable(self, what: str) -> QyardError:
        return QyardError(f"the server of {printable(self._home.path)} {what}", Cause.UNREACHABLE)


def _sent(link: Link[Any], request: object) -> bool:
    try:
        link.send(request)
    except ConnectionError:
        return False
    return True
