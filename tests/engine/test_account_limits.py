"""The limits of accounts and qualities of service."""

import random

import pytest
from engine.policy_rig import HOUR, account, add_node, by_age_alone, change, qos, user
from engine.rig import ADA, BEA, GIB

from qyard.engine import progress, waiting
from qyard.model.actions import Alter, Cancel
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, Layout

TWO_NODES = Layout((Chunk(2),), least_nodes=2)


@pytest.fixture
def site(rig):
    rig.connect(cpus=8)
    add_node(rig, "n2", 8, gpus=4)
    account(rig, "physics", BEA)
    account(rig, "theory", ADA, parent="physics")
    return rig


def limit_of(rig, job):
    return waiting.waiting_for(rig.cluster, rig.cluster.jobs[job][-1]).limit


@pytest.mark.parametrize(
    ("name", "cap", "job"),
    [
        ("running.jobs", 1, {}),
        ("running.cpus", 3, {"cpus": 2}),
        ("running.memory", GIB, {"memory": GIB}),
        ("running.gpus", 1, {"gpus": 1}),
        ("running.nodes", 1, {}),
        ("promised.cpus", 150, {"time_limit": 100}),
    ],
)
def test_a_pooled_limit_counts_all_below_it_and_holds_up_nobody_else(site, name, cap, job):
    change(site, "physics", limits={name: cap})
    first, second = site.submit(**job), site.submit(owner=BEA, **job)

    assert site.states(first, second, site.submit(owner=user(1), **job)) == "RPR"
    assert limit_of(site, second) == name
    assert "account physics allows" in site.why(second) and "by job 1" in site.why(second)
    site.finish(first)
    assert site.states(second) == "R"


def test_the_nearest_inherited_limit_holds_for_each_user_even_if_looser(site):
    change(site, "physics", limits={"user_running.jobs": 1})
    change(site, "theory", limits={"user_running.jobs": 2})

    assert site.states(site.submit("1-3"), site.submit("1-3", owner=BEA)) == "RRPRPP"


@pytest.mark.parametrize(
    ("name", "cap", "job"),
    [
        ("job.cpus", 1, {"cpus": 2}),
        ("job.cpus", 7, {"exclusive": True}),
        ("job.nodes", 1, {"layout": TWO_NODES}),
        ("job.time", 60, {"time_limit": 61}),
        ("job_node.cpus", 1, {"cpus": 2}),
        ("job_promised.cpus", 100, {"cpus": 2, "time_limit": 51}),
    ],
)
def test_a_job_too_large_on_its_own_waits_for_the_limit_to_be_raised(site, name, cap, job):
    change(site, "physics", limits={name: cap})
    large = site.submit(**job)

    assert (limit_of(site, large), site.states(site.submit(time_limit=1))) == (name, "R")
    change(site, "physics", limits={})
    assert site.task(large).allocation


def test_a_qos_replaces_the_accounts_limit_and_may_refuse_at_once(site):
    change(site, "physics", limits={"job.cpus": 1, "job.time": 60})
    qos(site, "wide", limits={"job.cpus": 2}, deny_on_limit=True)
    job = site.submit(qos="wide", cpus=2)

    assert (site.states(job), site.task(job).spec.time_limit) == ("R", 60)
    with pytest.raises(QyardError, match="asks for 3 CPUs, but QOS wide allows at most 2 CPUs"):
        site.submit(qos="wide", cpus=3)


def test_a_limit_on_queued_jobs_counts_tasks_and_refuses(site):
    change(site, "physics", limits={"queued.jobs": 3})
    array = site.submit("1-3", hold=True)
    site.restart()
    with pytest.raises(QyardError, match="at most 3 jobs waiting or running, and has 3"):
        site.submit(owner=BEA)
    site.control(Cancel(), f"{array}_2")
    site.submit(owner=BEA)
    account(site, "other", ADA)
    outside = site.submit(account="other")

    assert site.control(Alter({"account": "theory"}), outside).cause == "over_limit"


def test_a_budget_that_runs_out_ends_its_jobs_and_decay_lets_the_next_start(site):
    change(site, "physics", limits={"used.cpus": 100})
    job = site.submit(cpus=2)
    site.wait(1)
    assert progress.next_advance(site.cluster) == pytest.approx(1050, abs=1)
    site.wait(51)
    site.finish(job, "cancelled")
    following = site.submit()

    assert (site.states(job), limit_of(site, following)) == ("T", "used.cpus")
    site.wait(24 * HOUR)
    assert site.states(following) == "R"


def test_under_safe_only_what_can_finish_within_the_budget_starts(site):
    site.configure("AccountingStorageEnforce", "safe")
    change(site, "physics", limits={"used.cpus": 100})
    jobs = [site.submit(time_limit=limit) for limit in (60, 60, 40)]
    site.wait(1000)

    assert site.states(*jobs) == "RPR" and not site.task(jobs[0]).stop


def test_only_so_many_waiting_jobs_gain_age(site):
    change(site, "physics", limits={"ageing.jobs": 1})
    site.queue("batch", started=False)
    first, _, _ = site.submit(), site.submit(), site.submit()
    site.wait(10)
    assert [each.age for each in waiting.prospects(site.cluster)] == [10, 0, 0]
    site.control(Cancel(), first)
    site.wait(5)
    assert [each.age for each in waiting.prospects(site.cluster)] == [5, 0]


@pytest.mark.parametrize(
    ("enforce", "accepted"),
    [(None, "yynnyy"), ("associations", "nnnnyy"), ("none", "yyyyyy")],
)
def test_who_may_name_which_account(site, enforce, accepted):
    def accepts(owner, name):
        try:
            return bool(site.submit(owner=owner, account=name))
        except QyardError as refusal:
            assert refusal.cause == "bad_account"
            return False

    if enforce:
        site.configure("accounting_storage_enforce", enforce)
    tries = [(user(1), ""), (user(1), "theirs"), (user(1), "physics")]
    tries += [(ADA, "theirs"), (ADA, ""), (ADA, "Theory")]

    assert "".join("ny"[accepts(*each)] for each in tries) == accepted


@pytest.mark.parametrize("seed", range(15))
def test_no_history_passes_a_limit_or_leaves_a_job_waiting_for_good(site, seed):
    chance = random.Random(seed)
    change(site, "physics", limits={"running.cpus": 6, "user_running.jobs": 3})
    change(site, "theory", limits={"running.gpus": 2, "promised.cpus": 500})
    qos(site, "few", limits={"running.jobs": 2}, priority=1)
    for _ in range(120):
        move = chance.random()
        if move < 0.55:
            site.submit(
                chance.choice(["", "", "1-3"]),
                owner=chance.choice([ADA, BEA, user(1)]),
                cpus=chance.randint(1, 4),
                gpus=chance.choice([0, 0, 0.5, 2]),
                time_limit=chance.choice([10, 100]),
                qos=chance.choice(["", "few"]),
            )
        elif move < 0.97 and site.on_nodes():
            site.cluster.now += 5
            site.finish(chance.choice(site.on_nodes()).id)
        else:
            site.restart()
            site.connect(cpus=8)
            site.connect("n2", 8)
        running = site.on_nodes()
        theory = [task for task in running if task.owner == ADA]
        assert sum(task.cpus for task in running if task.spec.account) <= 6
        assert len(theory) <= 3 and sum(task.gpus for task in theory) <= 2
        assert sum(task.cpus * task.spec.time_limit for task in theory) <= 500
        assert sum(task.spec.qos == "few" for task in running) <= 2
    site.finish_all()

    assert not site.cluster.jobs and not site.cluster.scheduler.meters.taken


def keep_narrow_jobs_coming(site, wide, **narrow):
    """Each hour one of them ends and another is submitted. Gives the hours until `wide` starts."""
    running = [job for job in site.cluster.jobs if site.states(job) == "R"]
    for hour in range(1, 8 * 24):
        site.wait(HOUR)
        running.append(site.submit(owner=BEA, **narrow))
        site.finish(running.pop(0))
        if site.states(wide) == "R":
            return hour
    return None


@pytest.mark.parametrize("narrow", [{}, {"time_limit": 5 * HOUR}])
def test_a_wide_job_does_not_starve_behind_narrow_ones_under_a_limit(site, narrow):
    by_age_alone(site)
    change(site, "physics", limits={"running.cpus": 4})
    for _ in range(4):
        site.submit(owner=BEA, **narrow)
    wide = site.submit(cpus=4)

    assert 48 <= keep_narrow_jobs_coming(site, wide, **narrow) <= 52


def test_room_kept_under_a_limit_is_open_to_jobs_that_would_not_delay_its_holder(site):
    by_age_alone(site)
    change(site, "physics", limits={"running.cpus": 6})
    site.submit(cpus=2, time_limit=72 * HOUR)
    brief, wide = site.submit(), site.submit(cpus=5)
    site.wait(48 * HOUR)
    site.finish(brief)

    beside, behind = site.submit(owner=BEA), site.submit(owner=BEA)
    short, urgent = site.submit(time_limit=HOUR), site.submit(owner=BEA, priority=1)
    assert site.states(beside, behind, short, urgent, site.submit(owner=user(1))) == "RPRRR"
    assert f"kept for job {wide}" in site.why(behind) and limit_of(site, behind) == "running.cpus"
    site.restart()
    site.connect(cpus=8)
    assert site.states(behind) == "P"
    site.control(Cancel(), wide)
    assert site.states(behind) == "R"


def test_no_room_is_kept_behind_a_job_that_may_never_end(site):
    by_age_alone(site)
    change(site, "physics", limits={"running.cpus": 4})
    _, brief, _ = site.submit(), site.submit(), site.submit(cpus=4)
    site.wait(48 * HOUR)
    site.finish(brief)

    assert site.states(site.submit(owner=BEA)) == "R"
