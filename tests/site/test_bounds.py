"""Well-formed requests that would cost others more than they should."""

import pytest

import qyard
from qyard.client.jobs import job_of_fields
from qyard.model.indices import Indices
from qyard.model.spec import Condition, Dependency


def test_a_job_that_is_killed_while_suspended_leaves_the_next_one_unfrozen(cluster):
    job = cluster.submit("--", "sleep", "600")
    cluster.ok("qyard", "suspend", job)
    cluster.ok("qyard", "signal", "KILL", job)

    assert cluster.ended(job).state == "signalled"
    assert [cluster.ended(cluster.submit("--", "true")).state for _ in range(2)] == [
        "completed"
    ] * 2


def test_huge_descriptions_and_costly_arrays_are_refused(cluster):
    def job(**fields):
        return job_of_fields(["true"], hold=True, directory="/", **fields)

    odd = cluster.client.submit(job(array="1-999999:2"))
    scattered = tuple(Indices(index, index) for index in range(0, 20000, 2))
    for refused, words in (
        (job(excluded_nodes=("x" * 300_000,)), "description is larger"),
        (job(array=scattered, labels={"comment": b"x" * 60_000}), "separate ranges"),
        (job(array="1-1000000", dependencies=(Dependency(Condition.EACH_OK, odd),)), "same step"),
    ):
        with pytest.raises(qyard.QyardError, match=words):
            cluster.client.submit(refused)


@pytest.mark.parametrize("limit", ["--max-cpus", "--cpu-limit"])
def test_a_whole_node_counts_against_a_queues_cpus(cluster, limit):
    cluster.ok("qyard", "queue", "set", "batch", limit, "1")

    assert "at most 1 CPU" in cluster.fails("qyard", "submit", "--exclusive", "--", "true")


def test_a_reader_that_never_reads_holds_a_job_only_to_its_time_limit(cluster):
    output = ("head", "-c", str(2 * 1024 * 1024 + 400_000), "/dev/zero")
    with cluster.popen("qyard", "run", "--time", "1", "--", *output) as command:
        assert command.stdout.read(1)
        assert cluster.ended(1).state in ("completed", "timeout")
        command.kill()


def test_a_site_directory_that_root_does_not_own_is_sent_nothing(shared):
    shared.ok("chown", "nobody", shared.home)
    try:
        assert "belongs to another user" in shared.fails("qyard", "jobs")
    finally:
        shared.ok("chown", "root", shared.home)
