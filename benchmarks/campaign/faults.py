"""The faults, and a seeded plan of them."""

import json
import os
import random
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from qyard.lab import postgres
from qyard.lab.node import Node
from qyard.local import locks
from qyard.local.home import SITE_HOME
from qyard.model.errors import QyardError

DISK_SIZE = "2g"
_LONGEST_FREEZE_OF_JOBS = 1.5
"""A frozen node cannot kill a job whose lease runs out. Only fencing covers a longer freeze."""


def daemon_pid(node: Node, name: str) -> int | None:
    return locks.holder(f"{node.disk}{SITE_HOME}/{name}.lock")


def last_known_leader(node: Node) -> str:
    return str(json.loads(Path(f"{node.disk}{SITE_HOME}/heads.json").read_bytes())["leader"])


def processes(node: Node, name: str) -> list[int]:
    """Those inside this node of the lab, as the host counts them."""
    own, found = os.readlink(f"/proc/{node.pid}/ns/pid"), []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(entry / "ns/pid") == own and (entry / "comm").read_text() == f"{name}\n":
                found.append(int(entry.name))
    return found


def _signal(number: int, *pids: int | None) -> None:
    for pid in filter(None, pids):
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _up(node: Node) -> None:
    with suppress(QyardError):  # With no leader it fails, and leaves the daemons running.
        node.qyard("up")


def _kill(daemon: str) -> Callable[[Node], AbstractContextManager[None]]:
    @contextmanager
    def fault(node: Node) -> Iterator[None]:
        _signal(signal.SIGKILL, daemon_pid(node, daemon))
        yield
        _up(node)

    return fault


def _stop(daemon: str) -> Callable[[Node], AbstractContextManager[None]]:
    @contextmanager
    def fault(node: Node) -> Iterator[None]:
        _signal(signal.SIGSTOP, pid := daemon_pid(node, daemon))
        yield
        _signal(signal.SIGCONT, pid)

    return fault


@contextmanager
def _kill_shepherds(node: Node) -> Iterator[None]:
    _signal(signal.SIGKILL, *processes(node, "qyard-shepherd")[::2])
    yield


def _restart_database(node: Node) -> None:
    _signal(signal.SIGSTOP, *processes(node, "postgres"))
    while pids := processes(node, "postgres"):
        _signal(signal.SIGKILL, *pids)
    node.start_postgres()


@contextmanager
def _kill_database(node: Node) -> Iterator[None]:
    _signal(signal.SIGKILL, *processes(node, "postgres"))
    yield
    _restart_database(node)


@contextmanager
def _freeze(node: Node) -> Iterator[None]:
    node.freeze()
    yield
    node.unfreeze()


@contextmanager
def _cut(node: Node) -> Iterator[None]:
    node.cut_network()
    yield
    node.heal_network()


@contextmanager
def _power_loss(node: Node) -> Iterator[None]:
    node.power_cut()
    yield
    node.power_on()


@contextmanager
def _full_disk(node: Node) -> Iterator[None]:
    """Its file system shrinks to what it holds."""
    state = node.disk / "var/lib"

    def resize(size: object) -> bool:
        command = ["mount", "-o", f"remount,size={size}", str(state)]
        return not subprocess.run(command, capture_output=True).returncode

    for _ in range(100):  # It may grow in between.
        usage = os.statvfs(state)
        if resize((usage.f_blocks - usage.f_bfree) * usage.f_frsize):
            break
    else:
        raise QyardError(f"cannot fill the disk of {node.name}")
    yield
    resize(DISK_SIZE)
    is_ready = f"{postgres.programs()}/pg_isready", "--host=localhost"
    if node.runs_postgres and node.run(*is_ready).returncode:  # It stops if its log cannot grow.
        _restart_database(node)


@contextmanager
def _planned_stop(node: Node) -> Iterator[None]:
    node.qyard("down")
    yield
    _up(node)


@contextmanager
def _takeover(node: Node) -> Iterator[None]:
    node.run("qyard", "site", "takeover", node.name)  # Refused if another fault is in the way.
    yield


class Kind(NamedTuple):
    name: str
    strike: Callable[[Node], AbstractContextManager[None]]
    targets: dict[str, int]
    """With weights."""
    longest: float = 4
    ends_runs: bool = False


KINDS = (
    Kind("kill server", _kill("server"), {"leader": 5, "standby": 2}),
    Kind("freeze server", _stop("server"), {"leader": 3}),
    Kind("kill agent", _kill("agent"), {"worker": 14, "submitter": 1, "leader": 1}, 2),
    Kind("freeze agent", _stop("agent"), {"worker": 6}),
    Kind("kill shepherds", _kill_shepherds, {"worker": 12}, 0, ends_runs=True),
    Kind("kill database", _kill_database, {"db": 2}, 1),
    Kind("freeze", _freeze, {"leader": 2, "standby": 1, "db": 1, "submitter": 1}),
    Kind("freeze", _freeze, {"worker": 8}, _LONGEST_FREEZE_OF_JOBS),
    Kind("cut", _cut, {"leader": 2, "standby": 1, "db": 1, "submitter": 1}),
    Kind("cut", _cut, {"worker": 10}, 12),
    Kind("power loss", _power_loss, {"worker": 8, "leader": 2, "standby": 1, "db": 1}, 2, True),
    Kind("full disk", _full_disk, {"worker": 6, "leader": 1, "db": 2}, 3, ends_runs=True),
    Kind("planned stop", _planned_stop, {"leader": 2}, 2),
    Kind("takeover", _takeover, {"standby": 4}, 0),
)


class Fault(NamedTuple):
    at: float
    kind: Kind
    target: str
    seconds: float


def plan(seed: int, count: int, seconds: float, workers: int) -> list[Fault]:
    chance = random.Random(seed)
    choices = [(kind, *target) for kind in KINDS for target in kind.targets.items()]
    faults = []
    for kind, role, _ in chance.choices(choices, [weight for *_, weight in choices], k=count):
        target = f"worker-{chance.randrange(workers)}" if role == "worker" else role
        length = kind.longest * chance.uniform(0.1, 1)
        faults.append(Fault(chance.uniform(0, seconds), kind, target, length))
    return sorted(faults, key=lambda fault: fault.at)
