"""Other systems' accounting logs as history."""

import gzip
import time

import pytest

DAY, HOUR = 86400, 3600
NOW = int(time.time())


def pbs_record(job, user, start, seconds, hosts="n1/0-3", more="Exit_status=0"):
    return (
        f"01/02/2024 03:04:05;E;{job}.head;user={user} group=g jobname=run queue=batch "
        f"ctime={start - 60} start={start} exec_host={hosts} end={start + seconds} "
        f"Resource_List.walltime=02:00:00 Resource_List.mem=1gb {more}\n"
    )


def sge_record(job, start, slave="NONE"):
    own = f"all.q:n1.example.org:g:carol:sim:{job}:sge:0:{start - 9}:{start}:{start + 50}:0:137"
    rest = f"hep:dept:mpi:8:3:12.5:0:0:-l h_rt=600:0:{slave}:0:0:0"
    return f"{own}:{'0:' * 18}{rest}\n"


SACCT = """\
JobID|JobIDRaw|JobName|User|Partition|Submit|Start|End|State|ExitCode|Timelimit|AllocTRES|NodeList
7_1|8|a|b|dave|batch|2024-01-01T09:00:00|2024-01-01T10:00:00|2024-01-01T11:00:00|FAILED|3:0|\
1-00:00:00|cpu=5,gres/gpu=2,mem=4G,node=2|n[1-2]
7_1.batch|8.batch|batch|||2024-01-01T10:00:00|2024-01-01T10:00:00|2024-01-01T11:00:00|FAILED|3:0|||n1
9|9|x|dave|batch|2024-01-01T09:00:00|None|2024-01-01T09:01:00|CANCELLED by 5|0:0|10:00||\
None assigned
10|10|x|dave|batch|2024-01-01T09:00:00|2024-01-01T09:00:00|Unknown|RUNNING|0:0|10:00|cpu=1|n1
"""


def test_a_log_becomes_history_and_usage_once(cluster):
    taken = cluster.submit("--hold", "--", "true")
    cluster.write(
        "accounting/20240102",
        "01/02/2024 03:04:05;Q;40.head;queue=batch\n"
        + pbs_record(40, "alice", NOW - HOUR, HOUR, "n1/0*3+n2/0")
        + pbs_record(taken, "carol", NOW - HOUR, 10, more="Exit_status=271"),
    )
    older = pbs_record("41[2]", "bob", NOW - 7 * DAY - HOUR, HOUR).encode()
    (cluster.directory / "accounting/20231226.gz").write_bytes(gzip.compress(older))

    first = cluster.ok("qyard", "import", "torque", "--history", "accounting")
    again = cluster.ok("qyard", "import", "torque", "--history", "accounting")

    assert "imported 3 jobs\n1 of them got a new id" in first
    assert "imported 0 jobs\nskipped 3 that were imported before" in again
    job = cluster.task(40)
    assert (job.owner.name, job.state, job.cpus, job.node_count) == ("alice", "completed", 4, 2)
    assert (cluster.task(42).outcome.signal, cluster.task(taken).state) == (15, "pending")
    assert "alice" in cluster.ok("qyard", "show", 40)
    assert "old system" in cluster.fails("qyard", "requeue", 40)
    assert "40" in cluster.dialect("slurm").ok("sacct", "-a", "-j", 40)
    cluster.ok("qyard", "down")
    assert cluster.submit("--", "true") == "43"
    charged = {it.user: it.used["cpus"] for it in cluster.client.accounts.charges(0, NOW)}
    assert (charged["alice"], charged["bob"]) == (4 * HOUR, 4 * HOUR)
    usage = {each.user: each.usage for each in cluster.client.accounts.standings()}
    assert usage["alice"] == pytest.approx(4 * HOUR, rel=0.01)
    assert usage["bob"] == pytest.approx(usage["alice"] / 2)


def test_grid_engine_and_slurm(cluster):
    cluster.write("acct", "# Version: 8.1.9\n" + sge_record(5, NOW - 99) + sge_record(5, 9, "1.n2"))
    cluster.write("sacct.txt", SACCT)

    assert cluster.ok("qyard", "import", "sge", "--history", "acct") == "imported 1 job\n"
    said = cluster.ok("qyard", "import", "slurm", "--history", "sacct.txt")

    assert said == "imported 1 job\nskipped 1 that never ran\nskipped 1 that have not ended\n"
    sge, slurm = cluster.task(5), cluster.task(8)
    assert (sge.cpus, sge.spec.account, sge.spec.time_limit, sge.outcome.signal) == (
        8,
        "hep",
        600,
        9,
    )
    assert (slurm.spec.name, slurm.cpus, slurm.gpus, slurm.memory) == (b"a|b", 5, 2, 4 << 30)
    assert (slurm.outcome.exit_code, slurm.elapsed(0), slurm.spec.time_limit) == (3, HOUR, DAY)


def test_a_damaged_line_is_named_and_the_rest_is_read(unstarted):
    unstarted.write("log", pbs_record(1, "a", NOW, 5) + pbs_record(2, "a", NOW, -5) + "junk\n")

    done = unstarted.run("qyard", "import", "pbs", "--history", "--dry-run", "log")

    assert done.returncode == 1 and done.stdout.startswith("1 job can be imported")
    assert [line[:6] for line in done.stderr.splitlines()] == ["log:2:", "log:3:"]


def test_the_old_jobs_replay_on_nodes_that_have_not_joined(unstarted):
    shell = unstarted
    shell.write("nodes", "n1 np=4\nn2 np=4\n")
    shell.write("log", "".join(pbs_record(job, "a", NOW - DAY, 300) for job in range(1, 4)))
    shell.write("site.yaml", shell.ok("qyard", "import", "torque", "nodes"))

    direct = shell.json("simulate", "log", "--from", "torque", "--site", "site.yaml")
    shell.up(cpus=1).ok("qyard", "apply", "site.yaml")
    shell.client.configure("cpus", "1")
    shell.ok("qyard", "import", "torque", "--history", "log")

    for result in (direct, shell.json("simulate", "--history", "30d")):
        assert (result["jobs"], result["max_wait"]) == (3, 300)
