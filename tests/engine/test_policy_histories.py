"""Seeded histories that mix all that the scheduler does. QYARD_HISTORIES asks for more of them."""

import os
import random
from collections import Counter
from contextlib import suppress
from copy import copy

import pytest
from engine.policy_rig import DAY, HOUR, account, change, qos, user
from engine.rig import ADA, BEA, GIB, Rig, after

from qyard.engine import administration, attempts, progress, reservations, waiting
from qyard.engine.cluster import Cluster
from qyard.model import actions
from qyard.model.errors import QyardError
from qyard.model.reports import Report
from qyard.model.site import Gpu, Machine, Reservation
from qyard.model.spec import Chunk, Layout
from qyard.model.task import ON_NODE, Obstacle, Outcome, State

NODES = {"n1": 4, "n2": 2, "n3": 2}
QUEUES = ("batch", "high", "low")
FIELDS = {
    "queue": QUEUES,
    "cpus": (1, 2, 4),
    "memory": (GIB, 3 * GIB),
    "time_limit": (0, 60, HOUR, DAY, 36500 * DAY),
    "gpus": (0.3, 1),
    "exclusive": (True,),
    "rerunnable": (True,),
    "retries": (1,),
    "priority": (-1, 1),
    "resources": ({"licence": 1}, {"licence": 2}),
    "nodes": (("n1",), ("n2", "n3")),
    "account": ("physics", "optics"),
    "qos": ("normal", "quick"),
    "reservation": ("R1",),
    "layout": (Layout((Chunk(2),), 2), Layout((Chunk(5),)), Layout((Chunk(3),), widely=True)),
}
QUEUE_FIELDS = {
    "run_limit": (0, 2),
    "cpu_limit": (0, 4),
    "user_run_limit": (0, 1),
    "started": (True, True, False),
    "priority": (-1, 0, 1),
    "preempt": ("never", "suspend", "requeue"),
    "period": ("any", "any", "prime"),
    "qos": ("", "quick"),
}
LIMITS = {
    "running.cpus": (3,),
    "running.gpus": (1,),
    "running.nodes": (2,),
    "user_running.jobs": (1,),
    "queued.jobs": (30,),
    "ageing.jobs": (1, 2),
    "user_ageing.jobs": (1,),
    "used.cpus": (2 * HOUR,),
    "promised.gpus": (DAY,),
    "job.time": (HOUR,),
    "job_node.cpus": (2,),
}
SETTINGS = {
    "sort": ("-size", "fair_share,time"),
    "max_starve": (100,),
    "backfill": ("off", "in_order", "shortest"),
    "resource.licence": (1, 3),
    "prime_hours": ("mon-fri 06:00-17:30",),
    "prime_policy": ("yes", "no", "no"),
    "dedicated_time": ("1970-01-02T08:00/1970-01-02T17:00", "1970-01-09T08:00/9998-12-30T00:00"),
    "cplant_grace": (10,),
    "accounting_storage_enforce": ("safe", "limits"),
    "gpus_per_user": (1,),
}
ACTIONS = (
    *(actions.Cancel(), actions.PutOnHold(), actions.Release(), actions.Suspend()),
    *(actions.Resume(), actions.Requeue(), actions.StartNow(), actions.SwapOrder(1)),
)


class History(Rig):
    def __init__(self, seed):
        super().__init__()
        self.chance, self.jobs = random.Random(seed), []
        for name in NODES:
            self.join(name)
        self.configure("resource.licence", 2)
        self.queue("high", priority=1)
        self.queue("low", priority=-1, preempt=self.chance.choice(QUEUE_FIELDS["preempt"]))
        account(self, "physics", ADA, BEA)
        account(self, "optics", ADA, parent="physics")
        qos(self, "quick", priority=1)

    def some(self, choices, most):
        names = self.chance.sample(sorted(choices), self.chance.randint(0, most))
        return {name: self.chance.choice(choices[name]) for name in names}

    def join(self, name, **fields):
        topology = (tuple((cpu,) for cpu in range(NODES[name])),)
        gpus = (Gpu("a100", "0"),) * (name == "n1")
        machine = Machine(name, NODES[name], 4 * GIB, "first", "", topology, gpus, **fields)
        tasks = self.cluster.hosts[name].tasks if name in self.cluster.hosts else {}
        reports = [Report(task.attempt_id, ready=True) for task in tasks.values()]
        attempts.node_connected(self.cluster, machine, reports)

    def report(self, task, state=None, **fields):
        """From one of its nodes."""
        outcome = state and Outcome(State("cancelled" if task.stop else state), self.cluster.now)
        report = Report(task.attempt_id, ready=True, outcome=outcome, **fields)
        for share in [self.chance.choice(task.held)] if state else task.held:
            attempts.reported(self.cluster, share.node, report)

    def live(self):
        return [task for rows in self.cluster.jobs.values() for task in rows]

    def leaders(self):
        return [task for task in self.live() if task.state in ON_NODE and not task.behind]

    def happen(self):
        cluster, pick = self.cluster, self.chance.choice
        job = f"{pick(self.jobs[-8:])}{pick(('', '', '_2'))}" if self.jobs else "1"
        match pick(["submit"] * 7 + ["end"] * 4 + ["control", "alter"] * 2 + [*range(11)]):
            case "submit":
                fields = {"queue": pick(QUEUES)} | self.some(FIELDS, 4)
                if self.chance.random() < 0.1:
                    fields["dependencies"] = after("afterany", job)
                array, owner = pick(("", "", "", "1-3", "1-5%2", "1-14")), pick((ADA, BEA, user(1)))
                self.jobs.append(self.submit(array, owner=owner, **fields))
            case "end" if self.leaders():
                state = pick(("completed", "completed", "failed", "timeout"))
                self.report(pick(self.leaders()), state, brief=True)
            case "control":
                self.control(pick(ACTIONS), job)
            case "alter":
                self.control(actions.Alter(self.some(FIELDS | {"layout": (None,)}, 2)), job)
            case 0:
                self.queue(pick(QUEUES), **self.some(QUEUE_FIELDS, 2))
            case 1:
                change(
                    self, pick(("physics", "optics", "physics/ada")), limits=self.some(LIMITS, 3)
                )
            case 2:
                qos(self, "quick", priority=pick((0, 1)), limits=self.some(LIMITS, 2))
            case 3:
                for key, value in self.some(SETTINGS, 2).items():
                    self.configure(key, value)
            case 4:
                start = cluster.now + pick((0, 100, HOUR))
                nodes, users = pick(((), ("n1",), ("n2",))), (pick(("ada", "bea")),)
                wanted = Reservation("R1", start, start + HOUR, nodes, users)
                reservations.create(cluster, ADA, wanted, 0)
            case 5:
                attempts.node_disconnected(cluster, name := pick(list(NODES)))
                if pick((True, False)):
                    administration.remove_node(cluster, name)
            case 6:
                self.join(pick(list(NODES)), compute=self.chance.random() < 0.9)
            case 7:
                self.restart()
                for name in NODES:
                    self.join(name)
            case 8:
                for task in self.leaders():
                    self.report(task)
            case _:
                cluster.now += pick((1, 70, HOUR, DAY / 2))

    def settle(self):
        for _ in range(10):
            self.turn()
            due = progress.next_advance(self.cluster)
            if due is None or due > self.cluster.now:
                return
        pytest.fail("the server would never sleep")

    def check(self):
        live, scheduler = self.cluster, self.cluster.scheduler
        loaded = Cluster(self.store.load(), self.store, live.now)
        assert loaded.jobs == live.jobs
        assert loaded.scheduler.meters.taken == pytest.approx(scheduler.meters.taken)
        assert loaded.scheduler.backlog.entries.keys() == scheduler.backlog.entries.keys()
        assert loaded.scheduler.holdings.lent.keys() == scheduler.holdings.lent.keys()
        for name, node in loaded.capacities.items():
            node = copy(node)
            node.accepting = live.capacities[name].accepting
            assert node == live.capacities[name]
            assert node.used_cpus <= node.cpus and node.used_memory <= node.memory
        for own, other in zip(*map(standings, (live, loaded)), strict=True):
            assert own.running == other.running
            assert own.usage == pytest.approx(other.usage, abs=1e-3)
        for task in self.live():
            if task.state is State.PENDING:
                assert "None" not in waiting.waiting_for(live, task).detail

    def check_that_nothing_was_overlooked(self):
        """With nothing running, there is no reason to keep room for anybody."""
        if not any(task.state in ON_NODE and not task.lent for task in self.live()):
            assert not [task.id for task in self.live() if task.lent and not task.stop]
        if not self.leaders():
            reasons = Counter(waiting.waiting_for(self.cluster, t).obstacle for t in self.live())
            assert not reasons[Obstacle.PRIORITY] and not reasons[Obstacle.RESOURCES]

    def drain_jobs(self):
        while running := self.leaders():
            self.report(running[0], "completed")
            self.settle()
            self.check_that_nothing_was_overlooked()


def standings(cluster):
    found = cluster.scheduler.tallies.standings(cluster.now)
    in_accounts = (each for each in found if each.account != "root")
    return sorted(in_accounts, key=lambda each: (each.account, each.user))


@pytest.mark.parametrize("seed", range(int(os.environ.get("QYARD_HISTORIES", "20"))))
def test_no_history_loses_a_job_or_a_count(seed):
    history = History(seed)
    for step in range(120):
        with suppress(QyardError):
            history.happen()
        history.settle()
        history.check_that_nothing_was_overlooked()
        if step % 4 == 0:
            history.check()
        if step % 30 == 29:
            waiting.prospects(history.cluster)
    history.drain_jobs()
    history.check()

    if history.cluster.jobs:
        history.control(actions.Cancel(), *history.cluster.jobs)
    history.drain_jobs()
    scheduler = history.cluster.scheduler
    assert not (history.cluster.jobs or scheduler.backlog.entries or scheduler.backlog.waking)
    assert not (scheduler.meters.taken or scheduler.meters.users or scheduler.holdings.by_key)
    assert not any(scheduler.holdings.used_resources.values())
    assert all(node == node.emptied() for node in scheduler.nodes.values())
    assert not any(each.running for each in scheduler.tallies.standings(scheduler.now))
