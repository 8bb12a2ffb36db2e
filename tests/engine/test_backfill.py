"""Gaps are filled, wide jobs do not starve, and users share fairly."""

import heapq
import random

import pytest
from engine.policy_rig import DAY, HOUR, account, add_node, by_age_alone, qos, starts, user
from engine.rig import ADA, BEA, GIB

from qyard.engine import progress
from qyard.model.actions import Cancel, Resume
from qyard.model.site import Reservation
from qyard.model.spec import Chunk, Layout


@pytest.fixture
def four(rig):
    rig.connect(cpus=4)
    rig.configure("resource.licence", 4)
    by_age_alone(rig)
    return rig


@pytest.mark.parametrize(
    "part",
    [
        lambda n: {"cpus": n},
        lambda n: {"memory": n * GIB},
        lambda n: {"resources": {"licence": n}},
        lambda n: {"gpus": n},
    ],
)
def test_a_gap_is_filled_only_by_what_ends_before_the_first_in_line_is_due(four, part):
    four.configure("gpus", 4)
    four.submit(time_limit=60, **part(2))
    wide = four.submit(time_limit=100, **part(4))
    others = [four.submit(time_limit=limit, **part(2)) for limit in (0, 61, 60)]

    assert four.states(wide, *others) == "PPPR"
    assert starts(four)[wide] == 1060


def test_a_long_job_may_have_what_the_first_in_line_leaves(four):
    four.submit(cpus=2, time_limit=60)
    jobs = [four.submit(cpus=3), four.submit(), four.submit()]

    assert four.states(*jobs) == "PRP"


def test_nodes_are_kept_for_a_job_that_spans_them(four):
    add_node(four, "n2", 4)
    add_node(four, "n3", 2)
    four.submit(cpus=4, time_limit=60)
    wide = four.submit(layout=Layout((Chunk(2, cpus=4),)), time_limit=60)
    long, longer, short = (four.submit(cpus=2, time_limit=limit) for limit in (99, 999, 60))

    assert four.states(wide, long, longer, short) == "PRPR"
    assert (four.task(long).node, four.task(short).node) == ("n3", "n2")


@pytest.mark.parametrize(("way", "states"), [("shortest", "PR"), ("in_order", "RP"), ("off", "PP")])
def test_the_setting_says_who_gets_a_gap(four, way, states):
    four.configure("backfill", way)
    four.submit(cpus=3, time_limit=60)
    filler = four.submit()
    four.submit(cpus=4)
    jobs = [four.submit(time_limit=50), four.submit(time_limit=10)]
    four.finish(filler)

    assert four.states(*jobs) == states


def test_a_prediction_lets_a_job_into_a_gap_and_never_ends_it(four):
    four.finish(four.submit(time_limit=DAY))
    four.submit(cpus=3, time_limit=HOUR, owner=BEA)
    four.submit(cpus=4, owner=BEA)
    guessed = four.submit(time_limit=DAY)
    four.wait(2 * HOUR)

    assert four.states(guessed) == "R" and four.task(guessed).stop is None


def test_estimates_follow_the_order_and_stop_at_a_job_without_a_limit(four):
    four.submit(cpus=4, time_limit=60)
    jobs = [four.submit(cpus=4, time_limit=limit) for limit in (100, 0, 100)]

    assert [starts(four)[job] for job in jobs] == [1060, 1160, None]


def test_small_jobs_have_a_head_start_that_a_large_one_outlasts(rig):
    running = rig.submit(cpus=2)
    large, small = rig.submit(cpus=2, time_limit=DAY), rig.submit(cpus=2, time_limit=60)
    rig.wait(2 * DAY)
    late = rig.submit(cpus=2, time_limit=60)

    assert rig.finish_all() == list(map(str, [running, small, large, late]))


@pytest.mark.parametrize("seed", range(12))
def test_no_stream_of_small_jobs_starves_a_wide_one(rig, seed):
    """Their users' first jobs are short and the rest are not, so that predictions are wrong."""
    chance, ends = random.Random(seed), []
    rig.connect(cpus=8)
    rig.configure("resource.licence", 4)
    asked = chance.choice([{"cpus": 8}, {"memory": 4 * GIB}, {"resources": {"licence": 4}}])
    wide, seen = None, 0
    while wide is None or rig.states(wide) == "P":
        if wide is None and rig.cluster.now > DAY:
            wide = rig.submit(time_limit=DAY, owner=user(0), **asked)
        assert rig.cluster.now < 10 * DAY, "starved"
        while len(rig.cluster.jobs) < 14:
            limit, owner = chance.choice([4 * HOUR, 8 * HOUR, 0]), user(chance.randrange(4))
            rig.submit(time_limit=limit, owner=owner, memory=GIB // 2, resources={"licence": 1})
        for task in rig.launched[seen:]:
            length = chance.choice([60, task.spec.time_limit or 4 * HOUR])
            heapq.heappush(ends, (task.started + length, task.job))
        seen = len(rig.launched)
        rig.cluster.now, job = heapq.heappop(ends)
        rig.finish(job)


def owners(rig, count):
    """Of the next jobs to run, each for a minute."""
    for _ in range(count):
        rig.cluster.now += 60
        rig.finish(min(rig.on_nodes(), key=lambda task: task.started).id)
    return [task.owner.name for task in rig.launched[-count:]]


def test_a_newcomer_does_not_wait_behind_days_of_anothers_backlog(rig):
    rig.submit("1-1000")
    rig.wait(2 * DAY)
    rig.submit("1-3", owner=BEA)

    assert owners(rig, 4) == ["bea", "bea", "bea", "ada"]


@pytest.mark.parametrize("sort", ["none", "fair_share"])
def test_accounts_get_the_cluster_by_their_shares_however_many_users_they_have(rig, sort):
    rig.configure("sort", sort)
    account(rig, "physics", ADA, shares=3)
    account(rig, "chemistry", user(1), user(2), user(3))
    for owner in (user(1), user(2), user(3), ADA):
        rig.submit("1-1000", owner=owner)
    served = owners(rig, 200)

    assert 140 <= served.count("ada") <= 160
    assert min(served.count(user(n).name) for n in (1, 2, 3)) >= 12


def test_usage_decays_and_outlasts_a_restart(rig):
    def used():
        found = rig.cluster.scheduler.tallies.standings(rig.cluster.now)
        return {(each.account, each.user): each.usage for each in found}

    account(rig, "physics", ADA)
    job = rig.submit(cpus=2)
    rig.wait(50)
    rig.restart()
    rig.connect()
    rig.wait(50)
    rig.finish(job)
    rig.wait(7 * DAY)
    rig.restart()

    assert used() == pytest.approx(dict.fromkeys(used(), 100), rel=1e-3) and len(used()) == 3


def test_a_qos_of_higher_priority_goes_first(rig):
    qos(rig, "high", priority=1)
    jobs = [rig.submit(cpus=2), rig.submit(cpus=2), rig.submit(cpus=2, qos="high")]

    assert rig.finish_all() == [str(jobs[n]) for n in (0, 2, 1)]


@pytest.mark.parametrize(
    ("sort", "waited", "order"),
    [("size", 0, [1, 2, 0]), ("-size", 0, [0, 2, 1]), ("size", DAY, [0, 1, 2])],
)
def test_sort_keys_give_the_order_until_a_job_starves(rig, sort, waited, order):
    rig.configure("resource.size", 9)
    rig.configure("sort", sort)
    rig.queue("batch", started=False)
    jobs = [rig.submit(resources={"size": size}) for size in (9, 5, 7)]
    rig.wait(waited)
    rig.queue("batch", started=True)

    assert rig.finish_all() == [str(jobs[n]) for n in order]


def test_preemption_suspends_no_more_than_it_must_and_gives_the_cpus_back_first(four):
    four.queue("batch", preempt="suspend")
    four.queue("urgent", priority=1)
    old, young, waiting = (four.submit(cpus=2, time_limit=100) for _ in range(3))
    urgent = four.submit(queue="urgent")

    assert four.states(old, young, waiting, urgent, four.submit()) == "RSPRP"
    assert "was preempted" in four.control(Resume(), young).message
    four.restart()
    four.connect(cpus=4)
    four.wait(30)
    four.finish(urgent)
    assert four.states(young, waiting) == "RP" and four.task(young).suspended_seconds == 30


def test_a_suspended_job_keeps_its_memory_so_none_is_suspended_in_vain(four):
    four.queue("batch", preempt="suspend")
    four.queue("urgent", priority=1)

    assert four.states(four.submit(memory=4 * GIB), four.submit(queue="urgent", memory=1)) == "RP"


def test_preemption_requeues_only_what_may_run_again_and_keeps_the_room(four):
    four.queue("batch", preempt="requeue")
    four.queue("urgent", priority=1)
    once, first, second = four.submit(cpus=2), *(four.submit(rerunnable=True) for _ in range(2))
    too_wide, urgent = four.submit(queue="urgent", cpus=3), four.submit(queue="urgent", cpus=2)
    assert not any(four.task(job).stop for job in (once, first, second))
    four.control(Cancel(), too_wide)

    four.finish(first, "cancelled")
    assert four.states(first, urgent) == "PP"
    four.finish(second, "cancelled")
    assert four.states(once, first, second, urgent) == "RPPR"


def reserve(rig, name, start, end, **fields):
    rig.cluster.site.reservations[name] = Reservation(name, start, end, **fields)
    rig.cluster.site_changed()
    rig.turn()


def test_only_what_ends_in_time_starts_before_maintenance(rig):
    reserve(rig, "upgrade", 2000, 3000)
    long, short = rig.submit(time_limit=1001), rig.submit(time_limit=1000)

    assert rig.states(long, short) == "PR" and "reservation upgrade" in rig.why(long)
    assert progress.next_advance(rig.cluster) == starts(rig)[long] == 3000
    rig.wait(2000)
    assert rig.states(long) == "R" and not rig.cluster.site.reservations


def test_a_reservations_jobs_run_on_its_nodes_in_its_time_and_no_longer(rig):
    add_node(rig, "n2")
    reserve(rig, "course", 2000, 3000, nodes=("n2",), users=("ada",))
    first, second = (rig.submit(reservation="course", cpus=2) for _ in range(2))
    others = [rig.submit(cpus=2, owner=BEA) for _ in range(2)]
    assert rig.states(first, *others) == "PRP"

    rig.wait(1000)
    assert (rig.task(first).node, rig.states(second)) == ("n2", "P")
    rig.wait(1000)
    rig.finish(first, "cancelled")
    assert rig.states(first, *others) == "TRR" and rig.task(second).holds


@pytest.mark.parametrize(("grace", "states"), [(30, "TR"), (-1, "RP")])
def test_a_job_past_its_limit_ends_only_after_the_grace_and_when_another_waits(rig, grace, states):
    rig.configure("resource.size", 4)
    rig.configure("cplant_grace", grace)
    late = rig.submit(resources={"size": 4}, time_limit=60)
    early = rig.submit(resources={"size": 1})
    rig.wait(89)
    rig.control(Cancel(), early)
    rig.wait(1000)
    assert rig.task(late).stop is None

    waiting = rig.submit(resources={"size": 1})
    if rig.task(late).stop:
        rig.finish(late, "cancelled")
    assert rig.states(late, waiting) == states
