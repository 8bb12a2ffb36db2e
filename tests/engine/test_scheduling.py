"""Who starts when, what is refused at the door, and what a waiting job says."""

import pytest
from engine.rig import BEA, GIB

from qyard.engine import progress
from qyard.model.actions import Alter, Cancel, PutOnHold, Release, StartNow, Suspend, SwapOrder
from qyard.model.errors import QyardError
from qyard.model.units import format_size, parse_size


def test_jobs_start_by_queue_priority_then_their_own_then_age(rig):
    rig.queue("urgent", priority=1)
    rig.drain()
    old, young, keen = rig.submit(), rig.submit(), rig.submit(priority=100)
    urgent = rig.submit(queue="urgent", priority=-100)
    rig.drain(False)

    assert rig.finish_all() == list(map(str, [urgent, keen, old, young]))


def test_narrow_jobs_do_not_starve_a_wide_one(rig):
    running, wide, narrow = rig.submit(), rig.submit(cpus=2), rig.submit()

    assert rig.states(running, wide, narrow) == "RPP"
    assert rig.why(wide) == "waits for 2 CPUs: 1 of 2 are free on n1"
    assert rig.why(narrow) == f"waits its turn: job {wide} is ahead of it"
    rig.finish(running)
    assert rig.states(wide, narrow) == "RP"


def test_a_wide_job_keeps_one_node_and_other_queues_use_the_rest(rig):
    rig.connect("n2", cpus=1)
    rig.queue("other")
    running = rig.submit(nodes=("n1",))
    wide, narrow = rig.submit(cpus=2), rig.submit(queue="other")

    assert rig.states(running, wide, narrow) == "RPR"
    assert rig.task(narrow).node == "n2"


def test_memory_is_reserved_and_a_suspended_job_keeps_what_it_has(rig):
    first, second = rig.submit(memory=3 * GIB), rig.submit(memory=2 * GIB)
    rig.control(Suspend(), first)

    assert rig.why(second) == "waits for 2G of memory: 1G of 4G are free on n1"
    rig.finish(first)
    assert rig.states(second) == "R"


def test_an_exclusive_job_waits_for_an_empty_node_and_shares_it_with_nobody(rig):
    first, alone, last = rig.submit(), rig.submit(exclusive=True), rig.submit()
    assert "a node to itself" in rig.why(alone)
    rig.finish(first)

    assert (rig.states(alone, last), rig.task(alone).cpus) == ("RP", 2)


def test_a_job_that_a_limit_blocks_holds_up_nobody_outside_that_limit(rig):
    rig.connect(cpus=8)
    rig.configure("resource.licence", 1)
    rig.queue("single", run_limit=1)
    rig.queue("fair", user_run_limit=1)
    blocked = [
        (rig.submit(**fields), rig.submit(**fields))[1]
        for fields in ({"queue": "single"}, {"queue": "fair"}, {"resources": {"licence": 1}})
    ]
    array = rig.submit("1-3%1")

    assert rig.states(*blocked, array) == "PPPRPP"
    assert rig.states(rig.submit(), rig.submit(queue="fair", owner=BEA)) == "RR"
    assert [rig.why(job) for job in (*blocked, array)] == [
        "waits because queue single runs at most 1 job at once",
        "waits because queue fair runs at most 1 job of each user at once",
        "waits for 1 of licence: 0 of 1 are free",
        "waits because its array runs at most 1 task at once",
    ]


def test_a_job_that_needs_much_of_a_counted_resource_keeps_its_turn(rig):
    rig.configure("resource.licence", 2)
    running, greedy, modest = (rig.submit(resources={"licence": n}) for n in (1, 2, 1))

    assert rig.why(modest) == f"waits its turn for licence: job {greedy} is ahead of it"
    rig.control(PutOnHold(), greedy)
    assert rig.states(running, greedy, modest) == "RPR"


def test_a_queues_limit_in_cpus_is_shared_out_in_order(rig):
    rig.connect(cpus=8)
    rig.queue("slots", cpu_limit=3)
    running, wide, narrow = (rig.submit(queue="slots", cpus=n) for n in (2, 2, 1))

    assert rig.states(running, wide, narrow, rig.submit()) == "RPPR"
    assert rig.why(wide) == "waits because queue slots uses at most 3 CPUs at once"
    assert rig.why(narrow) == f"waits its turn: job {wide} is ahead of it"
    rig.finish(running)
    assert rig.states(wide, narrow) == "RR"


def test_a_limit_counts_what_ran_before_it_was_set_and_lifting_it_starts_the_waiting(rig):
    rig.submit()
    rig.queue("batch", run_limit=1)
    waiting = rig.submit()
    assert rig.states(waiting) == "P"
    rig.queue("batch", run_limit=0)
    assert rig.states(waiting) == "R"


def test_a_job_that_has_become_too_large_holds_up_nobody_and_starts_when_it_fits_again(rig):
    rig.configure("resource.licence", 2)
    rig.drain()
    wide, greedy = rig.submit(cpus=2), rig.submit(resources={"licence": 2})
    small = rig.submit(resources={"licence": 1})
    rig.configure("cpus", 1)
    rig.configure("resource.licence", 1)
    rig.drain(False)

    assert rig.states(wide, greedy, small) == "PPR"
    assert "large enough" in rig.why(wide)
    rig.configure("cpus", 3)
    assert rig.states(wide) == "R"


def test_a_start_time_is_a_timer_that_holds_up_nobody_and_follows_an_alteration(rig):
    later = rig.submit(start_after=1100, cpus=2)
    rig.finish(rig.submit())
    assert "its start time" in rig.why(later)

    rig.control(Alter({"start_after": 1200}), later)
    assert progress.next_advance(rig.cluster) == 1200
    rig.wait(199)
    assert rig.states(later) == "P"
    rig.wait(1)
    assert (rig.states(later), progress.next_advance(rig.cluster)) == ("R", None)


def test_each_kind_of_hold_needs_its_own_release(rig):
    job = rig.submit(hold=True)
    rig.control(PutOnHold("operator"), job)
    rig.control(Release(("user",)), job)

    assert rig.why(job) == "is on hold (operator) until it is released"
    rig.control(Release(), job)
    assert rig.states(job) == "R"


def test_jobs_can_swap_places_or_be_started_out_of_turn_but_never_without_room(rig):
    rig.queue("batch", started=False)
    first, second, third = (rig.submit(cpus=2) for _ in range(3))
    rig.control(SwapOrder(second), first)
    rig.control(StartNow(), third)
    assert rig.control(StartNow(), first).cause == "busy"
    rig.queue("batch", started=True)

    assert rig.finish_all() == list(map(str, [third, second, first]))


def test_a_job_gets_its_queues_defaults_and_without_a_queue_goes_where_it_fits(rig):
    rig.queue("batch", max_time=60, default_cpus=2, max_memory=GIB)
    rig.queue("long")
    spec = rig.task(rig.submit()).spec

    assert (spec.queue, spec.cpus, spec.time_limit, spec.memory) == ("batch", 2, 60, GIB)
    assert rig.task(rig.submit(time_limit=61)).spec.queue == "long"
    rig.configure("queue_alias.*", "long")
    assert rig.task(rig.submit(queue="theirs")).spec.queue == "long"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cpus": 3}, "asks for 3 CPUs, but the largest node has 2"),
        ({"memory": 5 * GIB}, "5G of memory, but the largest node with 1 CPU has 4G"),
        ({"resources": {"licence": 3}}, "3 of licence, but the cluster has only 2"),
        ({"queue": "small", "cpus": 2}, "allows at most 1 CPU; it would fit in queue batch"),
        ({"nodes": ("n9",)}, "there is no node 'n9'"),
        ({"excluded_nodes": ("n1",)}, "no node that the job may use"),
    ],
)
def test_what_could_never_run_is_refused_with_the_limit_and_what_would_fit(rig, fields, message):
    rig.configure("resource.licence", 2)
    rig.queue("small", max_cpus=1)
    with pytest.raises(QyardError, match=message):
        rig.submit(**fields)
    assert rig.submit() == 1


def test_the_memory_that_a_refusal_names_does_fit(rig):
    rig.connect(memory=int(7.78 * GIB))
    assert rig.states(rig.submit(memory=parse_size(format_size(int(7.78 * GIB))))) == "R"


def test_a_node_that_is_down_still_counts_at_submission(rig):
    rig.connect("big", cpus=64)
    rig.disconnect("big")
    wide, narrow = rig.submit(cpus=64), rig.submit()

    assert (rig.why(wide), rig.states(narrow)) == ("waits for node big, which is down", "R")
    rig.connect("big", cpus=64)
    assert rig.states(wide) == "R"


def test_an_array_of_a_million_costs_rows_only_for_tasks_that_were_told_apart(rig):
    job = rig.submit("1-1000000")
    rig.finish(f"{job}_1")
    assert rig.control(PutOnHold(), f"{job}_[1000-1999]").tasks == 1000
    assert rig.control(Cancel(), f"{job}_[500001-1000000]").tasks == 500_000

    assert len(rig.rows(job)) == 7
    assert rig.tally(job) == {
        "completed": 1,
        "running": 2,
        "pending": 499_997,
        "cancelled": 500_000,
    }
    assert rig.control(Cancel(), f"{job}_[1-1000000:2]").cause == "invalid"
    assert rig.tally(job)["running"] == 2 and len(rig.rows(job)) == 7


def test_each_task_has_a_number_that_no_other_job_or_task_gets(rig):
    job = rig.submit("10-30:10,35", hold=True)
    assert rig.submit() == job + 4
    rig.control(Cancel(), job + 2)

    assert rig.states(job) == "PXPP"
    assert rig.task(f"{job}_20").number == job + 2


def test_a_pass_that_runs_out_of_budget_is_resumed_at_once(rig):
    rig.connect(cpus=progress.PASS_BUDGET + 5)
    rig.submit(f"1-{progress.PASS_BUDGET + 10}")
    assert progress.next_advance(rig.cluster) == rig.cluster.now
    rig.turn()

    assert len(rig.launched) == progress.PASS_BUDGET + 5
    assert progress.next_advance(rig.cluster) is None
