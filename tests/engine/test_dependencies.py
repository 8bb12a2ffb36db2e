"""Jobs that wait for other jobs."""

import pytest
from engine.rig import BEA, SINGLETON, after

from qyard.model.actions import Alter, Cancel, Release, Requeue
from qyard.model.errors import QyardError
from qyard.model.task import UNSUCCESSFUL

CONDITIONS = ("after", "afterok", "afternotok", "afterany")


@pytest.fixture(autouse=True)
def plenty_of_room(rig):
    rig.connect(cpus=100)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("ending", "expected"), [("completed", "RRXR"), ("timeout", "RXRR")])
def test_each_condition_is_judged_the_same_before_and_after_the_fact(
    rig, ending, expected, restart
):
    target = rig.submit(hold=True)
    early = [rig.submit(dependencies=after(each, target)) for each in CONDITIONS]
    assert [rig.why(job).rpartition(" to ")[2] for job in early] == [
        "start",
        "complete",
        "fail",
        "end",
    ]
    rig.control(Release(), target)
    assert rig.states(*early) == "RPPP"
    if restart:
        rig.restart()
        rig.connect(cpus=100)
    rig.finish(target, ending)

    assert rig.states(*early) == expected
    assert rig.states(*(rig.submit(dependencies=after(c, target)) for c in CONDITIONS)) == expected


def test_a_dependency_that_can_never_be_met_ends_a_whole_chain_and_says_so(rig):
    chain = [rig.submit()]
    for _ in range(1500):
        chain.append(rig.submit(dependencies=after("afterok", chain[-1])))
    rig.finish(chain[0], "failed")

    assert rig.cluster.jobs == {}
    assert rig.task(chain[1]).outcome.detail == (
        "was cancelled because its dependency afterok:1 can never be met: job 1 did not complete"
    )


def test_all_dependencies_must_be_met_unless_one_is_enough(rig):
    targets = [rig.submit() for _ in range(3)]
    both = rig.submit(dependencies=after("afterok", *targets[1:]))
    either = rig.submit(dependencies=after("afterok", *targets), any_dependency=True)
    assert rig.why(both) == "waits for job 2 to complete, and for 1 other job"

    rig.finish(targets[0], "failed")
    assert rig.states(both, either) == "PP"
    rig.finish(targets[1])
    assert rig.states(both, either) == "PR"
    rig.finish(targets[2])
    assert rig.states(both) == "R"


def test_a_dependency_on_an_array_is_on_all_its_tasks_unless_it_names_one(rig):
    array = rig.submit("1-3%2")
    waiting = [rig.submit(dependencies=after(each, array)) for each in CONDITIONS]
    on_one = rig.submit(dependencies=after("afterok", f"{array}_1"))
    assert rig.states(*waiting, on_one) == "PPPPP"
    rig.finish(f"{array}_1")
    assert rig.states(*waiting, on_one) == "RPPPR"
    rig.finish(f"{array}_2", "failed")
    assert rig.states(*waiting) == "RXPP"
    rig.finish(f"{array}_3")
    assert rig.states(*waiting) == "RXRR"


def test_task_by_task_each_follows_its_counterpart_and_the_rest_the_whole_array(rig):
    first = rig.submit("1-4")
    rig.finish(f"{first}_4")
    second = rig.submit("1-6", dependencies=after("aftereach", first))
    assert rig.states(second) == "PPPRPP"
    rig.finish(f"{first}_2", "failed")
    rig.finish(f"{first}_3")
    assert rig.states(second) == "PXRRPP"
    rig.finish(f"{first}_1")
    assert rig.states(second) == "RXRRRR"


def test_task_by_task_can_also_wait_for_any_ending(rig):
    first = rig.submit("1-2")
    second, single = (rig.submit(a, dependencies=after("aftereachany", first)) for a in ("1-2", ""))
    rig.finish(f"{first}_2", "failed")
    assert rig.states(second, single) == "PRP"
    rig.finish(f"{first}_1", "timeout")
    assert rig.states(second, single) == "RRR"


def test_cancelling_an_array_of_a_million_ends_its_counterpart_in_one_row(rig):
    first = rig.submit("1-1000000", hold=True)
    second = rig.submit("1-1000000", dependencies=after("aftereach", first))
    rig.control(Cancel(), first)

    assert rig.task(second).state == "cancelled"


def test_singletons_of_one_name_and_owner_run_one_after_another(rig):
    first, second, third = (rig.submit(dependencies=SINGLETON) for _ in range(3))
    others = (
        rig.submit(dependencies=SINGLETON, name=b"other"),
        rig.submit(dependencies=SINGLETON, owner=BEA),
    )
    assert rig.states(first, second, third, *others) == "RPPRR"
    assert rig.why(third) == f"waits for job {first}, which has the same name, to end"

    rig.finish(first, "failed")
    assert rig.states(second, third) == "RP"
    rig.control(Alter({"name": b"renamed"}), second)
    assert rig.states(third) == "R"


def test_a_singleton_that_still_waits_for_something_else_yields_to_a_requeued_namesake(rig):
    namesake, other = rig.submit(), rig.submit(name=b"other")
    job = rig.submit(dependencies=SINGLETON + after("afterok", other))
    rig.finish(namesake)
    rig.control(Requeue(), namesake)
    rig.finish(other)

    assert rig.states(namesake, job) == "RP"
    rig.finish(namesake)
    assert rig.states(job) == "R"


def test_a_retry_is_not_yet_a_failure(rig):
    target = rig.submit(retries=1)
    waiting = [rig.submit(dependencies=after(each, target)) for each in CONDITIONS[1:]]
    rig.finish(target, "failed")
    assert rig.states(*waiting) == "PPP"
    rig.finish(target)
    assert rig.states(*waiting) == "RXR"


def test_a_pipeline_that_broke_can_be_rerun_in_one_go(rig):
    first = rig.submit("1-2")
    second = rig.submit("1-2", dependencies=after("aftereach", first))
    last = rig.submit(dependencies=after("afterok", second))
    rig.finish(f"{first}_1")
    rig.finish(f"{second}_1")
    rig.finish(f"{first}_2", "failed")
    assert rig.states(first, second, last) == "CFCXX"

    rig.control(Requeue(UNSUCCESSFUL), last, second, first)
    assert rig.states(first, second, last) == "CRCPP"
    rig.finish_all()
    assert rig.states(first, second, last) == "CCCCC"


def test_dependencies_on_nothing_and_cycles_are_refused(rig):
    first = rig.submit("1-3", hold=True)
    second = rig.submit(dependencies=after("afterok", first))
    for unknown in (99, f"{first}_4", f"{second}_0"):
        with pytest.raises(QyardError, match="does not exist"):
            rig.submit(dependencies=after("afterok", unknown))

    result = rig.control(Alter({"dependencies": after("afterany", second)}), first)
    assert result.message == f"job {first} would wait for itself"
