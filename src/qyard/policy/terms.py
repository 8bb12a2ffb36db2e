"""What holds for all the jobs of one user in one queue, account and QOS."""

from msgspec.structs import replace

from qyard.model.accounts import Accounts, Association
from qyard.model.settings import Settings
from qyard.model.site import Queue, Reservation
from qyard.model.spec import DEFAULT_QOS
from qyard.model.task import Owner, Task
from qyard.policy import limits
from qyard.policy.quotas import Quotas
from qyard.policy.tallies import Tallies, loner_key, qos_key

TermsKey = tuple[str, str, str, str]


def terms_key(task: Task) -> TermsKey:
    spec = task.spec
    return spec.queue, task.owner.name, spec.account, spec.qos


def in_effect(queues: dict[str, Queue], name: str) -> Queue:
    """A master queue starts jobs only as far as its slave would."""
    master = queues[name]
    if (slave := queues.get(master.slave_queue)) is None:
        return master
    run_limit = min(filter(None, (master.run_limit, slave.run_limit)), default=0)
    return replace(master, started=master.started and slave.started, run_limit=run_limit)


class Terms:
    def __init__(
        self,
        key: TermsKey,
        queue: Queue,
        settings: Settings,
        accounts: Accounts,
        tallies: Tallies,
        *,
        prime: bool,
        groups: tuple[str, ...],
    ) -> None:
        _, user, account, qos_name = self.key = key
        self.queue = queue
        association = accounts.association_of(account, user, queue.name) if account else None
        if not association and account in settings.account_users.keys() & accounts.associations:
            association = Association(account, user)
        lineage = accounts.lineage(association) if association else []
        self._accounts = {each.account for each in lineage}
        names = dict.fromkeys((queue.qos, qos_name or DEFAULT_QOS))
        self.qos = [accounts.qos[name] for name in names if name in accounts.qos]
        own_qos = accounts.qos.get(qos_name or DEFAULT_QOS)

        self.tally = tallies.of(association.key if association else loner_key(user))
        # Every job has a QOS, so one is tallied only where it is named or has limits.
        named = (each for each in self.qos if each.limits or each.name != DEFAULT_QOS)
        self.tallies = [self.tally, *(tallies.of(qos_key(each.name)) for each in named)]

        self.qos_priority = own_qos.priority if own_qos else 0
        self.priority = next((each.priority for each in lineage if each.priority is not None), 0)
        yields = settings.prime_policy and queue.name == settings.prime_queue
        self.tier = (yields, -queue.priority, -self.qos_priority)
        """Lower goes first, whatever the jobs."""

        self.quotas = Quotas(queue, user, groups, account, settings)
        rows = [*limits.site_rows(queue, user, settings, prime=prime), *self.quotas.rows]
        if "limits" in settings.accounting_storage_enforce:
            rows += limits.account_rows(self.qos, lineage, user)
        self.queued_rows = [row for row in rows if row.meter.kind in limits.QUEUED]
        self.ageing_rows = [row for row in rows if row.meter.kind in limits.AGEING]
        self.rows = [row for row in rows if row.meter.kind not in limits.QUEUED | limits.AGEING]
        """Those that can keep a job from starting."""

    @property
    def filed_by(self) -> object:
        """What of it goes into a waiting row's place in its line."""
        return self.queue.kind, self.priority, self.ageing_rows

    @property
    def counted_by(self) -> object:
        return self.rows, self.queued_rows, self.tallies

    def become(self, fresh: "Terms") -> "Terms":
        """In place, since every one of the user's rows refers to it."""
        vars(self).update(vars(fresh))
        return self

    def may_use(self, reservation: Reservation, owner: Owner) -> bool:
        by_account = not self._accounts.isdisjoint(reservation.accounts)
        return by_account or owner.name in reservation.users or owner.uid == 0
