"""A cluster's own past as a workload."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from msgspec.structs import replace

from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.accounts import Accounts
from qyard.model.changes import Site
from qyard.model.errors import QyardError
from qyard.model.past import IMPORTED_AS, PastJob
from qyard.model.settings import Assignment, resolve
from qyard.model.site import Machine, Node, Queue
from qyard.model.task import Task
from qyard.model.text import counted
from qyard.model.units import format_duration
from qyard.sim.workload import Arrival, Skipped, Workload
from qyard.wire.requests import Status


def from_history(status: Status, accounts: Accounts, ended: Iterable[Task]) -> Workload:
    machines = {
        node.name: Machine(
            node.name, node.cpus, node.memory, "", gpus=tuple(gpu.device for gpu in node.gpus)
        )
        for node in status.nodes
    }
    return _workload(status.queues, machines, status.assignments, accounts, ended)


def from_past(declared: Cluster, jobs: Iterable[PastJob]) -> Workload:
    """Another system's jobs, on a site that need not exist yet."""
    rows = (job.row(job.number, declared.settings.cluster_name) for job in jobs)
    site = declared.site
    return _workload(site.queues.values(), {}, site.assignments, declared.accounts, rows)


def _workload(
    queues: Iterable[Queue],
    machines: dict[str, Machine],
    assignments: list[Assignment],
    accounts: Accounts,
    ended: Iterable[Task],
) -> Workload:
    """Each task is a job of its own, which comes when nothing but the scheduler held it back."""
    settings = resolve(assignments)
    opened = {it.name: replace(it, enabled=True, started=True, pipe_only=False) for it in queues}
    arrivals, old_waits = [], []
    skipped: Counter[str] = Counter()
    for task in ended:
        if task.started is None or not (run_time := task.elapsed(0)):
            skipped["never ran"] += task.count
            continue
        spec = task.spec
        resources = {name: n for name, n in spec.resources.items() if name in settings.resource}
        at = min(max(task.submitted, task.eligible, spec.start_after), task.started)
        plain = replace(
            spec, dependencies=(), start_after=0, throttle=0, reservation="", resources=resources
        )
        if IMPORTED_AS in spec.labels:
            old_waits.append(task.started - at)
            plain = replace(plain, queue=spec.queue if spec.queue in opened else "")
        arrivals.append(Arrival(at, task.owner, plain, run_time, task.submit_host))
    if not arrivals:
        raise QyardError("no job has run on this cluster in that time, so there is none to replay")
    for each in assignments:
        if each.key == "cpus" and each.host in settings.expected_nodes:
            machines.setdefault(each.host, Machine(each.host, 1, bounds.SIZE_BYTES, ""))
    if not machines:
        raise QyardError("no node has joined, and none is declared with its cpus")
    remarks = []
    if left_out := len(set(settings.expected_nodes) - machines.keys()):
        remarks.append(f"Left out: {counted(left_out, 'expected node')} without the setting cpus.")
    if old_waits:
        mean, longest = format_duration(fmean(old_waits)), format_duration(max(old_waits))
        remarks.append(
            f"Under the old system, jobs waited {mean} on average and {longest} at most."
        )
    site = Site(opened, {name: Node(each) for name, each in machines.items()}, assignments)
    return Workload(
        title=f"The history of cluster {settings.cluster_name}",
        site=site,
        arrivals=sorted(arrivals, key=lambda arrival: arrival.at),
        accounts=accounts,
        skipped=[Skipped(reason, count) for reason, count in skipped.items()],
        remarks=remarks,
    )
