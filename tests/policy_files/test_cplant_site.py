"""The site in examples/cplant, set up as docs/cplant.md says."""

import re
import shutil

import pytest

from harness import ROOT, Cluster, eventually
from qyard.local.home import host_name
from sites import SERVICE

_DAYS = ("weekday", "saturday", "sunday")


class Cplant:
    def __init__(self, cluster):
        self.cluster, self.pbs = cluster, cluster.dialect("torque")
        top = cluster.directory
        shutil.copytree(ROOT / "examples/cplant", top, dirs_exist_ok=True)
        cluster.ok("chmod", "-R", "go-w", top)
        (top / "compute").mkdir()
        cluster.ok("cp", "-r", "sched_priv", "server_priv", "mom_priv", cluster.home)
        (cluster.home / "server_priv/nodes").write_text(f"{host_name()}:ts\n")
        (cluster.home / "sched_priv/dedicated_time").write_text("")
        self.make_it("prime")
        self.pbs.ok("qmgr", input=cluster.read("setup"))
        cluster.ok("qyard", "config", "set", "epilog", top / "bin/pingd")

    def make_it(self, period):
        """Whatever the time is."""
        hours = "all none" if period == "prime" else "none all"
        text = "YEAR 2027\n" + "".join(f"{day} {hours}\n" for day in _DAYS)
        (self.cluster.home / "sched_priv/holidays").write_text(text)
        self.cluster.ok("qyard", "config", "reload")

    def qsub(self, *options, script='"$PBS_O_WORKDIR/bin/yod" -size 1 sleep 600'):
        return self.pbs.ok("qsub", *options, input=script).partition(".")[0]

    def obstacle(self, job):
        return self.cluster.task(job).waiting.obstacle


@pytest.fixture
def cplant(cluster: Cluster):
    return Cplant(cluster)


def test_a_job_gets_its_nodes_and_what_it_leaves_is_cleaned_up(cplant):
    cluster, compute = cplant.cluster, cplant.cluster.directory / "compute"
    job = cplant.pbs.ok("qsub", "job.sh").partition(".")[0]
    assert cluster.ended(job).state == "completed"
    assert sorted(cluster.read(f"ranks.o{job}").splitlines()) == [
        f"rank {n} of 4" for n in range(4)
    ]

    job = cplant.qsub()
    eventually(lambda: list(compute.iterdir()))
    cplant.pbs.ok("qdel", job)
    cluster.ended(job)

    assert not list(compute.iterdir())
    assert cluster.read("pingd.log") == "job 1 gave back 4 nodes\njob 2 gave back 1 nodes\n"


def test_the_pool_limits_jobs_and_may_change_while_they_run(cplant):
    cluster, pbs = cplant.cluster, cplant.pbs
    *running, last = (cplant.qsub("-l", "size=20,walltime=00:05:00") for _ in range(4))
    for job in running:  # More than the service node has CPUs.
        cluster.await_state(job, "running")
    assert cplant.obstacle(last) == "counted_resource"
    shown = pbs.ok("qstat", "-a")
    assert re.search(rf"^{last}\.\S+ .* 20 +00:0\d:\d\d +00:05:00 Q", shown, re.MULTILINE), shown
    assert "Total compute nodes in use: 60 of 64" in shown

    pbs.ok("qmgr", "-c", "set server resources_available.size = 80")
    cluster.await_state(last, "running")
    pbs.ok("qmgr", "-c", "set server resources_available.size = 10")

    assert "in use: 80 of 10" in pbs.ok("qstat", "-a")
    assert "set queue prime resources_max.size = 48" in pbs.ok("qmgr", "-c", "print server")


def test_a_job_too_large_is_told_of_the_limits_and_the_dedicated_queue(cplant):
    refusal = cplant.pbs.fails("qsub", "-l", "size=49", input="true")

    assert "Job violates queue and/or server resource limits" in refusal
    assert "qstat -Q -f prime dedicated" in refusal
    assert "qsub -q dedicated" in refusal
    assert cplant.obstacle(cplant.qsub("-q", "dedicated")) == "calendar"


def test_prime_time_is_for_the_prime_queue_and_half_the_node_hours(cplant):
    cplant.make_it("nonprime")
    night = cplant.qsub("-h", "-q", "nonprime")
    cplant.make_it("prime")
    cplant.pbs.ok("qrls", night)
    first, second = (cplant.qsub("-l", "size=10,walltime=2:00:00") for _ in range(2))
    cplant.cluster.await_state(first, "running")
    assert (cplant.obstacle(night), cplant.obstacle(second)) == ("calendar", "node_hours")

    cplant.make_it("nonprime")

    for job in (night, second):
        cplant.cluster.await_state(job, "running")


def test_pbsfs_shows_and_changes_the_shares_of_the_resource_groups(cplant):
    def pbsfs(*argv):
        return cplant.pbs.ok("pbsfs", *argv)

    def usage(name):
        return int(re.search(rf"^{name} *:.* Usage: (\d+)", pbsfs(), re.MULTILINE)[1])

    assert re.search(r"^alice     : Grp: 1 +cgrp: 2 +Shares: 10 .* Perc: 37.500%$", pbsfs(), re.M)
    assert "     physics(1)\n          alice(2)\n" in pbsfs("-t")
    assert pbsfs("-c", "alice", "bob") == "alice == bob\n"

    pbsfs("-s", "alice", "1000")
    assert pbsfs("-c", "alice", "bob") == "bob\n"
    assert re.search(r"usage +: 1000 .*\n.*\nPath from root", pbsfs("-g", "alice"))
    pbsfs("-d")
    pbsfs("-e")
    assert (usage("alice"), usage("physics")) == (500, 500)
    assert "did you mean alice" in cplant.pbs.fails("pbsfs", "-g", "alise")
    assert "does not exist" in cplant.pbs.fails("pbsfs", "-I", "other")


def test_a_setup_as_an_old_server_printed_it(cluster):
    torque = cluster.dialect("torque")
    setup = """
        create queue default
        set queue default queue_type = Execution
        set queue default resources_max.size = 75
        set queue default resources_max.nodect = 1
        set queue default enabled = True
        set queue default started = True
        set server acl_host_enable = False
        set server default_queue = default
        set server log_events = 511
        set server mail_from = adm
        set server resources_available.size = 100
        set server resources_default.nodes = 1
        set server resources_default.walltime = 00:20:00
        set server resources_max.size = 90
        set server scheduler_iteration = 600
        set server node_pack = False
    """
    torque.ok("qmgr", input=setup)

    status = cluster.client.status()
    limits = {each.name: (each.max_resources["size"], each.default_time) for each in status.queues}
    assert limits == {"batch": (90, 1200), "default": (75, 1200)}
    assert status.settings.placement == "least_loaded"
    script = 'echo "${PBS_NNODES-unset}"'
    for options, expected in ((), "unset\n"), (("-l", "size=7"), "7\n"):
        torque.ok("qsub", "-W", "block=true", "-o", "out", *options, input=script)
        assert cluster.read("out") == expected
    torque.ok("qmgr", "-c", "unset queue default resources_max.size")
    assert "resources_max.size" not in torque.ok("qmgr", "-c", "print queue default")


def test_pbsfs_run_as_root_is_the_service_user(shared):
    shared.ok("qyard", "submit", "--", "true")
    shared.ok("qyard", "wait", "1")

    shared.dialect("pbs").ok("pbsfs", "-s", "root/root", "50")

    assert [each.by for each in shared.client.accounts.log() if each.subject == "usage"] == [
        SERVICE
    ]
