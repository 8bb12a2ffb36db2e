"""Retries, controls of running jobs, and agreeing with a node after a break."""

import pytest
from engine.rig import GIB

from qyard.engine import administration, attempts
from qyard.model.actions import Alter, Cancel, Requeue, Resume, SendSignal, Suspend
from qyard.model.reports import Acknowledge, Disown, Report, Steer
from qyard.model.task import Outcome, State


def test_a_job_is_retried_as_often_as_it_asked_but_never_after_a_cancel(rig):
    job, cancelled = rig.submit(retries=2), rig.submit(retries=2)
    for ending in ("failed", "signalled", "failed"):
        rig.finish(job, ending)
    rig.control(Cancel(), cancelled)
    rig.finish(cancelled, "failed")

    assert (rig.states(job, cancelled), rig.task(job).restarts) == ("FF", 2)
    assert [task.attempt for task in rig.launched if task.job == job] == [1, 2, 3]


def test_a_retry_grows_only_the_limit_that_was_hit_and_only_as_far_as_can_run(rig):
    rig.queue("batch", max_time=250)
    growth = {"retries": 9, "retry_memory_factor": 3, "retry_time_factor": 2}
    job = rig.submit(memory=GIB, time_limit=100, **growth)
    for ending in ("failed", "out_of_memory", "timeout", "out_of_memory", "timeout"):
        rig.finish(job, ending)

    limits = [(task.spec.memory // GIB, task.spec.time_limit) for task in rig.launched]
    assert limits == [(1, 100), (1, 100), (3, 100), (3, 200), (4, 200), (4, 250)]


def test_chosen_exit_statuses_requeue_or_hold_a_job(rig):
    job = rig.submit(requeue_on_exit=(99,), hold_on_exit=(100,))
    rig.finish(job, "failed", 99)
    assert rig.states(job) == "R"
    rig.finish(job, "failed", 100)
    assert rig.why(job) == "is on hold (error) until it is released"


def test_a_cancelled_job_keeps_its_cpus_until_its_node_says_that_it_is_gone(rig):
    job, waiting = rig.submit(cpus=2), rig.submit()
    rig.control(Cancel(), job)
    assert rig.states(job, waiting) == "RP"
    assert rig.orders[-1].task.stop

    rig.finish(job, "cancelled")
    assert (rig.task(job).outcome.detail, rig.states(waiting)) == ("was cancelled by ada", "R")


def test_a_cancel_overrides_a_requeue_and_a_job_that_beat_it_has_completed(rig):
    requeued, quick = rig.submit(), rig.submit()
    rig.control(Requeue(), requeued)
    rig.control(Cancel(), requeued, quick)
    rig.finish(requeued, "cancelled")
    rig.finish(quick)

    assert rig.states(requeued, quick) == "XC"


def test_time_spent_suspended_is_not_run_time(rig):
    job = rig.submit()
    for action in (Suspend(), Resume(), Suspend()):
        rig.wait(10)
        rig.control(action, job)
    rig.wait(500)
    assert rig.task(job).elapsed(rig.cluster.now) == 20
    rig.finish(job, "cancelled")
    assert rig.task(job).elapsed(0) == 20


def test_altering_an_array_gives_its_running_tasks_what_they_can_take(rig):
    job = rig.submit("1-4", time_limit=10)
    rig.control(Alter({"time_limit": 99, "memory": GIB}), job)

    limits = [(task.spec.time_limit, task.spec.memory) for task in rig.rows(job)]
    assert limits == [(99, 0), (99, 0), (99, GIB)]
    assert [order.task.id for order in rig.orders] == [f"{job}_1", f"{job}_2"]


@pytest.mark.parametrize(
    "changes", [{"cpus": 3}, {"queue": "none"}, {"nice": 99}, {"attached": True}, {"colour": 1}]
)
def test_a_refused_alteration_changes_nothing(rig, changes):
    job = rig.submit("1-4")
    before = rig.rows(job)

    assert rig.control(Alter({"priority": 5} | changes), job).cause
    assert rig.rows(job) == before


def test_raising_a_throttle_or_a_priority_takes_effect_at_once(rig):
    array = rig.submit("1-3%1")
    rig.control(Alter({"throttle": 2}), array)
    assert rig.states(array) == "RRP"

    late = rig.submit()
    rig.control(Alter({"priority": 1}), late)
    rig.finish(f"{array}_1")
    assert rig.states(array, late) == "CRPR"


def test_tasks_with_a_wider_throttle_do_not_wait_behind_those_with_a_narrower(rig):
    array = rig.submit("1-4%1")
    rig.control(Alter({"throttle": 2}), f"{array}_[3-4]")
    rig.finish(f"{array}_3")

    assert rig.states(array) == "RPCR"


def test_a_launch_that_never_arrived_is_repeated_as_the_same_attempt(rig):
    arrived, lost = rig.submit(), rig.submit()
    rig.restart()
    rig.connect(reports=[Report(rig.task(arrived).attempt_id)])

    assert [task.attempt_id for task in rig.launched] == [(arrived, 1), (lost, 1), (lost, 1)]


def test_after_a_reboot_no_absence_is_trusted_and_only_rerunnable_jobs_start_again(rig):
    rig.connect(cpus=4)
    plain, rerunnable, cancelled, ended = (rig.submit(rerunnable=n > 0) for n in range(4))
    rig.disconnect()
    rig.control(Cancel(), cancelled)
    record = Report((ended, 1), outcome=Outcome(State.FAILED, 1000, 3))
    rig.connect(cpus=4, boot="second", reports=[record])

    assert rig.states(plain, rerunnable, cancelled, ended) == "LRXF"
    assert [task.attempt_id for task in rig.launched[4:]] == [(rerunnable, 2)]


def test_wishes_reach_a_node_when_it_is_back_but_a_signal_is_refused_meanwhile(rig):
    cancelled, suspended = rig.submit(), rig.submit()
    rig.disconnect()
    rig.control(Cancel(), cancelled)
    rig.control(Suspend(), suspended)
    assert "which is down" in rig.control(SendSignal(10), suspended).message
    rig.restart()
    rig.orders.clear()
    rig.connect()

    assert all(isinstance(order, Steer) for order in rig.orders)
    assert [(bool(o.task.stop), o.task.state) for o in rig.orders] == [
        (True, "running"),
        (False, "suspended"),
    ]


def test_reports_of_an_earlier_attempt_change_nothing(rig):
    job = rig.submit(retries=1)
    rig.finish(job, "failed")
    rig.orders.clear()
    for outcome in (Outcome(State.FAILED, 1000), None):
        attempts.reported(rig.cluster, "n1", Report((job, 1), outcome=outcome))
    rig.turn()

    assert rig.states(job) == "R"
    assert rig.orders == [Acknowledge((job, 1)), Disown((job, 1))]


def test_a_node_that_cannot_start_jobs_rests_and_costs_them_no_retry(rig):
    job = rig.submit()
    rig.finish(job, "launch_failed", unstarted=True)
    assert rig.why(job).startswith("waits for node n1, where the last job")
    rig.wait(attempts.REST_SECONDS)

    assert (rig.states(job), rig.task(job).restarts) == ("R", 0)


def test_processes_that_cannot_be_killed_drain_their_node(rig):
    rig.finish(rig.submit(), "cancelled", stuck=True)
    assert "drained: job 1: its processes cannot be killed" in rig.why(rig.submit())


def test_removing_a_node_gives_up_its_jobs(rig):
    plain, rerunnable = rig.submit(), rig.submit(rerunnable=True)
    rig.connect("n2")
    rig.disconnect("n1")
    administration.remove_node(rig.cluster, "n1")
    rig.turn()

    assert (rig.states(plain), rig.task(rerunnable).node) == ("L", "n2")
