"""What the simulation has found, each in small."""

from contextlib import closing

from qyard.model.changes import Changes
from qyard.store.writer import Intake, Store


def test_a_step_of_the_clock_does_not_let_a_repeated_submission_in_twice(scratch):
    with closing(Store(f"{scratch}/qyard.db")) as store:
        for job, now in ((1, 1e9), (2, 1e9 + 10 * 86400)):
            store.commit(Changes(), Intake({b"digest": b""}, {b"key%d" % job: [job]}), now)

        assert store.jobs_of_retry_key(b"key1") == [1]
