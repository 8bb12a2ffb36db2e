"""Jobs that were with a peer or a real Slurm when the backup was made."""

from contextlib import closing

import pytest
from engine.test_overflow import Played, answer
from engine.world import World

from qyard.model.actions import Release
from qyard.model.changes import Changes
from qyard.model.indices import Indices
from qyard.model.overflow import News, Receipt, Sighting
from qyard.model.task import State
from qyard.store import copies
from qyard.store.writer import Intake, Store


@pytest.fixture
def back_up(database):
    """Takes a rig's rows through the store as a restore does. Gives what puts them back."""

    def make(rig):
        changes = Changes(site=rig.cluster.site)
        for task in rig.store.rows.values():
            changes.tasks.setdefault(task.job, {})[task.key] = task
        with closing(Store(database)) as store, closing(database.connect()) as db:
            store.commit(changes, Intake(), 1)
            copies.cast_doubt(db, 1000, rig.cluster.now)
            rows = {task.key: task for task in store.load().tasks}

        def restore():
            rig.store.rows = rows
            rig.restart()
            rig.connect(reports=[])
            rig.launched.clear()

        return restore

    return make


@pytest.mark.parametrize("has_receipt", [False, True])
def test_a_job_that_slurm_has_run_since_is_found_there_and_not_submitted_again(
    back_up, has_receipt
):
    slurm = Played(0)
    slurm.faults, rig = 0, slurm.rig
    rig.wait(0.5)  # A tag is made from the time, which the store gives back as a float.
    job = rig.submit(queue="out")
    if has_receipt:
        slurm.step()
    restore = back_up(rig)
    for _ in range(2):
        for _ in range(20):
            slurm.step()
        assert (rig.states(job), slurm.accepted[job]) == ("C", 1)
        restore()


def test_a_retry_that_slurm_may_have_had_since_is_held(back_up):
    rig = Played(0).rig
    job = rig.submit(queue="out", retries=1)
    answer(rig, *rig.on_nodes(), Receipt("accepted", job=7))
    failed = Sighting(rig.task(job).away.transfer, Indices(0, 0), "", 7, State.FAILED)
    back_up(rig)()
    rig.wait(60)

    answer(rig, *rig.on_nodes(), News([failed]))
    rig.wait(60)

    assert "comes from a backup" in rig.why(job)


@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_job_that_was_on_offer_to_a_peer_follows_it_or_is_held(back_up, is_accepted):
    world = World("a", "b")
    a, b = world
    a.queue("pipe", kind="pipe", destinations=["batch@b", "batch"])
    b.trust("a", may_submit=is_accepted)
    job = a.submit(queue="pipe")
    restore = back_up(a)
    world.settle()
    assert len((b if is_accepted else a).finish_all()) == 1

    restore()
    world.cut("a", "b")
    world.link("a", "b")
    world.settle(60)

    assert (a.launched, len(b.launched)) == ([], is_accepted)
    if not is_accepted:
        assert "comes from a backup" in a.why(job)
        a.control(Release(), job)
        a.finish_all()
    assert a.states(job) == "C"


def test_an_offer_that_a_later_one_has_overtaken_is_answered_and_its_job_held(back_up):
    world = World("a", "b")
    a, b = world
    a.queue("pipe", kind="pipe", destinations=["later@b"])
    b.queue("later", enabled=False)
    job = a.submit(queue="pipe")
    restore = back_up(a)
    world.settle()
    b.queue("later", enabled=True)
    world.settle(600)
    assert len(b.finish_all()) == 1

    restore()
    world.cut("a", "b")
    world.link("a", "b")
    world.settle(600)

    assert "comes from a backup" in a.why(job)
    assert not b.on_nodes()
