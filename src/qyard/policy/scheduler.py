"""All that the policy knows. The engine tells it of every change, and asks what to do next."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import copy

from qyard.model.accounts import Accounts, Consumption
from qyard.model.changes import Site
from qyard.model.limits import CPUS, GPUS, POOL, Kind
from qyard.model.settings import Settings
from qyard.model.task import Obstacle, Task
from qyard.policy.ageing import Ageing
from qyard.policy.backlog import Backlog, Entry, Rank, Want
from qyard.policy.calendar import Calendar
from qyard.policy.claims import Claims
from qyard.policy.holdings import Holdings
from qyard.policy.limits import Demand, Meter, amounts_of
from qyard.policy.meters import Meters
from qyard.policy.placement import Allocation, place
from qyard.policy.priority import Order, Predictor, waits_since
from qyard.policy.quotas import ON_NODES
from qyard.policy.reach import Reach
from qyard.policy.room import Capacity
from qyard.policy.side_lines import SideLines
from qyard.policy.tallies import Amounts, Tallies
from qyard.policy.terms import Terms, TermsKey, in_effect, terms_key
from qyard.policy.turn import Proposal, Turn

_DECAY_SECONDS = 60
"""How often rows that wait for usage to decay are tried."""
_ORDERING_SETTINGS = (
    *("quota", "host_group", "user_set", "account_users", "node_resource"),
    *("resource", "gpus_per_user", "accounting_storage_enforce", "predict_run_times"),
    *("size_weight", "fair_share_weight", "half_life", "sort", "nonprime_sort", "max_starve"),
    *("time_zone", "prime_hours", "holidays", "dedicated_time", "prime_policy", "prime_queue"),
)


class Scheduler:
    def __init__(
        self, site: Site, nodes: dict[str, Capacity], consumption: Mapping[str, Consumption]
    ) -> None:
        self.now = -1.0
        """Negative while the rows of a restart come in, so that their running time is not lost."""
        self.queues, self.reservations, self.nodes = site.queues, site.reservations, nodes
        self.settings, self._accounts = Settings(), Accounts.initial()
        self.tallies, self.predictor = Tallies(consumption), Predictor()
        self.holdings, self.backlog = Holdings(nodes), Backlog(self.rank)
        self.reach, self.claims = Reach(site, nodes), Claims(self)
        self.side_lines = SideLines(site.queues)
        self.calendar = Calendar(self.settings)
        self.preempts = self._caps_nodes = self._caps_bar_a_row = False
        self._groups = site.groups
        self.last_turn = Turn(self, 0, None)
        self._live: Counter[TermsKey] = Counter()
        self._readings: dict[str, int] = {}
        self._basis: object = None
        self._filed_by: object = None
        self._terms: dict[TermsKey, Terms] = {}
        self._changed_nodes: dict[str, Capacity] = {}
        self._stale = True
        self._fresh: list[Entry] = []
        self._decay_due = self._period_ends = math.inf
        self.meters, self._ageing = Meters(self.tallies, nodes, safe=False), Ageing()
        self._renew_rules()

    # The cluster

    def configure(self, settings: Settings, accounts: Accounts, *, accounts_changed: bool) -> None:
        self.settings, self._accounts = settings, accounts
        self.preempts = any(queue.preempt != "never" for queue in self.queues.values())
        basis = [getattr(settings, name) for name in _ORDERING_SETTINGS], dict(self.queues)
        if accounts_changed or basis != self._basis:
            self._basis, self.calendar = basis, Calendar(settings)
            measure = POOL if POOL in settings.resource else CPUS
            self.tallies.restructure(
                accounts, settings.half_life, measure, self.now, settings.account_users
            )
            self._renew_rules()
        self._forget_nodes()
        self.holdings.open.clear()
        for node in self.nodes.values():
            self.holdings.update_open(node)
        self.backlog.reconsider()

    def groups_changed(self, user: str) -> None:
        if any(key[1] == user for key in self._terms):
            self._renew_rules()

    def node_changed(self, node: Capacity) -> None:
        self._forget_nodes()
        self.holdings.update_open(node)
        self.backlog.wake(ON_NODES)
        self._changed_nodes[node.name] = node

    def _offer_changed_nodes(self) -> None:
        """Nodes come in thousands, so rows that lack one are looked at by shape, once a pass."""
        changed, self._changed_nodes = self._changed_nodes.values(), {}
        empty = [node.emptied(keep_foreign=True) for node in changed if node.accepting]
        if self._caps_bar_a_row and empty:
            self._caps_bar_a_row = False
            self.backlog.reconsider()
        for entry in self.backlog.lacking_nodes() if empty else ():
            could_help = entry.task.spec.layout or place(empty, entry.task.spec)
            if could_help and self.reach.fits(entry.task, []):
                self.backlog.bring_back(entry.lacks)

    def _forget_nodes(self) -> None:
        self.reach.forget(self.settings)
        self._count_totals()
        self._stale = True

    def _count_totals(self) -> None:
        self._order.totals = self.settings.resource | {
            CPUS: sum(node.cpus for node in self.nodes.values()),
            GPUS: sum(len(node.gpu_types) for node in self.nodes.values()),
        }

    def _renew_rules(self) -> None:
        """Rows are counted or filed anew only if that would come out otherwise: they are many."""
        settings = self.settings
        self._prime, self._period_ends = True, math.inf
        if self.now >= 0 and (settings.prime_policy or settings.nonprime_sort is not None):
            self._prime, self._period_ends = self.calendar.period_at(self.now)
        self._order = Order(settings, self.predictor, prime=self._prime)
        self._count_totals()
        safe = "safe" in settings.accounting_storage_enforce
        recount_all = self._caps_nodes or safe != self.meters.safe
        refile, self._filed_by = self._order.rules != self._filed_by, self._order.rules
        known, self._terms, were, limited_anew = self._terms, {}, {}, set()
        for key in self._live:
            fresh, terms = self.terms_of(key), known[key]
            if recount_all or fresh.quotas.depend_on_node or fresh.counted_by != terms.counted_by:
                limited_anew.add(terms)
            refile |= fresh.filed_by != terms.filed_by
            were[key] = copy(terms)
            self._terms[key] = terms.become(fresh)
        if recount_all or limited_anew:
            self._count_anew(were, safe=safe)
        if refile:
            self._file_anew()
        else:
            self.backlog.follow_terms(limited_anew)
        self._stale = True

    def _count_anew(self, were: dict[TermsKey, Terms], *, safe: bool) -> None:
        self.meters = Meters(self.tallies, self.nodes, safe=safe)
        for key, count in self._live.items():
            self._count_queued(self.terms_of(key), count)
        for holding in self.holdings.by_key.values():
            task, terms, was = holding.task, holding.terms, were[holding.terms.key]
            if terms.tallies != was.tallies:
                self._run(was, holding.charged, -1)
                self._run(terms, holding.charged, 1)
            holding.demands = self._demands(task, terms, holding.amounts)
            self.meters.charge(task, holding.demands, 1)

    def _file_anew(self) -> None:
        entries, self.backlog, self._ageing = self.backlog.entries, Backlog(self.rank), Ageing()
        self._fresh.clear()
        self.claims.held.clear()
        self._stale = True
        for key in sorted(entries):
            self.add(entries.pop(key).task)

    def terms(self, task: Task) -> Terms:
        return self.terms_of(terms_key(task))

    def terms_of(self, key: TermsKey) -> Terms:
        if (terms := self._terms.get(key)) is None:
            basis = in_effect(self.queues, key[0]), self.settings, self._accounts, self.tallies
            terms = self._terms[key] = Terms(
                key, *basis, prime=self._prime, groups=self._groups.get(key[1], ())
            )
            self._caps_nodes |= terms.quotas.depend_on_node
        return terms

    def free(self, resource: str) -> int:
        total = self.settings.resource.get(resource)
        found = [] if total is None else [total - self.holdings.used_resources.get(resource, 0)]
        if resource in self.settings.server_dyn_res:
            found.append(self._readings.get(resource, 0))
        return max(min(found, default=0), 0)

    def set_available(self, resource: str, count: int) -> None:
        """A new reading of a resource that a command counts. Starts since then are taken off."""
        self._readings[resource] = count
        self.backlog.wake(_reading_meter(resource))
        self._stale = True

    def awaited_resources(self) -> set[str]:
        meters = self.backlog.awaited_meters
        names = {meter.scope for meter in meters if meter.obstacle is Obstacle.COUNTED_RESOURCE}
        names.update(*(entry.task.spec.resources for entry in self.waiting_for_room()))
        return names & self.settings.server_dyn_res.keys()

    # Rows

    def count_live(self, key: TermsKey, count: int) -> None:
        self._live[key] += count
        if not self._live[key]:
            del self._live[key]
        self._count_queued(self.terms_of(key), count)

    def live_by_queue(self) -> Counter[str]:
        totals = Counter[str]()
        for (queue, *_), count in self._live.items():
            totals[queue] += count
        return totals

    def _count_queued(self, terms: Terms, count: int) -> None:
        if terms.queued_rows:
            self.meters.count((Demand(meter, count, cap) for meter, cap in terms.queued_rows), 1)

    def add(self, task: Task, since: float = 0) -> None:
        terms, order = self.terms(task), self._order
        if terms.queue.kind != "batch":
            self.side_lines.add(task)
            return
        since = since or waits_since(task)
        if terms.ageing_rows and not self._ageing.admit(task, terms):
            since = math.inf
        head_start, span, run_time = order.weigh(task)
        starves = since + ((self.settings.max_starve if order.keys else 0) or math.inf)
        priority = task.spec.priority + terms.priority
        key = order.key(task, priority, since - head_start, starving=starves <= self.now)
        entry = Entry(key, task, terms, task.spec.cpus, since, head_start, span, run_time)
        self.backlog.add(entry)
        if self.now < starves < math.inf:
            self.backlog.set_due(entry, starves)
        if not self._stale:
            self._fresh.append(entry)

    def discard(self, task: Task) -> None:
        if entry := self.backlog.remove(task):
            self._stale = True
            if self.claims.held:
                self.claims.drop(entry)
            if entry.terms.ageing_rows:
                self._ageing.leave(task, entry.terms)
        else:
            self.side_lines.discard(task)

    def occupy(self, task: Task) -> None:
        terms, amounts = self.terms(task), amounts_of(task)
        demands = self._demands(task, terms, amounts)
        holding = self.holdings.add(task, terms, amounts, demands)
        self.meters.charge(task, demands, 1)
        self._run(terms, holding.charged, 1)

    def _demands(self, task: Task, terms: Terms, amounts: Amounts) -> list[Demand]:
        capped = terms.rows or task.array or self._caps_nodes
        return self.meters.demands(task, terms, amounts) if capped else []

    def vacate(self, task: Task) -> None:
        if holding := self.holdings.remove(task):
            self._stale = True
            self.meters.charge(task, holding.demands, -1)
            self._run(holding.terms, holding.charged, -1)
            for demand in holding.demands:
                self.backlog.wake(demand.meter)
            if self._caps_nodes:
                self.backlog.wake(ON_NODES)

    def hand_over(self, task: Task, heir: Task) -> None:
        holding = self.holdings.hand_over(task, heir)
        self.meters.charge(heir, holding.demands, 1)
        self.meters.charge(task, holding.demands, -1)

    def _run(self, terms: Terms, amounts: dict[str, float], sign: int) -> None:
        for tally in terms.tallies:
            self.tallies.run(tally, amounts, sign, self.now)

    def take_readings(self, task: Task) -> None:
        for name in task.spec.resources.keys() & self._readings.keys():
            self._readings[name] -= task.spec.resources[name]

    # Passes

    def proposals(self, budget: int) -> Iterator[Proposal]:
        """The caller carries out each before it asks for the next."""
        now = self.now
        if self._changed_nodes:
            self._offer_changed_nodes()
        if now >= self._period_ends:
            self._renew_rules()
        for entry in self.backlog.due(now):
            self.discard(entry.task)
            self.add(entry.task, entry.since if entry.since != math.inf else 0)
        for task in self._ageing.next_in_turn() if self._ageing.vacant else ():
            self.discard(task)
            self.add(task, now)
        if now >= self._decay_due:
            self._stale, self._decay_due = True, math.inf
            while self.backlog.decaying:
                self.backlog.wake(self.backlog.decaying.pop())
        if len(self.backlog.waking) > 1 and self._uses_fair_share:
            self.review_standings()
        if not (self._stale or self._fresh):
            return
        turn = Turn(self, budget, None if self._stale or self.reservations else self._fresh)
        if self.backlog.waking or self.holdings.lent:
            yield from turn.proposals()
        self.last_turn, self._fresh = turn, []
        self._stale = turn.budget <= 0 or turn.preempted or bool(self._ageing.vacant)
        if self.backlog.decaying:
            self._decay_due = min(self._decay_due, now + _DECAY_SECONDS)

    def review_standings(self) -> None:
        if self.tallies.review(self.now):
            self.backlog.forget_ranks()
            self._stale = True

    @property
    def next_due(self) -> float:
        """When a pass has work again, if nothing else happens."""
        if self._stale:
            return self.now
        return min(self.backlog.next_due, self._period_ends, self._decay_due)

    @property
    def _uses_fair_share(self) -> bool:
        keys = self._order.keys
        return "fair_share" in keys if keys else self.settings.fair_share_weight > 0

    def fair_share_head_start(self, terms: Terms) -> float:
        if self._order.keys or not self._uses_fair_share:
            return 0
        return self.settings.fair_share_weight * self.tallies.credit(terms.tally, self.now)

    def rank(self, entry: Entry) -> Rank:
        """Within its tier."""
        key, keys = entry.key, self._order.keys
        if not keys:
            return key[0], key[1] - self.fair_share_head_start(entry.terms), key[2], key[3]
        if "fair_share" not in keys:
            return key
        at = 2 + keys.index("fair_share")
        walk = self.tallies.walk(entry.terms.tally, self.now) if key[1] else ()
        return *key[:at], walk, *key[at + 1 :]

    def turn_of(self, task: Task) -> float:
        """When a row counts as having begun to wait, with both of its head starts."""
        head_start = self._order.weigh(task)[0] + self.fair_share_head_start(self.terms(task))
        return waits_since(task) - head_start

    def waiting_for_room(self) -> list[Entry]:
        """The first row of each want that lacks nodes or a counted resource."""
        heads = (*self.last_turn.kept_waiting.values(), *self.last_turn.unsupplied.values())
        return [entry for entry in heads if entry.line]

    def first(self, want: Want | None = None) -> Entry | None:
        """The first row that the last pass found no room for."""
        waiting = self.last_turn.kept_waiting
        entry = waiting.get(want) if want else next(iter(waiting.values()), None)
        return entry if entry and entry.line else None

    # What keeps a row from starting

    def blocker(
        self, task: Task, terms: Terms, allocation: Allocation = (), likeliest: Demand | None = None
    ) -> Demand | None:
        for name, count in task.spec.resources.items():
            total = self.settings.resource.get(name)
            is_read = name in self.settings.server_dyn_res
            if count > (total or 0) and not (is_read and total is None):
                return Demand(_reading_meter(name), count, total or 0)
            if is_read and count > self._readings.get(name, 0):
                return Demand(_reading_meter(name), count, math.inf)
        by_node = terms.quotas.depend_on_node
        if not (terms.rows or task.spec.throttle or by_node):
            return None
        found = self.meters.blocker(task, terms, allocation, likeliest, self.now)
        if self.claims.held and not found:
            found = self.claims.blocker(task, allocation)
        return self._kept_off_nodes(task, terms) if by_node and not (found or allocation) else found

    def within_limits(self, nodes: list[Capacity], task: Task, terms: Terms) -> list[Capacity]:
        if not terms.quotas.depend_on_node:
            return nodes
        return terms.quotas.narrowed(task.spec, nodes, amounts_of(task), self.meters.running)

    def _kept_off_nodes(self, task: Task, terms: Terms) -> Demand | None:
        """If there is room for it, but only where a limit does not allow it."""
        spec, usable = task.spec, self.reach.usable(task)
        nodes = [node for name, node in self.holdings.open.items() if name in usable]
        if place(self.within_limits(nodes, task, terms), spec) or not place(nodes, spec):
            return None
        empty = (self.nodes[name].emptied() for name in usable)
        could = place(terms.quotas.narrowed(spec, empty, amounts_of(task), lambda _: 0), spec)
        self._caps_bar_a_row |= not could
        return Demand(ON_NODES, 1, math.inf if could else 0)

    def opens_at(self, task: Task, now: float | None = None) -> float:
        """The first moment at which the calendar, or its reservation, lets it start."""
        now = self.now if now is None else now
        spec, queue = task.spec, self.queues[task.spec.queue]
        if spec.reservation:
            own = self.reservations.get(spec.reservation)
            is_open = own and now < own.end and self.terms(task).may_use(own, task.owner)
            return max(own.start, now) if own and is_open else math.inf
        if not self.calendar.restricts(queue):
            return now
        return self.calendar.earliest(queue, spec.time_limit or math.inf, now)


def _reading_meter(resource: str) -> Meter:
    return Meter(Obstacle.COUNTED_RESOURCE, resource, Kind.RUNNING, resource)
