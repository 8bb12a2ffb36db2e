"""Jobs that go to the real Slurm of ../shared/peers, through its commands here and over ssh."""

import os
import signal
import time
from itertools import pairwise
from pathlib import Path

import pytest

import qyard
from harness import eventually, kill
from qyard.model.filters import Filter
from qyard.model.task import LIVE

pytestmark = pytest.mark.xdist_group("overflow")

ODD = "a b'c\"$(touch owned)`touch owned`;*%j{job}\r\n\udcff"
AWAIT = "echo run >>runs; until [ -e go ]; do sleep 0.1; done"


def add(cluster, gates, *options):
    words = ("--commands", gates.directory, "--poll-time", "1", *options)
    cluster.ok("qyard", "overflow", "add", "big", *words)
    return cluster


@pytest.fixture
def local(cluster, gates):
    return add(cluster, gates)


@pytest.fixture
def remote(cluster, gates, ssh_options):
    return add(cluster, gates, "--ssh", "login", f"--ssh-options={ssh_options}")


@pytest.fixture(params=["local", "remote"])
def either(request):
    return request.getfixturevalue(request.param)


def there(cluster, script, *options):
    return cluster.submit("-q", "@big", *options, "--", "sh", "-c", script)


def slurm_id(cluster, job):
    return eventually(lambda: (away := cluster.client.job(job)[0].away) and away.job)


def errand_pid(cluster, purpose):
    def running():
        rows = cluster.client.tasks(Filter(states=LIVE, errands=True))
        return next((t.pid for t in rows if t.errand and t.errand.purpose == purpose), 0)

    return eventually(running, purpose)


def calls(gates, name):
    return gates.read("calls").split().count(name)


def at_gate(cluster, gates, stage):
    gate = gates.write(f"sbatch.{stage}", "")
    job = there(cluster, "echo run >>runs; exit 3")
    eventually((gates.directory / "sbatch.waits").exists)
    return job, gate


def ran_once(cluster, job):
    assert cluster.ended(job).outcome.exit_code == 3
    assert cluster.read("runs") == "run\n"


def test_one_command_lets_jobs_overflow_when_there_is_no_room_here(cluster, slurm):
    ours = cluster.dialect("slurm")
    path = f"{ours.environment['PATH'].split(':')[0]}:{slurm.environment['PATH']}"
    path += f":{cluster.environment['PATH']}"
    told = ours.run("qyard", "overflow", "add", "big", "--default", env={"PATH": path})
    assert "partitions batch, short" in told.stderr
    here = cluster.submit("--cpus", "2", "--", "sh", "-c", AWAIT)
    cluster.write("job.sh", "#!/bin/sh\n#SBATCH -n 2 -o %x-%j.txt\nsrun hostname\nexit 4\n")
    job = ours.ok("sbatch", "--parsable", "job.sh").strip()

    task = cluster.ended(job)
    assert (task.state, task.outcome.exit_code, task.node) == ("failed", 4, "node1@big")
    assert cluster.ok("qyard", "logs", job) == cluster.read(f"job.sh-{job}.txt") == "node1\n" * 2
    assert f"{task.away.job}" in cluster.ok("qyard", "show", job)
    assert cluster.task(here).away is None
    cluster.ok("qyard", "apply", "-", input=cluster.ok("qyard", "export"))
    assert cluster.json("export", "slurms")["slurms"]["big"]["commands"].endswith("slurm/bin")
    cluster.ok("qyard", "overflow", "remove", "big")
    assert [(each["name"], each["default"]) for each in cluster.json("queue")] == [("batch", True)]


def test_our_own_sbatch_is_not_taken_for_slurm(cluster):
    ours = cluster.dialect("slurm").environment["PATH"].split(":")[0]

    assert "only qyard's own" in cluster.fails(
        "qyard", "overflow", "add", "big", "--commands", ours
    )


def test_text_stays_text_and_output_comes_back_without_shared_files(remote, scratch):
    mirror = scratch / "their's %j"
    mirror.mkdir()
    remote.ok("qyard", "overflow", "set", "big", "--directory", f"{remote.directory}={mirror}")
    code = "import os, sys\r\nsaid = sys.argv[1], os.environ['ODD'], os.environ['a.b'], os.getcwd()"
    code += "\r\nos.write(1, os.fsencode('|'.join(said))); sys.exit(os.environ['QYARD_JOB_NAME'])"
    name = "it's $(touch owned) | x"
    options = ("--name", name, "--output", "a/%a {name}", "--error", "err", "-E", "a.b=1")
    job = remote.submit(
        *("-q", "@big", *options, "--", "/usr/bin/python3", "-c", code, ODD), env={"ODD": ODD}
    )

    assert remote.ended(job).outcome.exit_code == 1
    assert remote.read(f"a/%a {name}") == f"{ODD}|{ODD}|1|{mirror}"
    assert remote.read("err") == f"{name}\n"
    assert sorted(os.listdir(mirror)) == sorted(os.listdir(remote.directory)) == ["a", "err"]


def test_resources_are_translated_and_state_and_cancel_come_back(local, slurm):
    sizes = ("--cpus", "3", "--memory", "100M", "--time", "90", "--resource", "lic=2")
    running = there(local, AWAIT, *sizes, "--account", "root")
    local.await_state(running, "running")
    waiting = local.submit("-q", "short@big", "--cpus", "4", "--time", "1m", "--", "true")
    shown = slurm.ok("scontrol", "show", "job", slurm_id(local, running)).split()
    wanted = "CPUs/Task=3 MinMemoryNode=100M TimeLimit=00:02:00 Licenses=lic:2 Account=root"
    assert set(wanted.split()) <= set(shown)
    reason = f"is pending in short@big as Slurm's job {slurm_id(local, waiting)} (Resources)"
    eventually(lambda: local.task(waiting).waiting.detail == reason)
    assert "can only be cancelled" in local.fails("qyard", "hold", waiting)
    assert "still has" in local.fails("qyard", "overflow", "remove", "big")

    local.ok("qyard", "cancel", waiting, running)
    assert [local.ended(job).state for job in (waiting, running)] == ["cancelled"] * 2
    assert slurm.ok("squeue", "-h") == ""


def test_each_task_of_an_array_has_its_own_fate(local, slurm):
    script = "echo $QYARD_TASK_INDEX; [ $QYARD_TASK_INDEX != 1 ] || { " + AWAIT + "; exit 9; }"
    job = there(local, script, "--array", "1-7:2,10%1")
    local.await_state(f"{job}_1", "running")
    local.ok("qyard", "cancel", f"{job}_5")
    assert local.ended(f"{job}_5").state == "cancelled"
    local.write("go", "")

    assert local.run("qyard", "wait", job).returncode
    fates = {task.index: task.state for task in local.client.job(job)}
    assert fates == {1: "failed", 5: "cancelled"} | dict.fromkeys((3, 7, 10), "completed")
    assert local.read(f"qyard-{job}_10.out") == "10\n"


def test_scripts_of_pbs_and_grid_engine_find_their_variables(local):
    local.write("p.sh", "#PBS -l select=1:ncpus=2:mpiprocs=2 -o p\necho $NCPUS; cat $PBS_NODEFILE")
    local.write("g.sh", "#$ -cwd -t 2-2 -o g -j y\necho $SGE_TASK_ID $NSLOTS; test -d $TMP")
    jobs = [local.submit("-q", "@big", script) for script in ("p.sh", "g.sh")]

    assert [local.ended(job).outcome.detail for job in jobs] == ["", ""]
    assert (local.read("p"), local.read("g")) == ("2\nnode1\nnode1\n", "2 1\n")


def test_a_refusal_goes_on_to_the_next_destination_or_is_told_by_name(local, gates):
    local.client.create_queue("p", {"kind": "pipe", "destinations": ["short@big", "batch"]})
    long = local.submit("-q", "p", "--time", "1h", "--", "true")
    refused = {
        "fraction of a GPU": there(local, "true", "--gpus", "0.5"),
        "the job's report": there(local, "true", "--report", "report"),
        "generic resource": there(local, "true", "--gpus", "2"),
        "Invalid partition": local.submit("-q", "none@big", "--", "true"),
    }

    assert (local.ended(long).state, local.task(long).spec.queue) == ("completed", "batch")
    for cause, job in refused.items():
        assert cause in local.ended(job).outcome.detail
    assert calls(gates, "sbatch") == 3


@pytest.mark.parametrize("stage", ["before", "after"])
def test_a_submission_outlasts_the_server_and_the_agent(local, gates, stage):
    job, gate = at_gate(local, gates, stage)
    for daemon in ("server", "agent"):
        kill(local.pid_of(daemon))
    gate.unlink()
    local.ok("qyard", "up")

    ran_once(local, job)
    assert calls(gates, "sbatch") == 1


@pytest.mark.parametrize("forgotten", [False, True], ids=["squeue", "sacct"])
def test_a_job_whose_errand_died_after_sbatch_is_found_by_its_tag(either, gates, forgotten):
    if forgotten:
        gates.write("squeue.instead", "")
    job, gate = at_gate(either, gates, "after")
    kill(errand_pid(either, "slurm_submit"))
    gate.unlink()

    ran_once(either, job)
    assert (calls(gates, "sbatch"), bool(calls(gates, "sacct"))) == (1, forgotten)


def test_a_job_that_cannot_be_found_is_held_until_its_owner_decides(local, gates):
    gates.write("sbatch.instead", "echo 'sbatch: error: Socket timed out on send/recv' >&2; exit 1")
    job, unwanted = there(local, "echo run >>runs; exit 3"), there(local, "true")
    eventually(lambda: local.task(job).holds and local.task(unwanted).holds)
    kill(local.pid_of("server"))
    (gates.directory / "sbatch.instead").unlink()
    local.ok("qyard", "up")
    assert "outcome unknown" in local.ok("qyard", "why", job)
    assert calls(gates, "sbatch") == 2

    local.ok("qyard", "cancel", unwanted)
    local.ok("qyard", "release", job)
    ran_once(local, job)
    assert local.ended(unwanted).state == "cancelled"


def test_an_sbatch_that_outlives_its_connection_is_adopted_late(remote, gates):
    job, gate = at_gate(remote, gates, "before")
    errand = errand_pid(remote, "slurm_submit")
    os.kill(int(Path(f"/proc/{errand}/task/{errand}/children").read_text()), signal.SIGKILL)
    eventually(lambda: remote.task(job).holds)
    gate.unlink()

    ran_once(remote, job)
    assert calls(gates, "sbatch") == 1


def test_a_running_job_is_picked_up_again_whatever_is_killed(either):
    job = there(either, f"{AWAIT}; exit 3")
    either.await_state(job, "running")
    kill(errand_pid(either, "slurm_watch"))
    for daemon in ("agent", "server"):
        kill(either.pid_of(daemon))
    either.write("go", "")
    either.ok("qyard", "up")

    ran_once(either, job)


def test_a_slurm_that_is_out_of_reach_is_retried_and_can_be_given_up(remote, gates, ssh_options):
    running = there(remote, AWAIT)
    remote.await_state(running, "running")
    remote.ok(
        "qyard", "overflow", "set", "big", f"--ssh-options={ssh_options} -oProxyCommand=false"
    )
    job = there(remote, "true")
    eventually(lambda: "onnection closed" in remote.task(job).waiting.detail)
    assert remote.task(running).unknown
    remote.ok("qyard", "overflow", "give-up", "big")
    remote.write("go", "")
    remote.ok("qyard", "overflow", "set", "big", f"--ssh-options={ssh_options}")

    assert (remote.ended(running).state, remote.ended(job).state) == ("lost", "completed")


def test_many_jobs_share_one_look(local, gates, slurm):
    fields = {"queue": "@big", "directory": local.directory, "start_after": time.time() + 3600}
    jobs = local.client.submit_many([qyard.make_job(["true"], **fields)] * 30)
    eventually(lambda: all("BeginTime" in local.task(job).waiting.detail for job in jobs))
    local.ok("qyard", "cancel", *jobs)

    assert {local.ended(job).state for job in jobs} == {"cancelled"}
    assert (calls(gates, "sbatch"), calls(gates, "scancel")) == (30, 1)
    watches = [t for t in local.client.tasks(Filter(errands=True)) if b"watch" in t.spec.name]
    spans = sorted((task.started, task.outcome.at) for task in watches if task.outcome)
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    assert calls(gates, "squeue") <= 2 * len(spans) + spans[-1][1] - spans[0][0]


def test_a_warning_signal_reaches_the_script_and_a_retry_is_submitted_anew(local, slurm):
    script = f"[ $QYARD_RESTARTS = 1 ] || exit 1; trap 'echo $TMPDIR; exit 3' USR1; {AWAIT}"
    job = there(local, script, "--retry", "1", "--time", "1h", "--warn", "USR1@1m")
    eventually(lambda: local.read("runs"))
    slurm.ok("scancel", "--batch", "--signal=USR1", slurm_id(local, job))

    ran_once(local, job)
    assert not Path(local.read(f"qyard-{job}.out").split()[-1]).exists()


def test_a_job_that_a_slurm_without_accounting_has_forgotten_is_lost(local, gates):
    gates.write("squeue.instead", "")
    gates.write("sacct.instead", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    outcome = local.ended(there(local, "true")).outcome

    assert (outcome.state, calls(gates, "sbatch")) == ("lost", 1)
    assert "no longer known to Slurm" in outcome.detail
