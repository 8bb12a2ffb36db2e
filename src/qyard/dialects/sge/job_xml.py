"""The jobs in `qstat -xml`."""

import time
from collections.abc import Iterable, Iterator

from qyard.dialects.sge import labels, resources
from qyard.dialects.sge.entries import Entry, parallel_environment, predecessors, slot_range
from qyard.dialects.sge.frontend import items
from qyard.dialects.sge.job_table import DEPARTMENT, memory_integral
from qyard.dialects.sge.markup import branch, leaf, leaves

_ZERO = "0.00000"


def job_lists(entries: Iterable[Entry], views: set[str]) -> Iterator[str]:
    for entry in entries:
        state = "running" if entry.running else "zombie" if entry.state == "z" else "pending"
        yield from branch("job_list", _elements(entry, views), state=state)


def _elements(entry: Entry, views: set[str]) -> Iterator[str]:
    row, priority = entry.row, f"{entry.priority:.5f}"
    yield from leaves(JB_job_number=row.job, JAT_prio=priority)
    if "-ext" in views:
        yield leaf("JAT_ntix", _ZERO)
    if "-pri" in views:
        yield leaf("JB_nppri", priority)
    if "-urg" in views:
        yield from leaves(JB_nurg=_ZERO, JB_rrcontr=0, JB_wtcontr=0, JB_dlcontr=0)
    if "-pri" in views:
        yield leaf("JB_priority", row.spec.priority)
    yield from leaves(JB_name=row.spec.name, JB_owner=row.owner.name)
    if "-ext" in views:
        yield from leaves(JB_project=row.spec.account, JB_department=DEPARTMENT)
    yield leaf("state", entry.state)
    since = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(entry.since))
    yield leaf("JAT_start_time" if entry.running else "JB_submission_time", since)
    if "-ext" in views:
        if entry.running:
            yield leaf("cpu_usage", f"{row.usage.cpu_seconds:.5f}")
            yield leaf("mem_usage", f"{memory_integral(row.usage):.5f}")
        yield from leaves(tickets=0, JB_override_tickets=0, JB_jobshare=0)
        yield from leaves(otickets=0, ftickets=0, stickets=0, JAT_share=_ZERO)
    if "-f" not in views:
        yield leaf("queue_name", entry.instance)
    if "-t" in views:
        yield leaf("master", entry.role)
    yield leaf("slots", 1 if "-t" in views and entry.running else entry.slots)
    if row.array:
        yield leaf("tasks", entry.task_ids)
    if "-r" in views:
        yield from _requests(entry)


def _requests(entry: Entry) -> Iterator[str]:
    row, spec = entry.row, entry.row.spec
    yield leaf("full_job_name", spec.name)
    if parallel := parallel_environment(spec):
        yield leaf("requested_pe", slot_range(*parallel[1:]), name=parallel[0])
        if entry.running:
            yield leaf("granted_pe", row.cpus, name=parallel[0])
    for name, value in resources.requested(spec).items():
        yield leaf("hard_request", value, name=name, resource_contribution="0.000000")
    for name, value in resources.split(labels.read(spec, labels.SOFT)).items():
        yield leaf("soft_request", value, name=name)
    for tag, values in (
        ("hard_req_queue", items(labels.read(spec, labels.HARD_QUEUES))),
        ("soft_req_queue", items(labels.read(spec, labels.SOFT_QUEUES))),
        ("predecessor_jobs_req", items(labels.read(spec, labels.PREDECESSORS))),
        ("predecessor_jobs", predecessors(row)),
        ("ad_predecessor_jobs", predecessors(row, each_task=True)),
    ):
        yield from (leaf(tag, value) for value in values)
    yield leaf("binding", "NONE")
