"""Making, changing and deleting reservations."""

import pytest
from engine.rig import ADA

from qyard.engine import reservations
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Reservation


def reserve(rig, name, begins, ends, *, count=0, **fields):
    now = rig.cluster.now
    wanted = Reservation(name, now + begins, now + ends, **fields)
    made = reservations.create(rig.cluster, ADA, wanted, count)
    rig.turn()
    return made


def test_reservations_may_share_a_time_or_a_node_but_not_both(rig):
    rig.connect("n2")
    reserve(rig, "a", 100, 200, nodes=("n1",))
    reserve(rig, "b", 100, 200, nodes=("n2",))
    assert reserve(rig, "", 200, 300).name == "R1"

    for times, nodes in (((199, 200), ("n1",)), ((0, 101), ()), ((250, 260), ("n2",))):
        with pytest.raises(QyardError) as refusal:
            reserve(rig, "c", *times, nodes=nodes)
        assert refusal.value.cause is Cause.OVERLAP
    with pytest.raises(QyardError, match="reservation R1 has"):
        reservations.edit(rig.cluster, "a", {"length": 101}, 0)
    rig.restart()
    assert {r.name: r.end - r.start for r in rig.cluster.site.reservations.values()} == {
        "a": 100,
        "b": 100,
        "R1": 100,
    }


def test_the_nodes_that_are_chosen_are_those_that_will_be_free(rig):
    for name in ("n2", "n3", "n4", "n5"):
        rig.connect(name)
    long = rig.submit(nodes=("n1",), time_limit=101)
    rig.submit(nodes=("n4",), time_limit=100)
    rig.drain(name="n2")
    reserve(rig, "other", 150, 160, nodes=("n3",))

    made = reserve(rig, "course", 100, 200, count=2)

    assert made.nodes == ("n4", "n5")
    assert reservations.jobs_in_the_way(rig.cluster, made) == []
    grown = reservations.edit(rig.cluster, "course", {}, 3)
    assert grown.nodes == ("n1", "n4", "n5")
    assert reservations.jobs_in_the_way(rig.cluster, grown) == [long]
    with pytest.raises(QyardError, match="leave 4 nodes"):
        reservations.edit(rig.cluster, "course", {}, 5)


def test_a_new_start_keeps_the_length(rig):
    made = reserve(rig, "a", 100, 250)

    moved = reservations.edit(rig.cluster, "a", {"start": made.start + 60}, 0)

    assert (moved.start, moved.end) == (made.start + 60, made.end + 60)


@pytest.mark.parametrize(
    ("times", "fields", "complaint"),
    [
        ((-900, 100), {}, "in the past"),
        ((100, 100), {}, "after its start"),
        ((-100, -50), {}, "in the future"),
        ((0, float("inf")), {}, "time of a reservation"),
        ((float("nan"), 100), {}, "time of a reservation"),
        ((0, 100), {"nodes": ("n9",)}, "no node 'n9'"),
        ((0, 100), {"users": ("a,b",)}, "holds a comma"),
        ((0, 100), {"count": 2}, "number of nodes"),
    ],
)
def test_a_reservation_that_makes_no_sense_is_refused(rig, times, fields, complaint):
    with pytest.raises(QyardError, match=complaint):
        reserve(rig, "a", *times, **fields)

    assert not rig.cluster.site.reservations


def test_deleting_one_that_has_jobs_needs_the_wish_to_cancel_them(rig):
    reserve(rig, "a", 0, 1000, users=("ada",))
    array, other = rig.submit("1-3", reservation="a", time_limit=10), rig.submit()
    assert rig.states(array, other) == "RRPP"
    with pytest.raises(QyardError, match="already runs"):
        reservations.edit(rig.cluster, "a", {"start": rig.cluster.now + 50}, 0)
    with pytest.raises(QyardError, match="still has 1 job"):
        reservations.remove(rig.cluster, ADA, "a", cancel=False)

    reservations.remove(rig.cluster, ADA, "a", cancel=True)
    rig.turn()

    assert all(task.stop for task in rig.on_nodes())
    rig.finish(f"{array}_1", "cancelled")
    assert rig.states(array, other) == "XRXR"
