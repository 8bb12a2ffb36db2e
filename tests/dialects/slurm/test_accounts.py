"""Accounts through the other schedulers' commands. test_differential.py has sacctmgr's words."""

import time

import pytest

from harness import eventually
from qyard.dialects.slurm.limit_reasons import limit_reason
from qyard.formats import sacctmgr_dump
from qyard.model.accounts import Accounts
from qyard.model.errors import QyardError
from sites import ALICE, BOB, CAROL

SET_UP = """
add account physics GrpTRES=cpu=2 Description="it's: big"
add account theory parent=physics MaxJobs=1 MaxSubmitJobs=3
add account chem
add qos short MaxWall=10 Flags=DenyOnLimit
add user {0} account=theory,chem qos+=short
"""


@pytest.fixture
def me(slurm):
    name = slurm.ok("id", "-un").strip()
    slurm.ok("sacctmgr", "-i", input=SET_UP.format(name))
    return name


def test_jobs_are_charged_listed_limited_and_refused_in_slurms_words(cluster, slurm, me):
    def sbatch(*options):
        return slurm.ok("sbatch", "--parsable", *options, "--wrap", "sleep 600").strip()

    assert (
        slurm.ok("srun", "sh", "-c", "echo $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS") == "theory normal\n"
    )
    assert slurm.ok("salloc", "-A", "Chem", "-q", "short", "printenv", "SLURM_JOB_QOS") == "short\n"
    eventually(lambda: not slurm.ok("squeue", "-h"))
    sbatch(), sbatch()
    moved = sbatch("--qos", "short")
    listed = slurm.ok("squeue", "-h", "-S", "i", "-A", "theory", "-o", "%a %q %r").splitlines()
    assert listed[:2] == ["theory normal None", "theory normal AssocMaxJobsLimit"]
    for options, words in (
        ((), "AssocMaxSubmitJobLimit\nsbatch: error: Batch job submission failed: Job violates"),
        (("-A", "chem", "-q", "short", "-t", "11"), "QOSMaxWallDurationPerJobLimit"),
        (("-A", "physics"), "Invalid account or account/partition combination specified"),
        (("-q", "long"), "Invalid qos specification"),
    ):
        assert words in slurm.fails("sbatch", *options, "--wrap", "true")

    slurm.ok("scontrol", "update", f"JobId={moved}", "Account=chem")
    assert "Account=chem QOS=short" in slurm.ok("scontrol", "show", "job", moved)
    assert "cpu=10," in slurm.ok("sshare", "-nPU", "-A", "chem", "-o", "TRESRunMins")
    slurm.ok("scancel", "-A", "chem")
    cluster.ended(moved)
    assert (
        slurm.ok("sacct", "-nPX", "-q", "short", "-j", moved, "-o", "account,qos") == "chem|short\n"
    )
    assert "Cancelling 2 jobs" in slurm.ok("sacctmgr", "-i", "delete", "account", "physics")
    eventually(lambda: not slurm.ok("squeue", "-h"))


def test_sshare_and_sreport_tell_of_usage(cluster, slurm, me):
    slurm.ok("sacctmgr", "-i", "modify", "user", me, "account=theory", "set", "RawUsage=7200")
    shares = slurm.ok("sshare", "-nP", "-o", "account,user,rawusage,normshares").splitlines()
    assert shares[3:5] == [" physics||7200|0.500000", "  theory||7200|0.500000"]

    task = cluster.ended(cluster.submit("--cpus", "2", "--", "sleep", "1"))
    used, period = f"{2 * task.elapsed(0):.0f}", ("start=now-1hour", "end=now", "-t", "sec", "-nP")
    assert slurm.ok("sreport", "cluster", "Account", "tree", "format=a,l,u", *period).split(
        "\n"
    ) == [
        *(f"root||{used}", f" physics||{used}", f"  theory||{used}", f"   theory|{me}|{used}", ""),
    ]
    assert slurm.ok("sreport", "user", "top", "format=l,a,u", *period) == f"{me}|theory|{used}\n"
    whole = slurm.ok("sreport", "cluster", "util", "format=alloc,reported", *period)
    assert whole == f"{used}|7200\n"
    assert slurm.ok("sreport", "-n", "user", "top", "accounts=chem", "start=now-1hour") == ""


def test_a_dump_loads_back_and_a_change_is_asked_about_and_recorded(cluster, slurm, me):
    before = cluster.client.accounts.get()
    slurm.ok("sacctmgr", "dump", "qyard")
    assert "Changes Discarded" in slurm.run("sacctmgr", "delete", "account", "physics").stdout
    assert "Unknown condition" in slurm.fails("sacctmgr", "list", "user", "withdeleted")
    assert "readonly" in slurm.fails("sacctmgr", "-ri", "delete", "account", "physics")
    assert cluster.client.accounts.get() == before
    since = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(time.time() + 3600))
    slurm.ok("sacctmgr", "delete", "account", "physics", input="y\n")
    slurm.ok("sacctmgr", "-i", "add", "account", "extra")

    log = ("sacctmgr", "-nP", "list", "transactions", "accounts=physics", "format=actor,action")
    assert slurm.ok(*log) == f"{me}|Add Accounts\n{me}|Remove Accounts\n"
    assert slurm.ok(*log, f"start={since}") == ""
    slurm.ok("sacctmgr", "-i", "load", "qyard.cfg")
    assert cluster.client.accounts.get().associations.keys() == {*before.associations, "extra"}
    slurm.ok("sacctmgr", "-i", "load", "file=qyard.cfg", "clean")
    assert cluster.client.accounts.get() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Acount - 'a'", "did you mean Account?"),
        ("Account - 'a':MaxJob=1", "did you mean MaxJobs?"),
        ("Account - 'a':Description='open", "not closed"),
        ("Account - 'a':GrpTRES=billing=4", "not a TRES that is counted"),
        ("Account - 'a':MinPrioThresh=1", "not supported"),
        ("Parent - 'later'", "no account 'later'"),
    ],
)
def test_a_mistake_in_a_dump_gets_its_line(line, message):
    with pytest.raises(QyardError, match=r"f\.cfg, line 2") as refusal:
        sacctmgr_dump.read(f"\ufeff# comment\r\n{line}\r\n", "f.cfg", Accounts.initial())
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("limit", "of_qos", "reason"),
    [
        ("running.cpus", False, "AssocGrpCpuLimit"),
        ("running.gpus", False, "AssocGrpGRES"),
        ("used.memory", False, "AssocGrpMemMinutes"),
        ("used.memory", True, "QOSGrpMemoryMinutes"),
        ("job.matlab", False, "AssocMaxLicensePerJob"),
        ("user_running.jobs", True, "QOSMaxJobsPerUserLimit"),
    ],
)
def test_a_limit_has_slurms_reason(limit, of_qos, reason):
    assert limit_reason(limit, of_qos=of_qos) == reason


def test_pbs_and_grid_engine_name_the_same_accounts(cluster, me):
    pbs, sge = cluster.dialect("pbs"), cluster.dialect("sge")
    job = pbs.ok("qsub", "-h", "-A", "chem", "-P", "x-ray", input="true").strip()
    pbs.ok("qalter", "-P", "laser", job)
    shown = pbs.ok("qstat", "-f", job)
    assert "Account_Name = chem\n" in shown and "project = laser\n" in shown
    assert pbs.ok("qselect", "-A", "chem", "-P", "laser").strip() == job
    assert "not in account 'physics'" in pbs.fails("qsub", "-P", "physics", input="true")

    job = sge.ok("qsub", "-terse", "-h", "-P", "chem", "-A", "grant-7", "-b", "y", "true").strip()
    sge.ok("qalter", "-P", "theory", job)
    detail = [line.split() for line in sge.ok("qstat", "-j", job).splitlines()]
    assert ["project:", "theory"] in detail and ["account:", "grant-7"] in detail
    assert sge.ok("qconf", "-sprjl") == "chem\nphysics\ntheory\n"
    assert f"fshare 1\nacl {me}\n" in sge.ok("qconf", "-sprj", "chem")


def test_coordinators_and_operators_of_a_site_have_their_rights(shared):
    root = shared.dialect("slurm")
    root.ok("sacctmgr", "-i", input=SET_UP.format(ALICE))
    root.ok("sacctmgr", "-i", "add", "user", BOB, "account=physics")
    root.ok("sacctmgr", "-i", "add", "user", CAROL, "account=chem", "AdminLevel=Operator")
    root.ok("sacctmgr", "-i", "add", "coordinator", "account=physics", f"names={BOB}")
    alice, bob, carol = map(shared.user, (ALICE, BOB, CAROL))
    for user in (alice, bob, carol):
        user.environment = user.environment | {"PATH": root.environment["PATH"]}
    ours, theirs = (
        alice.submit("--hold", "--", "true"),
        alice.submit("-A", "chem", "--hold", "--", "true"),
    )

    change = ("sacctmgr", "-i", "modify", "account")
    assert "doesn't have privilege" in alice.fails(*change, "theory", "set", "MaxJobs=5")
    assert "above that of physics" in bob.fails(*change, "theory", "set", "GrpTRES=cpu=3")
    bob.ok(*change, "theory", "set", "MaxJobs=5")
    carol.ok(*change, "physics", "set", "GrpTRES=cpu=3")
    alice.ok("sacctmgr", "-i", "modify", "user", ALICE, "set", "DefaultAccount=chem")
    bob.ok("scancel", ours)
    assert "permission denied" in bob.fails("scancel", theirs)
    carol.ok("scancel", theirs)
    assert [each.by for each in shared.client.accounts.log()][-3:] == [BOB, CAROL, ALICE]
