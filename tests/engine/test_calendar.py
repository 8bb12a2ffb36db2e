"""Prime time, holidays and dedicated time."""

import heapq
import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from engine.policy_rig import HOUR, user
from engine.rig import BEA

from qyard.engine import progress
from qyard.engine.waiting import prospects
from qyard.model.errors import QyardError

ZONE = ZoneInfo("America/Denver")
HOLIDAYS = ("2026-12-25", "2027-01-01")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZONE).timestamp()


def is_prime(moment):
    wall = datetime.fromtimestamp(moment, ZONE)
    workday = wall.weekday() < 5 and wall.date().isoformat() not in HOLIDAYS
    return workday and (6, 0) <= (wall.hour, wall.minute) < (17, 30)


@pytest.fixture
def cplant(rig):
    rig.cluster.now = at("2026-12-23T09:00")
    rig.queue("prime")
    for key, value in {
        "time_zone": ZONE.key,
        "prime_hours": "mon-fri 06:00-17:30",
        "holidays": ",".join(HOLIDAYS),
        "resource.size": 16,
        "time_shared": "yes",
        "prime_policy": "yes",
    }.items():
        rig.configure(key, value)
    return rig


def sized(rig, size, hours, queue="prime", **fields):
    return rig.submit(queue=queue, resources={"size": size}, time_limit=hours * HOUR, **fields)


@pytest.mark.parametrize("day", ["2026-03-05", "2026-10-29", "2026-12-23", "2026-12-30"])
def test_prime_time_follows_the_wall_clock_across_daylight_saving_and_new_year(cplant, day):
    calendar, first = cplant.cluster.scheduler.calendar, at(day)
    for moment in range(int(first), int(first + timedelta(days=7).total_seconds()), 900):
        prime, until = calendar.period_at(moment)
        assert prime == is_prime(moment) == is_prime(until - 1) != is_prime(until)


def test_in_prime_time_only_the_prime_queue_runs_within_it_and_its_node_hours(cplant):
    night, too_long = sized(cplant, 1, 1, "batch"), sized(cplant, 1, 9, owner=user(1))
    jobs = [sized(cplant, 2, 3), sized(cplant, 1, 3), sized(cplant, 2, 4, owner=BEA)]

    assert cplant.states(night, too_long, *jobs) == "PPRPR"
    assert "runs only outside prime time" in cplant.why(night)
    assert "at most 8 node-hours; in use by job 3" in cplant.why(jobs[1])
    cplant.configure("resource.size", 20)
    assert "past the end of prime time" in cplant.why(too_long)
    assert cplant.states(jobs[1]) == "R"
    assert progress.next_advance(cplant.cluster) == at("2026-12-23T17:30")


def test_at_night_the_other_queues_go_first_and_a_long_job_waits_for_the_weekend(cplant):
    day, night, long = (
        sized(cplant, 16, 1),
        sized(cplant, 16, 1, "batch"),
        sized(cplant, 1, 13, "batch"),
    )
    cplant.wait(8.5 * HOUR)

    assert cplant.states(day, night, long) == "PRP"
    assert "into prime time" in cplant.why(long)
    assert cplant.cluster.scheduler.opens_at(cplant.task(long)) == at("2026-12-24T17:30")


def test_each_period_has_its_own_sort(cplant):
    cplant.configure("sort", "size")
    cplant.configure("nonprime_sort", "-size")
    cplant.queue("prime", started=False)
    jobs = [sized(cplant, size, 1) for size in (7, 3, 5)]

    def order():
        return [each.key for each in prospects(cplant.cluster)]

    assert order() == [jobs[n] for n in (1, 2, 0)]
    cplant.wait(9 * HOUR)
    assert order() == [jobs[n] for n in (0, 2, 1)]


def test_a_job_needs_a_time_limit_that_some_period_can_hold(cplant):
    with pytest.raises(QyardError, match="needs a time limit"):
        sized(cplant, 1, 0)
    with pytest.raises(QyardError, match="no period in which queue batch runs lasts 10d"):
        sized(cplant, 1, 240, "batch")
    cplant.queue("prime", default_time=60)
    assert cplant.states(sized(cplant, 1, 0)) == "R"


@pytest.mark.parametrize("seed", range(8))
def test_no_job_ever_runs_outside_its_time_and_all_of_them_run(cplant, seed):
    chance, ends, seen = random.Random(seed), [], 0
    begins, closes = at("2026-12-29T12:00"), at("2026-12-29T20:00")
    cplant.configure("dedicated_time", "2026-12-29T12:00/2026-12-29T20:00")
    cplant.queue("whole", period="dedicated")
    sized(cplant, 16, 4, "whole")
    arrivals = sorted(cplant.cluster.now + chance.uniform(0, 12 * 24 * HOUR) for _ in range(80))
    while arrivals or cplant.cluster.jobs:
        for task in cplant.launched[seen:]:
            start, end = task.started, task.started + task.spec.time_limit
            minutes = {is_prime(moment) for moment in (*range(int(start), int(end), 600), end - 1)}
            if task.spec.queue == "whole":
                assert begins <= start and end <= closes
            else:
                assert end <= begins or closes <= start
            assert task.spec.queue != "batch" or minutes == {False}
            if task.spec.queue == "prime" and is_prime(start):
                own = [each for each in cplant.on_nodes() if each.owner == task.owner]
                assert minutes == {True}
                assert sum(t.spec.resources["size"] * t.spec.time_limit for t in own) <= 8 * HOUR
            heapq.heappush(ends, (start + chance.uniform(1, task.spec.time_limit), task.job))
        seen = len(cplant.launched)
        timer = progress.next_advance(cplant.cluster)
        now = cplant.cluster.now = min([*arrivals[:1], *(end for end, _ in ends[:1]), timer])
        assert now < at("2027-02-01")
        if ends and ends[0][0] == now:
            cplant.finish(heapq.heappop(ends)[1])
        elif arrivals and arrivals[0] == now:
            queue, owner = chance.choice(["prime", "batch"]), user(chance.randrange(3))
            sized(cplant, chance.choice([1, 2, 8, 16]), chance.randint(1, 14), queue, owner=owner)
            arrivals.pop(0)
        else:
            cplant.turn()
