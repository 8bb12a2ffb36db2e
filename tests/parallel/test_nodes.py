"""Jobs and steps over three nodes of a personal cluster."""

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from harness import Cluster, eventually, is_alive, kill, require
from qyard.client.jobs import job_of_fields
from qyard.client.session import Session
from qyard.node.processes import descendants

pytestmark = pytest.mark.xdist_group("three-nodes")

NODES = ["node-1", "node-2", "node-3"]
WAIT = "sh -c 'echo $$ >pid.$QYARD_NODE; exec sleep 600'"


@pytest.fixture(scope="module")
def three():
    base = tempfile.mkdtemp(prefix="qyard-test-")
    cluster = Cluster(base)
    cluster.ok("qyard", "up", "--nodes", "3", "--cpus", "2", "--memory", "1G")
    cluster.client.configure("kill_grace", "2")
    cluster.client.configure("pin_cpus", "no")
    yield cluster
    cluster.tear_down()
    shutil.rmtree(base)


@pytest.fixture
def cluster(three):
    three.directory = Path(tempfile.mkdtemp(dir=three.base))
    yield three
    if live := [job["id"] for job in three.json("jobs")]:
        three.run("qyard", "cancel", *live)
        three.client.wait(live, 60)


def run(cluster, script, *options, **how):
    size = ("--nodes", "3", "--ranks-per-node", "2")
    return cluster.run("qyard", "run", *size, *options, "--", "sh", "-c", script, **how)


def waiting_ranks(cluster, *options):
    """A job with one sleeping rank on each node, and their pids."""
    job = cluster.submit("--nodes", "3", *options, "--", "sh", "-c", f"qyard step -- {WAIT}")
    return job, [int(eventually(lambda n=n: cluster.read(f"pid.{n}"))) for n in NODES]


def assert_all_free(cluster, pids):
    assert not any(map(is_alive, pids))
    assert [node.used_cpus for node in cluster.client.status().nodes] == [0] * 3


def test_ranks_know_their_places_and_all_get_the_input(cluster):
    rank = 'echo $QYARD_NODE $QYARD_LOCAL_RANK/$QYARD_RANKS $(cat); test -d "$TMPDIR"'
    script = f"echo $QYARD_NODES $(cat $QYARD_HOSTFILE); qyard step --label -- sh -c '{rank}'"
    done = run(cluster, script, input="word\n")
    first, *lines = done.stdout.splitlines()

    assert (done.returncode, done.stderr) == (0, "")
    assert first.split() == [",".join(NODES), *sorted(NODES * 2)]
    assert sorted(lines) == [f"{n}: {NODES[n // 2]} {n % 2}/6 word" for n in range(6)]


def test_a_commands_own_options_are_not_taken_for_the_steps(cluster):
    done = run(cluster, "qyard step --ranks 1 echo -l a -- b; qyard step -n 2 -- true")
    assert (done.returncode, done.stdout) == (2, "-l a -- b\n")
    assert "no option '-n'" in done.stderr


@pytest.mark.parametrize("connected", [False, True])
def test_a_step_that_is_cancelled_before_its_ranks_exist_does_not_run_on(cluster, connected):
    job, _ = waiting_ranks(cluster)
    wanted = job_of_fields(["sleep", "600"], attached=True, directory="/", ranks=3, cpus=3)
    with Session(cluster.client) as session:
        session.start_step(job, wanted.spec, wanted.payload, shares_cpus=True)
        if not connected:
            session.cancel()
        session.await_start()
        if connected:
            session.cancel()
        ended = session.relay(None, lambda *_: None)
    assert ended.outcome.state == "signalled"


def test_the_ranks_of_a_large_node_are_not_bound_by_the_usual_limit_on_open_files():
    with tempfile.TemporaryDirectory(prefix="qyard-test-") as base:
        large = Cluster(base)
        try:
            large.ok("sh", "-c", "ulimit -Sn 256; qyard up --cpus 80")
            script = "qyard step -- echo rank; qyard step --ranks 1 -- sh -c 'ulimit -Sn'"
            lines = large.ok("qyard", "run", "--ranks", "80", "--", "sh", "-c", script).split()
        finally:
            large.tear_down()
    assert lines == ["rank"] * 80 + ["256"]


def test_much_input_reaches_its_reader_although_other_nodes_ignore_it(cluster):
    rank = "[ $QYARD_RANK = 2 ] && exec wc -c; exec <&-; until [ -s count ]; do sleep 0.05; done"
    run(cluster, f"head -c 9000000 /dev/zero | qyard step -N3 -- sh -c '{rank}' >count")
    assert cluster.read("count") == "9000000\n"


def test_the_worst_rank_gives_the_status_and_the_record_has_the_step(cluster):
    done = run(cluster, "qyard step --cyclic --name odd -- sh -c 'exit $((QYARD_RANK % 3))'")
    assert done.returncode == 2
    assert "ranks 1,4 exited with status 1" in done.stderr

    job = cluster.json("jobs", "--all")[-1]["id"]
    (step,) = cluster.json("show", job)["steps"]
    assert (step["exit_code"], step["ranks"]["node-3"]) == (2, [2, 5])
    assert "odd, 6 ranks on node-[1-3]" in cluster.ok("qyard", "show", job)


def test_one_failure_can_stop_the_ranks_on_all_nodes(cluster):
    rank = "[ $QYARD_RANK = 5 ] || exec sleep 600; false"
    assert run(cluster, f"qyard step --stop-on-failure -- sh -c '{rank}'").returncode == 143
    missing = run(cluster, "qyard step -- ./absent")
    assert missing.returncode == 127 and missing.stderr.count("cannot run './absent'") == 1


def test_steps_share_the_nodes_and_one_file(cluster):
    cluster.write("all", "stale\n")
    meet = "touch here.$QYARD_STEP; until [ $(ls here.* | wc -l) = 3 ]; do sleep 0.05; done"
    script = f"""
        for n in 1 2 3; do qyard step --ranks 2 -- sh -c '{meet}; echo $QYARD_NODE' & done; wait
        qyard step -o all -- sh -c 'echo $QYARD_RANK'
        qyard step --ranks 7 -- true; qyard step --on node-9 -- true
    """
    done = run(cluster, script)
    assert sorted(done.stdout.split()) == sorted(NODES * 2)
    assert sorted(cluster.read("all").split()) == list("012345")
    assert "asks for 7 CPUs" in done.stderr and "'node-9' is not one of job" in done.stderr


def test_srun_alone_is_an_allocation_that_ends_as_its_step_does(cluster):
    slurm = cluster.dialect("slurm")
    done = slurm.run("srun", "-N3", "sh", "-c", "echo $SLURMD_NODENAME; exit $SLURM_PROCID")
    assert (done.returncode, sorted(done.stdout.split())) == (2, NODES)
    job = cluster.json("jobs", "--all")[-1]
    assert (job["state"], job["exit_code"], job["node_names"]) == ("failed", 2, NODES)


def test_suspension_signals_and_cancelling_reach_every_node(cluster):
    loop = 'trap "touch got.$QYARD_NODE" USR1; echo $$ >pid.$QYARD_NODE'
    loop += "; while :; do echo >>beat.$QYARD_NODE; sleep 0.02; done"
    job = cluster.submit("--nodes", "3", "--", "qyard", "step", "--", "sh", "-c", loop)
    pids = [int(eventually(lambda n=n: cluster.read(f"pid.{n}"))) for n in NODES]

    def beating():
        before = [cluster.read(f"beat.{node}") for node in NODES]
        cluster.ok("qyard", "run", "--", "sleep", "0.2")
        return [
            cluster.read(f"beat.{node}") != was for node, was in zip(NODES, before, strict=True)
        ]

    cluster.ok("qyard", "suspend", job)
    eventually(lambda: not any(beating()), "all ranks to stand still")
    cluster.ok("qyard", "resume", job)
    eventually(lambda: all(beating()), "all ranks to go on")
    cluster.ok("qyard", "signal", "USR1", job)
    eventually(lambda: len(list(cluster.directory.glob("got.*"))) == 3, "the signal")
    cluster.ok("qyard", "cancel", job)
    assert cluster.ended(job).state == "cancelled"
    assert_all_free(cluster, pids)


def test_the_time_limit_holds_on_every_node_without_a_server(cluster):
    job, pids = waiting_ranks(cluster)
    command = cluster.task(job).pid
    os.kill(command, signal.SIGSTOP)
    for pid in descendants(command):
        os.kill(pid, signal.SIGSTOP)
    cluster.ok("qyard", "alter", job, "--time", int(cluster.json("show", job)["elapsed"]) + 3)
    cluster.ok("qyard", "step", "--job", job, "--overlap", "--", "true")  # All have heard.
    kill(cluster.pid_of("server"))
    eventually(lambda: not any(map(is_alive, pids)), "the ranks to be stopped")
    cluster.ok("qyard", "up")
    assert cluster.ended(job).state == "timeout"


def test_memory_is_limited_on_each_node_and_use_is_summed(cluster):
    hog = "import os,time; x = b'x' * (400 << 20) if os.environ['QYARD_RANK'] == '2' else 0"
    command = ("qyard", "step", "--", sys.executable, "-c", f"{hog}; time.sleep(600)")
    task = cluster.ended(cluster.submit("--nodes", "3", "--memory", "200M", "--", *command))
    assert task.state == "out_of_memory" and "on node node-3" in task.outcome.detail

    burn = "import time\nwhile time.process_time() < 0.3: pass"
    job = cluster.submit("--nodes", "3", "--", "qyard", "step", "--", sys.executable, "-c", burn)
    assert cluster.ended(job).usage.cpu_seconds > 0.85


def test_no_node_enforces_a_limit_that_is_left_to_the_server(cluster):
    cluster.client.configure("cplant_grace", "0")
    try:
        job = cluster.submit("--nodes", "3", "--time", "1s", "--", "sleep", "600")
        eventually(lambda: (cluster.json("show", job)["elapsed"] or 0) > 3.5, "the limit to pass")
        assert cluster.task(job).state == "running"
        cluster.submit("--cpus", "2", "--", "true")
        assert cluster.ended(job).state == "timeout"
    finally:
        cluster.client.configure("cplant_grace", None)


def test_nothing_starts_while_one_prolog_fails(cluster):
    prolog = cluster.write("prolog", '#!/bin/sh\n[ "$QYARD_NODE" != node-3 ]\n')
    prolog.chmod(0o755)
    cluster.client.configure("prolog", str(prolog))
    try:
        job = cluster.submit("--nodes", "3", "--", "sh", "-c", "echo $QYARD_RESTARTS >>ran")
        eventually(lambda: cluster.json("node")[2]["state"] == "drained", "the node to drain")
        cluster.await_state(job, "pending")
    finally:
        cluster.client.configure("prolog", None)
        cluster.ok("qyard", "node", "resume", "node-3")
    assert (cluster.ended(job).state, cluster.read("ran")) == ("completed", "0\n")


def test_a_job_outlives_server_and_agents_but_not_one_of_its_shepherds(cluster):
    job, pids = waiting_ranks(cluster)
    for pid in [cluster.pid_of("server"), *(node["agent_pid"] for node in cluster.json("node"))]:
        kill(pid)
    cluster.ok("qyard", "up")
    assert cluster.ok("qyard", "step", "--job", job, "--overlap", "--", "echo") == "\n" * 3

    shepherds = (pid for pid, name in cluster.processes().items() if name == "qyard-shepherd")
    kill(next(pid for pid in shepherds if pids[1] in descendants(pid)))
    assert cluster.ended(job).state == "lost"
    assert_all_free(cluster, pids)


def test_ctrl_c_on_srun_cancels_its_job_on_every_node(cluster):
    script = "echo $$ >pid.$QYARD_NODE; exec sleep 600"
    with cluster.dialect("slurm").popen("srun", "-N3", "sh", "-c", script) as srun:
        pids = [int(eventually(lambda n=n: cluster.read(f"pid.{n}"))) for n in NODES]
        srun.send_signal(signal.SIGINT)
        assert srun.wait(60) == 130
    assert cluster.json("jobs", "--all")[-1]["state"] == "cancelled"
    assert_all_free(cluster, pids)


def test_ranks_get_cores_of_their_own_and_a_lone_one_gets_all(unstarted):
    require(len(os.sched_getaffinity(0)) > 1, "needs two CPUs")
    unstarted.ok("qyard", "up", "--cpus", "2", "--memory", "1G")
    show = "-- grep Cpus_allowed_list /proc/self/status"
    script = f"qyard step {show}; qyard step --ranks 1 {show}; qyard step --overlap {show}"
    lines = unstarted.ok("qyard", "run", "--ranks", "2", "--", "sh", "-c", script).splitlines()
    first, second, *shared = (line.split()[1] for line in lines)
    assert first != second and first.isdigit() and second.isdigit()
    assert len(shared) == 3 and not any(map(str.isdigit, shared))
