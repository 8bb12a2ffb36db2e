"""A real Slurm is dumped and imported, and then both get the same submissions."""

import pytest

from harness import Shell, eventually
from peers import real_cluster
from qyard.local.home import host_name
from sites import ALICE, BOB, CAROL

pytestmark = pytest.mark.xdist_group("real-slurm")

CONF = """\
AccountingStorageEnforce=associations,limits,qos
EnforcePartLimits=ALL
FirstJobId=4000
Licenses=matlab:1
"""
PARTITIONS = f"""\
PartitionName=DEFAULT Nodes=node1 MaxTime=60
PartitionName=short MaxTime=10
PartitionName=staff AllowGroups={BOB}
PartitionName=physics AllowAccounts=physics
PartitionName=capped QOS=single
PartitionName=stopped State=DOWN
PartitionName=closed State=INACTIVE
"""
ACCOUNTS = f"""\
add qos single MaxJobsPerUser=1
add qos strict MaxWall=5 Flags=DenyOnLimit
add account physics GrpTRES=cpu=3
add account biology
add user {ALICE} Account=physics QOS=normal,strict
add user {BOB} Account=biology MaxSubmitJobs=5 MaxWall=30
"""
POLICY = "violates accounting/QOS policy"
SUBMISSIONS = [
    (ALICE, "-p short -t 11", "time limit is invalid"),
    (ALICE, "-p staff", "group not permitted"),
    (ALICE, "-p closed", "partition not available"),
    (ALICE, "-p nosuch", "Invalid partition name"),
    (ALICE, "-A biology", "Invalid account"),
    (ALICE, "--qos strict -t 6", POLICY),
    (BOB, "--qos strict", "Invalid qos"),
    (BOB, "-p physics", "Invalid account"),
    (CAROL, "", "Invalid account"),
    (ALICE, "-p physics -c 2 -L matlab", "RUNNING None"),
    (ALICE, "-c 2", "PENDING AssocGrpCpuLimit"),
    (ALICE, "-p stopped", "PENDING PartitionDown"),
    (BOB, "-p capped -t 5", "RUNNING None"),
    (BOB, "-p capped -t 5", "PENDING QOSMaxJobsPerUserLimit"),
    (BOB, "-p staff -t 31", "PENDING AssocMaxWallDurationPerJobLimit"),
    (BOB, "-p short -t 5", "RUNNING None"),
    (BOB, "-p short -t 5 -L matlab", "PENDING Licenses"),
    (BOB, "-t 5", POLICY),
]
COLUMNS = "JobID,JobIDRaw,User,Account,Partition,Submit,Start,End,State,ExitCode,AllocTRES,NodeList"


def outcomes(run):
    """Of each submission: Slurm's words for its refusal, or its id."""
    found = []
    for user, options, expected in SUBMISSIONS:
        words = ("--parsable", "-o", "/dev/null", "-D", "/", "--mem", "10", *options.split())
        done = run(user, "sbatch", *words, "--wrap", "sleep 600")
        if done.returncode:
            (line,) = (it for it in done.stderr.splitlines() if "submission failed" in it)
            assert expected in line, options
            found.append(line)
        else:
            found.append(job := done.stdout.strip())
            state = ("squeue", "-ho", "%T %r", "-j", job)
            eventually(
                lambda: run("root", *state).stdout.strip() == expected,  # noqa: B023
                f"{options} to be {expected}",
            )
    return [each if not each.isdigit() else "accepted" for each in found]


def test_the_same_submissions_fare_alike(site, scratch):
    with real_cluster("slurm", scratch, 8, PEER_ACCOUNTING="1", PEER_SLURM_CONF=CONF) as slurm:
        directory = scratch / "slurm"
        for line in ACCOUNTS.splitlines():
            slurm.ok("sacctmgr", "-i", *line.split())
        slurm.write("../etc/slurm.conf", slurm.read("../etc/slurm.conf") + PARTITIONS)
        eventually(lambda: "single" in slurm.ok("scontrol", "show", "assoc_mgr", "flags=qos"))
        slurm.ok("scontrol", "reconfigure")  # A partition can name only a QOS that exists.

        def really(user, *argv):
            return slurm.run(directory / "enter", "runuser", "-u", user, "--", *argv)

        real = outcomes(really)
        slurm.ok("sacctmgr", "dump", "cluster", "file=cluster.cfg")
        slurm.write("qos.txt", slurm.ok("sacctmgr", "-P", "show", "qos"))
        slurm.write("config.txt", config := slurm.ok("scontrol", "show", "config"))
        slurm.write("slurm.conf", slurm.read("../etc/slurm.conf").replace("node1", host_name()))
        slurm.ok("scancel", *slurm.ok("squeue", "-ho", "%i").split())
        sacct = ("sacct", "-aP", "-S", "now-1hour", "-o", COLUMNS)
        eventually(lambda: slurm.ok(*sacct, "-X").count("CANCELLED") == real.count("accepted"))
        slurm.write("jobs.txt", slurm.ok(*sacct))
        old = Shell(scratch / "old", {})
        for name in ("cluster.cfg", "qos.txt", "config.txt", "slurm.conf"):
            old.write(name, slurm.read(name))
        log = slurm.read("jobs.txt")

    head = site.create("--single", "--cpus", "8").head
    head.ok("qyard", "apply", "-", input=head.ok("qyard", "import", "slurm", old.directory))
    assert f"NEXT_JOB_ID             = {head.client.status().next_job}\n" in config
    said = head.ok("qyard", "import", "slurm", "--history", head.write("jobs.txt", log))
    assert said.startswith("imported 3 jobs")

    def ours(user, command, *argv):
        return head.user(user).run(head.home / "bin" / "slurm" / command, *argv)

    assert outcomes(ours) == real
