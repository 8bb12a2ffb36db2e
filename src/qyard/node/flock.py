"""The agent's shepherds: finding those of an earlier agent, starting more, retiring spare ones."""

import asyncio
import logging
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from qyard.local import sockets
from qyard.local.daemon import raise_descriptor_limit
from qyard.local.home import Home
from qyard.model.reports import Acknowledge, Report
from qyard.model.task import AttemptId, Outcome, State
from qyard.node.record import RecordFile, unstarted_report
from qyard.node.shepherd_link import ShepherdLink
from qyard.wire.agent import Contact, ForShepherd, Launch
from qyard.wire.shepherd import CgroupLayout, Greeting, Hatch

_SPARES = 2
_RETIRE_SECONDS = 5
_REVIVE_SECONDS = 0.5
_CONNECT_SECONDS = 1


class _Place:
    """A directory of the spool, and whichever shepherd is in it."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.link: ShepherdLink | None = None
        self.greeted = False
        self.inherited = False
        """From an earlier agent, and not yet heard from."""
        self.hatched = False
        """This agent started the shepherd that it is connected to."""
        self.may_have_lease = True
        self.report: Report | None = None
        self.earlier: dict[AttemptId, Report] = {}
        """The ends of the tasks before it in its lane, until they are acknowledged."""
        self.launch: Launch | None = None
        """Until the shepherd shows that it has the attempt on record."""


class Flock:
    def __init__(
        self, home: Home, spool: str, layout: CgroupLayout, on_report: Callable[[Report], None]
    ) -> None:
        self._home = home
        self._descriptor_limit = raise_descriptor_limit()
        self._layout = layout
        self._on_report = on_report
        self._directory = os.path.join(spool, "shepherds")
        self._loop = asyncio.get_running_loop()
        self._zygote: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle: list[_Place] = []
        self._busy: dict[AttemptId, _Place] = {}
        self._unheard: set[_Place] = set()
        self._leaving: dict[_Place, asyncio.Future[None]] = {}
        self._all_heard = asyncio.Event()
        self._retirement: asyncio.TimerHandle | None = None

    async def gather(self, *, warm: bool) -> None:
        """Hear from every shepherd, living or dead, that an earlier agent left."""
        _make_passable(self._directory)
        self._unheard = {_Place(entry.path) for entry in os.scandir(self._directory)}
        for place in self._unheard:
            RecordFile(os.fsencode(place.directory)).check_version()
        if not (self._unheard or warm):
            return
        self._unheard = self._unheard or {_Place(self._new_directory())}
        for place in sorted(self._unheard, key=lambda place: place.directory):
            place.inherited = True
            self._revive(place)
        await self._all_heard.wait()

    def reports(self) -> list[Report]:
        found = (place.earlier.get(attempt, place.report) for attempt, place in self._busy.items())
        return list(filter(None, found))

    async def disband(self) -> None:
        """See off all but the shepherds whose jobs still run."""
        ended = [place for place in self._busy.values() if place.report and place.report.outcome]
        for place in (*self._idle, *ended):
            self._retire(place)
        if self._zygote:
            self._zygote[1].close()
        if self._leaving:
            await asyncio.wait(self._leaving.values(), timeout=_RETIRE_SECONDS)
        if self._zygote:
            self._zygote[0].wait()

    def renew_leases(self, contact: float | None) -> None:
        leased = (attempt for attempt, place in self._busy.items() if place.may_have_lease)
        self.deliver([Contact(attempt, contact) for attempt in leased])

    def deliver(self, orders: Sequence[ForShepherd | Contact]) -> None:
        addressed: dict[ShepherdLink, None] = {}
        for order in orders:
            place = self._busy.get(order.attempt)
            if place and order.attempt in place.earlier:
                if isinstance(order, Acknowledge) and not order.steps:
                    del place.earlier[order.attempt], self._busy[order.attempt]
                    if place.link:
                        place.link.queue(order)  # It goes with whatever is sent next.
                continue
            if isinstance(order, Launch):
                place = None if place else self._assign(order)
            if place and place.link:
                place.link.queue(order)
                addressed[place.link] = None
            if place and isinstance(order, Acknowledge) and not order.steps:
                self._set_free(place)
        for link in addressed:
            link.flush()

    def follow(self, ended: Report, launch: Launch) -> None:
        """Give the shepherd of an attempt that has just ended the next task of its lane."""
        place = self._busy.get(ended.attempt)
        if place and place.link and place.hatched and place not in self._leaving:
            place.earlier[ended.attempt] = ended
            self._idle.append(place)
        self.deliver([launch])

    def _assign(self, launch: Launch) -> _Place | None:
        try:
            place = self._idle.pop() if self._idle else self._connect(_Place(self._new_directory()))
        except OSError as error:
            self._on_report(unstarted_report(launch.attempt, error))
            return None
        place.launch, place.report = launch, Report(launch.attempt)
        place.may_have_lease = bool(launch.task.lease)
        self._busy[launch.attempt] = place
        return place

    def _set_free(self, place: _Place) -> None:
        if place.report:
            self._busy.pop(place.report.attempt, None)
        place.report = place.launch = None
        if not (place.link and place.greeted):
            return
        if not place.hatched:
            self._retire(place)  # It may be of an older release.
            return
        self._idle.append(place)
        if len(self._idle) > _SPARES and not self._retirement:
            self._retirement = self._loop.call_later(_RETIRE_SECONDS, self._retire_spares)

    def _retire_spares(self) -> None:
        self._retirement = None
        while len(self._idle) > _SPARES:
            self._retire(self._idle.pop(0))

    def _retire(self, place: _Place) -> None:
        if place.link and place not in self._leaving:
            self._leaving[place] = self._loop.create_future()
            place.link.end_sending()

    def _new_directory(self) -> str:
        return os.path.join(self._directory, os.urandom(6).hex())

    def _connect(self, place: _Place) -> _Place:
        path = os.path.join(place.directory, "socket")
        place.greeted = place.hatched = False
        try:
            connection = sockets.connect(path, _CONNECT_SECONDS)
        except (ConnectionRefusedError, FileNotFoundError):
            # The socket listens from here on, so no later agent can put a second shepherd here.
            _make_passable(place.directory)
            with sockets.full(sockets.listen(path)) as listener:
                connection = sockets.connect(path, _CONNECT_SECONDS)
                hatch = Hatch(os.fsencode(place.directory), self._layout, place.inherited)
                socket.send_fds(
                    self._zygote_socket(), [msgspec.msgpack.encode(hatch)], [listener.fileno()]
                )
            place.hatched = True
        on_messages, on_close = partial(self._hear, place), partial(self._lose, place)
        place.link = ShepherdLink(connection.detach(), on_messages, on_close)
        return place

    def _zygote_socket(self) -> socket.socket:
        if self._zygote and self._zygote[0].poll() is not None:
            self._zygote[1].close()
            self._zygote = None
        if not self._zygote:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            command = [*self._home.python, "-m", "qyard.node.zygote", self._home.path]
            command.append(str(self._descriptor_limit))
            with theirs:
                self._zygote = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2), ours
        return self._zygote[1]

    def _revive(self, place: _Place) -> None:
        try:
            self._connect(place)
        except OSError as error:
            logging.error("cannot reach a shepherd in %s: %s", place.directory, error)
            self._loop.call_later(_REVIVE_SECONDS, self._revive, place)

    def _hear(self, place: _Place, messages: list[Greeting | Report]) -> None:
        for message in messages:
            if isinstance(message, Report):
                self._note(place, message)
            else:
                for report in message.earlier:
                    place.earlier[report.attempt], self._busy[report.attempt] = report, place
                    self._on_report(report)
                self._greet(place, message.report)

    def _greet(self, place: _Place, report: Report | None) -> None:
        place.greeted, place.inherited = True, False
        if report and (place.report is None or place.report.attempt == report.attempt):
            self._note(place, report)
        elif place in self._unheard and place.launch and place.link:
            # The last shepherd here died before it had the attempt on record, so it never began.
            place.link.queue(place.launch)
            place.link.flush()
        elif place.report is None:
            self._set_free(place)
        elif place in self._unheard:
            detail = "was lost: its shepherd died and left no record"
            outcome = place.report.outcome or Outcome(State.LOST, time.time(), detail=detail)
            self._note(place, Report(place.report.attempt, outcome=outcome))
        self._unheard.discard(place)
        if not self._unheard:
            self._all_heard.set()

    def _note(self, place: _Place, report: Report) -> None:
        place.launch, place.report = None, report
        self._busy[report.attempt] = place
        self._on_report(report)

    def _lose(self, place: _Place) -> None:
        place.link = None
        if left := self._leaving.pop(place, None):
            if place.report is None:
                shutil.rmtree(place.directory, ignore_errors=True)
            left.set_result(None)
            return
        if place in self._idle:
            self._idle.remove(place)
        elif place.report:
            logging.warning("the shepherd of attempt %s has gone", place.report.attempt)
        self._unheard.add(place)
        stillborn = place.hatched and not place.greeted
        self._loop.call_later(_REVIVE_SECONDS if stillborn else 0, self._revive, place)


def _make_passable(directory: str) -> None:
    """A job's user must get through to its script. Everything else inside is private."""
    os.makedirs(directory, exist_ok=True)
    os.chmod(directory, 0o711)
