"""What nodes report to a store that was restored from a backup."""

from qyard.model.actions import Release
from qyard.model.reports import Acknowledge, Disown, Report
from qyard.model.spec import Chunk, Layout
from qyard.model.task import LIVE, Outcome, State


def restore(rig):
    """The rows as `store.copies` leaves them."""
    for task in rig.store.rows.values():
        task.restored = task.state in LIVE
        task.holds += ("system",) * (task.state is State.PENDING)
    rig.restart()
    rig.launched.clear()


def test_tasks_of_an_array_that_began_after_the_backup_keep_their_attempts_apart(rig):
    job = rig.submit("10-50:10", hold=True)
    restore(rig)
    running, ended = (job + 1, 1), (job + 3, 2)
    rig.connect(reports=[Report(running), Report(ended, outcome=Outcome(State.COMPLETED, 1))])

    assert rig.orders[-2:] == [Disown(running), Acknowledge(ended)] and not rig.launched
    rig.connect(reports=[Report(running, outcome=Outcome(State.CANCELLED, 2))])
    rig.control(Release(), job)
    rig.finish_all()
    attempts = {task.index: task.attempt for task in rig.launched}
    assert attempts == {10: 1, 20: 2, 30: 1, 40: 3, 50: 1}


def test_a_job_that_is_now_in_a_later_attempt_is_held_and_not_launched_again(rig):
    job = rig.submit()
    restore(rig)
    rig.connect(reports=[Report((job, 2))])

    assert (rig.task(job).holds, rig.task(job).attempt, rig.launched) == (("system",), 2, [])


def test_a_job_on_two_nodes_of_which_one_has_forgotten_it_is_stopped_and_held(rig):
    rig.connect("n2")
    job = rig.submit(layout=Layout((Chunk(2, 1, slots=1),), least_nodes=2, most_per_node=1))
    assert rig.task(job).state is State.STARTING
    restore(rig)
    rig.connect("n1", reports=[Report((job, 1), ready=True)])
    rig.connect("n2", reports=[])
    rig.finish(job, "cancelled")

    assert (rig.task(job).state, rig.task(job).holds, rig.launched) == ("pending", ("system",), [])


def test_a_job_that_its_node_confirms_is_no_longer_in_doubt(rig):
    job = rig.submit(retries=1)
    restore(rig)
    rig.connect()
    rig.finish(job, "failed", 1)

    assert [task.attempt for task in rig.launched] == [2]
