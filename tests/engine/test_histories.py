"""Random histories against the engine's invariants, on the real store."""

import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from copy import copy

from engine.rig import ADA, BEA, GIB, SINGLETON, Rig, after
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from qyard.engine import dependencies
from qyard.engine.cluster import Cluster
from qyard.engine.waiting import waiting_for
from qyard.model import actions
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import parse_array
from qyard.model.spec import Condition
from qyard.model.task import LIVE, ON_NODE, UNSUCCESSFUL, State
from qyard.policy.priority import waits_since
from qyard.store import queries
from qyard.store.writer import Intake, Store

NODES = {"n1": (3, 4 * GIB), "n2": (2, 2 * GIB)}
LICENCES = {"a": 2, "b": 1}
QUEUE_LIMITS = {
    "batch": {"cpu_limit": 4},
    "fast": {"priority": 1, "run_limit": 2},
    "fair": {"user_run_limit": 1},
}


def one_of(*choices):
    return st.sampled_from(choices)


picks = st.integers(0, 7)
nodes = one_of(*NODES)
FIELDS = {
    "name": one_of(b"job", b"other"),
    "queue": one_of(*QUEUE_LIMITS),
    "priority": one_of(-1, 1),
    "cpus": one_of(1, 2, 3),
    "memory": one_of(GIB, 3 * GIB),
    "resources": one_of({"a": 1}, {"a": 2}, {"b": 1}, {"a": 1, "b": 1}),
    "exclusive": one_of(False, False, True),
    "nodes": one_of((), ("n1",), ("n2",)),
    "start_after": one_of(0, 0, 1010, 1030),
    "rerunnable": st.booleans(),
    "retries": one_of(1),
    "retry_memory_factor": one_of(2),
    "any_dependency": st.booleans(),
}
some_fields = st.lists(
    st.one_of(*(st.tuples(st.just(name), values) for name, values in FIELDS.items())), max_size=3
).map(dict)
waits = st.lists(st.tuples(one_of(*Condition), picks, one_of("", "", "_2")), max_size=2)
arrays = one_of("", "", "1-4", "1-6%2", "2-8:2,9")
submissions = st.tuples(arrays, one_of(ADA, BEA), one_of(0, 0, 2 * GIB), some_fields, waits)
parts = one_of("", "", "_1", "_[2-3]", "_[1-5:2]", "_[3,6]")
ACTIONS = (
    actions.Cancel(),
    actions.PutOnHold(),
    actions.Release(),
    actions.Suspend(),
    actions.Resume(),
    actions.Requeue(),
    actions.Requeue(UNSUCCESSFUL, hold=True),
    actions.Alter({"throttle": 1}),
    actions.Alter({"throttle": 3}),
)


class StoredRig(Rig):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.mkdtemp(prefix="qyard-test-")
        self.real = Store(f"{self.directory}/qyard.db")
        self.cluster = Cluster(self.real.load(), self.real, self.cluster.now)

    def commit(self, changes):
        super().commit(changes)
        self.real.commit(changes, Intake(), self.cluster.now)

    def close(self):
        self.real.close()
        shutil.rmtree(self.directory)


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig = StoredRig()
        self.indices = {}
        """By job, as submitted."""
        self.boots = dict.fromkeys(NODES, 0)
        self.checked_launches = 0

    def teardown(self):
        self.rig.close()

    @initialize()
    def set_up_site(self):
        for name in NODES:
            self.connect(name)
        for name, count in LICENCES.items():
            self.rig.configure(f"resource.{name}", count)
        self.rig.configure("fair_share_weight", 0)  # The invariants expect the order of age.
        for name, limits in QUEUE_LIMITS.items():
            self.rig.queue(name, **limits)

    def job(self, pick):
        jobs = list(self.indices)
        return jobs[-1 - pick % len(jobs)]

    def dependencies(self, wanted):
        found = ()
        for condition, pick, part in wanted if self.indices else ():
            single = condition is Condition.SINGLETON
            found += SINGLETON if single else after(condition, f"{self.job(pick)}{part}")
        return found

    # What can happen

    @rule(jobs=st.lists(submissions, min_size=1, max_size=3))
    def submit(self, jobs):
        for array, owner, memory, fields, wanted in jobs:
            fields = {"memory": memory} | fields
            with suppress(QyardError):
                needs = self.dependencies(wanted)
                job = self.rig.submit(array, owner=owner, dependencies=needs, **fields)
                runs = parse_array(array or "0")[0]
                self.indices[job] = [index for run in runs for index in run.expand()]
            self.check_launches()

    @precondition(lambda self: self.indices)
    @rule(wishes=st.lists(st.tuples(picks, parts), min_size=1, max_size=2), action=one_of(*ACTIONS))
    def control(self, wishes, action):
        self.rig.control(action, *(f"{self.job(pick)}{part}" for pick, part in wishes))

    @precondition(lambda self: self.indices)
    @rule(pick=picks, part=parts, changes=some_fields, wanted=st.none() | waits)
    def alter(self, pick, part, changes, wanted):
        if wanted is not None:
            changes = changes | {"dependencies": self.dependencies(wanted)}
        self.rig.control(actions.Alter(changes), f"{self.job(pick)}{part}")

    @precondition(lambda self: self.rig.on_nodes())
    @rule(
        endings=st.lists(
            st.tuples(picks, one_of("completed", "completed", "failed", "out_of_memory")),
            min_size=1,
            max_size=4,
        )
    )
    def end(self, endings):
        for pick, ending in endings:
            if running := self.rig.on_nodes():
                task = running[pick % len(running)]
                self.rig.finish(task.id, "cancelled" if task.stop else ending)
                self.check_launches()

    @rule(name=nodes, event=one_of("connect", "connect", "disconnect", "reboot", "drain", "resume"))
    def change_node(self, name, event):
        if event == "disconnect":
            self.rig.disconnect(name)
        elif event in ("drain", "resume"):
            self.rig.drain(event == "drain", name)
        else:
            self.boots[name] += event == "reboot"
            self.connect(name, reports=[] if event == "reboot" else None)

    def connect(self, name, reports=None):
        self.rig.connect(name, *NODES[name], boot=str(self.boots[name]), reports=reports)
        self.check_launches()

    @rule(
        name=one_of(*QUEUE_LIMITS),
        changes=one_of(
            {"started": False},
            {"started": True},
            {"priority": 2},
            {"run_limit": 1},
            {"run_limit": 0},
        ),
        seconds=one_of(0, 20),
    )
    def change_queue_and_wait(self, name, changes, seconds):
        self.rig.queue(name, **changes)
        self.check_launches()
        self.rig.wait(seconds)

    @rule()
    def restart_server(self):
        self.rig.restart()
        for name in NODES:
            self.connect(name)

    # What must hold

    def limit_reached(self, task, others):
        """Worked out from the rows alone: would this task, beside the others, break a limit?"""
        spec, together = task.spec, [task, *others]
        queue = self.rig.cluster.site.queues[spec.queue]
        in_queue = [each for each in together if each.spec.queue == spec.queue]
        return (
            0 < queue.run_limit < len(in_queue)
            or 0 < queue.cpu_limit < sum(each.cpus for each in in_queue[1:]) + spec.cpus
            or 0 < queue.user_run_limit < sum(each.owner == task.owner for each in in_queue)
            or (task.array and 0 < spec.throttle < sum(each.job == task.job for each in together))
            or any(
                sum(each.spec.resources.get(name, 0) for each in together) > LICENCES[name]
                for name in spec.resources
            )
        )

    def is_eligible(self, task):
        cluster = self.rig.cluster
        return (
            not (task.holds or task.awaits_dependencies)
            and task.spec.start_after <= cluster.now
            and cluster.site.queues[task.spec.queue].started
        )

    def is_accepting(self, name):
        cluster = self.rig.cluster
        return cluster.hosts[name].connected and not cluster.site.nodes[name].drained

    def has_room(self, name, spec, others):
        here = [each for each in others if each.node == name]
        return (
            name in (spec.nodes or NODES)
            and not (here and any(each.exclusive for each in (spec, *(t.spec for t in here))))
            and spec.cpus + sum(each.spec.cpus for each in here) <= NODES[name][0]
            and spec.memory + sum(each.spec.memory for each in here) <= NODES[name][1]
        )

    @invariant()
    def check_launches(self):
        """A limit may be lowered under running jobs, so each start is judged at its own time."""
        launched = self.rig.launched
        assert len({task.attempt_id for task in launched}) == len(launched), "launched twice"
        fresh, self.checked_launches = launched[self.checked_launches :], len(launched)
        keys = {task.key for task in fresh}
        running = [task for task in self.rig.on_nodes() if task.key not in keys]
        for task in fresh:
            assert self.is_eligible(task) and self.is_accepting(task.node)
            assert self.has_room(task.node, task.spec, running), "over-allocated"
            assert not self.limit_reached(task, running), "over a limit"
            running.append(task)

    @invariant()
    def nothing_that_could_start_is_left_waiting(self):
        running, queues = self.rig.on_nodes(), self.rig.cluster.site.queues
        pending = [task for task in self.rig.store.rows.values() if task.state is State.PENDING]
        pending.sort(
            key=lambda t: (
                -queues[t.spec.queue].priority,
                -t.spec.priority,
                waits_since(t),
                t.order,
                t.key,
            )
        )
        kept_nodes, kept_resources, held_up = set(), set(), set()
        for task in filter(self.is_eligible, pending):
            usable = {n for n in NODES if self.is_accepting(n) and self.has_room(n, task.spec, [])}
            if not usable:
                continue
            if self.limit_reached(task, running):
                if queues[task.spec.queue].cpu_limit:
                    held_up.add((task.spec.queue, task.spec.nodes))
            else:
                roomy = {name for name in usable if self.has_room(name, task.spec, running)}
                line = task.spec.queue, task.spec.nodes
                assert (
                    roomy <= kept_nodes
                    or line in held_up
                    or kept_resources & task.spec.resources.keys()
                ), f"{task.id} could start, and no earlier task waits for what it would take"
                held_up.add(line)
                kept_nodes |= usable
            kept_resources |= task.spec.resources.keys()

    @invariant()
    def every_task_is_in_exactly_one_row_with_a_number_of_its_own(self):
        found = {job: [] for job in self.indices}
        for key, task in sorted(self.rig.store.rows.items()):
            assert (key, task.position) == (task.key, len(found[task.job]))
            assert task.count == 1 or task.state not in ON_NODE
            assert (task.outcome is None) == (task.state in LIVE)
            found[task.job] += task.indices.expand()
        assert found == self.indices

    @invariant()
    def reloading_the_store_gives_the_live_state(self):
        live, store = self.rig.cluster, self.rig.real
        loaded = Cluster(store.load(), store, live.now)
        assert (loaded.jobs, loaded.site, loaded.next_job) == (live.jobs, live.site, live.next_job)
        assert loaded.scheduler.meters.taken == live.scheduler.meters.taken
        for name, node in loaded.capacities.items():
            node = copy(node)
            node.accepting = live.capacities[name].accepting
            assert node == live.capacities[name]

        dependencies.settle(loaded)
        assert loaded.changes.tasks == {}, "a dependency was decided and nobody noticed"
        assert loaded.unmet == live.unmet

    @invariant()
    def listings_count_every_task_and_each_pending_one_says_what_it_waits_for(self):
        counted, expected = Counter(), Counter()
        for count in queries.counts(self.rig.real.database, Filter()):
            counted[count.state] += count.tasks
        for job in self.indices:
            expected += self.rig.tally(job)
        assert counted == expected
        for rows in self.rig.cluster.jobs.values():
            for task in (task for task in rows if task.state is State.PENDING):
                assert "None" not in waiting_for(self.rig.cluster, task).detail


class TestNoHistoryBreaksAnInvariant(Histories.TestCase):
    settings = settings(
        max_examples=60,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
