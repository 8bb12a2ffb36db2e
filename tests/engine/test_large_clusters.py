"""The shortcuts that large clusters need decide as the plain ways do."""

import random

import pytest
from engine.policy_rig import HOUR, account, add_node, change, user
from engine.rig import GIB, Rig

from qyard.engine import administration, attempts, reservations, waiting
from qyard.model.site import Reservation
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.task import Task
from qyard.policy import outlook, turn


def busy_cluster(seed, nodes=12, jobs=120):
    chance, rig = random.Random(seed), Rig()
    for number in range(nodes):
        add_node(rig, f"n{number}", chance.choice((4, 8, 8)))
    for _ in range(jobs):
        layout = Layout((Chunk(3, 1),), least_nodes=3) if chance.random() < 0.1 else None
        rig.submit(
            owner=user(chance.randrange(4)),
            cpus=chance.choice((1, 1, 1, 2)),
            memory=chance.randrange(GIB // 2),
            time_limit=600 * chance.randrange(1, 30),
            layout=layout,
        )
    return chance, rig


def some_request(chance):
    chunks = tuple(
        Chunk(chance.randint(1, 3), chance.randint(1, 6), chance.randrange(GIB))
        for _ in range(chance.randint(1, 2))
    )
    layout = chance.choice((None, Layout(chunks, most_per_node=chance.randrange(3))))
    spec = JobSpec(
        name=b"",
        directory=b"/",
        queue="batch",
        layout=layout,
        cpus=sum(each.count * each.cpus for each in chunks) if layout else chance.randint(1, 8),
        memory=chance.randrange(3 * GIB),
        exclusive=chance.random() < 0.2,
        time_limit=HOUR,
    )
    return Task(job=0, owner=user(0), spec=spec, payload=b"", submitted=0, order=0)


@pytest.mark.parametrize("seed", range(8))
def test_a_promise_is_the_same_whether_or_not_useless_nodes_are_skipped(seed, monkeypatch):
    chance, rig = busy_cluster(seed)
    now = rig.cluster.now
    if seed % 2:
        nodes = tuple(f"n{number}" for number in range(8))
        kept = Reservation("works", now + HOUR, now + 3.1 * HOUR, nodes)
        reservations.create(rig.cluster, user(0), kept, 0)

    def promised(task):
        found = outlook.promise_for(rig.cluster.scheduler, task, rig.cluster.now)
        return found and (found.at, found.allocation, found.nodes)

    kept_promises = 0
    for _ in range(40):
        task = some_request(chance)
        with monkeypatch.context() as patch:
            patch.setattr(outlook, "_PLAIN_WALK", 10**6)
            patch.setattr(outlook.Outlook, "_has_pieces", lambda *_: True)
            plain = promised(task)
        monkeypatch.setattr(outlook, "_PLAIN_WALK", 1)
        assert promised(task) == plain
        kept_promises += bool(plain)
        running = [each.task for each in rig.cluster.scheduler.holdings.by_end]
        rig.finish(chance.choice([each.job for each in running if not each.parts]))
    assert kept_promises > 10


def test_jobs_go_to_the_same_nodes_whether_all_are_searched_or_the_fullest_first(monkeypatch):
    def placements(few_nodes):
        monkeypatch.setattr(turn, "_FEW_NODES", few_nodes)
        _, rig = busy_cluster(5, nodes=20)
        for task in [task for task in rig.on_nodes() if not task.parts][::2]:
            rig.finish(task.job)
        return [(task.job, task.allocation) for task in rig.launched]

    assert placements(0) == placements(10**6) != []


def test_one_job_has_the_prospect_that_it_has_among_all():
    _, rig = busy_cluster(1, nodes=3, jobs=20)
    for number in range(300):
        rig.submit(owner=user(number % 3), time_limit=600 + number * 7919 % 5000)
    everything = waiting.prospects(rig.cluster)

    assert [each.place for each in everything] == list(range(1, len(everything) + 1))
    for prospect in everything[::23]:
        assert waiting.prospects(rig.cluster, [prospect.key]) == [prospect]


def test_edits_that_cannot_change_the_order_leave_the_waiting_rows_where_they_are():
    _, rig = busy_cluster(2, nodes=3, jobs=60)
    account(rig, "physics", user(0))
    before = dict(rig.cluster.scheduler.backlog.entries)

    administration.edit_queue(rig.cluster, "batch", {"max_time": 99 * HOUR, "priority": 3})
    change(rig, "physics", shares=5)

    after = rig.cluster.scheduler.backlog.entries
    assert after
    assert all(entry is before[key] for key, entry in after.items())


def test_while_no_node_is_up_the_rows_stay_in_their_lines():
    _, rig = busy_cluster(3, nodes=3, jobs=60)
    for name in list(rig.cluster.hosts):
        attempts.node_disconnected(rig.cluster, name)
    rig.turn()

    backlog = rig.cluster.scheduler.backlog
    assert backlog.entries
    assert not backlog.lacking_nodes()
    assert "which is down" in rig.why(next(iter(backlog.entries)))


def test_a_row_that_no_node_can_hold_does_not_keep_its_queues_turn_at_a_limit(rig):
    add_node(rig, "big", 4)
    add_node(rig, "small", 2)
    rig.queue("batch", cpu_limit=4)
    first = rig.submit(cpus=3)
    wide = rig.submit(cpus=3)
    rig.drain(name="big")

    assert rig.states(first, wide, rig.submit(cpus=1)) == "RPR"
