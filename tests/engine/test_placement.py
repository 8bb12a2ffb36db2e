"""Which nodes, cores and GPUs a job gets."""

import random

import pytest
from engine.policy_rig import add_node, shares
from engine.rig import BEA, GIB

from qyard.engine import membership
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.policy.cores import choose_cores
from qyard.policy.placement import place
from qyard.policy.room import Capacity

TWO_SOCKETS = (((0, 8), (1, 9), (2, 10), (3, 11)), ((4, 12), (5, 13), (6, 14), (7, 15)))


@pytest.fixture
def three(rig):
    rig.connect(cpus=4)
    add_node(rig, "n2", 4, features="fast")
    add_node(rig, "n10", 4, features="fast,big")
    return rig


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (Layout((Chunk(3),)), {"n1": 3}),
        (Layout((Chunk(6),)), {"n1": 4, "n10": 2}),
        (Layout((Chunk(3, cpus=2),), most_per_node=1), {"n1": 2, "n2": 2, "n10": 2}),
        (Layout((Chunk(5),), widely=True), {"n1": 2, "n2": 1, "n10": 2}),
        (Layout((Chunk(4),), least_nodes=2, most_nodes=2, widely=True), {"n1": 2, "n10": 2}),
        (Layout((Chunk(2),), least_nodes=2, required_nodes=("n2",)), {"n1": 1, "n2": 1}),
        (Layout((Chunk(node="n2"), Chunk(2, cpus=4))), {"n2": 1, "n1": 4, "n10": 4}),
        (
            Layout((Chunk(features=(("fast",),)), Chunk(cpus=4, features=(("big",),)))),
            {"n2": 1, "n10": 4},
        ),
    ],
)
def test_chunks_are_laid_out_as_asked_with_the_first_one_first(three, layout, expected):
    assert list(shares(three, three.submit(layout=layout)).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"layout": Layout((Chunk(4),), least_nodes=4)}, "4 nodes, but may use only 3"),
        ({"layout": Layout((Chunk(13),))}, "13 CPUs, but its 3 nodes can have at most 12"),
        ({"layout": Layout((Chunk(2, cpus=5),))}, "5 CPUs, but the largest node has 4"),
        ({"layout": Layout((Chunk(4, cpus=3),))}, "too few of the 3 nodes"),
        ({"layout": Layout((Chunk(2),), least_nodes=3)}, "split over at most 2"),
        ({"features": (("slow",),)}, "no node has the feature 'slow'; the features are big, fast"),
        ({"gpus": 1}, "1 GPU, but no node that it may use has one"),
        ({"gpus": 1.5}, "neither a whole number nor a fraction"),
    ],
)
def test_a_shape_that_no_nodes_could_hold_is_refused(three, fields, message):
    with pytest.raises(QyardError, match=message):
        three.submit(**fields)


def test_any_layout_that_is_placed_is_whole_and_within_its_bounds():
    chance, placed = random.Random(6), 0
    for _ in range(3000):
        nodes = [
            Capacity(f"n{n}", 8, 8, used_cpus=chance.randrange(8), gpu_types=("g",) * (n % 3))
            for n in range(chance.randint(1, 6))
        ]
        chunks = tuple(
            Chunk(chance.randint(1, 4), chance.randint(1, 3), *chance.choices((0, 0, 1), k=2))
            for _ in range(chance.randint(1, 2))
        )
        least, each = chance.randint(1, 3), chance.choice((0, 0, 1, 2))
        layout = Layout(chunks, least, chance.choice((0, least, 4)), each, chance.random() < 0.5)
        cpus = sum(chunk.count * chunk.cpus for chunk in chunks)
        spec = JobSpec(name=b"x", directory=b"/", layout=layout, cpus=cpus, memory=1)
        if not (allocation := place(nodes, spec)):
            continue
        placed += 1
        assert least <= len({s.node for s in allocation}) == len(allocation)
        assert len(allocation) <= (layout.most_nodes or 6)
        assert sum(share.cpus for share in allocation) == cpus
        assert sum(len(share.gpus) for share in allocation) == spec.total_gpus
        for share in allocation:
            node = nodes[int(share.node[1:])]
            assert share.cpus <= node.free_cpus and share.memory <= node.memory
            assert share.slots <= (each or share.slots)
    assert placed > 500


def test_cores_and_numa_nodes_are_kept_together():
    assert choose_cores(TWO_SOCKETS, set(), 4) == (0, 8, 1, 9)
    assert choose_cores(TWO_SOCKETS, {0}, 2) == (1, 9)
    assert choose_cores(TWO_SOCKETS, {0, 8, 1}, 6) == (4, 12, 5, 13, 6, 14)
    assert choose_cores(TWO_SOCKETS, {4, 12, 5}, 5) == (6, 14, 7, 15, 13)
    assert len(set(choose_cores(TWO_SOCKETS, {0}, 15))) == 15


def test_jobs_get_cores_of_their_own_unless_the_node_offers_more_than_it_has(rig):
    rig.drain()
    add_node(rig, "big", 16, TWO_SOCKETS)
    cores = [rig.task(rig.submit(cpus=4)).allocation[0].cores for _ in range(4)]
    assert sorted(cpu for each in cores for cpu in each) == list(range(16))

    rig.configure("cpus", 32)
    assert rig.task(rig.submit()).allocation[0].cores == ()


def gpus(rig, job):
    return rig.task(job).allocation[0].gpus


def test_gpus_go_by_type_and_fractions_share_one(rig):
    add_node(rig, "station", 16, gpus="nvidia_a100_80gb:2,t4")
    typed = rig.submit(gpus=1, gpu_type="T4")
    halves = [rig.submit(gpus=0.5) for _ in range(2)]
    pair, plain = rig.submit(gpus=2, gpu_type="a100"), rig.submit(memory=GIB)

    assert [gpus(rig, job) for job in (typed, *halves)] == [(2,), (0,), (0,)]
    assert rig.why(pair) == "waits for 2 GPUs: 1 of 3 are free"
    assert (rig.task(plain).node, gpus(rig, plain)) == ("n1", ())
    assert rig.states(rig.submit(gpus=1, gpu_type="a100")) == "P"


def test_a_gpu_that_is_busy_outside_is_skipped_and_holds_up_nobody(rig):
    add_node(rig, "station", 16, gpus=2)
    membership.gpus_busy(rig.cluster, "station", [0])
    both, one = rig.submit(gpus=2), rig.submit(gpus=1)

    assert (rig.why(both), gpus(rig, one)) == ("waits for a GPU that is busy outside qyard", (1,))
    membership.gpus_busy(rig.cluster, "station", [])
    rig.finish(one)
    assert gpus(rig, both) == (0, 1)


def test_the_cap_on_gpus_holds_for_each_user(rig):
    add_node(rig, "station", 16, gpus=4)
    rig.configure("gpus_per_user", 2)
    mine = [rig.submit(gpus=1) for _ in range(3)]

    assert rig.states(*mine, rig.submit(), rig.submit(gpus=2, owner=BEA)) == "RRPRR"
    assert rig.why(mine[2]).endswith("at most 2 GPUs at once; in use by jobs 1, 2")


def test_time_shared_nodes_take_any_number_by_submitting_host_and_else_by_load(rig):
    rig.drain()
    for name in ("a", "b"):
        add_node(rig, name, 1, time_shared="yes")
    rig.configure("placement", "submit_host")
    jobs = [rig.submit(host=host) for host in ("b", "b", "elsewhere", "elsewhere", "b")]

    assert [rig.task(job).node for job in jobs] == ["b", "b", "a", "a", "b"]
