"""Where features of the scheduler meet, and where the site changes under its jobs."""

import pytest
from engine.policy_rig import DAY, HOUR, account, add_node, by_age_alone, change, qos, starts
from engine.rig import ADA, BEA, GIB

from qyard.engine import administration, attempts, progress, reservations
from qyard.engine.waiting import prospects
from qyard.model.actions import Alter, Cancel, Release, Requeue, SendMessage, SwapOrder
from qyard.model.errors import Cause
from qyard.model.reports import Report
from qyard.model.site import Machine, Reservation
from qyard.model.spec import Chunk, Layout
from qyard.model.task import Outcome, State

TWO_NODES = Layout((Chunk(2),), least_nodes=2)


def test_a_node_that_returns_as_a_login_host_gives_its_jobs_back(rig):
    job = rig.submit(rerunnable=True)
    machine = Machine("n1", 2, 4 * GIB, "first", compute=False)
    attempts.node_connected(rig.cluster, machine, [Report(rig.task(job).attempt_id)])
    rig.turn()
    rig.restart()
    assert rig.states(job) == "P"


def test_an_array_task_outlives_the_removal_of_its_first_node(rig):
    add_node(rig, "n2")
    job = rig.submit("1", layout=TWO_NODES)
    rig.disconnect()
    administration.remove_node(rig.cluster, "n1")
    assert rig.control(SendMessage(b"hello"), job).cause is Cause.BUSY
    ended = Report(rig.task(job).attempt_id, outcome=Outcome(State.CANCELLED, rig.cluster.now))
    attempts.reported(rig.cluster, "n2", ended)
    rig.turn()
    assert rig.states(job) == "P"


def test_dedicated_time_may_last_as_long_as_can_be_written(rig):
    rig.configure("dedicated_time", "1971-01-01T00:00/9998-12-31T00:00")
    assert "dedicated time" in rig.why(rig.submit())


def test_estimates_end_where_dates_do(rig):
    rig.queue("batch", period="prime")
    jobs = [rig.submit(cpus=2, time_limit=36500 * DAY) for _ in range(90)]
    assert starts(rig)[jobs[1]] and not starts(rig)[jobs[-1]]


def test_jobs_in_a_pipe_queue_can_swap_places(rig):
    rig.queue("route", kind="pipe", started=False)
    first, second = (rig.submit(queue="route", time_limit=60) for _ in range(2))
    rig.control(SwapOrder(first), second)
    assert rig.task(second).order < rig.task(first).order


def test_a_limit_on_ageing_holds_up_no_start(rig):
    account(rig, "physics", ADA, limits={"ageing.jobs": 1})
    rig.queue("batch", started=False)
    jobs = rig.submit(), rig.submit()
    rig.queue("batch", started=True)
    assert rig.states(*jobs) == "RR"


def test_requeueing_ended_jobs_is_bound_by_what_binds_a_submission(rig):
    account(rig, "physics", ADA, limits={"queued.jobs": 1})
    rig.finish(first := rig.submit())
    second = rig.submit()
    assert rig.control(Requeue(), first).cause is Cause.OVER_LIMIT

    rig.finish(second)
    account(rig, "optics", ADA)
    del rig.cluster.accounts.associations["physics/ada"]
    rig.cluster.accounts_changed()
    assert rig.control(Requeue(), first).cause is Cause.BAD_ACCOUNT


def test_running_jobs_move_to_another_account_only_as_far_as_it_has_room(rig):
    account(rig, "physics", ADA, limits={"running.jobs": 2})
    account(rig, "theory", ADA, parent="physics")
    account(rig, "optics", ADA, parent="physics", limits={"running.jobs": 1})
    job, move = rig.submit("1-2", account="theory"), Alter({"account": "optics"})

    assert rig.control(move, job).cause is Cause.OVER_LIMIT
    assert rig.control(move, f"{job}_1").cause is None
    assert "account optics allows at most 1 job" in rig.control(move, f"{job}_2").message


def test_a_job_does_not_inherit_a_strangers_reservation_of_the_same_name(rig):
    reservations.create(rig.cluster, ADA, Reservation("", 1100, 1200, users=("ada",)), 0)
    job = rig.submit(reservation="R1", hold=True)
    rig.wait(300)
    reservations.create(rig.cluster, ADA, Reservation("", 1300, 2000, users=("bea",)), 0)
    rig.control(Release(), job)
    assert rig.why(job) == "waits because reservation R1 is not for ada"


def test_preemption_leaves_alone_the_room_that_a_higher_job_is_promised(rig):
    by_age_alone(rig)
    rig.connect(cpus=4)
    rig.queue("low", priority=-1, preempt="suspend")
    rig.queue("high", priority=1)
    running = rig.submit(cpus=2, time_limit=HOUR), rig.submit(queue="low", time_limit=HOUR)
    wide = rig.submit(queue="high", cpus=4)
    long = rig.submit(time_limit=DAY, owner=BEA)
    assert rig.states(*running, wide, long) == "RRPP"


def test_nobody_makes_way_for_a_job_that_a_limit_then_bars(rig):
    account(rig, "physics", ADA, limits={"running.cpus": 1})
    rig.queue("low", priority=-1, preempt="suspend")
    low = rig.submit(queue="low", owner=BEA)
    assert rig.states(low, rig.submit(exclusive=True)) == "RP"


def test_a_suspended_job_goes_on_if_its_preemptor_is_cancelled(rig):
    rig.queue("low", priority=-1, preempt="suspend")
    low = rig.submit(queue="low", cpus=2)
    rig.control(Cancel(), high := rig.submit())
    rig.finish(high, "cancelled")
    assert (rig.states(low), progress.next_advance(rig.cluster)) == ("R", None)


@pytest.mark.parametrize("total", ["1", None])
def test_a_job_says_that_its_resource_has_shrunk(rig, total):
    rig.configure("resource.licence", 2)
    job = rig.submit(resources={"licence": 2}, hold=True)
    administration.assign(rig.cluster, ADA, "resource.licence", total, "")
    rig.control(Release(), job)
    assert rig.why(job) == f"asks for 2 of licence, but the cluster has only {total or 0}"


def test_fractions_leave_nothing_behind_on_a_meter(rig):
    add_node(rig, "n2", 8, gpus=1)
    account(rig, "physics", ADA)
    change(rig, "physics", limits={"promised.gpus": 10**12})
    for part in (0.111, 0.277, 0.313):
        rig.submit(gpus=part, time_limit=36500 * DAY - 7)
    rig.finish_all()
    assert not rig.cluster.scheduler.meters.taken


def test_nodes_that_share_a_machine_spread_over_its_cores(rig):
    rig.drain()
    for name in "abcd":
        topology = (((0,), (1,), (2,)),)
        attempts.node_connected(rig.cluster, Machine(name, 3, GIB, "boot spool", "", topology), [])
    job = rig.submit(layout=Layout((Chunk(3),), least_nodes=3))
    assert sorted(share.cores for share in rig.task(job).allocation) == [(0,), (1,), (2,)]
    later = [rig.submit(nodes=(name,)) for name in "ddd"]
    assert sorted(rig.task(job).allocation[0].cores for job in later) == [(0,), (1,), (2,)]


def test_a_job_is_not_charged_while_another_has_its_cpus(rig):
    account(rig, "physics", ADA, limits={"used.cpus": 100})
    rig.queue("low", priority=-1, preempt="suspend")
    low, high = rig.submit(queue="low"), rig.submit(cpus=2, owner=BEA)
    rig.wait(HOUR)
    rig.finish(high)
    assert rig.states(low) == "R" and not rig.task(low).stop
    rig.wait(101)
    assert rig.task(low).stop


def test_a_cancellation_that_follows_the_schedulers_stop_outlasts_a_restart(rig):
    account(rig, "physics", ADA, limits={"used.cpus": 100})
    job = rig.submit(retries=1)
    rig.wait(101)
    rig.control(Cancel(), job)
    rig.restart()
    rig.finish(job, "cancelled")
    assert rig.states(job) == "X"


def test_a_node_that_joins_disturbs_only_the_rows_that_it_can_serve(rig):
    add_node(rig, "big", 8)
    add_node(rig, "medium", 4)
    rig.restart()
    add_node(rig, "small", 1)
    wide, narrow = rig.submit(cpus=8), rig.submit(cpus=4)
    attempts.node_connected(rig.cluster, rig.cluster.site.nodes["medium"].machine, [])
    assert list(rig.cluster.scheduler.proposals(0)) == []  # A pass that may move nothing.
    entries = rig.cluster.scheduler.backlog.entries
    assert entries[narrow].line and not entries[wide].line
    assert rig.why(wide) == "waits for node big, which is down"
    rig.connect("big", 8)
    assert rig.states(wide, narrow) == "RR"


def test_a_qos_lifts_the_limit_on_ageing_for_its_own_jobs_alone(rig):
    account(rig, "physics", ADA, limits={"ageing.jobs": 1})
    qos(rig, "quick", limits={"ageing.jobs": 5})
    rig.queue("batch", started=False)
    _, second, lifted = rig.submit(), rig.submit(), rig.submit(qos="quick")
    rig.control(Cancel(), lifted)
    rig.wait(10)
    assert prospects(rig.cluster, {second})[0].age == 0
