import os
import re
import time

import qyard
from harness import eventually
from qyard.dialects.slurm import COMMANDS
from qyard.local.home import host_name

NAMED_FIELDS = """
    JobArrayID StateCompact Reason Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes
    EndTime Dependency Feature ArrayJobID GroupName GroupID OverSubscribe Sockets Cores Name Threads
    Comment ArrayTaskID TimeLimit TimeLeft MinMemory TimeUsed ReqNodes NodeList Command Contiguous
    QOS Partition PriorityLong StartTime State UserName UserID Reservation SubmitTime WCKey Licenses
    ExcNodes CoreSpec Nice SchedNodes SCT WorkDir tres-alloc tres-per-node
""".split()  # noqa: SIM905


def submit(slurm, *options, script="true"):
    return slurm.ok("sbatch", "--parsable", *options, "--wrap", script).strip()


def lines(slurm, *argv, **options):
    return slurm.ok(*argv, **options).splitlines()


def test_every_command_explains_itself(unstarted):
    slurm = unstarted.dialect("slurm")
    for name in COMMANDS:
        assert slurm.ok(name, "--help").startswith(f"usage: {name} ")
    assert slurm.ok("sinfo", "--version") == "slurm 22.05.8\n"


def test_squeue_has_the_fields_and_filters_that_tools_use(cluster, slurm):
    held = submit(slurm, "-H", "-J", "a\x1bb", "-c2", "--mem=1G", "-t90", "--wckey=k", "--nice=5")
    native = cluster.submit("--name", "native", "--", "sleep", "600")
    cluster.await_state(native, "running")
    spec = ",".join(f"{name}:\x1f" for name in NAMED_FIELDS)
    row = slurm.ok("squeue", "-h", "--noconvert", "--all", "-j", held, "-O", spec)
    shown = dict(zip(NAMED_FIELDS, row.split("\x1f")[:-1], strict=True))
    assert (
        shown.items()
        >= {
            "Name": "a\\x1bb",
            "Reason": "JobHeldUser",
            "MinCpus": "2",
            "MinMemory": "1024M",
            "TimeLeft": "1:30:00",
            "WCKey": "k",
            "Nice": "5",
            "UserID": str(os.getuid()),
            "WorkDir": str(slurm.directory),
            "tres-alloc": "cpu=2,mem=1024M,node=1,billing=2",
        }.items()
    )

    def listed(*options, **how):
        return lines(slurm, "squeue", "-ho", "%i^^^%t", *options, **how)

    both = ["1^^^PD", "2^^^R"]
    assert listed("-t", "PD,CF,RF,RH,RQ,SE,R,S,CG,RS,SI,SO,ST") == both
    assert listed(f"-u{os.getuid()}", "-p", "batch", "-M", "qyard") == listed("--me") == both
    assert listed("--name", "native") == listed("-w", host_name()) == listed("--job=2") == both[1:]
    assert listed("-A", "physics") == listed("-p", "other") == listed("-j", "8,9") == []
    assert listed("-t", "R", env={"SQUEUE_STATES": "PD"}) == both[1:]
    assert lines(slurm, "squeue", "-h", "--only-job-state", "-j2")[0].split() == ["2", "R"]
    assert lines(slurm, "squeue", "-hj2", "-o", "%B %N %o") == [f"{host_name()} " * 2 + "sleep 600"]
    epoch = slurm.ok("squeue", "-hj1", "-o%V", env={"SLURM_TIME_FORMAT": "%s"})
    assert int(epoch) == int(cluster.task(held).submitted)
    header, first, _ = lines(slurm, "squeue", "-o", "%all")
    assert header.count("|") == first.count("|") > 40
    assert "Invalid job format specification: nosuch" in slurm.fails("squeue", "-O", "nosuch")


def test_waiting_tasks_of_an_array_share_a_line(cluster, slurm):
    job = submit(slurm, "-H", "-a", "0-5%2")
    assert lines(slurm, "sacct", "-nP", "-o", "jobid,jobidraw,state") == ["1_[0-5%2]|1|PENDING"]
    slurm.ok("scancel", f"{job}_[1,3]")
    slurm.ok("scontrol", "release", f"{job}_4")
    cluster.ended(f"{job}_4")
    assert lines(slurm, "squeue", "-ho", "%i %A") == ["1_[0,2,5%2] 1"]
    assert lines(slurm, "squeue", "-hro", "%i %A") == ["1_0 2", "1_2 4", "1_5 1"]
    assert lines(slurm, "squeue", "-hj4", "-o", "%K") == ["2"]
    assert lines(slurm, "sacct", "-nPX", "-j", "1", "-o", "jobid,state") == [
        "1_[0,2,5%2]|PENDING",
        f"1_[1,3%2]|CANCELLED by {os.getuid()}",
        "1_4|COMPLETED",
    ]
    assert lines(slurm, "sacct", "-nP", "-j", "1_4", "-o", "jobidraw") == ["6", "6.batch"]


def test_sacct_has_the_fields_and_filters_that_tools_use(cluster, slurm):
    script = "dd if=/dev/zero of=/dev/null bs=64M count=1; srun true"
    submit(slurm, "-W", "-J", "one", "--mem=1G", "--comment=why", script=script)
    slurm.run("sbatch", "-W", "-J", "two", "--wrap", "exit 4")
    submit(slurm, "-H")
    names = slurm.ok("sacct", "--helpformat").split()
    header, *rows = lines(slurm, "sacct", "-P", "--format", ",".join(names) + ",")
    job, batch, step, *_ = (dict(zip(names, row.split("|"), strict=True)) for row in rows)
    assert header.split("|") == names
    assert (job["ReqMem"], job["Comment"], job["MaxRSS"]) == ("1G", "why", "")
    assert job["ReqTRES"] == "billing=1,cpu=1,mem=1G,node=1"
    assert re.fullmatch(r"\d\d:\d\d\.\d{3}", job["TotalCPU"])
    number, unit = re.fullmatch(r"([\d.]+)([KM])", batch["MaxRSS"]).groups()
    assert 64 <= float(number) / {"K": 1024, "M": 1}[unit] < 128
    assert (step["JobID"], step["JobName"], step["NTasks"]) == ("1.0", "true", "1")

    def listed(*options):
        return slurm.ok("sacct", "-nXo", "JOBID", *options).split()

    yesterday = time.strftime("%Y-%m-%dT%H:%M", time.localtime(time.time() - 86400))
    assert listed("-S", yesterday, "-E", "now", "--clusters", "all") == ["1", "2", "3"]
    assert listed("-S", yesterday, "--name", "one,two", "-u", str(os.getuid())) == ["1", "2"]
    assert listed("-S", yesterday, "--state", "F,timeout") == ["2"]
    assert listed("-j", "1", "-j", "3,99") == listed("--job", "1,3") == ["1", "3"]
    assert listed("-S", "now+1hour") == ["3"]
    assert listed("-S", "2001-01-01", "-E", yesterday) == []
    assert slurm.ok("sacct", "-nXj1", "-o", "nodelist%-256") == host_name().ljust(257) + "\n"


def test_scancel_chooses_jobs(cluster, slurm):
    cluster.client.create_queue("other", {})
    for options in (["-Ja"], ["-Jb"], ["-pother"], ["--wckey=k"], ["-Jkept"]):
        submit(slurm, "-H", *options)
    assert "empty" in slurm.fails("scancel", "--name", "")
    assert "empty" in slurm.fails("scancel", "--me", "")
    assert "pending" in slurm.fails("scancel", "-s", "USR1", "5")
    for options in (["-A", "x"], ["-t", "R"], ["-n", "b", "1"], ["-Q", "-s", "TERM", "99"]):
        slurm.ok("scancel", *options)
    assert len(lines(slurm, "squeue", "-h")) == 5
    for options in (["-n", "a"], ["2", "--clusters=all"], ["-p", "other"], ["--wckey=k", "--me"]):
        slurm.ok("scancel", *options)
    assert lines(slurm, "squeue", "-ho", "%j") == ["kept"]


def test_thousands_of_jobs_are_listed_and_cancelled_at_once(cluster, slurm):
    ids = cluster.client.submit_many([qyard.make_job(["true"], environment={}, hold=True)] * 2500)
    assert lines(slurm, "squeue", "-ho", "%i") == list(map(str, ids))
    slurm.ok("scancel", *ids)
    assert slurm.ok("squeue", "-h") == ""


def test_scontrol_changes_jobs(cluster, slurm):
    cluster.client.configure("resource.seat", "2")
    job = submit(slurm, "-b", "now+1day", "-J", "x", "--mem-per-cpu=10", script="sleep 600")
    slurm.ok("scontrol", "hold", "name=x")
    changes = ("NumTasks=2", "comment=a b", "Licenses=seat:2", "StartTime=now", "StdOut=%j.log")
    slurm.ok("scontrol", "update", "job", job, *changes)
    record = slurm.ok("scontrol", "-o", "show", "jobid", job)
    for part in ("JobId=1 ", "JobHeldUser", "NumCPUs=2", "mem=20M", "Comment=a b", "/1.log "):
        assert part in record
    slurm.ok("scontrol", "release", job)
    eventually(lambda: (slurm.directory / "1.log").exists())
    assert "Total=2 Used=2 Free=0" in slurm.ok("scontrol", "show", "lic")
    slurm.ok("scontrol", "notify", job, "hello", "there")
    eventually(lambda: "hello there" in slurm.read("1.log"))
    slurm.ok("scontrol", "suspend", job)
    assert slurm.ok("squeue", "-ho%t") == "S\n"
    slurm.ok("scontrol", "resume", job)
    slurm.ok("scontrol", "requeuehold", job)
    eventually(lambda: slurm.ok("squeue", "-ho%t %r") == "PD JobHeldUser\n")
    slurm.ok("scontrol", "write", "batch_script", job)
    assert slurm.read("slurm-1.sh").endswith("\nsleep 600\n")


def test_scontrol_changes_partitions_and_nodes_and_sinfo_shows_them(cluster, slurm):
    node = host_name()
    slurm.ok("scontrol", "create", "PartitionName=short", "MaxTime=30", "Default=YES")
    slurm.ok("scontrol", "update", "PartitionName=batch", "State=DOWN")
    assert lines(slurm, "sinfo", "-ho", "%P %a %l") == ["batch down infinite", "short* up 30:00"]
    assert lines(slurm, "sinfo", "-aho", "%F/%C") == ["0/1/0/1/0/2/0/2"]
    assert len(lines(slurm, "sinfo", "-hN")) == 2
    for command in ("sinfo", "sprio", "sshare"):
        assert "Unrecognized option: short" in slurm.fails(command, "short")
    assert "time limit is invalid" in slurm.fails("sbatch", "-pshort", "-t31", "--wrap", "true")

    cluster.await_state(submit(slurm, script="sleep 600"), "running")
    assert slurm.ok("sinfo", "-ho", "%t %C") == "mix 1/1/0/2\n"
    assert "reason" in slurm.fails("scontrol", "update", f"NodeName={node}", "State=DRAIN")
    slurm.ok("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=bad disk")
    assert slurm.ok("sinfo", "-Rho", "%E|%T|%C|%N") == f"bad disk|draining|1/0/1/2|{node}\n"
    assert "State=MIXED+DRAIN " in slurm.ok("scontrol", "show", "node", node)
    submit(slurm)
    submit(slurm, "-p", "batch")
    assert lines(slurm, "squeue", "-htPD", "-o%r") == ["PartitionDown", "ReqNodeNotAvail"]
    slurm.ok("scontrol", "update", f"NodeName={node}", "State=RESUME")
    cluster.ended(2)
    slurm.ok("scancel", "3")
    slurm.ok("scontrol", "delete", "PartitionName=batch")
    assert slurm.ok("sinfo", "-o", "%P") == "PARTITION\nshort*\n"


def test_questions_about_accounts_get_the_answers_of_a_site_without_any(slurm):
    user = ("list", "user", "root", "format=account%256")
    assert slurm.ok("sacctmgr", "-n", "-s", *user) == ""
    where = ("withassoc", "format=account,qos", "where", "user=root", "cluster=qyard")
    assert slurm.ok("sacctmgr", "-P", "show", "users", *where) == "Account|QOS\n"
    assert slurm.ok("sshare", "-U", "--format", "Account%256", "--noheader") == ""
    assert re.search(r"^MaxArraySize += \d+$", slurm.ok("scontrol", "show", "config"), re.M)
