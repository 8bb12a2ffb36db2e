"""Tasks that are sent ahead share a CPU in turn, whatever happens to any of them."""

import random
from collections import Counter

import pytest
from engine.rig import Rig

from qyard.engine.lanes import DEPTH
from qyard.model import actions
from qyard.model.reports import Report


def started_rig(array="1-200", **fields):
    rig = Rig()
    rig.connect()
    job = rig.submit(array, **fields)
    rig.finish(f"{job}_1", brief=True)
    return rig, job


def test_only_a_brief_task_fills_the_lanes_and_an_urgent_job_stops_the_refilling():
    rig = Rig()
    rig.connect()
    job = rig.submit("1-200")
    rig.finish(f"{job}_1")
    assert len(rig.on_nodes()) == 2

    rig.finish(f"{job}_2", brief=True)
    ahead = rig.on_nodes()
    assert len(ahead) == 2 * (DEPTH + 1)

    urgent = rig.submit(priority=1, cpus=2)
    for task in ahead:
        rig.finish(task.id, brief=True)
    assert [task.job for task in rig.on_nodes()] == [urgent]


@pytest.mark.parametrize("seed", range(30))
def test_each_lane_holds_exactly_one_share_through_any_history(seed):
    chance, (rig, job) = random.Random(seed), started_rig(retries=1)

    while running := rig.on_nodes():
        task = chance.choice(running)
        match chance.randrange(12):
            case 0 if task.behind:
                rig.finish(task.id, "cancelled", handed_back=True)
            case 1:
                rig.control(actions.Cancel(), task.id)
                rig.finish(task.id, "cancelled")
            case 2:
                rig.restart()
                rig.connect(
                    reports=[Report(each.attempt_id) for each in running if not each.behind]
                )
            case _:
                first = next(each for each in running if not each.behind)
                rig.finish(first.id, chance.choice(["completed", "failed"]), brief=True)

        running = rig.on_nodes()
        holders = Counter(each.lane or each.key for each in running if not each.behind)
        assert all(each.lane in holders for each in running if each.behind)
        assert holders.total() == rig.cluster.capacities["n1"].used_cpus <= 2

    assert job not in rig.cluster.jobs
    assert len({task.attempt_id for task in rig.launched}) == len(rig.launched)
    assert any(task.lane for task in rig.launched)


@pytest.mark.parametrize(("cap", "sent"), [(2 * DEPTH + 2, 2), (2 * DEPTH + 3, 2 * DEPTH + 2)])
def test_lanes_are_filled_only_where_a_limit_has_room_for_all_that_they_hold(cap, sent):
    rig = Rig()
    rig.connect()
    rig.queue("batch", run_limit=cap)
    rig.finish(f"{rig.submit('1-200')}_1", brief=True)
    assert len(rig.on_nodes()) == sent
