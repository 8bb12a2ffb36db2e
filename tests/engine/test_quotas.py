"""Quotas, sets of nodes and users, slots, nodes' own resources and load thresholds."""

import random
from collections import Counter

import pytest
from engine.policy_rig import account, add_node, shares, user
from engine.rig import ADA, BEA

from qyard.engine import administration, attempts, membership, quotas
from qyard.model.access import Caller
from qyard.model.errors import QyardError
from qyard.model.quotas import parse_rules
from qyard.model.reports import Report
from qyard.model.spec import Chunk, Layout
from qyard.model.task import Outcome, State


@pytest.fixture
def site(rig):
    rig.connect(cpus=4)
    add_node(rig, "n2", 4)
    return rig


def end(site, task):
    """On each of its nodes."""
    done = Outcome(State.COMPLETED, site.cluster.now, 0)
    for report in (Report(task.attempt_id), Report(task.attempt_id, outcome=done)):
        for share in task.held:
            attempts.reported(site.cluster, share.node, report)
    site.turn()


def test_the_first_matching_rule_of_each_quota_holds(site):
    site.configure("quota.fair", f"users {BEA.name} to cpus=3; name rest users {{*}} to cpus=1")
    site.configure("quota.all", "to jobs=4")
    ada, bea = site.submit("1-2"), site.submit("1-4", owner=BEA)
    late = site.submit(owner=user(1))
    assert site.states(ada, bea, late) == "RPRRRPP"
    assert f"quota fair/rest allows at most 1 CPU for user {ADA.name}; in use" in site.why(ada)
    assert "quota all/1 allows at most 4 jobs" in site.why(late)
    assert [(u.rule, u.used, u.cap) for u in quotas.uses(site.cluster, [BEA.name])] == [
        ("all/1", 4, 4),
        ("fair/1", 3, 3),
    ]
    site.restart()
    site.connect(cpus=4)
    assert site.states(ada, late) == "RPP"


def test_a_user_set_with_a_unix_group_shares_one_cap(site):
    site.configure("user_set.lab", f"{ADA.name},%chem")
    site.configure("quota.lab", "users @lab to cpus=2")
    first, second, third = site.submit(), site.submit(owner=BEA), site.submit(owner=user(1))
    quotas.learn_groups(site.cluster, Caller(BEA, "", groups=frozenset({"chem"})))
    assert site.states(first, second, third, site.submit()) == "RRRP"


def test_a_rule_for_each_node_spreads_jobs_and_holds_up_nobody(site):
    site.configure("quota.spread", "users {*} nodes {*} to cpus=25%")
    jobs = [site.submit() for _ in range(3)]
    assert site.states(*jobs, site.submit(owner=BEA)) == "RRPR"
    assert {site.task(job).node for job in jobs[:2]} == {"n1", "n2"}
    assert f"at most 1 CPU for user {ADA.name}, node n" in site.why(jobs[2])
    site.finish(jobs[1])
    assert site.states(jobs[2]) == "R"


def test_a_job_that_a_quota_never_allows_lets_smaller_ones_pass(site):
    site.configure("quota.small", "nodes {*} to cpus=2")
    assert site.states(site.submit(cpus=3), site.submit()) == "PR"


def test_a_queue_follows_its_host_group_and_has_slots_on_each_node(site):
    site.configure("host_group.left", "n1,absent")
    site.configure("host_group.both", "@left,@both")
    site.queue("q", nodes=["@both"], slots={"*": 3, "@left": 1})
    array = site.submit("1-5", queue="q")
    assert site.states(array) == "RPPPP"
    assert "queue q uses at most 1 CPU on n1" in site.why(array)
    site.configure("host_group.both", "@left,n2")
    assert site.states(array) == "RRRRP"
    with pytest.raises(QyardError, match="asks for 4 CPUs, but queue q uses at most 3 CPUs on n2"):
        site.submit(queue="q", cpus=4)
    site.finish_all()
    assert shares(site, site.submit(queue="q", layout=Layout((Chunk(4),)))) == {"n1": 1, "n2": 3}
    with pytest.raises(QyardError, match="queue q names"):
        administration.assign(site.cluster, ADA, "host_group.both", None, "")


def test_a_resource_of_one_node_is_used_only_there(site):
    administration.assign(site.cluster, ADA, "resource.disk", "10", "n2")
    jobs = [site.submit(resources={"disk": 6}) for _ in range(2)]
    assert (site.states(*jobs), site.task(jobs[0]).node) == ("RP", "n2")
    administration.assign(site.cluster, ADA, "resource.disk", "5", "n1")
    site.turn()
    assert site.states(*jobs) == "RP"
    with pytest.raises(QyardError, match="but node n2 has 10 of disk"):
        site.submit(resources={"disk": 11})


def test_nobody_is_suspended_for_a_job_that_its_slots_keep_out(rig):
    rig.connect(cpus=2)
    rig.queue("low", priority=-1, preempt="suspend")
    rig.queue("batch", slots={"*": 1})
    jobs = rig.submit(queue="low"), rig.submit(), rig.submit()
    assert (rig.states(*jobs), rig.orders) == ("RRP", [])


def test_queues_and_accounts_admit_by_set(site):
    site.configure("user_set.guests", BEA.name)
    site.queue("inner", excluded_users=["@guests"], accounts=["genome"])
    account(site, "genome")
    site.configure("account_users.genome", "!@guests")
    assert site.states(site.submit(queue="inner", account="genome")) == "R"
    standings = site.cluster.scheduler.tallies.standings(site.cluster.now)
    assert [each.parent for each in standings if each.user == ADA.name] == ["genome"]
    for fields, words in (
        ({"queue": "inner"}, "this one names none"),
        ({"queue": "inner", "owner": BEA}, "is not for @guests"),
        ({"account": "genome", "owner": BEA}, "may not use account genome"),
    ):
        with pytest.raises(QyardError, match=words):
            site.submit(**fields)


def test_an_array_is_one_of_a_users_jobs(site):
    site.configure("max_u_jobs", 2)
    site.configure("max_jobs", 3)
    site.submit("1-50"), site.submit()
    with pytest.raises(QyardError, match="each user may have at most 2 jobs"):
        site.submit()
    site.submit(owner=BEA)
    with pytest.raises(QyardError, match="the cluster may have at most 3 jobs"):
        site.submit(owner=BEA)


def test_an_overloaded_node_starts_nothing_until_the_threshold_goes(rig):
    rig.connect()
    rig.configure("max_load", "1.5/cpu")
    membership.load_reported(rig.cluster, "n1", True)
    job = rig.submit()
    assert rig.why(job) == "waits for node n1, whose load is above max_load"
    administration.assign(rig.cluster, ADA, "max_load", None, "")
    rig.turn()
    assert rig.states(job) == "R"


@pytest.mark.parametrize(
    "text",
    ["", "users a", "to", "user a to cpus=1", "to cpus=50%", "users {} to cpus=1", "to a=1,a=2"],
)
def test_a_faulty_rule_is_refused(text):
    with pytest.raises(QyardError):
        parse_rules(text)


@pytest.mark.parametrize("seed", range(5))
def test_no_cap_is_ever_passed_and_every_job_runs(site, seed):
    chance = random.Random(seed)
    site.configure("quota.a", "users {*} nodes n1 to cpus=2; users {*} to cpus=3")
    site.queue("batch", slots={"*": 3})
    jobs = []
    for _ in range(60):
        cpus = chance.randint(1, 3)
        shape = {"layout": Layout((Chunk(cpus),))} if chance.random() < 0.3 else {"cpus": cpus}
        jobs.append(site.submit(owner=user(chance.randrange(3)), **shape))
        used = Counter()
        for task in site.on_nodes():
            for share in task.held:
                used.update({share.node: share.cpus, (task.owner.name, share.node): share.cpus})
        assert all(n <= (2 if key[1] == "n1" else 3) for key, n in used.items())
        if chance.random() < 0.6:
            end(site, chance.choice(site.on_nodes()))
    while running := site.on_nodes():
        end(site, running[0])
    assert set(site.states(*jobs)) == {"C"}
