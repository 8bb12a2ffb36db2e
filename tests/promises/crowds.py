"""The excesses that need a whole server. It is the real one, on the simulation's clock."""

import asyncio
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

from promises.excesses import excess
from simulation.history import staged
from simulation.kernel import Host, Process
from simulation.network import Transport

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.site import Machine
from qyard.model.spec import JobSpec, Payload, Submission
from qyard.server import submit_filter, turns
from qyard.server.connection import Connection
from qyard.server.directory import Directory
from qyard.store import pieces
from qyard.wire import requests as rq
from qyard.wire.agent import Join
from qyard.wire.framing import Unpacker, pack
from qyard.wire.news import Follow
from qyard.wire.pages import ListBookings, ListJobs, Window
from qyard.wire.tokens import IssueAccessToken

_JOB = Submission(JobSpec(name=b"job", directory=b"/"), Payload(argv=(b"true",)))


class Callers:
    def __init__(self, heads):
        self.kernel, self._heads = heads.kernel, heads
        self._host, self._sockets = Host(heads.kernel, "login"), []
        heads.start()
        self.kernel.run(1)
        self.send(pack(Join(Machine("n1", 2, 1 << 30, "boot"), [])), user="root")
        self.kernel.run(1)

    def send(self, data, *, user="ada", times=1, is_stranger=False):
        """Over a new connection each time."""
        shell, server = Process(self._host, user), self._heads.leader
        for _ in range(times):
            ours, theirs = self._heads.network.connect(shell, server)
            server.call_soon(self._accept_stranger if is_stranger else server.accept, theirs)
            ours.send(data)
            self._sockets.append(ours)

    def _accept_stranger(self, socket):
        connection = Connection(partial(self._heads.leader.gate.serve_remote, None))
        connection.connection_made(transport := Transport(socket))
        transport.set_protocol(connection)

    def raise_refusal(self):
        """Which must be the only one."""
        unpacker = Unpacker(dict)
        unpacker.feed(b"".join(socket.inbox for socket in self._sockets))
        refusals = [each for each in iter(unpacker.pop, None) if each["type"] == "Refusal"]
        if len(refusals) == 1:
            raise QyardError(refusals[0]["message"])


@contextmanager
def _calling(seconds=1):
    with (
        staged(0) as heads,
        mock.patch.object(Directory, "name_of_address", mock.AsyncMock(return_value=None)),
    ):
        yield (callers := Callers(heads))
        heads.kernel.run(seconds)
        callers.raise_refusal()


def _requesting(bound, words, request):
    @excess(bound, words)
    def ask(rig, n, _):
        with _calling() as callers:
            callers.send(pack(request(n)))


_requesting("JOBS_PER_REQUEST", "jobs in a request", lambda n: rq.Submit(b"key", [_JOB] * n))
_requesting("FOLLOWED", "to follow", lambda n: Follow([Ref(1)] * n))
_requesting("PAGE_JOBS", "jobs on a page", lambda n: ListJobs(Filter(), Window(0, n)))
_requesting("PAGE_OFFSET", "the offset", lambda n: ListJobs(Filter(), Window(n, 1)))
_requesting("PAGE_NODES", "nodes on a page", lambda n: ListBookings(["n1"] * n, 1))
_requesting("SEARCH_BYTES", "to search for", lambda n: rq.ListTasks(Filter(search=b"x" * n)))
_requesting("TOKEN_SECONDS", "lifetime", lambda n: IssueAccessToken(seconds=n))
_requesting("PIECE_BYTES", "piece is larger", lambda n: rq.PutPiece(b"upload", 0, bytes(n)))


@excess("DATA_BYTES_PER_USER", "data of your waiting jobs")
def _(rig, n, _):
    with mock.patch.object(pieces, "sizes", lambda *_: {b"earlier": n - 1}), _calling() as callers:
        callers.send(pack(rq.PutPiece(b"upload", 0, b"x")))


def _as_one_user(work):
    async def serve():
        await turns.Turns().taking(1000, work())

    asyncio.run(serve())


@excess("LONG_LISTINGS_PER_USER", "at most 64 long listings")
def _(rig, n, _):
    async def list_all():
        with ExitStack() as listings:
            for _ in range(n):
                listings.enter_context(turns.long_listing())

    _as_one_user(list_all)


@excess("READS_PER_USER", "2 have begun")
def _(rig, n, _):
    """The others are not refused: they wait."""
    begun = []

    async def never_end(read):
        begun.append(read)
        await asyncio.Event().wait()

    async def read_all():
        reads = [asyncio.create_task(turns.reading(print)) for _ in range(n)]
        await asyncio.sleep(0)
        raise QyardError(f"of {len(reads)}, {len(begun)} have begun")

    with mock.patch.object(asyncio, "to_thread", never_end):
        _as_one_user(read_all)


@excess("STALL_SECONDS", "within 10 seconds")
def _(rig, n, _):
    with _calling(n) as callers:
        callers.send(pack(rq.Hello())[:-1])


@excess("FILTER_SECONDS", "more than 45 seconds")
def _(rig, n, _):
    async def take_a_second(*_):
        return await asyncio.sleep(1, b"{}")

    with mock.patch.object(submit_filter, "off_loop", take_a_second), _calling(n) as callers:
        callers.send(pack(rq.Assign("submit_filter", "/filter")), user="root")
        callers.kernel.run(1)
        callers.send(pack(rq.Submit(b"key", [_JOB] * n)))


@excess("CONNECTIONS_PER_USER", "limit of 2,000 connections")
def _(rig, n, _):
    with _calling() as callers:
        callers.send(b"", times=n)
        callers.send(b"", user="bea")


@excess("CONNECTIONS", "limit of 8,000 connections")
def _(rig, n, _):
    with _calling() as callers:
        for user in ("ada", "bea", "cy", "di"):
            callers.send(b"", user=user, times=bounds.CONNECTIONS_PER_USER)
        callers.send(b"", user="ed", times=n - 4 * bounds.CONNECTIONS_PER_USER)
        callers.send(b"", user="root")


@excess("UNPROVED_CONNECTIONS", "limit of 200 connections")
def _(rig, n, _):
    with _calling() as callers:
        callers.send(b"", times=n, is_stranger=True)


@excess("UNPROVED_FRAME_BYTES", "limit of 65,536 bytes")
def _(rig, n, _):
    with _calling() as callers:
        callers.send(pack(b"")[:4] + n.to_bytes(4), is_stranger=True)
