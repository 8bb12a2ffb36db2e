"""The state of a cluster in memory, and the few ways in which its rows change.

The other modules of the engine are functions over a `Cluster`. The caller sets `now`, calls any
of them, then `progress.advance`, then `take`. It commits the changes before it sends a reply or
carries out an effect. If the commit fails it must drop the `Cluster` and load a new one.

Only live rows are kept. Everything here but the rows and the site is derived from them.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from msgspec import Struct
from sortedcontainers import SortedList

from qyard.engine.rows import Rows
from qyard.engine.traffic import Question, Traffic
from qyard.model.changes import Archive, Changes, Snapshot
from qyard.model.delivery import Delivery
from qyard.model.events import Event, Happening
from qyard.model.indices import Indices
from qyard.model.peering import PeerMessage
from qyard.model.reports import Order, Steer
from qyard.model.settings import Settings, resolve
from qyard.model.spec import Dependency
from qyard.model.task import LIVE, ON_NODE, AttemptId, State, Task, Waiting
from qyard.policy.backlog import Shape
from qyard.policy.errand_lines import ErrandLines
from qyard.policy.room import Capacity
from qyard.policy.scheduler import Scheduler
from qyard.policy.terms import terms_key


class Effects(Struct):
    """What to do once the changes are committed."""

    launches: list[Task] = []
    orders: list[tuple[str, Order]] = []
    """With the node that each is for."""
    finished: list[Task] = []
    """The last row of each job that has no live one left."""
    post: list[tuple[str, PeerMessage]] = []
    """With the peer that each is for."""
    questions: list[Question] = []


class Host(Struct):
    """The part of a node that is not stored."""

    capacity: Capacity
    settings: Settings
    connected: bool = False
    overloaded: bool = False
    fault: str = ""
    """Why it rests until `rests_until`, or while any attempt is `disowned`."""
    rests_until: float = 0
    tasks: dict[int, Task] = {}
    disowned: set[AttemptId] = set()
    """Given up here and still running there, on CPUs and memory that nothing counts."""
    adopted: set[int] = set()
    """The keys of the tasks that it had before its agent last connected."""


class Cluster(Rows):
    def __init__(self, snapshot: Snapshot, archive: Archive, now: float) -> None:
        super().__init__(archive)
        self.site = snapshot.site
        self.accounts = snapshot.accounts
        self.next_job = snapshot.next_job
        self.effects = Effects()

        self.hosts: dict[str, Host] = {}
        self.capacities: dict[str, Capacity] = {}
        self.brief_jobs: set[int] = set()
        """The arrays whose latest task to end was brief."""
        self.resting: set[str] = set()
        self.empty_nodes: dict[str, Capacity] = {}
        self.allowed: dict[tuple[object, ...], list[Capacity]] = {}
        """Those of `empty_nodes` that rows of a kind may use, as far as anybody has asked."""
        self.lacks: dict[Shape, Waiting] = {}
        """Why no node serves rows of a shape, as far as anybody has asked."""
        self.scheduler = Scheduler(self.site, self.capacities, snapshot.consumption)
        self.errands = ErrandLines(self.site.queues)
        self.errands_ended: deque[Task] = deque()
        """Those that whoever sent them is yet to be told of."""
        self.traffic = Traffic()
        self.errands_of: dict[tuple[int, int], dict[int, Task]] = {}
        """The live ones, by the job and index that they were made for."""
        self.calling: deque[tuple[Task, Delivery | None]] = deque()
        """Rows whose calls may have changed, each with the delivery that it had."""
        self.exited: deque[Task] = deque()
        """Exiting rows that have nothing left to deliver."""
        self.lenient: dict[int, Task] = {}
        self.reservations_seen = {task.spec.reservation for task in snapshot.tasks} - {""}
        self.budgets_seen_at = -math.inf
        self.enforcement_due = math.inf
        self.timers: SortedList[tuple[float, int, Task]] = SortedList()

        self.unmet: dict[int, set[Dependency]] = {}
        """By the key of each row that awaits dependencies."""
        self.watchers: dict[int, dict[Dependency, set[int]]] = {}
        """By the job waited for, the jobs that wait."""
        self.unwatched: list[Task] = []
        """Rows whose dependencies are yet to be looked at."""
        self.moved: deque[Task] = deque()
        """Rows that started or ended, and whose watchers are yet to be told."""
        self.revived: set[int] = set()
        """Jobs that came back to life or took a new name, and so may be waited for anew."""

        self._derive_site()
        for task in snapshot.tasks:
            if task.state in ON_NODE:
                self.enter(task)
        self.now = now
        self.scheduler.configure(self.settings, self.accounts, accounts_changed=True)
        for task in snapshot.tasks:
            if task.state not in ON_NODE:
                self.enter(task)

    @property
    def now(self) -> float:
        return self.scheduler.now

    @now.setter
    def now(self, moment: float) -> None:
        self.scheduler.now = moment

    def take(self) -> tuple[Changes, Effects]:
        self.changes.consumption = self.scheduler.tallies.take_changes()
        taken = self.changes, self.effects
        self.changes, self.effects = Changes(), Effects()
        return taken

    # The site

    def site_changed(self) -> None:
        self.changes.site = self.site
        self.traffic.site_changed = True
        self._derive_site()

    def node_changed(self, name: str) -> None:
        """In place of `site_changed`, if that is all."""
        self.changes.site = self.site
        self.traffic.site_changed = True
        self.lacks.clear()
        self.allowed.clear()
        self._derive_node(name, resolve(self.site.assignments, name))
        self.scheduler.node_changed(self.hosts[name].capacity)

    def accounts_changed(self) -> None:
        self.changes.accounts = self.accounts
        self.scheduler.configure(self.settings, self.accounts, accounts_changed=True)

    def _derive_site(self) -> None:
        self.settings = resolve(self.site.assignments)
        if self.next_job < self.settings.next_job_id:
            self.next_job = self.changes.next_job = self.settings.next_job_id
        for name in self.hosts.keys() - self.site.nodes.keys():
            del self.hosts[name]
            self.capacities.pop(name, None)
            self.empty_nodes.pop(name, None)
            self.resting.discard(name)
        self.lacks.clear()
        self.allowed.clear()
        special = {each.host for each in self.site.assignments}
        usual = resolve(self.site.assignments, "*")
        for name in self.site.nodes:
            own = resolve(self.site.assignments, name) if name in special else usual
            self._derive_node(name, own)
        self.scheduler.configure(self.settings, self.accounts, accounts_changed=False)

    def _derive_node(self, name: str, settings: Settings) -> None:
        if name not in self.hosts:
            self.hosts[name] = Host(Capacity(name, 0, 0), settings)
        host, machine = self.hosts[name], self.site.nodes[name].machine
        host.settings = settings
        host.overloaded &= settings.max_load is not None
        host.capacity.equip(machine, settings)
        if machine.compute:
            self.capacities[name], self.empty_nodes[name] = host.capacity, host.capacity.emptied()
        elif self.capacities.pop(name, None):
            del self.empty_nodes[name]
        host.capacity.accepting = self._accepts(name)

    def is_up(self, name: str) -> bool:
        return name in self.hosts and self.hosts[name].connected

    def _accepts(self, name: str) -> bool:
        host = self.hosts[name]
        resting = name in self.resting or self.site.nodes[name].drained or host.overloaded
        return host.connected and not (resting or host.disowned) and name in self.capacities

    def update_accepting(self, name: str) -> None:
        node = self.hosts[name].capacity
        self.lacks.clear()
        if not self.hosts[name].connected:
            node.foreign_gpus = frozenset()
        if node.accepting != self._accepts(name):
            node.accepting = not node.accepting
            self.scheduler.node_changed(node)

    # Changing rows

    def save(self, task: Task) -> None:
        self.changes.tasks.setdefault(task.job, {})[task.key] = task

    def note(self, task: Task, happening: Happening, detail: str = "") -> None:
        indices = task.indices if task.array else None
        self.changes.events.append((Event(task.job, indices, self.now, happening, detail), task))

    def order(self, task: Task, order: Order) -> None:
        """To every node that it is on."""
        self.effects.orders += ((share.node, order) for share in task.held)

    def steer(self, task: Task) -> None:
        """Have its nodes follow the row as it now is."""
        self.order(task, Steer(task.attempt_id, task))

    def post(self, peer: str, message: PeerMessage) -> None:
        """It is lost if there is no link."""
        if peer in self.traffic.linked:
            self.effects.post.append((peer, message))

    def enter(self, task: Task) -> None:
        """Take in a live row that is not yet in memory."""
        self._list(task)
        if task.errand and task.is_internal:
            self.errands_of.setdefault(task.errand.made_for, {})[task.key] = task
        else:
            self.scheduler.count_live(terms_key(task), task.count)
        if task.awaits_dependencies:
            self.unmet[task.key] = set(task.spec.dependencies)
            self.unwatched.append(task)
        self._attach(task)

    @contextmanager
    def changing(self, task: Task) -> Iterator[None]:
        """Around any change to a row's state, spec, holds, order or allocation."""
        was_live, spec, name = task.state in LIVE, task.spec, task.spec.name
        was_kept_back, counted_as = task.holds or task.awaits_dependencies, terms_key(task)
        delivery = task.delivery
        self._detach(task)
        yield
        self.save(task)
        if task.delivery or delivery:
            self.calling.append((task, delivery))
        if not was_live or (was_kept_back and not (task.holds or task.awaits_dependencies)):
            task.eligible = self.now
        if not was_live:
            self.revived.add(task.job)
            self.enter(task)
        elif task.state not in LIVE:
            if task.errand and task.is_internal:
                self.errands_ended.append(task)
                del self.errands_of[task.errand.made_for][task.key]
                if not self.errands_of[task.errand.made_for]:
                    del self.errands_of[task.errand.made_for]
            else:
                self.scheduler.count_live(counted_as, -task.count)
            self._leave(task, name)
        else:
            if task.spec is not spec:
                self.scheduler.count_live(counted_as, -task.count)
                self.scheduler.count_live(terms_key(task), task.count)
            if task.spec.name != name:
                self._unname(task, name)
                self._name(task)
                self.revived.add(task.job)
            self._attach(task)

    def hand_over(self, task: Task, heir: Task) -> None:
        """Both are on one node and ask for the same, so nothing that is counted changes."""
        task.behind, heir.behind = True, False
        self.scheduler.hand_over(task, heir)
        self.save(heir)

    def _leave(self, task: Task, name: bytes) -> None:
        rows = self._unlist(task, name)
        self.unmet.pop(task.key, None)
        if task.away or self.traffic.journeys:
            self.traffic.leave(task, rows)
        if not rows:
            self.brief_jobs.discard(task.job)
            self.effects.finished.append(task)

    def is_free_to_go(self, task: Task) -> bool:
        """Of a pending row: it waits for nothing but its turn."""
        is_kept = task.holds or task.awaits_dependencies or task.away or _is_arriving(task)
        return not is_kept and not self._awaits_its_time(task)

    def _awaits_its_time(self, task: Task) -> bool:
        if task.spec.start_after <= self.now:
            return False
        queue = self.site.queues[task.spec.queue]
        return queue.kind != "pipe" or queue.stay_wait or queue.on_demand

    def line_up(self, task: Task) -> None:
        """Put a row back that was taken out of its line for a while."""
        if task.state is State.PENDING:
            self._detach(task)
            self._attach(task)

    def _attach(self, task: Task) -> None:
        if task.away or task.guest:
            self.traffic.see(task)
            if task.away or _is_arriving(task):
                return
        if task.state in ON_NODE:
            self._occupy(task)
        elif task.state is State.PENDING and not (task.holds or task.awaits_dependencies):
            if task.spec.start_after and self._awaits_its_time(task):
                self.timers.add((task.spec.start_after, task.key, task))
            else:
                self.put_in_line(task)

    def put_in_line(self, task: Task) -> None:
        (self.errands if task.errand else self.scheduler).add(task)

    def _detach(self, task: Task) -> None:
        if task.away:
            return
        if task.state in ON_NODE:
            self._vacate(task)
        elif task.state is State.PENDING:
            (self.errands if task.errand else self.scheduler).discard(task)
            if task.spec.start_after:
                self.timers.discard((task.spec.start_after, task.key, task))

    def _occupy(self, task: Task) -> None:
        for share in task.held:
            self.hosts[share.node].tasks[task.key] = task
        if task.errand:
            self.errands.count_running(task, 1)
        elif not task.behind:
            self.scheduler.occupy(task)
        if task.lenient:
            self.lenient[task.key] = task

    def _vacate(self, task: Task) -> None:
        for share in task.held:
            del self.hosts[share.node].tasks[task.key]
        if task.errand:
            self.errands.count_running(task, -1)
        self.scheduler.vacate(task)
        if task.lenient:
            del self.lenient[task.key]

    # Splitting rows

    def split(self, task: Task, count: int, *, line_up: bool = True) -> Task:
        """Give the first `count` tasks of a row one of their own, and return that.

        A caller that is about to change the new row need not have it put in line first.
        """
        run = task.indices
        if count >= run.count:
            return task
        front = copy(task)
        front.indices = Indices(run.first, run.first + (count - 1) * run.step, run.step)
        task.indices = Indices(run.first + count * run.step, run.last, run.step)
        task.position += count
        self.save(front)
        self.save(task)
        if task.state in LIVE:  # Only a mirror has several tasks in any other than PENDING.
            self._list(front)
            if task.awaits_dependencies:
                self.unmet[front.key] = set(self.unmet[task.key])
            if line_up:
                self._attach(front)
        return front


def _is_arriving(task: Task) -> bool:
    return task.guest is not None and task.guest.arriving
