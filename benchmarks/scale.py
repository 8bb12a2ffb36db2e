"""One server with 2,000 nodes and 550,000 jobs: `python -m benchmarks.scale`, as root."""

import argparse
import asyncio
import gc
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.rig import Rig
from benchmarks.stand_ins import CPUS, Fleet, User, a_few_at_once, at_rate, enrol
from qyard.client import daemons
from qyard.local import locks
from qyard.local.daemon import raise_descriptor_limit
from qyard.local.home import Home
from qyard.model import actions
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.spec import Chunk, JobSpec, Layout, Payload, Submission
from qyard.model.task import LIVE, State
from qyard.wire import requests as rq

NODES, USERS, PENDING, RUNNING = 2000, 1000, 500_000, 50_000
ENDS_PER_SECOND = REQUESTS_PER_SECOND = 100
FLOOD_CONNECTIONS = 200
_WIDE_JOBS, _WIDE_NODES = 20, 16
_EVERYTHING = rq.ListTasks(Filter(states=LIVE))

_random, _serial = random.Random(1), count()


def _job(user: User) -> Submission:
    """No two have the same name, command, output or size."""
    number, home = next(_serial), f"/home/{user.name}".encode()
    name = b"sample-%08d" % number
    spec = JobSpec(
        name=name,
        directory=b"%s/projects/run-%d" % (home, number // 100),
        command=b"./analyse --input data/%s.fastq" % name,
        stdout=b"logs/%s.out" % name,
        cpus=_random.choices((1, 2, 4, 8), (71, 20, 7, 2))[0],
        memory=(1 << 28) + _random.randrange(1 << 32),
        time_limit=60 * _random.randrange(60, 2880),
    )
    argv = tuple(spec.command.split())
    return Submission(spec, Payload(argv=argv, environment=b"PATH=/usr/bin\0HOME=" + home))


def _wide(user: User) -> Submission:
    """Such jobs head the line, so every pass has room to promise and gaps to fill."""
    layout = Layout((Chunk(_WIDE_NODES, CPUS),))
    spec = JobSpec(name=b"wide", directory=b"/", layout=layout, time_limit=3600, queue="wide")
    return Submission(spec, _job(user).payload)


async def _submit(user: User, jobs: int, make: Callable[[User], Submission] = _job) -> Ref:
    request = rq.Submit(os.urandom(16), [make(user) for _ in range(jobs)])
    return Ref((await user.ask(request, rq.Accepted)).jobs[0])


class Elsewhere:
    """An object in a process of its own, so that its work delays nobody's clock."""

    def __init__(self, make: Callable[..., Any], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far = context.Pipe()
        self._process = context.Process(target=_obey, args=(far, make, arguments), daemon=True)
        self._process.start()
        far.close()

    async def call(self, name: str, *arguments: object) -> Any:
        self._pipe.send((name, arguments))
        return await asyncio.to_thread(self._pipe.recv)

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def _obey(pipe: Connection, make: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    async def serve() -> None:
        target = make(*arguments)
        while True:
            name, values = await asyncio.to_thread(pipe.recv)
            found = getattr(target, name)
            pipe.send(await found(*values) if callable(found) else found)

    gc.set_threshold(100_000, 50, 1000)
    asyncio.run(serve())


class Nuisance:
    """One more user."""

    def __init__(self, login: Home) -> None:
        self._connect = partial(User.connect, login, USERS)

    async def list_everything(self, seconds: float) -> float:
        """Returns how long one listing took."""
        user, began, listings = await self._connect(), time.monotonic(), 0
        while time.monotonic() < began + seconds:
            await user.skim(_EVERYTHING)
            listings += 1
        user.close()
        return (time.monotonic() - began) / listings

    async def flood(self, seconds: float) -> None:
        async def on(number: int, user: User) -> None:
            while True:
                if number < 20:
                    await user.skim(_EVERYTHING)
                elif number < 30:
                    await _submit(user, 1000)
                else:
                    await user.ask(rq.GetStatus(), rq.Status)

        users = await a_few_at_once([self._connect] * FLOOD_CONNECTIONS, 20)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*map(on, count(), users))
        for user in users:
            user.close()


class Run:
    def __init__(self, rig: Rig, size: float, seconds: float) -> None:
        self._rig, self._size, self._seconds = rig, size, seconds
        self._server = rig.client.status().pid
        self._began = time.monotonic()
        self._users: list[User] = []
        self.missed = False

    def _say(self, done: str) -> None:
        spent = f"{time.monotonic() - self._began:4.0f} s, {self._cpu():5.1f} s of CPU"
        print(f"{spent}, {self._memory('VmRSS'):4.0f} MB: {done}", file=sys.stderr)

    def _row(self, work: str, measured: str, target: str, met: bool) -> None:
        self.missed |= not met
        print(f"| {work} | {measured} | {target} | {'yes' if met else 'no'} |", flush=True)

    def _cpu(self) -> float:
        return time.clock_gettime(~self._server << 3 | 2)  # The CPU clock of another process.

    def _memory(self, kind: str) -> float:
        status = Path(f"/proc/{self._server}/status").read_text()
        return int(status.partition(f"{kind}:")[2].split()[0]) * 1024 / 1e6

    def _scaled(self, number: int) -> int:
        return max(round(number * self._size), 1)

    async def measure(self) -> None:
        rig, names = self._rig, [f"n{number:04}" for number in range(self._scaled(NODES))]
        token = rig.client.issue_token(3600).token
        self._login, *homes = enrol(rig.directory / "hosts", token, ["login", *names])
        self._say(f"{len(homes)} nodes have enrolled")
        self._fleet, self._nuisance = Elsewhere(Fleet, homes), Elsewhere(Nuisance, self._login)
        try:
            await self._fleet.call("reconciled")
            self._say("their agents have joined")
            await self._measure()
        finally:
            self._fleet.close()
            self._nuisance.close()

    async def _measure(self) -> None:
        await self._connect()
        await self._fill(self._scaled(RUNNING + PENDING // 10))
        self._rig.client.create_queue("wide", {"priority": 1})
        await _submit(self._users[0], _WIDE_JOBS, _wide)
        few = await self._costs()
        await self._fill(self._scaled(PENDING * 9 // 10))
        many = await self._costs()
        print("| Work | Measured | Target | Met |\n|---|---|---|---|")
        for what, low, high in zip(("submit", "start"), few, many, strict=True):
            measured = f"{high * 1e3:.2f} ms; at a tenth {low * 1e3:.2f} ms: {high / low:.2f} times"
            self._row(f"CPU for each {what}", measured, "under 1.5 times", high / low < 1.5)

        waits, listing, starts = await self._small_requests("list_everything")
        others = f"{starts:.0f} starts a second; a listing takes {listing:.1f} s"
        self._report_waits("Small requests beside listings", waits, f"; {others}")
        memory, peak, state = self._memory("VmRSS"), self._memory("VmHWM"), await self._state()
        peak = max(peak, await self._restart())
        measured = f"{memory:,.0f} MB, {peak:,.0f} MB at its peak"
        self._row(f"Memory with {state}", measured, "under 1,500 MB", peak < 1500)
        await self._connect()
        waits, _, _ = await self._small_requests("flood")
        self._row("Small requests beside a flood", _spread(waits), "99% in 1 s", _p99(waits) < 1)
        self._say("done")

    def _report_waits(self, work: str, waits: list[float], more: str) -> None:
        self._row(work, _spread(waits) + more, "99% in 100 ms", _p99(waits) < 0.1)

    async def _connect(self) -> None:
        for user in self._users:
            user.close()
        calls = [partial(User.connect, self._login, n) for n in range(self._scaled(USERS))]
        self._users = await a_few_at_once([*calls], 20)

    async def _fill(self, jobs: int) -> None:
        each = -(-jobs // len(self._users))
        await a_few_at_once([partial(_submit, user, each) for user in self._users], 3)
        self._say(await self._state())

    async def _state(self) -> str:
        counts = (await self._users[0].ask(rq.CountTasks(Filter(states=LIVE)), rq.Counts)).counts
        pending = sum(each.tasks for each in counts if each.state is State.PENDING)
        return f"{sum(each.tasks for each in counts) - pending:,} running, {pending:,} pending"

    async def _costs(self) -> tuple[float, float]:
        """In lockstep, so that the same number of requests share each pass and each commit."""
        submits, before = self._scaled(2000), self._cpu()
        for _ in range(submits):
            await _submit(_random.choice(self._users), 1)
        between, starts = self._cpu(), await self._fleet.call("starts")
        for _ in range(self._scaled(200)):
            await self._fleet.call("end", 10)
        starts = await self._fleet.call("starts") - starts
        self._say("costs are measured")
        return (between - before) / submits, (self._cpu() - between) / starts

    async def _small_requests(self, nuisance: str) -> tuple[list[float], Any, float]:
        waits: defaultdict[str, list[float]] = defaultdict(list)
        visits = []

        async def visit(user: User, due: float) -> None:
            async def timed(kind: str, answer: Awaitable[Any]) -> Any:
                nonlocal due
                reply, asked, due = await answer, due, time.monotonic()
                waits[kind].append(due - asked)
                return reply

            job = await timed("submit", _submit(user, 1))
            page = await timed("show", user.ask(rq.ListTasks(Filter(refs=(job,))), rq.TaskPage))
            assert page.tasks[0].job == job.job
            for action in (actions.PutOnHold(), actions.Release(), actions.Cancel()):
                await timed(type(action).__name__, user.ask(rq.Control(action, [job]), rq.Results))

        def begin(due: float) -> None:
            visits.append(asyncio.create_task(visit(_random.choice(self._users), due)))

        starts, began = await self._fleet.call("starts"), time.monotonic()
        disturbance = asyncio.create_task(self._nuisance.call(nuisance, self._seconds))
        await asyncio.gather(
            self._fleet.call("turn_over", self._scaled(ENDS_PER_SECOND), self._seconds),
            at_rate(REQUESTS_PER_SECOND // 5, self._seconds, begin),
        )
        await asyncio.gather(*visits)
        rate = (await self._fleet.call("starts") - starts) / (time.monotonic() - began)
        self._say("; ".join(f"{kind} {_p99(each) * 1e3:.0f} ms" for kind, each in waits.items()))
        return [wait for each in waits.values() for wait in each], await disturbance, rate

    async def _restart(self) -> float:
        """Returns the new server's peak of memory."""
        rig, home, state = self._rig, Home(str(self._rig.home)), await self._state()
        rig.client.close()
        os.kill(self._server, signal.SIGKILL)
        while locks.holder(home.lock("server")):
            await asyncio.sleep(0.01)
        began = time.monotonic()
        daemons.start(home)
        self._server = rig.client.status().pid
        user = await User.connect(self._login, 0)
        await user.ask(rq.Control(actions.Cancel(), [await _submit(user, 1)]), rq.Results)
        serving, cpu = time.monotonic() - began, self._cpu()
        await self._fleet.call("reconciled")
        measured = f"serves after {serving:.1f} s ({cpu:.1f} s of CPU); all agents are reconciled "
        measured += f"after {time.monotonic() - began:.1f} s ({self._cpu():.1f} s)"
        self._row("Restart after `kill -9`", measured, "serves in 20 s", serving < 20)
        self._users[0].close()
        self._users[0] = user
        self._say(f"{await self._state()}; before the restart {state}")
        return self._memory("VmHWM")


def _p99(waits: list[float]) -> float:
    return sorted(waits)[len(waits) * 99 // 100]


def _spread(waits: list[float]) -> str:
    median = sorted(waits)[len(waits) // 2]
    shown = (f"{seconds * 1e3:,.0f} ms" for seconds in (median, _p99(waits), max(waits)))
    return "median {}, 99% in {}, longest {}".format(*shown)


@contextmanager
def _site(directory: Path) -> Iterator[Rig]:
    directory.chmod(0o755)
    rig = Rig(directory.resolve())
    with socket.create_server(("", 0)) as probe:
        port = str(probe.getsockname()[1])
    options = ("--address", "127.0.0.1", "--port", port, "--identity", "clientIds", "--no-compute")
    rig.qyard("site", "create", "--service-user", "daemon", *options)
    rig.client = type(rig.client)(rig.home)  # It is a site's now.
    try:
        yield rig
    finally:
        rig.client.close()
        rig.qyard("down")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="as a part of the full one")
    parser.add_argument("--seconds", type=float, default=30, help="of each round of requests")
    parser.add_argument("--directory", default="/var/tmp", help="on a disk, and open to all users")
    options = parser.parse_args()
    raise_descriptor_limit()
    with (
        tempfile.TemporaryDirectory(prefix="qyard-scale-", dir=options.directory) as directory,
        _site(Path(directory)) as rig,
    ):
        run = Run(rig, options.size, options.seconds)
        asyncio.run(run.measure())
    return run.missed


if __name__ == "__main__":
    raise SystemExit(main())
