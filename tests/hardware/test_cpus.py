"""Finding cores and NUMA nodes, and keeping jobs to theirs."""

import os

from harness import require
from qyard.node.machine import topology

ALLOWED = "grep Cpus_allowed_list /proc/self/status | cut -f2"


def test_the_topology_groups_usable_cpus_by_numa_node_and_core(scratch):
    for cpu in range(8):
        directory = scratch / f"cpu{cpu}"
        (directory / "topology").mkdir(parents=True)
        (directory / f"node{10 if cpu % 4 < 2 else 2}").mkdir()
        (directory / "topology/thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")

    assert topology({0, 1, 2, 3, 4, 6, 7}, str(scratch)) == (((2, 6), (3, 7)), ((0, 4), (1,)))
    assert topology({8, 9}, str(scratch)) == (((8,), (9,)),)


def test_jobs_keep_to_their_own_cpus_until_pinning_is_turned_off(unstarted, gate):
    cluster = unstarted
    require(len(os.sched_getaffinity(0)) > 1, "needs two CPUs")
    cluster.ok("qyard", "up", "--cpus", 2)
    jobs = [gate.job(first=f"{ALLOWED} >cpus.$QYARD_JOB_ID") for _ in range(2)]
    given = [cluster.task(job).allocation[0].cores for job in jobs]

    assert [(int(cluster.read(f"cpus.{job}")),) for job in jobs] == given
    assert given[0] != given[1]
    assert f"cores {given[1][0]}" in cluster.ok("qyard", "show", jobs[1])

    gate.open()
    cluster.ok("qyard", "wait", *jobs)
    cluster.ok("qyard", "config", "set", "pin_cpus", "no")
    assert cluster.ok("qyard", "run", "--", "sh", "-c", ALLOWED) == cluster.ok("sh", "-c", ALLOWED)


def test_the_nodes_of_a_personal_cluster_pin_to_different_cpus(unstarted):
    require(len(os.sched_getaffinity(0)) > 1, "needs two CPUs")
    unstarted.ok("qyard", "up", "--nodes", 2, "--cpus", 2)
    unstarted.ok("qyard", "run", "--nodes", 2, "--", "true")
    first, second = unstarted.task(1).allocation

    assert first.cores and first.cores != second.cores
