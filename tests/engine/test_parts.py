"""Jobs and steps on several nodes: the engine, with nodes that are played by the test."""

import random
from collections import deque
from contextlib import suppress
from copy import copy

import pytest
from engine.rig import GIB, Rig
from msgspec.structs import replace

from qyard.engine import attempts, membership, progress, steps
from qyard.model import actions
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref
from qyard.model.reports import Acknowledge, Disown, LaunchStep, Report, Steer
from qyard.model.spec import Chunk, JobSpec, Layout, Payload, Spread
from qyard.model.task import LIVE, ON_NODE, SCHEDULER, Outcome, State, Stop, Usage

NODES = ("n1", "n2", "n3")


def across(nodes, each=1):
    return Layout((Chunk(nodes, each, slots=each),), least_nodes=nodes, most_per_node=1)


class Site(Rig):
    def __init__(self):
        super().__init__()
        self.configure("pin_cpus", "no")
        for name in NODES:
            self.connect(name, cpus=4, reports=[])

    def tell(self, job, node, state=None, exit_code=None, **fields):
        outcome = state and Outcome(State(state), self.cluster.now, exit_code, detail=state)
        report = Report(self.task(job).attempt_id, ready=True, outcome=outcome, **fields)
        attempts.reported(self.cluster, node, report)
        self.turn()

    def running(self, each=1, **fields):
        job = self.submit(layout=across(3, each), **fields)
        for name in NODES:
            self.tell(job, name)
        return job

    def silent(self, name):
        self.disconnect(name)
        membership.stop_stranded(self.cluster, name, self.cluster.settings.node_timeout)
        self.turn()

    def used(self):
        return [self.cluster.hosts[name].capacity.used_cpus for name in NODES]

    def step(self, job, ranks, overlap=False, cpus=0, **spread):
        spec = JobSpec(name=b"step", directory=b"/", ranks=ranks, cpus=cpus)
        payload = Payload(argv=(b"true",), spread=Spread(**spread))
        _, step = steps.start_step(self.cluster, Ref(job), spec, payload, overlap)
        self.turn()
        return step


@pytest.fixture
def site():
    return Site()


def test_a_job_runs_once_all_are_ready_and_frees_each_node_as_its_part_ends(site):
    job = site.submit(layout=across(3))
    for name in NODES:
        assert site.task(job).state == "starting"
        site.tell(job, name)
    assert site.task(job).state == "running"

    site.tell(job, "n1", "completed", 0, usage=Usage(1, 0, GIB))
    assert (site.task(job).state, site.used()) == ("finishing", [0, 1, 1])
    site.tell(job, "n3", "cancelled", usage=Usage(2, 1, GIB))
    site.tell(job, "n2", "cancelled", usage=Usage(4, 0, GIB))
    task = site.task(job)
    assert (task.state, task.usage, site.used()) == ("completed", Usage(7, 1, 3 * GIB), [0] * 3)


def test_a_part_that_cannot_start_puts_the_job_back_uncounted(site):
    job = site.submit(layout=across(3))
    site.tell(job, "n1")
    site.tell(job, "n2", "launch_failed", unstarted=True, fault="the prolog failed")
    site.tell(job, "n3")
    assert site.task(job).state == "finishing"
    site.tell(job, "n1", "cancelled")
    site.tell(job, "n3", "cancelled")
    assert (site.task(job).state, site.task(job).restarts) == ("pending", 0)


@pytest.mark.parametrize("cause", ["out_of_memory", "timeout", "lost"])
def test_what_befell_another_node_explains_the_failure_of_the_script(site, cause):
    job = site.running()
    site.tell(job, "n1", "failed", 1)
    site.tell(job, "n2", cause)
    site.tell(job, "n3", "cancelled")
    assert site.task(job).state == cause


def test_a_job_whose_part_may_still_run_is_never_run_again(site):
    job = site.running(rerunnable=True, retries=3)
    site.silent("n2")
    site.tell(job, "n1", "lost")
    site.tell(job, "n3", "lost")
    assert (site.task(job).state, site.used()) == ("lost", [0] * 3)
    assert "n2 fell silent" in site.task(job).outcome.detail

    site.connect("n2", cpus=4, reports=[Report((job, 1), ready=True)])
    assert Disown((job, 1)) in site.orders


def test_with_a_lease_the_others_are_freed_and_the_job_waits_for_it_to_run_out(site):
    site.queue("batch", lease=600)
    job = site.running(rerunnable=True)
    site.silent("n2")
    site.tell(job, "n1", "lost")
    site.tell(job, "n3", "lost")
    assert (site.task(job).state, site.used()) == ("finishing", [0, 1, 0])

    membership.expire_leases(site.cluster, "n2", 700)
    site.turn()
    assert (site.task(job).state, site.task(job).restarts) == ("pending", 1)


def test_the_schedulers_stop_gives_the_state_and_the_words(site):
    job = site.submit()
    site.cluster.jobs[job][0].stop = Stop(SCHEDULER, why="ran too long", state=State.TIMEOUT)
    site.finish(job, "cancelled")
    assert (site.task(job).state, site.task(job).outcome.detail) == ("timeout", "ran too long")


@pytest.mark.parametrize(
    ("ranks", "spread", "expected"),
    [
        (6, {}, {"n1": (0, 1), "n2": (2, 3), "n3": (4, 5)}),
        (3, {}, {"n1": (0, 1), "n2": (2,)}),
        (4, {"least_nodes": 3}, {"n1": (0, 1), "n2": (2,), "n3": (3,)}),
        (5, {"order": "cyclic"}, {"n1": (0, 3), "n2": (1, 4), "n3": (2,)}),
        (2, {"most_per_node": 1}, {"n1": (0,), "n2": (1,)}),
        (1, {"required_nodes": ("n3",)}, {"n3": (0,)}),
        (3, {"order": "listed", "required_nodes": ("n3", "n1", "n3")}, {"n1": (1,), "n3": (0, 2)}),
        (5, {"cpus": 1, "most_nodes": 2}, {"n1": (0, 1, 2), "n2": (3, 4)}),
    ],
)
def test_where_the_ranks_of_a_step_go(site, ranks, spread, expected):
    step = site.step(site.running(2), ranks, **spread)
    assert {place.node: place.ranks for place in step.places} == expected


def test_steps_take_what_others_leave_and_end_as_their_worst_place(site):
    job = site.running(2)
    wide = site.step(job, 4)
    assert [site.step(job, 1).places[0].node for _ in range(2)] == ["n3", "n3"]
    for ranks, cause in ((1, Cause.BUSY), (7, Cause.TOO_MANY_CPUS)):
        with pytest.raises(QyardError) as refusal:
            site.step(job, ranks)
        assert refusal.value.cause is cause
    assert len(site.step(job, 6, overlap=True).places) == 3

    def ended(state, code):
        return (replace(wide, places=(), outcome=Outcome(state, 0, code), usage=Usage(1)),)

    for _ in range(2):
        site.tell(job, "n2", steps=ended(State.FAILED, 3))
    assert site.step(job, 2).places[0].node == "n2"
    attempts.reported(site.cluster, "n1", Report((job, 1), steps=ended(State.COMPLETED, 0)))
    (stored,) = site.cluster.changes.steps
    assert (stored.outcome.exit_code, stored.usage) == (3, Usage(2))


class Node:
    """An agent and its shepherds, at the end of a connection that loses what is in flight."""

    def __init__(self, name):
        self.name, self.boots, self.connected = name, 0, True
        self.records = {}
        self.begun, self.stopping = set(), set()
        self.inbox, self.outbox = deque(), deque()

    def note(self, attempt, **changes):
        self.records[attempt] = replace(self.records[attempt], **changes)
        self.outbox.append(self.records[attempt])

    def alive(self):
        return [attempt for attempt, report in self.records.items() if not report.outcome]


class World(Site):
    def __init__(self, seed):
        self.nodes = {name: Node(name) for name in NODES}
        self.dice, self.jobs, self.launches = random.Random(seed), [], set()
        super().__init__()

    def turn(self):
        progress.advance(self.cluster)
        changes, effects = self.cluster.take()
        self.commit(changes)
        for name, order in effects.orders:
            frozen = replace(order, task=copy(order.task)) if isinstance(order, Steer) else order
            self.send(name, frozen)
        for task in (task for task in effects.launches if task.state in ON_NODE):
            for index, share in enumerate(task.allocation):
                if not (task.parts and (task.parts[index].ready or task.parts[index].ended)):
                    self.send(share.node, copy(task))

    def send(self, name, message):
        if self.nodes[name].connected:
            self.nodes[name].inbox.append(message)

    def receive(self, node):
        order = node.inbox.popleft()
        attempt = getattr(order, "attempt_id", None) or order.attempt
        if hasattr(order, "allocation") and attempt not in node.records:
            assert (node.name, node.boots, attempt) not in self.launches, "launched twice"
            self.launches.add((node.name, node.boots, attempt))
            node.records[attempt] = Report(attempt)
            order = Steer(attempt, order)
        if (report := node.records.get(attempt)) is None:
            return
        if isinstance(order, Acknowledge) and not order.steps:
            del node.records[attempt]
        elif isinstance(order, Acknowledge):
            kept = tuple(step for step in report.steps if step.number not in order.steps)
            node.records[attempt] = replace(report, steps=kept)
        elif isinstance(order, LaunchStep) and not report.outcome:
            assert attempt in node.begun
            node.note(attempt, steps=(*report.steps, replace(order.step, places=())))
        elif isinstance(order, Disown) or (
            isinstance(order, Steer) and (order.task.stop or order.task.ending)
        ):
            node.stopping.add(attempt)
        elif isinstance(order, Steer) and order.task.state is not State.STARTING:
            assert report.ready or not order.task.parts, "began before it was ready"
            node.begun.add(attempt)

    def work(self, node, *, calmly=False):
        attempt = self.dice.choice(node.alive())
        report, now = node.records[attempt], self.cluster.now
        running = [step for step in report.steps if not step.outcome]
        if attempt in node.stopping:
            node.note(attempt, outcome=Outcome(State.CANCELLED, now))
        elif not report.ready and not calmly and self.dice.random() < 0.1:
            unstarted = attempt not in node.begun
            node.note(attempt, outcome=Outcome(State.LAUNCH_FAILED, now), unstarted=unstarted)
        elif not report.ready:
            node.note(attempt, ready=True)
        elif running:
            done = replace(running[0], outcome=Outcome(State.COMPLETED, now, 0))
            node.note(attempt, steps=tuple(done if s is running[0] else s for s in report.steps))
        elif attempt in node.begun and (calmly or self.dice.random() < 0.2):
            state = self.dice.choice([State.COMPLETED, State.FAILED, State.OUT_OF_MEMORY])
            node.note(attempt, outcome=Outcome(state, now))

    def cut(self, node):
        node.connected = False
        node.inbox.clear()
        attempts.node_disconnected(self.cluster, node.name)

    def join(self, node):
        self.cut(node)
        node.connected = True
        node.outbox.clear()
        boot = str(node.boots or "first")
        self.connect(node.name, cpus=4, boot=boot, reports=list(node.records.values()))

    def routine(self, node, **how):
        choice = self.dice.randrange(3)
        if choice == 0 and node.inbox:
            self.receive(node)
        elif choice == 1 and node.outbox and node.connected:
            attempts.reported(self.cluster, node.name, node.outbox.popleft())
        elif choice == 2 and node.alive():
            self.work(node, **how)
        self.turn()

    def upset(self, node):
        dice = self.dice
        match dice.choice(["submit"] * 3 + ["step", "join"] * 4 + ["cut", "boot", "crash", "ask"]):
            case "submit":
                layout = dice.choice([None, across(2, 2), across(3), across(3, 3)])
                again = {"rerunnable": dice.random() < 0.6, "retries": dice.randrange(2)}
                self.jobs.append(self.submit(layout=layout, **again))
            case "step" if self.on_nodes():
                with suppress(QyardError):
                    self.step(dice.choice(self.on_nodes()).job, dice.randint(1, 4))
            case "ask" if self.jobs:
                verbs = [actions.Cancel, actions.Requeue, actions.Suspend, actions.Resume]
                self.control(dice.choice(verbs)(), dice.choice(self.jobs))
            case "join":
                self.join(next((each for each in self.nodes.values() if not each.connected), node))
            case "cut":
                self.cut(node)
                membership.stop_stranded(self.cluster, node.name, dice.choice([0, 1e6]))
            case "boot":
                self.cut(node)
                node.boots, node.records = node.boots + 1, {}
            case "crash":
                for each in self.nodes.values():
                    self.cut(each)
                self.restart()
        self.turn()

    def check(self):
        runs = {each for node in self.nodes.values() for each in node.begun & set(node.alive())}
        assert len(runs) == len({key for key, _ in runs}), "two attempts of a job overlap"
        held = [share for task in self.on_nodes() for share in task.held]
        booked = [sum(share.cpus for share in held if share.node == name) for name in NODES]
        assert self.used() == booked and max(booked) <= 4
        for task in self.store.rows.values():
            assert (task.ending is not None) == (task.state is State.FINISHING)
            assert bool(task.held) or task.state not in ON_NODE
            assert task.state in ON_NODE or not (task.steps or task.parts)

    def is_quiet(self):
        live = any(task.state in LIVE for task in self.store.rows.values())
        return not (live or any(node.records for node in self.nodes.values()))


@pytest.mark.parametrize("seeds", [range(start, start + 20) for start in (0, 20, 40)], ids=str)
def test_no_history_of_crashes_overlaps_attempts_or_leaves_anything_behind(seeds):
    for seed in seeds:
        world = World(seed)
        nodes = list(world.nodes.values())
        for _ in range(600):
            (world.upset if world.dice.random() < 0.08 else world.routine)(world.dice.choice(nodes))
            world.check()
        for node in nodes:
            world.join(node)
        for _ in range(20_000):
            if world.is_quiet():
                break
            world.cluster.now += 1
            world.routine(world.dice.choice(nodes), calmly=True)
            world.check()
        assert world.is_quiet(), f"seed {seed} never came to rest"
