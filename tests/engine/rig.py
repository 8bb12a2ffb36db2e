"""The engine in memory, with a stand-in for the store, and the invariants that it must keep."""

from collections import Counter
from copy import copy, deepcopy

import msgspec

from qyard.engine import administration, admission, attempts, controls, entitlement, progress
from qyard.engine.cluster import Cluster
from qyard.engine.waiting import waiting_for
from qyard.model.access import Caller
from qyard.model.accounts import Accounts
from qyard.model.changes import Site, Snapshot
from qyard.model.indices import Ref, parse_array, parse_ref
from qyard.model.reports import Report
from qyard.model.site import Machine, Queue
from qyard.model.spec import Condition, Dependency, JobSpec, Payload, Submission
from qyard.model.task import LIVE, ON_NODE, Outcome, Owner, State

GIB = 1 << 30
ADA, BEA = Owner("qyard", "ada", 1000, 1000), Owner("qyard", "bea", 1001, 1001)


class MemoryStore:
    def __init__(self):
        self.rows, self.verdicts, self.guests = {}, {}, {}
        self._site, self._next_job = Site({"batch": Queue("batch")}), 1
        self._accounts, self._consumption = Accounts.initial(), {}

    def commit(self, changes):
        for rows in changes.tasks.values():
            self.rows |= {key: copy(task) for key, task in rows.items()}
        self._site = _clone(changes.site) if changes.site else self._site
        self._accounts = deepcopy(changes.accounts) or self._accounts
        self._consumption |= changes.consumption
        self.verdicts |= changes.verdicts
        self.guests |= changes.guests
        self._next_job = changes.next_job or self._next_job

    def load(self):
        live = [copy(task) for _, task in sorted(self.rows.items()) if task.state in LIVE]
        return Snapshot(
            _clone(self._site), self._next_job, live, deepcopy(self._accounts), self._consumption
        )

    def row_with_key(self, key):
        first = min((each for each in self.rows if each >= key), default=None)
        return copy(self.rows[first]) if first and self.rows[first].job <= key else None

    def verdict(self, name):
        return self.verdicts.get(name)

    def guest(self, origin, job):
        return self.guests.get((origin, job))

    def ended_rows(self, job, span, unsuccessful):
        return [copy(task) for task in self.rows.values() if task.job == job and task.outcome]


def _clone(site):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(site), type=Site)


def to_ref(job):
    return job if isinstance(job, Ref) else parse_ref(str(job))


def after(condition, *targets):
    """Dependencies on jobs such as 12 and tasks such as "12_3"."""
    refs = map(to_ref, targets)
    return tuple(
        Dependency(Condition(condition), ref.job, ref.indices[0].first if ref.indices else None)
        for ref in refs
    )


SINGLETON = (Dependency(Condition.SINGLETON),)


class Rig:
    """Each method is one turn of a server: a change, the pass that follows, and the commit."""

    def __init__(self):
        self.store = MemoryStore()
        self.cluster = Cluster(self.store.load(), self.store, 1000)
        self.launched = []
        """Copies of the rows, in order."""
        self.orders = []
        self.events = []

    def turn(self):
        progress.advance(self.cluster)
        changes, effects = self.cluster.take()
        self.commit(changes)
        self.events += [event for event, _ in changes.events]
        self.launched += [copy(task) for task in effects.launches if task.state in ON_NODE]
        self.orders += [order for _, order in effects.orders]
        return effects

    def commit(self, changes):
        self.store.commit(changes)

    def wait(self, seconds):
        self.cluster.now += seconds
        self.turn()

    def restart(self):
        """A new server, which no node has joined yet."""
        self.cluster = Cluster(self.store.load(), self.cluster.archive, self.cluster.now)
        self.turn()

    # Nodes, queues and settings

    def connect(self, name="n1", cpus=2, memory=4 * GIB, *, boot="first", reports=None):
        """Unless told otherwise, the node has a record of all that it was given."""
        if reports is None:
            reports = [Report(task.attempt_id) for task in self.on_nodes() if task.node == name]
        attempts.node_connected(self.cluster, Machine(name, cpus, memory, boot), reports)
        self.turn()

    def disconnect(self, name="n1"):
        attempts.node_disconnected(self.cluster, name)
        self.turn()

    def drain(self, drained=True, name="n1", note=None):
        administration.edit_node(self.cluster, name, drained, note)
        self.turn()

    def queue(self, name, **changes):
        known = name in self.cluster.site.queues
        (administration.edit_queue if known else administration.create_queue)(
            self.cluster, name, changes
        )
        self.turn()

    def configure(self, key, value):
        administration.assign(self.cluster, ADA, key, str(value), "")
        self.turn()

    # Jobs

    def submit(self, array="", *, owner=ADA, hold=False, name=b"job", host="", **fields):
        indices, throttle = parse_array(array) if array else ((), 0)
        spec = JobSpec(name=name, directory=b"/", throttle=throttle, **fields)
        submission = Submission(spec, Payload(argv=(b"true",)), indices, ("user",) * hold)
        examined = admission.examine(self.cluster, submission, Caller(owner, host))
        entitlement.check_queued(self.cluster, owner, [examined])
        job = admission.accept(self.cluster, owner, examined, b"digest", host).job
        self.turn()
        return job

    def control(self, action, *jobs):
        """The result for the last of them."""
        results = [controls.control(self.cluster, ADA, action, to_ref(job)) for job in jobs]
        self.turn()
        return results[-1]

    def finish(self, job, state="completed", exit_code=None, **report):
        task = self.task(job)
        assert task.state in ON_NODE, f"job {job} is {task.state}"
        outcome = Outcome(State(state), self.cluster.now, exit_code, detail=state)
        attempts.reported(
            self.cluster, task.node, Report(task.attempt_id, outcome=outcome, **report)
        )
        self.turn()

    def finish_all(self):
        """Ends whatever runs, oldest first, and returns the ids in the order of their starts."""
        while running := self.on_nodes():
            self.finish(min(running, key=lambda task: task.started).id)
            self.cluster.now += 1
        return [task.id for task in self.launched]

    # Looking

    def rows(self, job):
        ref = to_ref(job)
        return [
            task
            for _, task in sorted(self.store.rows.items())
            if task.job == ref.job
            and (not ref.indices or any(map(task.indices.overlap, ref.indices)))
        ]

    def task(self, job):
        (task,) = self.rows(job)
        return task

    def states(self, *jobs):
        """One letter for each task: the first of its state, but X for cancelled."""
        rows = (task for job in jobs for task in self.rows(job))
        return "".join(
            ("X" if t.state == "cancelled" else t.state[0].upper()) * t.count for t in rows
        )

    def on_nodes(self):
        return [task for _, task in sorted(self.store.rows.items()) if task.state in ON_NODE]

    def why(self, job):
        ref = to_ref(job)
        rows = self.cluster.live_rows(ref.job, ref.indices[0] if ref.indices else None)
        return waiting_for(self.cluster, next(t for t in rows if t.state is State.PENDING)).detail

    def tally(self, job):
        counts = Counter()
        for task in self.rows(job):
            counts[task.state] += task.count
        return counts
