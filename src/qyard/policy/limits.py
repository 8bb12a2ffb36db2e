"""The limits on a job, from its queue, its QOS, its account and the settings, all as rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from qyard.model.accounts import Association, Qos
from qyard.model.limits import (
    CPUS,
    GPUS,
    JOBS,
    MEMORY,
    NODES,
    POOL,
    POOLED,
    TIME,
    TIMED,
    Kind,
    split_limit,
)
from qyard.model.settings import Settings
from qyard.model.site import Queue
from qyard.model.task import WHOLE_GPU, Obstacle, Task
from qyard.policy.tallies import Amounts

ON_ITS_OWN = frozenset({Kind.JOB, Kind.JOB_NODE, Kind.JOB_PROMISED})
QUEUED = frozenset({Kind.QUEUED, Kind.USER_QUEUED})
AGEING = frozenset({Kind.AGEING, Kind.USER_AGEING})


class Meter(NamedTuple):
    """What is counted."""

    obstacle: Obstacle
    scope: str
    """The queue, array, QOS or association that sets it."""
    kind: Kind
    measure: str
    user: str = ""
    """Whose count it is, where each has their own."""

    @property
    def limit(self) -> str:
        return f"{self.kind}.{self.measure}"


class Row(NamedTuple):
    meter: Meter
    cap: float
    """Infinite where another row takes its place, so that the job is still counted."""


class Demand(NamedTuple):
    meter: Meter
    amount: float
    cap: float

    @property
    def is_hopeless(self) -> bool:
        return self.amount > self.cap


def amounts_of(task: Task) -> Amounts:
    found: Amounts = {JOBS: 1, CPUS: task.cpus, NODES: task.node_count}
    spec = task.spec
    if spec.memory or spec.gpus or spec.layout:
        found |= {m: amount for m, amount in ((MEMORY, task.memory), (GPUS, task.gpus)) if amount}
    return found | spec.resources if spec.resources else found


def demand_of(row: Row, task: Task, amounts: Amounts) -> Demand:
    meter, length = row.meter, task.spec.time_limit or math.inf
    if meter.kind is Kind.JOB_NODE:
        amount = _on_one_node(task, meter.measure, amounts)
    else:
        amount = length if meter.measure == TIME else amounts.get(meter.measure, 0)
    if meter.kind in TIMED and meter.measure != TIME and amount:
        amount *= length
    return Demand(meter, amount, row.cap)


def _on_one_node(task: Task, measure: str, amounts: Amounts) -> float:
    shares = task.allocation
    if shares and measure in (CPUS, MEMORY):
        return float(max(getattr(share, measure) for share in shares))
    if shares and measure == GPUS:
        return max(len(share.gpus) * share.gpu_part for share in shares) / WHOLE_GPU
    layout = task.spec.layout
    nodes = layout.most_nodes or sum(chunk.count for chunk in layout.chunks) if layout else 1
    return amounts.get(measure, 0) / nodes


def throttle_row(task: Task) -> Row:
    meter = Meter(Obstacle.THROTTLE, str(task.job), Kind.RUNNING, JOBS)
    return Row(meter, task.spec.throttle or math.inf)


def site_rows(queue: Queue, user: str, settings: Settings, *, prime: bool) -> Iterator[Row]:
    caps: list[tuple[Obstacle, str, Kind, str, str, float]] = [
        (Obstacle.RUN_LIMIT, queue.name, Kind.RUNNING, JOBS, "", queue.run_limit),
        (Obstacle.RUN_LIMIT, queue.name, Kind.RUNNING, CPUS, "", queue.cpu_limit),
        (Obstacle.USER_RUN_LIMIT, queue.name, Kind.USER_RUNNING, JOBS, user, queue.user_run_limit),
        (Obstacle.GPU_LIMIT, "", Kind.USER_RUNNING, GPUS, user, settings.gpus_per_user),
    ]
    if prime and settings.prime_policy and queue.period != "dedicated":
        half = settings.resource.get(POOL, 0) / 2 * 3600
        caps.append((Obstacle.NODE_HOURS, "", Kind.PROMISED, POOL, user, half))
    for obstacle, scope, kind, measure, whose, cap in caps:
        if cap:
            yield Row(Meter(obstacle, scope, kind, measure, whose), cap)


def account_rows(qos: list[Qos], lineage: list[Association], user: str) -> Iterator[Row]:
    """A QOS's limit replaces a later one's of that name and the accounts'.

    Among accounts, a pooled limit holds at every level, and of any other the nearest.
    """
    taken: set[str] = set()
    for each in qos:
        for name, cap in each.limits.items():
            kind, measure = split_limit(name)
            whose = "" if kind in POOLED else user
            meter = Meter(Obstacle.QOS_LIMIT, each.name, kind, measure, whose)
            yield Row(meter, math.inf if name in taken else cap)
            taken.add(name)
    inherited: set[str] = set()
    for association in lineage:
        for name, cap in association.limits.items():
            kind, measure = split_limit(name)
            if name not in inherited:
                whose = "" if kind in POOLED else lineage[0].key
                meter = Meter(Obstacle.ACCOUNT_LIMIT, association.key, kind, measure, whose)
                yield Row(meter, math.inf if name in taken else cap)
            if kind not in POOLED:
                inherited.add(name)
