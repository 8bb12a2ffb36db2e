"""What the engine knows for the site's quotas, user sets and caps on the number of jobs."""

from collections.abc import Collection

from qyard.engine.cluster import Cluster
from qyard.engine.limit_words import describe_amount
from qyard.model.access import Caller
from qyard.model.errors import Cause, QyardError
from qyard.model.limits import AMOUNTS, JOBS
from qyard.model.quotas import parse_rule, rule_label
from qyard.model.sets import names_of_user, selects
from qyard.model.settings import Settings
from qyard.model.task import Obstacle, Owner, Task, Waiting
from qyard.model.text import counted, unknown
from qyard.model.usage import QuotaUse
from qyard.policy.limits import Meter, amounts_of


def learn_groups(cluster: Cluster, caller: Caller) -> None:
    """A job has only the numbers of its owner's groups, and rules go by their names."""
    settings, user = cluster.settings, caller.owner.name
    if settings.quota or settings.account_users:
        groups = tuple(sorted(caller.groups))
        if cluster.site.groups.get(user, ()) != groups:
            cluster.site.groups[user] = groups
            cluster.changes.site = cluster.site
            cluster.scheduler.groups_changed(user)


def is_among(cluster: Cluster, user: str, entries: Collection[str]) -> bool:
    names = names_of_user(user, cluster.site.groups.get(user, ()))
    return selects(entries, names, cluster.settings.user_set)


def check_measures(rules: Collection[str], settings: Settings) -> None:
    known = {*AMOUNTS, JOBS, *settings.resource, *settings.server_dyn_res}
    for rule in rules:
        for measure in parse_rule(rule).caps.keys() - known:
            raise unknown("resource", measure, known, Cause.UNKNOWN_RESOURCE)


def check_job_count(cluster: Cluster, owner: Owner, coming: int) -> None:
    """An array counts as one job."""
    settings = cluster.settings
    for key, cap in (("max_jobs", settings.max_jobs), ("max_u_jobs", settings.max_u_jobs)):
        if not cap or len(cluster.jobs) + coming <= cap:
            continue
        had = cluster.job_counts.total() if key == "max_jobs" else cluster.job_counts[owner.uid]
        if had + coming > cap:
            who = "the cluster" if key == "max_jobs" else "each user"
            message = f"{who} may have at most {counted(cap, 'job')} waiting or running"
            raise QyardError(f"{message} ({key})", Cause.TOO_MANY_JOBS)


def describe(meter: Meter, cap: float) -> str:
    most = describe_amount(meter, cap)
    if meter.obstacle is Obstacle.SLOTS:
        return f"queue {meter.scope} uses at most {most} on {meter.user}"
    if meter.obstacle is Obstacle.NODE_RESOURCE:
        return f"node {meter.user} has {most}"
    words = meter.user.split()
    pairs = (f"{kind[:-1]} {name}" for kind, name in zip(words[::2], words[1::2], strict=True))
    return f"quota {meter.scope} allows at most {most}" + f" for {', '.join(pairs)}" * bool(words)


def kept_off_nodes(cluster: Cluster, task: Task) -> tuple[Waiting, Meter | None]:
    """By the limit on the node where it lacks least, of those that have a CPU free if any has."""
    scheduler, amounts = cluster.scheduler, amounts_of(task)
    quotas = scheduler.terms(task).quotas
    found = []
    for node in map(cluster.capacities.__getitem__, sorted(scheduler.reach.usable(task))):
        cpus, row = quotas.tightest(task.spec, node, amounts, scheduler.meters.running)
        if row and cpus < task.spec.cpus:
            found.append(((not row.cap, not node.free_cpus, -cpus), row))
    if not found:
        return Waiting(Obstacle.RESOURCES, "waits for room on a node where its limits allow"), None
    meter, cap = min(found, key=lambda each: each[0])[1]
    return Waiting(meter.obstacle, f"waits because {describe(meter, cap)}"), meter


def uses(cluster: Cluster, users: Collection[str]) -> list[QuotaUse]:
    """Of the rules that running jobs count towards; with `users`, those that concern them."""
    rules = {
        rule_label(quota, position, rule): rule
        for quota, texts in cluster.settings.quota.items()
        for position, rule in enumerate(map(parse_rule, texts))
    }
    holdings = cluster.scheduler.holdings.by_key.values()
    caps = {meter: cap for holding in holdings for meter, _, cap in holding.demands}
    found = []
    for meter in sorted(meter for meter in caps if meter.obstacle is Obstacle.QUOTA):
        words, filters = meter.user.split(), rules[meter.scope].filters
        own = dict(zip(words[::2], words[1::2], strict=True))
        if users and "users" in filters:
            concerned = (user for user in users if own.get("users", user) == user)
            if not any(is_among(cluster, user, filters["users"].entries) for user in concerned):
                continue
        shown = {kind: own.get(kind, ",".join(each.entries)) for kind, each in filters.items()}
        used = cluster.scheduler.meters.running(meter)
        found.append(QuotaUse(meter.scope, meter.measure, used, caps[meter], shown))
    return found
