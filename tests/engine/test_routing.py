"""Pipe queues and hand-overs, in memory."""

import random
from collections import Counter

import pytest
from engine.rig import ADA, BEA, after
from engine.world import World
from msgspec.structs import replace

from qyard.engine import peers
from qyard.model import actions
from qyard.model.errors import QyardError
from qyard.model.indices import Ref
from qyard.model.task import LIVE, ON_NODE


@pytest.fixture
def world():
    return World("a", "b", "c")


@pytest.fixture
def a(world):
    return world.members["a"]


@pytest.fixture
def b(world):
    return world.members["b"]


def pipe(rig, *destinations, name="pipe", **fields):
    rig.queue(name, kind="pipe", destinations=destinations, **fields)


def refusal(rig, **fields):
    with pytest.raises(QyardError) as caught:
        rig.submit(**fields)
    return str(caught.value)


def test_a_job_goes_to_the_first_destination_that_takes_it_and_gets_its_defaults(a):
    a.queue("short", max_time=60, pipe_only=True)
    a.queue("staff", groups=["staff"], default_cpus=2)
    pipe(a, "short", "staff", "batch")

    short, long = a.submit(queue="pipe"), a.submit(queue="pipe", time_limit=61)
    a.groups = frozenset({"staff"})
    staff = a.submit(queue="pipe", time_limit=61)

    specs = [a.task(job).spec for job in (short, long, staff)]
    assert [(s.queue, s.time_limit, s.cpus) for s in specs] == [
        *(("short", 60, 1), ("batch", 61, 1), ("staff", 61, 2))
    ]
    assert "only from pipe queues" in refusal(a, queue="short")


def test_a_refusal_for_good_ends_a_job_and_one_for_now_is_retried(a):
    a.queue("small", max_cpus=1)
    a.queue("closed", enabled=False)
    pipe(a, "small", "closed", retry_time=3600)
    pipe(a, "small", "gone", name="strict")

    hopeless = a.submit(queue="strict", cpus=2)
    patient, expiring = a.submit(queue="pipe", cpus=2), a.submit(queue="pipe", cpus=9)

    assert "at most 1 CPU; gone: there is no queue 'gone'" in a.task(hopeless).outcome.detail
    assert "closed is disabled and takes no new jobs), and tries again at" in a.why(patient)
    a.control(actions.PutOnHold(), patient)
    a.wait(3600)
    assert "found no destination in 1h" in a.task(expiring).outcome.detail
    a.control(actions.Release(), patient)
    a.queue("closed", enabled=True)
    assert a.states(patient) == "R"


def test_check_and_transparent_answer_at_submission(a):
    a.queue("small", max_cpus=1)
    pipe(a, "small", name="checks", check=True)
    pipe(a, "small", name="clear", transparent=True)

    for queue in ("checks", "clear"):
        assert "no destination of queue" in refusal(a, queue=queue, cpus=2)
    held = [a.submit(queue=queue, hold=True) for queue in ("checks", "clear")]
    assert [a.task(job).spec.queue for job in held] == ["checks", "small"]
    a.queue("small", started=False)
    assert "small is stopped" in refusal(a, queue="checks")


def test_stay_wait_keeps_a_job_until_its_start_time(a):
    pipe(a, "batch")
    pipe(a, "batch", name="stays", stay_wait=True)
    jobs = [a.submit(queue=queue, start_after=2000) for queue in ("pipe", "stays")]

    assert [a.task(job).spec.queue for job in jobs] == ["batch", "stays"]
    a.wait(1000)
    assert a.states(*jobs) == "RR"


def test_the_router_chooses_among_the_destinations_only(a):
    a.queue("other")
    a.queue("unlisted")
    pipe(a, "batch", "other", router="/bin/router")
    a.router = lambda question: "unlisted"
    job = a.submit(queue="pipe")

    assert "the router chose 'unlisted', which is not in the list" in a.why(job)
    a.router = lambda question: "other, batch"
    a.wait(2)
    assert a.task(job).spec.queue == "other"


def test_loops_are_caught_within_and_between_clusters(world, a, b):
    pipe(a, "second", name="first")
    pipe(a, "first", name="second")
    pipe(a, "pipe@b")
    pipe(b, "@a")
    a.configure("default_queue", "pipe")
    jobs = a.submit(queue="first"), a.submit()
    world.settle()

    for job in jobs:
        assert "the route is a loop" in a.task(job).outcome.detail


def test_on_demand_a_job_stays_until_a_destination_could_start_it(world, a, b):
    pipe(a, "batch", "batch@b", on_demand=True)
    jobs = [a.submit(queue="pipe") for _ in range(7)]
    world.settle()

    assert a.states(*jobs) == "RRRRPPP"
    assert len(b.store.rows) == 2
    assert "batch@b: it has no room" in a.why(jobs[4])
    b.finish(b.guest(jobs[2], "a"))
    world.settle()
    a.finish(jobs[0])
    world.settle()
    assert a.states(*jobs) == "CRCRRRP"
    assert [a.task(job).node for job in jobs[4:6]] == ["n1@b", "n1"]


@pytest.mark.parametrize("destination", ["batch", "batch@b"])
def test_on_demand_nobody_waits_behind_a_job_that_its_own_limit_stops(world, a, b, destination):
    for member in (a, b):
        member.queue("batch", user_run_limit=1)
    pipe(a, destination, on_demand=True)
    jobs = [a.submit(queue="pipe", owner=owner) for owner in (ADA, ADA, BEA)]
    world.settle()

    assert a.states(*jobs) == "RPR"
    assert "a limit of its user" in a.why(jobs[1])


def test_a_batch_queue_on_demand_takes_no_more_than_it_can_start(world, a, b):
    b.queue("batch", on_demand=True)
    jobs = [a.submit(queue="@b") for _ in range(5)]
    for expected in ("RRPPP", "CCRRP", "CCCCR"):
        world.settle()
        assert a.states(*jobs) == expected
        assert not any(task.state == "pending" for task in b.store.rows.values())
        b.finish_all()


def test_the_run_limit_bounds_the_hand_overs_and_priority_orders_them(world, a, b):
    pipe(a, "@b", run_limit=1, started=False)
    low, high = a.submit(queue="pipe", priority=-1), a.submit(queue="pipe")
    a.queue("pipe", started=True)

    assert "is being handed to @b" in a.why(high)
    assert "waits its turn" in a.why(low)
    world.settle()
    assert b.guest(high, "a") < b.guest(low, "a")


def test_a_job_keeps_its_id_over_two_hops_and_a_cancel_follows_it(world, a, b):
    c = world.members["c"]
    c.submit(hold=True), b.submit(hold=True), b.submit(hold=True)
    pipe(b, "@c")
    job = a.submit("1-5", queue="pipe@b")
    follower = a.submit(dependencies=after("afterany", job))
    world.settle()

    assert [task.id for task in c.launched] == ["1_1.a", "1_2.a"]
    assert c.cluster.resolve(Ref(job, origin="a")) == Ref(2)
    assert "is in batch@c, where it waits for 1 CPU" in a.why(job)
    assert a.task("1_1").node == "n1@c"
    a.control(actions.Cancel(), "1_[2-4]")
    world.settle()
    c.finish("2_2", "cancelled")
    c.finish("2_1"), c.finish("2_5")
    world.settle()
    assert a.states(job, follower) == "CXXXCR"


def test_an_array_leaves_in_one_piece(world, a, b):
    pipe(a, "@b", started=False)
    job = a.submit("1-4", queue="pipe")
    a.control(actions.PutOnHold(), f"{job}_2")
    a.queue("pipe", started=True)

    assert "waits for task 1_2: an array leaves" in a.why(f"{job}_1")
    a.control(actions.Release(), job)
    world.settle()
    assert b.states(b.guest(job, "a")) == "RRPP"


def test_nothing_else_is_tried_while_an_offer_is_in_doubt(world, a, b):
    pipe(a, "@b", "batch")
    job = a.submit(queue="pipe")
    world.deliver("a", "b")
    world.cut("a", "b")
    a.wait(10_000)

    assert "is being handed to @b; b is unreachable" in a.why(job)
    assert "waits for a to confirm" in b.why(1)
    assert a.control(actions.PutOnHold(), job).cause == "busy"
    a.control(actions.Cancel(), job)
    world.link("a", "b")
    world.settle()
    assert a.states(job) == b.states(1) == "X"
    assert not a.launched + b.launched


def test_an_unreachable_destination_is_passed_over_or_waited_for(world, a):
    world.cut("a", "b")
    pipe(a, "@b", "@c")
    flexible, bound = a.submit(queue="pipe"), a.submit(queue="@b")
    world.settle()

    assert a.task(flexible).node == "n1@c"
    assert "b is unreachable" in a.why(bound)
    world.link("a", "b")
    world.settle()
    assert a.task(bound).node == "n1@b"


def test_users_are_mapped_and_system_accounts_only_by_name(world, a, b):
    root = replace(ADA, name="root", uid=0)
    b.trust("a", users={"ada": "guest", "bea": ""})
    jobs = [a.submit(queue="@b", owner=owner, priority=5) for owner in (ADA, BEA, root)]
    world.settle()

    assert [(task.owner.name, task.spec.priority) for task in b.launched] == [("guest", 0)]
    assert "mapped to no user" in a.task(jobs[1]).outcome.detail
    assert "system account" in a.task(jobs[2]).outcome.detail


def test_a_peer_hears_nothing_of_jobs_that_another_sent(world, a, b):
    job = a.submit(queue="@b")
    world.deliver("a", "b"), world.deliver("b", "a")
    a.control(actions.Cancel(), job)
    world.wires["c", "b"].extend(world.wires["a", "b"])
    world.wires["a", "b"].clear()
    world.deliver("c", "b"), world.deliver("c", "b")

    assert b.task(1).guest.arriving and b.states(1) == "P"
    assert all(b"Unknown" in message for message in world.wires["b", "c"])


def test_peer_scheduling_needs_the_right_and_takes_only_what_starts_at_once(world, a, b):
    b.trust("a", may_submit=False)
    b.configure("peer_queue.batch", "batch@a")
    jobs = [a.submit() for _ in range(6)]
    world.settle(5)

    assert a.states(*jobs) == "RRPPPP"
    a.trust("b", may_pull=True)
    world.settle(5)
    assert [a.task(job).node for job in jobs] == ["n1", "n1", "n1@b", "n1@b", "", ""]
    a.finish(jobs[0])
    assert a.task(jobs[4]).node == "n1", "a job that was offered in vain keeps its place"


def test_a_job_that_ran_elsewhere_is_routed_anew_when_requeued(world, a, b):
    job = a.submit(queue="@b")
    world.settle()
    b.finish(1, "failed", 1)
    world.settle()
    a.control(actions.Requeue(), job)
    world.settle()

    assert (a.states(job), a.task(job).restarts, b.guest(job, "a")) == ("R", 1, 2)


def test_removing_a_peer_by_force_gives_its_jobs_up(world, a):
    job = a.submit(queue="@b")
    world.settle()
    with pytest.raises(QyardError, match="1 job to or from b is live"):
        peers.remove(a.cluster, "b", force=False)
    peers.remove(a.cluster, "b", force=True)
    a.turn()

    assert a.states(job) == "L"
    assert "to-b" not in a.cluster.site.queues


@pytest.mark.parametrize("seed", range(30))
def test_every_task_runs_once_whatever_crashes_is_lost_or_comes_again(world, a, b, seed):
    chance, c = random.Random(seed), world.members["c"]
    pipe(a, "pipe@b", "@c", "batch", on_demand=seed % 3 == 0)
    pipe(b, "batch", "@c")
    c.configure("peer_queue.batch", "batch@b")
    b.trust("c", may_pull=True)
    jobs, cancelled, heard = [], set(), []
    for _ in range(500):
        member, roll = chance.choice(list(world)), chance.random()
        ends = chance.choice(sorted(world.wires))
        busy = [each for each, wire in world.wires.items() if wire]
        if roll < 0.08:
            jobs.append(a.submit(chance.choice(("", "", "1-3")), queue="pipe"))
        elif roll < 0.10 and jobs:
            cancelled.add(job := chance.choice(jobs))
            a.control(actions.Cancel(), job)
        elif roll < 0.14 and busy:
            sender, receiver = chance.choice(busy)
            world.members[receiver].hear(sender, world.wires[sender, receiver].popleft())
            world.crash(chance.choice((receiver, member.name)))
            world.members[receiver].turn()
        elif roll < 0.18:
            world.cut(*ends)
        elif roll < 0.26:
            world.link_all()
        elif roll < 0.34 and heard:
            ends, old = chance.choice(heard)
            if world.is_linked(*ends):
                world.wires[ends].appendleft(old)
                world.deliver(*ends)
        elif roll < 0.37:
            member.queue("batch", enabled=chance.random() < 0.5)
        elif roll < 0.42:
            member.wait(chance.choice((1, 100)))
        elif roll < 0.55:
            finish_some(member, 1)
        elif busy:
            ends = chance.choice(busy)
            heard.append((ends, world.wires[ends][0]))
            world.deliver(*ends)

    world.link_all()
    for member in world:
        member.queue("batch", enabled=True)
    for _ in range(200):
        world.settle(100)
        if not any(member.cluster.jobs for member in world):
            break
        for member in world:
            finish_some(member, 2)

    assert not any(task.state in LIVE for member in world for task in member.store.rows.values())
    runs = Counter(task.id.removesuffix(".a") for member in world for task in member.launched)
    assert set(runs.values()) == {1}
    for task in (task for job in jobs for task in a.rows(job)):
        if task.state != "cancelled" or task.job not in cancelled:
            assert (task.state, runs[task.id]) == ("completed", 1)
    assert b.launched or c.launched
    for traffic in (member.cluster.traffic for member in world):
        assert not (traffic.sent or traffic.doubts or traffic.guests or traffic.journeys)


def finish_some(member, count):
    own = [task for task in member.on_nodes() if task.state in ON_NODE and not task.away]
    for task in own[:count]:
        member.finish(task.ref, "cancelled" if task.stop else "completed")
