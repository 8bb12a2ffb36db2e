"""Agents and users that speak the real protocol, with nothing behind them.

Hosts enrol, keep their keys and prove themselves through qyard's own code.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from qyard.admin import setup
from qyard.auth import tokens
from qyard.auth.call import Call
from qyard.auth.dial import dial
from qyard.local import site
from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.model.reports import Acknowledge, Disown, Report, Steer
from qyard.model.site import Machine
from qyard.model.task import AttemptId, Outcome, State
from qyard.model.users import Entry
from qyard.wire import requests as rq
from qyard.wire.agent import Configure, Join, Launch, Ping, ToAgent
from qyard.wire.framing import Unpacker, pack
from qyard.wire.site import Application, Identity

CPUS, MEMORY = 40, 256 << 30
_FIRST_UID = 700_000
_DIALS_AT_ONCE = 32
"""One process makes every handshake, and with more would time out on its own account."""
_RETRY_SECONDS = 2
"""The longest pause of a real agent."""


def enrol(directory: Path, token: str, names: list[str]) -> list[Home]:
    def one(name: str) -> Home:
        application = Application(b"", b"", name, name)
        return setup.join(Home(str(directory / name)), parsed, application, compute=False)

    parsed = tokens.parse_token(token)
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(one, names))


class _Agent:
    def __init__(self, fleet: "Fleet", home: Home) -> None:
        self._fleet, self._home, self._config = fleet, home, site.load(home)
        cores = [(core, core + CPUS // 2) for core in range(CPUS // 2)]
        topology = (tuple(cores[: CPUS // 4]), tuple(cores[CPUS // 4 :]))
        name = self._config.host_name
        self._machine = Machine(name, CPUS, MEMORY, f"boot-of-{name} 1", "v2", topology)
        self.records: dict[AttemptId, Report] = {}
        self.unsteered: set[AttemptId] | None = None
        """Those of its `Join` that the server is yet to answer for; None until it is heard."""
        self._call: Call | None = None
        self._beat: asyncio.TimerHandle | None = None

    async def stay_connected(self) -> None:
        while True:
            with suppress(OSError, QyardError):
                await self._attend()
            self._call = self.unsteered = None
            await asyncio.sleep(random.uniform(0, _RETRY_SECONDS))

    async def _attend(self) -> None:
        async with self._fleet.dialling:
            call = self._call = await dial(self._home, self._config)
        self._send(Join(self._machine, list(self.records.values()), 1))
        unpacker: Unpacker[ToAgent] = Unpacker(ToAgent)
        told = set(self.records)
        try:
            while data := await call.reader.read(1 << 16):
                self.unsteered = told
                unpacker.feed(data)
                while (message := unpacker.pop()) is not None:
                    self._hear(message, told)
        finally:
            call.close()

    def _send(self, message: object) -> None:
        if self._call:
            self._call.writer.write(pack(message))

    def _hear(self, message: ToAgent, told: set[AttemptId]) -> None:
        match message:
            case Configure(heartbeat=seconds):
                self._ping(seconds)
            case Launch(attempt=attempt) if attempt not in self.records:
                self.records[attempt] = Report(attempt, pid=1000, ready=bool(message.task.parts))
                self._send(self.records[attempt])
                if not message.part:
                    self._fleet.running.append((self, attempt))
                    self._fleet.starts += 1
            case Steer(attempt=attempt, task=task):
                told.discard(attempt)
                if task.stop or task.ending:
                    self.end(attempt, State.CANCELLED)
            case Acknowledge(attempt=attempt) | Disown(attempt=attempt):
                told.discard(attempt)
                self.records.pop(attempt, None)

    def _ping(self, seconds: float) -> None:
        if self._beat:
            self._beat.cancel()
        self._send(Ping(time.monotonic()))
        self._beat = asyncio.get_running_loop().call_later(seconds, self._ping, seconds)

    def end(self, attempt: AttemptId, state: State = State.COMPLETED) -> None:
        if (record := self.records.get(attempt)) and not record.outcome:
            outcome = Outcome(state, time.time(), 0)
            self.records[attempt] = Report(attempt, record.pid, outcome=outcome)
            self._send(self.records[attempt])


class Fleet:
    """A job runs until it is told to end."""

    def __init__(self, homes: list[Home]) -> None:
        self.dialling = asyncio.Semaphore(_DIALS_AT_ONCE)
        self.running: list[tuple[_Agent, AttemptId]] = []
        self.starts = 0
        self._random = random.Random(1)
        self._agents = [_Agent(self, home) for home in homes]
        self._tasks = [asyncio.create_task(agent.stay_connected()) for agent in self._agents]

    async def reconciled(self) -> None:
        """Until the server has answered for every attempt of every agent."""
        while any(agent.unsteered != set() for agent in self._agents):
            await asyncio.sleep(0.1)

    async def end(self, count: int) -> None:
        """Some jobs, at random, and wait until the server has stored that."""
        ended = [self._end_one() for _ in range(count)]
        while any(attempt in agent.records for agent, attempt in ended):
            await asyncio.sleep(0.002)

    async def turn_over(self, rate: int, seconds: float) -> None:
        await at_rate(rate, seconds, lambda _: self._end_one())

    def _end_one(self) -> tuple[_Agent, AttemptId]:
        running, chosen = self.running, self._random.randrange(len(self.running))
        running[chosen], running[-1] = running[-1], running[chosen]
        agent, attempt = running.pop()
        agent.end(attempt)
        return agent, attempt


async def at_rate(rate: int, seconds: float, action: Callable[[float], object]) -> None:
    """Each call is told when it was due, and none waits for the results of another."""
    began = time.monotonic()
    for number in range(int(rate * seconds)):
        await asyncio.sleep((due := began + number / rate) - time.monotonic())
        action(due)


class _Page(Struct, tag="TaskPage"):
    """Its rows are skipped, so that a listing goes as fast as the server can."""

    more: bool


class User:
    """On a login host whose agent vouches for them."""

    def __init__(self, call: Call, name: str) -> None:
        self.name, self._call = name, call
        self._unpacker: Unpacker[Any] = Unpacker(rq.Refusal)
        self._free = asyncio.Lock()

    @classmethod
    async def connect(cls, home: Home, number: int) -> "User":
        name, uid = f"user{number:04}", _FIRST_UID + number
        groups = ((uid, name), (_FIRST_UID - 1 - number % 50, f"group{number % 50}"))
        entry = Entry(name, uid, uid, "", f"/home/{name}", "/bin/sh", groups)
        user = cls(await dial(home, site.load(home), Identity(uid, uid, name, entry)), name)
        await user.ask(rq.Hello(), rq.Done)
        return user

    async def ask(self, request: object, expected: type) -> Any:
        """Of an answer in pages, the last."""
        async with self._free:
            self._call.writer.write(pack(request))
            self._unpacker.expect(expected | rq.Refusal)
            while True:
                while (reply := self._unpacker.pop()) is None:
                    if not (data := await self._call.reader.read(1 << 20)):
                        raise ConnectionResetError
                    self._unpacker.feed(data)
                if isinstance(reply, rq.Refusal):
                    raise QyardError(reply.message, reply.cause)
                if not getattr(reply, "more", False):
                    return reply

    async def skim(self, request: rq.ListTasks) -> None:
        await self.ask(request, _Page)

    def close(self) -> None:
        self._call.close()


async def a_few_at_once(calls: list[Callable[[], Awaitable[Any]]], most: int) -> list[Any]:
    room = asyncio.Semaphore(most)

    async def one(call: Callable[[], Awaitable[Any]]) -> Any:
        async with room:
            return await call()

    return await asyncio.gather(*map(one, calls))
