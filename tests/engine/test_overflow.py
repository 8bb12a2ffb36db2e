"""The engine's dealings with a Slurm, whose errands are played here, under random faults."""

import random
from collections import Counter

import msgspec
import pytest
from engine.rig import ADA, BEA, Rig

from qyard.engine import attempts, overflow_setup
from qyard.model import actions, overflow
from qyard.model.indices import Indices
from qyard.model.overflow import Handover, News, Receipt, Sighting, Watch
from qyard.model.reports import Report
from qyard.model.site import Slurm
from qyard.model.task import LIVE, Outcome, State


def prepared():
    rig = Rig()
    rig.connect()
    overflow_setup.put(rig.cluster, Slurm("big"))
    rig.queue("out", kind="pipe", destinations=["@big"])
    return rig


def answer(rig, errand, message):
    """Without a message, it was killed."""
    state, told = State.COMPLETED if message else State.SIGNALLED, msgspec.msgpack.encode(message)
    outcome = Outcome(state, rig.cluster.now, answer=told if message else b"")
    attempts.reported(rig.cluster, "n1", Report(errand.attempt_id, outcome=outcome))
    rig.turn()


class Played:
    def __init__(self, seed):
        self.rig, self.dice, self.faults = prepared(), random.Random(seed), 0.3
        self.ids, self.accepted = {}, Counter()

    def goes_wrong(self):
        return self.dice.random() < self.faults

    def play(self, errand):
        if errand.errand.purpose == overflow.SUBMIT:
            told = self.submit(msgspec.msgpack.decode(errand.errand.request, type=Handover))
        else:
            told = self.watch(msgspec.msgpack.decode(errand.errand.request, type=Watch))
        answer(self.rig, errand, None if self.goes_wrong() else told)

    def submit(self, handover):
        if self.goes_wrong():
            return Receipt(self.dice.choice(["later", "unreachable"]), "not now")
        assert handover.tag not in self.ids
        self.ids[handover.tag] = len(self.ids) + 1
        self.accepted[handover.task.job] += 1
        return Receipt("accepted", job=self.ids[handover.tag])

    def watch(self, watch):
        if self.goes_wrong():
            return News(problem="no route")
        sightings = []
        for job in watch.jobs:
            for run in job.runs:
                first, number = Indices(run.indices.first, run.indices.first), self.ids.get(job.tag)
                state = State.CANCELLED if run.cancel else State.COMPLETED
                if number and not (run.seen or run.cancel):
                    state = State.RUNNING
                if number or run.cancel:
                    nodes = ("c1",) * (not run.cancel)
                    seen = Sighting(job.transfer, first, state, number or 0, state, nodes=nodes)
                    sightings.append(seen)
                elif not run.seen:
                    sightings.append(Sighting(job.transfer, first, overflow.UNKNOWN))
        return News(sightings)

    def step(self):
        rig = self.rig
        if errands := [task for task in rig.on_nodes() if task.errand]:
            watchers = Counter(t.owner for t in errands if t.errand.purpose == overflow.WATCH)
            assert max(watchers.values(), default=0) <= 1
            self.play(self.dice.choice(errands))
        if self.goes_wrong() and self.goes_wrong():
            rig.restart()
            rig.connect()
        rig.wait(self.dice.choice([0, 1, 30]))


@pytest.mark.parametrize("seed", range(20))
def test_no_job_is_accepted_twice_and_each_ends_or_is_held(seed):
    played = Played(seed)
    rig, dice = played.rig, played.dice
    jobs = [
        rig.submit(dice.choice(["", "", "1-3"]), queue="out", owner=dice.choice([ADA, BEA]))
        for _ in range(10)
    ]
    cancelled = set()
    for _ in range(60):
        played.step()
        if dice.random() < 0.05 and rig.control(actions.Cancel(), job := dice.choice(jobs)).tasks:
            cancelled.add(job)
    played.faults = 0
    for _ in range(100):
        played.step()

    assert max(played.accepted.values()) == 1
    for job in jobs:
        states = set(rig.tally(job))
        if job in cancelled:
            assert not states & LIVE
        elif played.accepted[job]:
            assert states == {State.COMPLETED}
        else:
            assert any(task.holds for task in rig.rows(job))
            assert "outcome unknown" in rig.why(job)


def test_an_errand_speaks_only_for_the_jobs_of_its_owner():
    rig = prepared()
    ours, theirs = rig.submit(queue="out"), rig.submit(queue="out", owner=BEA)
    for number, errand in enumerate(rig.on_nodes(), 1):
        answer(rig, errand, Receipt("accepted", job=number))
    (watcher,) = (task for task in rig.on_nodes() if task.owner == ADA)
    transfers = (rig.task(job).away.transfer for job in (ours, theirs))
    answer(rig, watcher, News([Sighting(t, Indices(0, 0), "", 1, State.FAILED) for t in transfers]))

    assert rig.states(ours, theirs) == "FP"
