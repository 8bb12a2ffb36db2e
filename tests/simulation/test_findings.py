"""What the simulation has found, each in small."""

from contextlib import closing

from engine.rig import Rig

from qyard.engine import attempts, membership
from qyard.model.changes import Changes
from qyard.model.reports import Report
from qyard.model.task import Outcome, State
from qyard.store.writer import Intake, Store


def test_a_step_of_the_clock_does_not_let_a_repeated_submission_in_twice(scratch):
    with closing(Store(f"{scratch}/qyard.db")) as store:
        for job, now in ((1, 1e9), (2, 1e9 + 10 * 86400)):
            store.commit(Changes(), Intake({b"digest": b""}, {b"key%d" % job: [job]}), now)

        assert store.jobs_of_retry_key(b"key1") == [1]


def test_a_node_that_returns_with_a_job_that_was_given_up_takes_no_other_until_that_has_ended():
    rig = Rig()
    rig.connect(cpus=1)
    stray, waiting = rig.submit(), rig.submit()
    rig.disconnect()
    membership.give_up_jobs(rig.cluster, "n1", "was given up")

    rig.connect(cpus=1, reports=[Report((stray, 1))])
    assert rig.states(stray, waiting) == "LP"
    assert "given up" in rig.why(waiting)

    attempts.reported(rig.cluster, "n1", Report((stray, 1), outcome=Outcome(State.CANCELLED, 0)))
    rig.turn()
    assert rig.states(stray, waiting) == "LR"
