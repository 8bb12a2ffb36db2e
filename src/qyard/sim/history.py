"""A cluster's own past as a workload."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from qyard.model.accounts import Accounts
from qyard.model.changes import Site
from qyard.model.errors import QyardError
from qyard.model.site import Machine, Node
from qyard.model.task import Task
from qyard.sim.workload import Arrival, Skipped, Workload
from qyard.wire.requests import Status


def from_history(status: Status, accounts: Accounts, ended: Iterable[Task]) -> Workload:
    """Each task is a job of its own, which comes when nothing but the scheduler held it back."""
    arrivals = []
    skipped: Counter[str] = Counter()
    for task in ended:
        if task.started is None or not (run_time := task.elapsed(0)):
            skipped["never ran"] += task.count
            continue
        spec = task.spec
        counted = {
            name: n for name, n in spec.resources.items() if name in status.settings.resource
        }
        at = min(max(task.submitted, task.eligible, spec.start_after), task.started)
        plain = replace(
            spec, dependencies=(), start_after=0, throttle=0, reservation="", resources=counted
        )
        arrivals.append(Arrival(at, task.owner, plain, run_time, task.submit_host))
    if not arrivals:
        raise QyardError("no job has run on this cluster in that time, so there is none to replay")
    site = Site(
        {queue.name: replace(queue, enabled=True, started=True) for queue in status.queues},
        {
            node.name: Node(
                Machine(
                    node.name,
                    node.cpus,
                    node.memory,
                    "",
                    gpus=tuple(gpu.device for gpu in node.gpus),
                )
            )
            for node in status.nodes
        },
        status.assignments,
    )
    return Workload(
        title=f"The history of cluster {status.settings.cluster_name}",
        site=site,
        arrivals=sorted(arrivals, key=lambda arrival: arrival.at),
        accounts=accounts,
        skipped=[Skipped(reason, count) for reason, count in skipped.items()],
    )
