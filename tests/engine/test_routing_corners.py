"""Routing where it meets arrays and delivery, and peers that tell what is not so."""

from copy import copy

import msgspec
import pytest
from engine.world import World
from msgspec.structs import replace

from qyard.engine import peering, peers, progress
from qyard.model import actions
from qyard.model.delivery import Call, Delivery, Leg, Parcel, Staged
from qyard.model.errors import QyardError
from qyard.model.indices import Indices
from qyard.model.peering import News
from qyard.model.site import Peer
from qyard.model.task import Outcome, Share, State


@pytest.fixture
def world():
    return World("a", "b")


@pytest.fixture
def a(world):
    return world.members["a"]


@pytest.fixture
def b(world):
    return world.members["b"]


def tell(a, job, **fields):
    """News from b that are a's own row with these changes."""
    row = a.rows(job)[-1]
    there = replace(copy(row), away=None, **fields)
    peering.receive(a.cluster, "b", News(row.away.transfer, (there,)))
    a.turn()


def delivery_of(*parcels, calls=()):
    return Delivery(directory=b"/", stdout=b"", stderr=b"", parcels=parcels, calls=calls)


def parcel(kind, **fields):
    return Parcel(kind=kind, node="n1", host="n1", path=b"/theirs", **fields)


def answered(a):
    """What the origin's errands would read or write."""
    errands = (task.errand for task in a.launched if task.errand)
    legs = (msgspec.msgpack.decode(errand.request, type=Leg) for errand in errands)
    return [(item.kind, item.path) for leg in legs for item in leg.items]


@pytest.mark.parametrize("array", ["1,900000000", "1-9000000"])
def test_a_sparse_or_large_array_can_be_followed_and_cancelled(world, a, b, array):
    b.queue("batch", started=False)
    job = a.submit(array, queue="@b")
    world.settle()
    a.control(actions.Cancel(), job)
    world.settle()

    assert set(a.tally(job)) == set(b.tally(1)) == {"cancelled"}


def test_an_array_that_one_task_keeps_back_is_looked_at_ever_more_rarely(a):
    a.queue("pipe", kind="pipe", destinations=("batch",), started=False)
    job = a.submit("1-3", queue="pipe")
    a.control(actions.PutOnHold(), f"{job}_2")
    a.control(actions.Alter({"nice": 1}), job)
    a.queue("pipe", started=True)
    for _ in range(8):
        a.wait(progress.next_advance(a.cluster) - a.cluster.now)

    assert progress.next_advance(a.cluster) == a.cluster.now + 60
    a.control(actions.Release(), job)
    assert a.tally(job) == {"running": 2, "pending": 1}


def test_a_job_whose_sender_has_given_it_up_does_not_arrive_for_ever(world, a, b):
    a.submit(queue="@b")
    world.deliver("a", "b")
    world.cut("a", "b")
    peers.remove(a.cluster, "b", force=True)
    peers.add(a.cluster, Peer("b", b"pact"), {})
    world.link("a", "b")
    a.queue("pipe", kind="pipe", destinations=("@b",), on_demand=True)
    later = a.submit(queue="pipe")
    world.settle(100)

    assert (b.states(1), a.states(later)) == ("X", "R")


def test_tasks_that_were_told_of_together_can_part_again(world, a, b):
    b.queue("batch", started=False)
    job = a.submit("1-3", queue="@b")
    world.settle()
    tell(a, job, state=State.RUNNING)
    done = Outcome(State.COMPLETED, 1000)
    tell(a, job, indices=Indices(2, 2), state=State.COMPLETED, outcome=done)

    assert [task.id for task in a.cluster.jobs[job]] == ["1_1", "1_3"]


@pytest.mark.parametrize(
    "fields",
    [
        {"state": State.COMPLETED},
        {"state": State.EXITING},
        {"outcome": Outcome(State.COMPLETED, 1000)},
        {"state": State.FAILED, "outcome": Outcome(State.FAILED, float("nan"))},
        {"indices": Indices(0, 0, 0)},
    ],
)
def test_news_that_contradict_themselves_change_nothing(world, a, fields):
    job = a.submit(queue="@b")
    world.settle()
    with pytest.raises(QyardError):
        tell(a, job, **fields)
    a.turn()

    assert a.states(job) == "R"


def test_a_peer_cannot_give_a_job_a_request_that_would_be_refused_here(world, a):
    job = a.submit(queue="@b")
    world.settle()
    tell(a, job, spec=replace(a.task(job).spec, cpus=-5, nice=-20))

    assert (a.task(job).spec.cpus, a.task(job).spec.nice) == (1, 0)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_peer_neither_writes_what_is_staged_in_nor_reads_what_is_delivered(world, a, order):
    job = a.submit(queue="@b", host="n1", stdout=b"out", stage_in=(Staged(b"x", "", b"data"),))
    world.deliver("a", "b"), world.deliver("b", "a")
    plan = delivery_of(parcel("stdout"), parcel("stage-in"), calls=(Call("mixed", order),))
    tell(a, job, delivery=plan)

    assert not answered(a)


def test_a_peer_does_not_choose_a_path_by_the_name_of_a_job_or_node(world, a):
    job = a.submit(queue="@b", host="n1", stdout=b"logs/{name}.{host}")
    world.settle()
    spec, plan = a.task(job).spec, delivery_of(parcel("stdout"), calls=(Call("out", (0,)),))
    there = {"spec": replace(spec, name=b"other"), "allocation": (Share("/../../x", 1, 0),)}
    tell(a, job, delivery=plan, **there)

    assert answered(a) == [("stdout", b"/logs/job._.._.._x@b")]


def test_what_a_peer_has_kept_is_not_looked_for_on_a_node_here(world, a, b):
    a.trust("b", may_pull=True)
    b.configure("peer_queue.batch", "batch@a")
    a.drain()
    job = a.submit()
    world.settle(5)
    kept = delivery_of(parcel("stdout", state="kept", shared=True, local=b"/secret"))
    tell(a, job, state=State.FAILED, outcome=Outcome(State.FAILED, 1000), delivery=kept)
    a.drain(False)
    a.control(actions.Requeue(), job)
    a.finish(job)

    assert not answered(a)
    assert a.states(job) == "C"
