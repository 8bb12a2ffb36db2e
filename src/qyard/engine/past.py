"""Taking another system's jobs into the history, and into fair share."""

from collections.abc import Sequence

from msgspec.structs import replace

from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.past import PastJob
from qyard.model.spec import DEFAULT_QOS
from qyard.model.task import Task
from qyard.model.validation import check_range
from qyard.policy.limits import amounts_of
from qyard.policy.tallies import loner_key, qos_key


def take_in(
    cluster: Cluster, jobs: Sequence[PastJob], highest: int, payload: bytes
) -> tuple[int, int]:
    """How many were new, and how many of those could not keep their number.

    New numbers begin above `highest`, so that they take none which a later batch has.
    """
    check_range("the number of jobs in a request", len(jobs), 0, bounds.JOBS_PER_REQUEST)
    check_range("the highest job number", highest, 0, bounds.GIVEN_JOB_ID)
    for job in jobs:
        job.check()
        check_range("the number of a job", job.number, 1, highest)
    changes = cluster.changes
    cluster.next_job = max(cluster.next_job, highest + 1)
    unsaved = [(job, max(rows)) for job, rows in changes.tasks.items()]
    added = renumbered = 0
    for job in jobs:
        mark, number = (job.fingerprint, job.number), job.number
        if mark in changes.guests or cluster.archive.guest(*mark):
            continue
        if (
            number in changes.tasks
            or any(first <= number <= last for first, last in unsaved)
            or cluster.archive.row_with_key(number)
        ):
            number, cluster.next_job = cluster.next_job, cluster.next_job + 1
            renumbered += 1
        row = _in_an_account(cluster, job).row(number, cluster.settings.cluster_name, payload)
        cluster.save(row)
        _charge(cluster, row, job)
        changes.guests[mark] = number
        added += 1
    changes.next_job = cluster.next_job
    return added, renumbered


def _in_an_account(cluster: Cluster, job: PastJob) -> PastJob:
    """One that the user does not have here gives way to their default, if they have that."""
    person = cluster.accounts.people.get(job.user)
    if not person or cluster.accounts.association_of(job.account, job.user, job.queue):
        return job
    return replace(job, account=person.default_account or job.account)


def _charge(cluster: Cluster, row: Task, job: PastJob) -> None:
    spec, tallies = row.spec, cluster.scheduler.tallies
    place = spec.account and cluster.accounts.association_of(spec.account, job.user, spec.queue)
    queue = cluster.site.queues.get(spec.queue)
    names = {queue.qos if queue else "", spec.qos or DEFAULT_QOS} & cluster.accounts.qos.keys()
    counted = (name for name in names if name != DEFAULT_QOS or cluster.accounts.qos[name].limits)
    for key in (place.key if place else loner_key(job.user), *map(qos_key, counted)):
        tallies.add_past(key, amounts_of(row), job.started, job.ended, cluster.now)
