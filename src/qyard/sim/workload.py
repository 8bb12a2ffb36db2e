"""What is replayed: a site, and the jobs that come to it."""

from collections import defaultdict
from contextlib import suppress
from functools import cache

from msgspec import Struct, field
from msgspec.structs import replace

from qyard.formats.swf import Log, Record
from qyard.model import bounds
from qyard.model.accounts import Accounts
from qyard.model.changes import Site
from qyard.model.errors import QyardError
from qyard.model.limits import POOL
from qyard.model.setting_values import time_zone
from qyard.model.settings import Assignment
from qyard.model.site import Machine, Node, Queue
from qyard.model.spec import JobSpec
from qyard.model.task import Owner

MACHINE = "machine"
"""The one node that stands for a log's computer."""


class Arrival(Struct, frozen=True, gc=False):
    at: float
    owner: Owner
    spec: JobSpec
    run_time: float
    """Known to the replay alone: the engine learns it when the job ends."""
    host: str = ""


class Skipped(Struct, frozen=True):
    reason: str
    count: int
    lines: list[int] = []
    """The first few."""


class Workload(Struct):
    title: str
    site: Site
    arrivals: list[Arrival]
    """In order of time."""
    accounts: Accounts = field(default_factory=Accounts.initial)
    credit: str = ""
    skipped: list[Skipped] = []
    remarks: list[str] = []


def from_log(log: Log, name: str, processors: int = 0) -> Workload:
    """By the rules under which results on the archive's logs are published."""
    if not log.records:
        where = f": line {log.damaged[0]} does not have 18 numbers" if log.damaged else ""
        raise QyardError(f"{name} has no job in the Standard Workload Format{where}")
    processors = processors or log.number("maxprocs") or log.number("maxnodes") or 0
    if not 0 < processors <= bounds.CPUS:
        raise QyardError(f"{name} has no usable MaxProcs line: give the size with --processors")
    estimated = any(record.requested_time > 0 for record in log.records)
    epoch = log.number("unixstarttime") or 0
    skipped: dict[str, list[int]] = defaultdict(list)
    skipped["not a record of 18 numbers"] = log.damaged
    owner = cache(lambda user, group: Owner("log", f"user{user}", user, group))
    spec = cache(
        lambda cpus, limit: JobSpec(name=b"job", directory=b"/", cpus=cpus, time_limit=limit)
    )
    arrivals = []
    for record in log.records:
        size = record.requested if record.requested > 0 else record.allocated
        limit = record.requested_time if estimated else -int(-record.run_time // 1)
        if flaw := _flaw(record, size, limit, processors):
            skipped[flaw].append(record.line)
        else:
            who, run_time = owner(record.user, record.group), min(record.run_time, limit)
            arrivals.append(Arrival(epoch + record.submitted, who, spec(size, limit), run_time))
    if not arrivals:
        flaw = max(skipped, key=lambda reason: len(skipped[reason]))
        raise QyardError(f"{name} has no usable job; line {skipped[flaw][0]}: {flaw}")
    about = filter(None, (log.header.get(key) for key in ("computer", "installation")))
    return Workload(
        title=", ".join(about) or name,
        site=_site(processors, log.header.get("timezonestring", "")),
        arrivals=sorted(arrivals, key=lambda arrival: arrival.at),
        credit=log.header.get("acknowledge", ""),
        skipped=[Skipped(why, len(lines), lines[:5]) for why, lines in skipped.items() if lines],
        remarks=[] if estimated else ["The log has no requested times: run times stand in."],
    )


def on_the_pool(arrivals: list[Arrival]) -> list[Arrival]:
    """A log's jobs at a site like Cplant: their processors come from the pool."""
    return [
        replace(each, spec=replace(each.spec, cpus=1, resources={POOL: each.spec.cpus}))
        for each in arrivals
    ]


def _flaw(record: Record, size: int, limit: int, processors: int) -> str:
    if size <= 0:
        return "no processors"
    if record.run_time <= 0:
        return "no run time"
    if not 0 < limit <= bounds.SECONDS:
        return "no requested time"
    if not 0 <= record.submitted <= bounds.SECONDS:
        return "no submit time"
    return "larger than the machine" if max(record.requested, record.allocated) > processors else ""


def _site(processors: int, zone: str) -> Site:
    settings = {"pin_cpus": "no", "time_zone": "UTC"}
    with suppress(QyardError):
        settings["time_zone"] = time_zone(zone)
    return Site(
        {"batch": Queue("batch")},
        {MACHINE: Node(Machine(MACHINE, processors, bounds.SIZE_BYTES, ""))},
        [Assignment(key, value) for key, value in settings.items()],
    )
