"""The site's quotas as rows, and the limits that depend on the node that a job goes to."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy

from qyard.model.accounts import ROOT
from qyard.model.limits import CPUS, GPUS, JOBS, MEMORY, NODES, Kind
from qyard.model.quotas import FILTERS, Rule, parse_rule, rule_label
from qyard.model.sets import names_of_user, selects
from qyard.model.settings import Settings, slots_on
from qyard.model.site import Queue
from qyard.model.spec import JobSpec
from qyard.model.task import WHOLE_GPU, Obstacle, Share
from qyard.policy.limits import Demand, Meter, Row
from qyard.policy.room import Capacity
from qyard.policy.tallies import Amounts

ON_NODES = Meter(Obstacle.QUOTA, "", Kind.RUNNING, NODES)
"""What a row waits for if only such limits keep it off the nodes that have room."""

InUse = Callable[[Meter], float]
_Labelled = tuple[str, Rule]


class Quotas:
    """Those of one user in one queue and account."""

    def __init__(
        self, queue: Queue, user: str, groups: Collection[str], account: str, settings: Settings
    ) -> None:
        self._queue, self._settings = queue, settings
        account = "" if account == ROOT else account
        self._own = {"users": user, "accounts": account or "-", "queues": queue.name}
        names = {
            "users": names_of_user(user, groups),
            "accounts": {account} - {""},
            "queues": {queue.name},
        }
        self.rows: list[Row] = []
        """Those that hold wherever a job runs."""
        self._by_node: list[list[_Labelled]] = []
        self._rows_on: dict[tuple[str, int], list[Row]] = {}
        for quota, texts in settings.quota.items():
            rules = [
                (rule_label(quota, position, rule), rule)
                for position, rule in enumerate(map(parse_rule, texts))
                if all(
                    selects(rule.filters[kind].entries, names[kind], settings.user_set)
                    for kind in names.keys() & rule.filters
                )
            ]
            if rules and "nodes" in rules[0][1].filters:
                self._by_node.append(rules)
            elif rules:
                self.rows += self._rows_of(*rules[0], "", 0)
        self.depend_on_node = bool(self._by_node or queue.slots or settings.node_resource)

    def _rows_of(self, label: str, rule: Rule, node: str, cpus: int) -> Iterator[Row]:
        own = self._own | {"nodes": node}
        apart = (kind for kind in FILTERS if kind in rule.filters and rule.filters[kind].each)
        whose = " ".join(f"{kind} {own[kind]}" for kind in apart)
        for measure, cap in rule.caps.items():
            meter = Meter(Obstacle.QUOTA, label, Kind.RUNNING, measure, whose)
            yield Row(meter, cap * cpus // 100 if rule.percent and measure == CPUS else cap)

    def rows_on(self, node: Capacity) -> list[Row]:
        key = node.name, node.cpus
        if (rows := self._rows_on.get(key)) is None:
            rows = self._rows_on[key] = list(self._find_rows_on(*key))
        return rows

    def _find_rows_on(self, node: str, cpus: int) -> Iterator[Row]:
        settings = self._settings
        for rules in self._by_node:
            for label, rule in rules:
                only = rule.filters.get("nodes")
                if only is None or selects(only.entries, {node}, settings.host_group):
                    yield from self._rows_of(label, rule, node, cpus)
                    break
        if (slots := slots_on(self._queue, node, settings)) is not None:
            yield Row(Meter(Obstacle.SLOTS, self._queue.name, Kind.RUNNING, CPUS, node), slots)
        for name, counts in settings.node_resource.items():
            if (count := counts.get(node, counts.get("*"))) is not None:
                yield Row(Meter(Obstacle.NODE_RESOURCE, name, Kind.RUNNING, name, node), count)

    def demands(
        self, spec: JobSpec, placed: Iterable[tuple[Share, Capacity]], amounts: Amounts
    ) -> list[Demand]:
        """A counted resource goes to the nodes with the CPUs."""
        totals: dict[Row, float] = {}
        for share, node in placed:
            cpus = min(share.cpus, spec.cpus)  # A job that has a node to itself has more.
            there = {
                **{name: amounts[name] * cpus / amounts[CPUS] for name in spec.resources},
                CPUS: cpus,
                MEMORY: share.memory,
                NODES: 1,
                JOBS: 1,
                GPUS: len(share.gpus) * share.gpu_part / WHOLE_GPU,
            }
            for row in self.rows_on(node):
                before = 0 if row.meter.measure == JOBS else totals.get(row, 0)
                totals[row] = before + there.get(row.meter.measure, 0)
        return [Demand(row.meter, amount, row.cap) for row, amount in totals.items() if amount]

    def tightest(
        self, spec: JobSpec, node: Capacity, amounts: Amounts, in_use: InUse
    ) -> tuple[float, Row | None]:
        """How many of the job's CPUs the limits let onto a node, and the one that says so."""
        least, found = math.inf, None
        for row in self.rows_on(node):
            measure = row.meter.measure
            if not amounts.get(measure):
                continue
            left = row.cap - in_use(row.meter) + 1e-6
            if whole := {JOBS: 1, NODES: 1, GPUS: spec.gpus}.get(measure):
                cpus = math.inf if left >= whole else 0
            else:
                cpus = max(left * amounts[CPUS] // amounts[measure], 0)
            if cpus < least:
                least, found = cpus, row
        return least, found

    def narrowed(
        self, spec: JobSpec, nodes: Iterable[Capacity], amounts: Amounts, in_use: InUse
    ) -> list[Capacity]:
        """With only the CPUs that the limits leave to the job."""
        found = []
        for node in nodes:
            cpus = self.tightest(spec, node, amounts, in_use)[0]
            if cpus >= node.free_cpus or (spec.exclusive and cpus >= spec.cpus):
                found.append(node)
            elif cpus and not spec.exclusive:
                found.append(part := copy(node))
                part.cpus, part.time_shared = node.used_cpus + int(cpus), False
        return found
