"""The limits of accounts and qualities of service. Each is a cap on `KIND.MEASURE`."""

from enum import StrEnum

from qyard.model.errors import QyardError
from qyard.model.text import check_identifier, quoted, suggestion

Limits = dict[str, int]
"""Such as `{"running.cpus": 4}`. A cap of 0 allows nothing."""

JOBS, CPUS, MEMORY, NODES, GPUS, TIME = "jobs", "cpus", "memory", "nodes", "gpus", "time"
AMOUNTS = (CPUS, MEMORY, NODES, GPUS)
"""Memory is in bytes and time in seconds. A counted resource's name is a measure like these."""
POOL = "size"
"""The counted resource that stands for compute nodes which run no agent."""


class Kind(StrEnum):
    RUNNING = "running"
    QUEUED = "queued"
    """Waiting or running. A job beyond it is refused."""
    AGEING = "ageing"
    """Waiting and gaining priority with age. It blocks nothing."""
    USED = "used"
    """Decayed amounts times seconds; for `time`, seconds."""
    PROMISED = "promised"
    """Amounts times the seconds of the time limit, of running jobs."""
    USER_RUNNING = "user_running"
    USER_QUEUED = "user_queued"
    USER_AGEING = "user_ageing"
    JOB = "job"
    JOB_NODE = "job_node"
    """What one job has on any one node."""
    JOB_PROMISED = "job_promised"


POOLED = frozenset({Kind.RUNNING, Kind.QUEUED, Kind.AGEING, Kind.USED, Kind.PROMISED})
"""Summed over all below the account, or all in the QOS. The others are inherited, for each user."""

TIMED = frozenset({Kind.USED, Kind.PROMISED, Kind.JOB_PROMISED})
"""Their caps are amounts times seconds."""

OTHER_MEASURES: dict[Kind, tuple[bool, tuple[str, ...]]] = {
    Kind.RUNNING: (True, (JOBS,)),
    Kind.QUEUED: (False, (JOBS,)),
    Kind.AGEING: (False, (JOBS,)),
    Kind.USED: (True, (TIME,)),
    Kind.PROMISED: (True, ()),
    Kind.USER_RUNNING: (True, (JOBS,)),
    Kind.USER_QUEUED: (False, (JOBS,)),
    Kind.USER_AGEING: (False, (JOBS,)),
    Kind.JOB: (True, (TIME,)),
    Kind.JOB_NODE: (True, ()),
    Kind.JOB_PROMISED: (True, ()),
}
"""Whether a kind takes `AMOUNTS` and counted resources, and what else it takes."""


def split_limit(name: str) -> tuple[Kind, str]:
    kind, _, measure = name.partition(".")
    return Kind(kind), measure


def check_limit(name: str) -> None:
    """Whether a counted resource of that name exists is for the cluster to say."""
    kind, _, measure = name.partition(".")
    if kind not in OTHER_MEASURES or not measure:
        usual = [
            f"{each}.{other}"
            for each, (amounts, others) in OTHER_MEASURES.items()
            for other in (*AMOUNTS * amounts, *others)
        ]
        raise QyardError(f"there is no limit {quoted(name)}{suggestion(name, usual)}")
    takes_amounts, others = OTHER_MEASURES[Kind(kind)]
    if measure not in others and (measure in (JOBS, TIME) or not takes_amounts):
        choices = ", ".join((*AMOUNTS * takes_amounts, *others))
        raise QyardError(f"there is no limit {quoted(name)}: {kind} takes {choices}")
    check_identifier("resource", measure)
