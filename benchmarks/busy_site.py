"""A site with work on it, for the dashboard's pictures and its benchmark. Needs root."""

import asyncio
import os
import random
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from benchmarks.rig import QYARD, Rig
from benchmarks.stand_ins import CPUS, Fleet, enrol
from qyard import Client
from qyard.client.channel import Channel
from qyard.client.job_shape import shaped
from qyard.client.jobs import job_of_fields
from qyard.local.daemon import raise_descriptor_limit
from qyard.local.home import Home
from qyard.model.past import PastJob
from qyard.model.site import Reservation
from qyard.model.spec import Condition, Dependency, Submission
from qyard.model.task import State
from qyard.model.users import Entry
from qyard.wire.tokens import AccessToken, IssueAccessToken

_FIRST_UID = 700_000
_HOUR, _GIB = 3600, 1 << 30
_ACCOUNTS = {"physics": (4, (2, 3)), "genomics": (3, (4, 5)), "vision": (3, (1, 6))}
_TRAINING = """i=0
while [ $i -lt 40 ]; do
  i=$((i + 1))
  printf 'epoch %2d/100  loss 0.%04d  val_dice 0.%03d\\n' $i $((9000 / i)) $((930 - 500 / i))
done
head -c 300M /dev/zero | tail | wc -c >/dev/null
"""


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the site did not get there")
        time.sleep(0.5)


class StandIns:
    """Nodes with nothing behind them, served by a thread."""

    def __init__(self, homes: list[Home]) -> None:
        self._orders = SimpleQueue[dict[int, State] | None]()
        self._thread = Thread(target=asyncio.run, args=(self._serve(homes),))
        self._thread.start()

    async def _serve(self, homes: list[Home]) -> None:
        fleet = Fleet(homes)
        while (ends := await asyncio.to_thread(self._orders.get)) is not None:
            for agent, attempt in fleet.running:
                if attempt[0] in ends:
                    agent.end(attempt, ends[attempt[0]])

    def end(self, states: dict[int, State]) -> None:
        """By `Task.key`."""
        self._orders.put(states)

    def close(self) -> None:
        self._orders.put(None)
        self._thread.join()


class Site:
    def __init__(self, rig: Rig, stack: ExitStack) -> None:
        self.rig, self.client, self.stack = rig, rig.client, stack

    def add_stand_ins(self, names: list[str]) -> StandIns:
        fleet = StandIns(enrol(self.rig.directory, self.client.issue_token(3600).token, names))
        self.stack.callback(fleet.close)
        until(lambda: set(names) <= {node.name for node in self.client.status().nodes})
        return fleet

    def add_real_node(self, name: str) -> None:
        on_it = ("env", f"QYARD_HOME={self.rig.directory / name}", QYARD)
        token = self.client.issue_token(3600).token
        self.rig.run(*on_it, "site", "join", token, "--name", name, "--cpus=8", "--memory=16G")
        self.stack.callback(self.rig.run, *on_it, "down")

    def token(self, user: int) -> str:
        name, uid = f"user{user}", _FIRST_UID + user
        entry = Entry(name, uid, uid, "", f"/srv/{name}", "/bin/sh", ((uid, name),))
        with closing(Channel(self.client.home)) as channel:  # No host has such an account.
            return channel.call(IssueAccessToken(_HOUR, name, entry), AccessToken).token

    def submit(self, user: int, *jobs: Submission) -> int:
        with Client(self.rig.home, token=self.token(user)) as client:
            return client.submit_many(jobs)[0]


def _two_free_ports() -> int:
    """The first of them, below those that the kernel hands out by itself."""
    while True:
        port = random.randrange(10000, 30000)
        with (
            suppress(OSError),
            socket.create_server(("", port)),
            socket.create_server(("", port + 1)),
        ):
            return port


@contextmanager
def running(directory: Path) -> Iterator[Site]:
    raise_descriptor_limit()
    directory.mkdir(0o755)
    rig = Rig(directory)
    port = str(_two_free_ports())
    options = ("--address", "127.0.0.1", "--port", port, "--identity", "clientIds", "--no-compute")
    with ExitStack() as stack:
        stack.callback(rig.qyard, "down")
        rig.qyard("site", "create", "--service-user", "daemon", *options)
        rig.client = stack.enter_context(Client(rig.home))
        yield Site(rig, stack)


def _job(name: str, cpus: int, hours: float, **fields: Any) -> Submission:
    given = {"cpus": cpus, "memory": 4 * cpus * _GIB, "time_limit": int(hours * _HOUR)} | fields
    usual: dict[str, Any] = {"name": name, "directory": "/srv", "environment": {"PATH": "/bin"}}
    return job_of_fields([f"./{name}.sh"], **usual | shaped(given, None))


def fill(site: Site, *, nodes: int, jobs: int) -> None:
    """Jobs that all differ. Those that find no room wait."""
    chance, names = random.Random(1), [f"n{number:04}" for number in range(1, nodes + 1)]
    lost = names[nodes // 3 :][: nodes // 100]
    site.add_stand_ins([name for name in names if name not in lost])
    site.add_stand_ins(lost).close()
    for name in names[nodes // 2 :][: nodes // 50]:
        site.client.edit_node(name, drained=True, note="firmware update")
    for first in range(0, jobs, 1000):
        sizes = chance.choices((4, 12, 26, CPUS), k=min(1000, jobs - first))
        batch = (_job(f"run-{first + n}", it, chance.uniform(1, 9)) for n, it in enumerate(sizes))
        site.submit(1 + first // 1000 % 6, *batch)


def _furnish_accounts(site: Site, chance: random.Random) -> None:
    now, past = time.time(), list[PastJob]()
    for account, (shares, users) in _ACCOUNTS.items():
        site.rig.qyard("account", "add", account, "--shares", str(shares))
        site.rig.qyard("account", "add", f"{account}/{','.join(f'user{n}' for n in users)}")
        for user in users:
            for _ in range(chance.randrange(20, 160)):
                start, number = now - chance.uniform(9, 160) * _HOUR, len(past) + 1
                cpus, gpus = chance.choice((4, 8, 16, 32)), int(account == "vision")
                past.append(
                    PastJob(
                        number=number,
                        id=str(number),
                        user=f"user{user}",
                        name=f"{account}-{number}",
                        queue="batch",
                        account=account,
                        submitted=start - 60,
                        started=start,
                        ended=start + chance.uniform(1, 8) * _HOUR,
                        state=State.COMPLETED,
                        cpus=cpus,
                        memory=4 * cpus * _GIB,
                        gpus=gpus,
                        nodes=("cpu01",),
                    )
                )
    list(site.client.accounts.import_history(past))


def _furnish_nodes(site: Site) -> StandIns:
    client, now = site.client, time.time()
    plain, gpus = [f"cpu{n:02}" for n in range(1, 12)], [f"gpu{n:02}" for n in range(1, 4)]
    client.configure("cluster_name", "research")
    fleet = site.add_stand_ins(plain + gpus)
    site.add_stand_ins(["cpu12"]).close()
    site.add_real_node("dev01")
    for name in gpus:
        client.configure("gpus", "a100:4", name)
    client.edit_queue("batch", {"nodes": [*plain, "cpu12"]})
    client.create_queue("gpu", {"nodes": gpus})
    client.create_queue("debug", {"nodes": ["dev01"]})
    client.edit_node("cpu07", drained=True, note="replacing a memory module")
    client.edit_node("cpu12", note="power supply failed")
    repair = Reservation("firmware", now + 7 * _HOUR, now + 9 * _HOUR, ("cpu01", "cpu02", "cpu03"))
    client.create_reservation(repair)
    return fleet


def _submit_real(site: Site, name: str, script: str) -> int:
    home = Path("/srv/user1")
    home.mkdir(exist_ok=True)
    os.chown(home, _FIRST_UID + 1, _FIRST_UID + 1)
    asked = {"cpus": 2, "memory": 2 * _GIB, "time_limit": 2 * _HOUR, "queue": "debug"}
    fields: dict[str, Any] = {"name": name, "directory": home, "command": f"{name}.sh", **asked}
    return site.submit(1, job_of_fields(script=script, environment={"PATH": "/bin"}, **fields))


def furnish(site: Site) -> dict[str, int]:
    """A little of everything, with homes in /srv. Returns some jobs that are worth a look."""
    chance, client = random.Random(1), site.client
    _furnish_accounts(site, chance)
    fleet = _furnish_nodes(site)
    real = _submit_real(site, "train-unet", f"{_TRAINING}sleep 900")
    site.stack.callback(client.wait, [real])
    site.stack.callback(site.rig.qyard, "cancel", str(real))
    failed = _submit_real(site, "evaluate", f"{_TRAINING}cat checkpoints/best.pt")
    lattice = site.submit(2, _job("lattice-qcd", CPUS, 5, node_range=(3, 3)))
    site.submit(3, _job("md-equilibrate", 24, 2), _job("dft-relax", 32, 3.5))
    site.submit(5, _job("assemble", 16, 6, memory=200 * _GIB), _job("blast", 20, 1.5))
    for user, name, gpus, hours in (
        (6, "finetune", 4, 4),
        (1, "segment", 2, 2),
        (6, "embed", 3, 6),
    ):
        site.submit(user, _job(name, 8 * gpus, hours, gpus=gpus, queue="gpu"))
    site.submit(1, _job("notebook", 2, 3, gpus=0.5, queue="gpu"))
    array = site.submit(4, _job("align-reads", 4, 1, array="1-400%24"))
    sweep = site.submit(3, _job("param-sweep", 2, 2.5, array="1-120%16"))
    for job, count in ((array, 250), (sweep, 37)):
        _end_tasks(site, fleet, chance, job, count)
    waiting = site.submit(2, _job("lattice-fine", CPUS, 3, node_range=(4, 4)))
    site.submit(6, _job("pretrain", 32, 4, gpus=4, queue="gpu"))
    site.submit(1, _job("ablation", 16, 2, gpus=2, queue="gpu"))
    site.submit(5, _job("call-variants", CPUS, 4), _job("annotate", 8, 1, hold=True))
    site.submit(2, _job("plot", 1, 0.5, dependencies=(Dependency(Condition.OK, lattice),)))
    client.wait([failed])
    return {"job": real, "failed": failed, "array": array, "waiting": waiting}


def _end_tasks(site: Site, fleet: StandIns, chance: random.Random, job: int, count: int) -> None:
    def enough() -> bool:
        rows = site.client.job(job)
        missing = count - sum(row.count for row in rows if row.outcome)
        keys = [row.key for row in rows if row.state is State.RUNNING][: max(missing, 0)]
        fleet.end({k: State.TIMEOUT if chance.random() < 0.03 else State.COMPLETED for k in keys})
        return missing <= 0

    until(enough)
