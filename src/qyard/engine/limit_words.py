"""Limits as people read them."""

import math

from qyard.model.limits import CPUS, GPUS, JOBS, MEMORY, NODES, POOLED, TIME, TIMED, Kind
from qyard.model.task import Obstacle
from qyard.model.text import counted
from qyard.model.units import format_duration, format_size
from qyard.policy.limits import Demand, Meter

OF_ACCOUNTS = (Obstacle.ACCOUNT_LIMIT, Obstacle.QOS_LIMIT)
"""Of the meters that `describe_cap` can word."""
_NOUNS = {JOBS: "job", CPUS: "CPU", NODES: "node", GPUS: "GPU"}
_EXTENT = {
    Kind.RUNNING: "running",
    Kind.USER_RUNNING: "running",
    Kind.QUEUED: "waiting or running",
    Kind.USER_QUEUED: "waiting or running",
    Kind.USED: "of recent use",
    Kind.PROMISED: "in the time limits of running jobs",
    Kind.JOB: "in one job",
    Kind.JOB_NODE: "on one node of a job",
    Kind.JOB_PROMISED: "in the time limit of one job",
}


def describe_amount(meter: Meter, amount: float) -> str:
    measure = meter.measure
    if amount == math.inf:
        return "unlimited time"
    if measure == TIME:
        return format_duration(amount)
    if meter.kind in TIMED:
        unit, name = (1 << 30, "GiB") if measure == MEMORY else (1, _NOUNS.get(measure, measure))
        return f"{round(amount / unit / 3600, 2):,g} {name}-hours"
    if measure == MEMORY:
        return f"{format_size(int(amount))} of memory"
    if amount % 1:
        return f"{amount:.3g} {_NOUNS.get(measure, measure)}s"
    return (
        counted(int(amount), _NOUNS[measure]) if measure in _NOUNS else f"{amount:.0f} of {measure}"
    )


def describe_cap(meter: Meter, cap: float) -> str:
    account, _, user = meter.scope.partition("/")
    holder = f"QOS {meter.scope}" if meter.obstacle is Obstacle.QOS_LIMIT else f"account {account}"
    each = meter.kind not in POOLED and meter.kind.startswith("user")
    whom = f" {user.partition('/')[0]}" if user else " each user" if each else ""
    return f"{holder} allows{whom} at most {describe_amount(meter, cap)} {_EXTENT[meter.kind]}"


def describe_excess(demand: Demand) -> str:
    """Of a job that is too large on its own."""
    meter, amount, cap = demand
    return f"asks for {describe_amount(meter, amount)}, but {describe_cap(meter, cap)}"
