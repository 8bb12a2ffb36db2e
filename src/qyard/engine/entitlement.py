"""The account, QOS and reservation that a job may use, and the limits that refuse it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from qyard.engine.cluster import Cluster
from qyard.engine.limit_words import OF_ACCOUNTS, describe_cap, describe_excess
from qyard.engine.quotas import check_job_count, is_among
from qyard.model.account_tree import in_effect
from qyard.model.accounts import ROOT, Association
from qyard.model.errors import Cause, QyardError
from qyard.model.limits import TIME, Kind
from qyard.model.sets import selects
from qyard.model.spec import DEFAULT_QOS, JobSpec, Submission
from qyard.model.task import Owner, Task
from qyard.model.text import quoted, unknown
from qyard.model.units import format_duration
from qyard.policy.limits import ON_ITS_OWN, Meter, amounts_of
from qyard.policy.terms import Terms


def entitled(cluster: Cluster, spec: JobSpec, owner: Owner) -> JobSpec:
    """For a job that has its queue, with the owner's default account and QOS filled in."""
    association = None
    if cluster.accounts.people or spec.account or _needs_association(cluster):
        spec, association = _with_account(cluster, spec, owner)
    if association or spec.qos:
        spec = _with_qos(cluster, spec, association, owner)
    terms = _terms(cluster, spec, owner)
    if spec.reservation:
        _check_reservation(cluster, spec, owner, terms)
    if terms.rows and not spec.time_limit:
        caps = (cap for meter, cap in terms.rows if (meter.kind, meter.measure) == (Kind.JOB, TIME))
        longest = min(caps, default=math.inf)
        spec = replace(spec, time_limit=0 if longest == math.inf else int(longest))
    if terms.queue.accounts and not selects(terms.queue.accounts, {spec.account} - {"", ROOT}, {}):
        wanted = ",".join(terms.queue.accounts)
        own = f"is for {spec.account}" if spec.account not in ("", ROOT) else "names none"
        message = f"queue {spec.queue} takes jobs of the accounts {wanted}, and this one {own}"
        raise QyardError(message, Cause.BAD_ACCOUNT)
    _check_calendar(cluster, spec, terms)
    if any(each.deny_on_limit for each in terms.qos):
        _check_alone(cluster, spec, owner, terms)
    return spec


def _needs_association(cluster: Cluster) -> bool:
    return "associations" in cluster.settings.accounting_storage_enforce


def _terms(cluster: Cluster, spec: JobSpec, owner: Owner) -> Terms:
    return cluster.scheduler.terms_of((spec.queue, owner.name, spec.account, spec.qos))


def _with_account(
    cluster: Cluster, spec: JobSpec, owner: Owner
) -> tuple[JobSpec, Association | None]:
    accounts, settings = cluster.accounts, cluster.settings
    person = accounts.people.get(owner.name)
    default = person.default_account if person else ""
    name = spec.account or default
    if name not in accounts.associations and name.lower() in accounts.associations:
        name = name.lower()
    if name in settings.account_users and name in accounts.associations:
        if not is_among(cluster, owner.name, allowed := settings.account_users[name]):
            message = f"{owner.name} may not use account {name}, which is for {','.join(allowed)}"
            raise QyardError(message, Cause.BAD_ACCOUNT)
        own = accounts.association_of(name, owner.name, spec.queue)
        return replace(spec, account=name), own or Association(name, owner.name)
    if "/" not in name and (found := accounts.association_of(name, owner.name, spec.queue)):
        return replace(spec, account=name), found
    if owner.uid == 0 and name in ("", ROOT):
        return spec, None
    # A user with no account can run a script from another site; one with limits cannot shed them.
    is_a_label = not default and name not in accounts.associations and "/" not in name
    if not settings.accounting_storage_enforce or (is_a_label and not _needs_association(cluster)):
        return replace(spec, account=name), None
    theirs = {each.account for each in accounts.associations.values() if each.user == owner.name}
    if not theirs:
        problem = f"{owner.name} is in no account" + f", so not in {quoted(name)}" * bool(name)
    elif name in theirs:
        problem = f"{owner.name} may not use account {name} in queue {spec.queue}"
    else:
        problem = (
            f"{owner.name} is not in account {quoted(name)}, only in {', '.join(sorted(theirs))}"
        )
    raise QyardError(problem, Cause.BAD_ACCOUNT)


def _with_qos(
    cluster: Cluster, spec: JobSpec, association: Association | None, owner: Owner
) -> JobSpec:
    accounts, enforced = cluster.accounts, cluster.settings.accounting_storage_enforce
    own = in_effect(accounts, association or accounts.associations[ROOT])
    usual = DEFAULT_QOS if DEFAULT_QOS in own.qos or len(own.qos) > 1 else own.qos[0]
    name = spec.qos or own.default_qos or usual
    name = name if name in accounts.qos else name.lower()
    if name not in accounts.qos:
        if not enforced or (len(accounts.qos) == 1 and "qos" not in enforced):
            warning = f"there is no QOS {quoted(spec.qos)}, so the job has none"
            return replace(spec, qos="", warnings=(*spec.warnings, warning))
        raise unknown("QOS", name, accounts.qos, Cause.BAD_QOS)
    if enforced and name not in own.qos and owner.uid:
        message = f"{owner.name} may not use the QOS {name}, only {', '.join(own.qos)}"
        raise QyardError(message, Cause.BAD_QOS)
    return replace(spec, qos=name if spec.qos or name != DEFAULT_QOS else "")


def _check_reservation(cluster: Cluster, spec: JobSpec, owner: Owner, terms: Terms) -> None:
    known = cluster.site.reservations
    if (reservation := known.get(spec.reservation)) is None:
        raise unknown("reservation", spec.reservation, known, Cause.UNKNOWN_RESERVATION)
    if not terms.may_use(reservation, owner):
        allowed = [*reservation.users, *(f"account {each}" for each in reservation.accounts)]
        whom = ", ".join(allowed) or "maintenance"
        raise QyardError(f"reservation {reservation.name} is only for {whom}", Cause.DENIED)


def _check_calendar(cluster: Cluster, spec: JobSpec, terms: Terms) -> None:
    queue, calendar = terms.queue, cluster.scheduler.calendar
    if not cluster.settings.prime_policy or queue.period == "dedicated" or spec.reservation:
        return
    if not spec.time_limit:
        raise QyardError(
            f"the job needs a time limit: queue {queue.name} has no default, and jobs are fitted "
            "around prime time",
            Cause.TOO_MUCH_TIME,
        )
    if calendar.earliest(queue, spec.time_limit, cluster.now) == math.inf:
        raise QyardError(
            f"no period in which queue {queue.name} runs lasts {format_duration(spec.time_limit)}",
            Cause.TOO_MUCH_TIME,
        )


def _check_alone(cluster: Cluster, spec: JobSpec, owner: Owner, terms: Terms) -> None:
    alone = Task(job=0, owner=owner, spec=spec, payload=b"", submitted=0, order=0)
    blocker = cluster.scheduler.blocker(alone, terms)
    if blocker and blocker.is_hopeless and blocker.meter.obstacle in OF_ACCOUNTS:
        raise _over_limit(blocker.meter, f"the job {describe_excess(blocker)}")


def check_queued(cluster: Cluster, owner: Owner, submissions: Collection[Submission]) -> None:
    """For examined submissions that are to be accepted together."""
    if cluster.settings.max_jobs or cluster.settings.max_u_jobs:
        check_job_count(cluster, owner, len(submissions))
    sizes = ((each.spec, sum(run.count for run in each.array) or 1) for each in submissions)
    check_room_in_queue(cluster, ((owner, None, spec, count) for spec, count in sizes))


def check_room_in_queue(
    cluster: Cluster, comers: Iterable[tuple[Owner, JobSpec | None, JobSpec, int]]
) -> None:
    """Each is so many tasks, with the spec under which they are counted now if they are."""
    added: Counter[Meter] = Counter()
    for owner, was, spec, count in comers:
        counted_in = {meter for meter, _ in _terms(cluster, was, owner).queued_rows} if was else ()
        for meter, cap in _terms(cluster, spec, owner).queued_rows:
            if meter in counted_in:
                continue
            added[meter] += count
            if (had := cluster.scheduler.meters.taken.get(meter, 0)) + added[meter] > cap:
                raise _over_limit(meter, f"{describe_cap(meter, cap)}, and has {had:.0f}")


def check_room_to_move(cluster: Cluster, movers: Iterable[tuple[Task, JobSpec]]) -> None:
    """For tasks that run, and are to be charged to another account or QOS."""
    meters, added = cluster.scheduler.meters, defaultdict[Meter, float](float)
    for task, spec in movers:
        counted_in = {meter for meter, cap in cluster.scheduler.terms(task).rows if cap < math.inf}
        for demand in meters.demands(task, _terms(cluster, spec, task.owner), amounts_of(task)):
            meter, amount, cap = demand
            if meter in counted_in or meter.obstacle not in OF_ACCOUNTS:
                continue
            added[meter] = amount + (0 if meter.kind in ON_ITS_OWN else added[meter])
            if meters.exceeds(demand._replace(amount=added[meter]), cluster.now):
                raise _over_limit(meter, describe_cap(meter, cap))


def _over_limit(meter: Meter, message: str) -> QyardError:
    return QyardError(f"{message} ({meter.limit})", Cause.OVER_LIMIT)
