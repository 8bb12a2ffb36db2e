"""Usage by account and user, as a tree to draw."""

import time

from msgspec import Struct

from qyard.client.api import Client
from qyard.model.account_tree import standings_by_tree
from qyard.model.limits import CPUS, GPUS, MEMORY
from qyard.model.usage import by_tree

_HOUR = 3600


class _Line(Struct):
    depth: int
    account: str
    user: str
    """Empty in the line of an account, which includes all below it."""
    part: float
    """Of all usage, from 0 to 1."""
    cpu_hours: float


class FairShareLine(_Line):
    """Its usage fades with time."""

    queue: str
    shares: int
    target: float
    factor: float
    running_cpus: int


class TotalLine(_Line):
    jobs: int
    gpu_hours: float
    memory_gib_hours: float


def fair_shares(client: Client) -> list[FairShareLine]:
    return [
        FairShareLine(
            *(depth, each.account, each.user, each.usage_part, each.used.get(CPUS, 0) / _HOUR),
            *(each.queue, each.shares, each.target, each.factor, each.running.get(CPUS, 0)),
        )
        for depth, each in standings_by_tree(client.accounts.standings())
    ]


def totals(client: Client, seconds: float) -> list[TotalLine]:
    """What jobs held in so many seconds up to now."""
    now = time.time()
    charges = client.accounts.charges(now - seconds, now)
    whole = sum(each.used[CPUS] for each in charges) or 1
    return [
        TotalLine(
            *(depth, each.account, each.user, each.used[CPUS] / whole, each.used[CPUS] / _HOUR),
            *(each.jobs, each.used[GPUS] / _HOUR, each.used[MEMORY] / (_HOUR << 30)),
        )
        for depth, each in by_tree(client.accounts.get(), charges)
    ]
