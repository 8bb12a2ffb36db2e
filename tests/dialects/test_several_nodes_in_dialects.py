"""Parallel and GPU jobs from each dialect, on three nodes of two CPUs."""

import json
import shutil
import signal
import tempfile

import pytest

from harness import PATIENCE, Cluster, eventually

pytestmark = pytest.mark.xdist_group("three-nodes")

NODES = ["node-1", "node-2", "node-3"]
LINGER = "touch up; while [ -e up ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def three_nodes():
    cluster = Cluster(tempfile.mkdtemp(prefix="qyard-test-"))
    try:
        cluster.ok("qyard", "up", "--nodes", 3, "--cpus", 2, "--memory", "1G")
        for node, features, gpus in (("node-2", "ib", "t4"), ("node-3", "ib,rack=b", "a100:2")):
            cluster.client.configure("features", features, node)
            cluster.client.configure("gpus", gpus, node)
        cluster.client.configure("gpus", "none", "node-1")
        yield cluster
    finally:
        cluster.tear_down()
        shutil.rmtree(cluster.base)


@pytest.fixture
def dialect(three_nodes):
    """Gives a shell in an empty directory, and leaves the cluster idle."""
    three_nodes.directory = three_nodes.base / tempfile.mkdtemp(dir=three_nodes.base)
    yield three_nodes.dialect
    if jobs := [job["id"] for job in three_nodes.json("jobs")]:
        three_nodes.run("qyard", "cancel", *jobs)
        assert three_nodes.client.wait(jobs, PATIENCE)


@pytest.fixture
def slurm(dialect):
    return dialect("slurm")


@pytest.fixture
def pbs(dialect):
    return dialect("pbs")


@pytest.fixture
def sge(dialect):
    return dialect("sge")


_SUBMIT = {
    "slurm": ("sbatch", "-W", "-o", "log"),
    "pbs": ("qsub", "-W", "block=true", "-d", ".", "-j", "oe", "-o", "log"),
    "sge": ("qsub", "-sync", "y", "-cwd", "-j", "y", "-o", "log"),
}


def output(shell, kind, options, script):
    """The lines of a job that must succeed."""
    (shell.directory / "log").unlink(missing_ok=True)
    done = shell.run(*_SUBMIT[kind], *options.split(), input=f"#!/bin/sh\nset -e\n{script}\n")
    assert done.returncode == 0, done.stderr + shell.read("log")
    return shell.read("log").splitlines()


def lingering(shell, *submit):
    job = shell.ok(*submit, input=f"#!/bin/sh\n{LINGER}\n").strip()
    eventually((shell.directory / "up").exists, "the job to run")
    return job


def srun(slurm, options, script):
    return sorted(slurm.ok("srun", *options.split(), "sh", "-c", script).splitlines())


# Slurm


def test_squeue_lists_a_job_whose_nodes_are_not_all_ready(three_nodes, slurm):
    gate = slurm.write("gate", "")
    prolog = slurm.write("prolog", f"#!/bin/sh\nwhile [ -e {gate} ]; do sleep 0.05; done\n")
    prolog.chmod(0o755)
    three_nodes.client.configure("prolog", str(prolog), "node-1")
    try:
        job = slurm.ok("sbatch", "--parsable", "-N3", "--wrap", "true").strip()
        three_nodes.await_state(job, "starting")
        assert slurm.ok("squeue", "-ho", "%i %t") == f"{job} CF\n"
    finally:
        gate.unlink()
        three_nodes.client.configure("prolog", None, "node-1")


def test_max_cpus_per_node_holds_for_each_node_and_not_for_the_job(slurm):
    slurm.ok("scontrol", "create", "partition", "reserve", "MaxCPUsPerNode=1")
    trial = ("sbatch", "--test-only", "-p", "reserve", "--wrap", "true")

    assert slurm.ok("sinfo", "-hp", "reserve", "-o", "%B") == "1\n"
    assert slurm.run(*trial, "-N3").returncode == 0
    assert "CPU count per node" in slurm.fails(*trial, "-c2")
    slurm.ok("scontrol", "update", "PartitionName=reserve", "MaxCPUsPerNode=UNLIMITED")
    assert slurm.run(*trial, "-c2").returncode == 0
    slurm.ok("scontrol", "delete", "PartitionName=reserve")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-N3", "node-[1-3] 3 1(x3) 1(x3)"),
        ("-N2 -n3", "node-[1-2] 2 2,1 2,1"),
        ("-n4", "node-[1-2] 2 2(x2) 2(x2)"),
        ("-n3 --spread-job", "node-[1-3] 3 1(x3) 1(x3)"),
        ("-n2 -c2 -x node-1", "node-[2-3] 2 1(x2) 2(x2)"),
        ("-N2-5 --ntasks-per-node=2", "node-[1-3] 3 2(x3) 2(x3)"),
        ("-w node-[1,3] --exclusive", "node-[1,3] 2 2(x2) 2(x2)"),
        ("-N2 -n6 -O -C ib|none", "node-[2-3] 2 3(x2) 1(x2)"),
        ("-C ib&rack=b", "node-3 1 1 1"),
    ],
)
def test_sbatch_gets_the_nodes_that_it_asks_for(slurm, options, expected):
    names = "JOB_NODELIST", "JOB_NUM_NODES", "TASKS_PER_NODE", "JOB_CPUS_PER_NODE"
    echo = 'echo "' + " ".join(f"$SLURM_{name}" for name in names) + '"'
    assert output(slurm, "slurm", options, echo) == [expected]


def test_slurm_refuses_what_the_cluster_lacks(slurm):
    for options, words in (
        ("-N4", "Node count specification invalid"),
        ("-N2 -n4 --ntasks-per-node=1", "Node count specification invalid"),
        ("-C nosuch", "Invalid feature specification"),
        ("--gres=gpu:3", "Invalid generic resource"),
        ("--gpus=h100:1", "Invalid generic resource"),
    ):
        assert words in slurm.fails("sbatch", *options.split(), "--wrap", "true"), options


def test_srun_spans_nodes(slurm):
    where = "echo $SLURMD_NODENAME $SLURM_NODEID $SLURM_LOCALID $SLURM_GTIDS $(cat)"
    done = slurm.ok("srun", "-N2", "-n4", "-l", "sh", "-c", where, input="typed\n")
    assert sorted(done.splitlines()) == [
        "0: node-1 0 0 0,1 typed",
        "1: node-1 0 1 0,1 typed",
        "2: node-2 1 0 2,3 typed",
        "3: node-2 1 1 2,3 typed",
    ]
    dealt = srun(slurm, "-N2 -n4 -l -m cyclic", "echo $SLURMD_NODENAME")
    assert dealt == ["0: node-1", "1: node-2", "2: node-1", "3: node-2"]
    first = slurm.ok("srun", "-N2", "-l", "-i0", "cat", input="once\n")
    assert first == "0: once\n"
    srun(slurm, "-N3 -o %n-%N-%t", "echo $SLURM_STEP_NODELIST")
    assert [slurm.read(f"{at}-{node}-{at}") for at, node in enumerate(NODES)] == [
        "node-[1-3]\n"
    ] * 3


def test_the_worst_task_of_any_node_counts(slurm):
    done = slurm.run("srun", "-N3", "sh", "-c", "exit $((SLURM_PROCID * 5 % 7))")
    assert done.returncode == 5
    assert done.stderr.splitlines() == [
        "srun: error: node-2: task 1: Exited with exit code 5",
        "srun: error: node-3: task 2: Exited with exit code 3",
    ]
    assert slurm.fails("srun", "-K", "-N3", "sh", "-c", "[ $SLURM_PROCID = 2 ] || sleep 600; false")


def test_a_signal_to_srun_reaches_every_node(slurm):
    waits = "while :; do sleep 600 & wait; done"  # The signal may reach the sleep first.
    script = f"trap 'echo $SLURMD_NODENAME; exit' USR1; echo ready; {waits}"
    with slurm.popen("srun", "-N3", "sh", "-c", script) as process:
        assert [process.stdout.readline() for _ in NODES] == [b"ready\n"] * 3
        process.send_signal(signal.SIGUSR1)
        assert sorted(process.communicate(timeout=PATIENCE)[0].decode().split()) == NODES


def test_steps_share_an_allocation_and_sacct_shows_their_nodes(slurm):
    slurm.write(
        "meet", 'touch "$SLURMD_NODENAME"; until [ $(ls node-* | wc -l) = 3 ]; do sleep .1; done'
    )
    script = """
        echo $SLURM_JOB_ID
        for i in 1 2 3; do srun -n1 sh meet & done; wait
        srun true; srun -N2 -r1 -n2 true; srun -w node-3 -n1 true; srun -x node-2 -n2 true
    """
    (job,) = output(slurm, "slurm", "-N3 --mem=300M", script)
    listed = slurm.ok("sacct", "-nP", "-j", job, "-o", "NodeList,NNodes,NTasks").split()
    assert listed[:2] == ["node-[1-3]|3|", "node-1|1|1"]
    assert sorted(listed[2:5]) == [f"{node}|1|1" for node in NODES]
    assert listed[5:] == ["node-[1-3]|3|3", "node-[2-3]|2|2", "node-3|1|1", "node-[1,3]|2|2"]
    tres = slurm.ok("sacct", "-nPX", "-j", job, "-o", "AllocTRES")
    assert tres == "billing=3,cpu=3,mem=900M,node=3\n"


def test_salloc_holds_several_nodes(slurm):
    script = "echo $SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE; srun printenv SLURMD_NODENAME | sort"
    lines = slurm.ok("salloc", "-N2", "-n3", "sh", "-c", script).splitlines()
    assert lines == ["node-[1-2] 2,1", "node-1", "node-1", "node-2"]


def test_a_step_within_a_lone_srun_has_the_number_that_sacct_shows(slurm):
    inner = "echo $SLURM_JOB_ID.$SLURM_STEP_ID"
    (step,) = srun(slurm, "-n1", f"srun --overlap -J inner sh -c '{inner}'")
    assert f"{step}|inner" in slurm.ok("sacct", "-nP", "-o", "JobID,JobName", "-j", step)


def test_slurm_gives_gpus_by_node_task_and_fraction(slurm):
    seen = "echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES:$SLURM_GPUS_ON_NODE:$SLURM_CPUS_ON_NODE"
    assert srun(slurm, "--gres=gpu:t4:1 --cpus-per-gpu=2", seen) == ["node-2:0:1:2"]
    assert srun(slurm, "-G2", seen) == ["node-3:0,1:2:1"]
    assert srun(slurm, "-N2 --gpus-per-node=1", seen) == ["node-2:0:1:1", "node-3:0:1:1"]
    each = output(slurm, "slurm", "-n3 --gpus-per-task=1", f"srun sh -c '{seen}' | sort")
    assert each == ["node-2:0:1:1", "node-3:0:2:2", "node-3:1:2:2"]
    job = lingering(slurm, "sbatch", "--parsable", "--gres=mps:t4:50")
    assert srun(slurm, "--gres=shard:t4:4", seen) == ["node-2:0:1:1"]
    assert slurm.ok("squeue", "-hj", job, "-o", "%N %b") == "node-2 gres:shard:t4:4\n"


def test_scontrol_resizes_a_job_and_equips_a_node(slurm):
    job = slurm.ok("sbatch", "--parsable", "-H", "--mem-per-cpu=10", "--wrap", "true").strip()
    slurm.ok("scontrol", "update", f"JobId={job}", "NumNodes=2", "NumTasks=4", "Features=ib")
    assert slurm.ok("squeue", "-hj", job, "-o", "%D %C %f %m") == "2 4 ib 10M\n"
    assert "mem=40M,node=2" in slurm.ok("scontrol", "show", "job", job)
    slurm.ok("scontrol", "update", "NodeName=node-1", "Features=a,b", "Gres=gpu:v100:4")
    assert slurm.ok("sinfo", "-hn", "node-1", "-o", "%f %G") == "a,b gpu:v100:4\n"
    slurm.ok("scontrol", "update", "NodeName=node-1", "Features=", "Gres=gpu:0")
    assert slurm.ok("sinfo", "-hn", "node-1", "-o", "%f %G") == "(null) (null)\n"


# PBS


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("select=2:ncpus=2:mpiprocs=2", "1 1 2 2"),
        ("select=3,place=scatter", "1 2 3"),
        ("select=2:ncpus=1", "1 1"),
        ("select=1:host=node-3+1:ncpus=2:ib=true:mpiprocs=2", "3 2 2"),
        ("select=2:rack=b,place=pack", "3 3"),
        ("nodes=2:ppn=1", "1 2"),
        ("nodes=node-2:ppn=2+1:gpus=2", "2 2 3"),
        ("nodes=2:ib,mem=100mb", "2 3"),
        ("procs=3", "1 1 2"),
    ],
)
def test_the_node_file_follows_the_request(pbs, request_, expected):
    lines = output(pbs, "pbs", f"-l {request_}", "cat $PBS_NODEFILE")
    assert lines == [f"node-{number}" for number in expected.split()]


def test_pbsdsh_and_pbs_tmrsh_run_on_the_jobs_nodes(pbs):
    script = """
        echo $PBS_NUM_NODES $PBS_NP $PBS_NUM_PPN
        pbsdsh -- sh -c 'echo $PBS_VNODENUM $PBS_NODENUM $QYARD_NODE' | sort | xargs
        pbsdsh -u -s printenv QYARD_NODE | xargs
        pbsdsh -n 2 printenv PBS_VNODENUM; pbsdsh -c 5 echo x | wc -l
        pbsdsh -h node-2 sh -c 'exit 3' || echo $?
        echo typed | pbs_tmrsh node-2 'cat;' echo '$QYARD_NODE' '$(wc -l <$PBS_NODEFILE)'
        ! pbs_tmrsh node-3 -n true
    """
    assert output(pbs, "pbs", "-l nodes=2:ppn=2", script) == [
        "2 4 2",
        "0 0 node-1 1 0 node-1 2 1 node-2 3 1 node-2",
        "node-1 node-2",
        *("2", "5", "pbsdsh: task 0 exit status 3", "3", "typed", "node-2 4"),
        pbs.read("log").splitlines()[-1],
    ]
    assert "'node-3' is not among the nodes of job" in pbs.read("log")
    assert "not executing under PBS" in pbs.fails("pbsdsh", "true")


def test_pbs_lists_a_job_by_node(three_nodes, dialect, pbs):
    select = "2:ncpus=2:mem=10mb:mpiprocs=2:ngpus=1"
    job = lingering(pbs, "qsub", "-d", ".", "-l", f"select={select},place=scatter")
    shown = json.loads(pbs.ok("qstat", "-f", "-F", "json", job))["Jobs"][job]
    assert shown["exec_host"] == "node-2/0*2+node-3/0*2"
    vnodes = "(node-2:ncpus=2:mem=10mb:ngpus=1)+(node-3:ncpus=2:mem=10mb:ngpus=1)"
    assert shown["exec_vnode"] == vnodes
    totals = {"ncpus": 4, "mem": "20mb", "mpiprocs": 4, "ngpus": 2, "nodect": 2}
    assert shown["Resource_List"] == totals | {"place": "scatter", "select": select}
    assert "\n   node-2/0*2+node-3/0*2\n" in pbs.ok("qstat", "-n")
    torque = dialect("torque").ok("qstat", "-f", job)
    assert "nodes = 2:ppn=2:gpus=1\n" in torque and "node-2-gpu/0+node-3-gpu/0" in torque
    node = json.loads(pbs.ok("pbsnodes", "-F", "json", "node-3"))["nodes"]["node-3"]
    assert {"ngpus": 2, "ib": "True", "rack": "b"}.items() <= node["resources_available"].items()
    assert node["resources_assigned"]["ngpus"] == 1
    logs = three_nodes.home / "accounting"
    eventually(lambda: any(f"exec_vnode={vnodes}" in log.read_text() for log in logs.iterdir()))


def test_qalter_and_qmgr_change_nodes(pbs):
    job = pbs.ok("qsub", "-h", "-l", "nodes=1:ppn=2,mem=40mb", input="true").strip()
    pbs.ok("qalter", "-l", "nodes=2:ppn=2", job)
    assert "select = 2:ncpus=2:mem=20mb:mpiprocs=2\n" in pbs.ok("qstat", "-f", job)
    pbs.ok("qmgr", "-c", "set node node-1 properties=a, resources_available.cpu=rome, gpus=1")
    assert (
        output(pbs, "pbs", "-l select=1:a=true:cpu=rome:ngpus=1", "echo $QYARD_NODE") == NODES[:1]
    )
    pbs.ok("qmgr", "-c", "unset node node-1 resources_available.cpu; set node node-1 gpus=none")
    assert "set node node-1 properties = a\n" in pbs.ok("qmgr", "-c", "print node node-1")
    pbs.ok("qmgr", "-c", "set node node-1 properties -= a")
    assert "'a'" in pbs.fails("qsub", "-l", "nodes=1:a", input="true")


# Grid Engine


def test_allocation_rules(sge):
    sge.write("pe", "pe_name pairs\nallocation_rule 2\n")
    sge.ok("qconf", "-Ap", "pe")
    script = "echo $NSLOTS $NHOSTS $(cut -d' ' -f1,2 $PE_HOSTFILE)"
    for options, expected in (
        ("-pe smp 2", "2 1 node-1 2"),
        ("-pe mpi 3", "3 2 node-1 2 node-2 1"),
        ("-pe mpi 2-", "6 3 node-1 2 node-2 2 node-3 2"),
        ("-pe mpi-rr 4", "4 3 node-1 2 node-2 1 node-3 1"),
        ("-pe pairs 1-5 -l h_vmem=400M", "4 2 node-1 2 node-2 2"),
        ("-pe mpi-rr 2-9 -l ib,gpu=1", "4 2 node-2 2 node-3 2"),
        ("-pe smp 1 -l rack=a|b,gpu=0.5,gpu_type=a100", "1 1 node-3 1"),
    ):
        assert output(sge, "sge", options, script) == [expected], options
    assert sge.fails("qsub", "-pe", "pairs", 3, input="true")
    refusal = output(sge, "sge", "-pe pairs 4", "! qrsh -inherit node-2 true")
    assert "control_slaves FALSE" in refusal[-1]


def test_qrsh_inherit_runs_a_task_through_a_shell(sge):
    script = """
        export OWN=mine; cd /
        qrsh -inherit node-2 echo '$SGE_PE_TASK_ID' '"[$OWN]"' '$NSLOTS'
        echo typed | qrsh -inherit -V -cwd node-1 'cat;' echo '$OWN $PWD'
        qrsh -inherit -nostdin node-2 exit 3 || echo $?
        ! qrsh -inherit node-3 true
    """
    *lines, original, _ = output(sge, "sge", "-pe mpi 3", script)
    assert lines == ["1.node-2 [] 3", "typed", "mine /", "3"]
    assert original.endswith('execution daemon on host "node-3" didn\'t accept task')


def test_grid_engine_lists_a_job_on_each_of_its_hosts(sge):
    lingering(sge, "qsub", "-cwd", "-pe", "mpi", 3, "-l", "gpu=1")
    slots = [line.split()[-2:] for line in sge.ok("qstat", "-g", "t").splitlines()[2:]]
    assert slots == [
        ["batch@node-2", "MASTER"],
        ["batch@node-2", "SLAVE"],
        ["batch@node-3", "SLAVE"],
    ]
    by_queue = [line.split()[-1] for line in sge.ok("qstat", "-f").splitlines() if " r " in line]
    assert by_queue == ["2", "1"]
    assert sge.ok("qstat", "-q", "batch@node-3").split()[-2:] == ["batch@node-2", "3"]
    host = sge.ok("qhost", "-h", "node-3", "-j", "-F", "gpu,ib")
    assert "hc:gpu=1\n" in host and "hf:ib=TRUE\n" in host and "SLAVE" in host


def test_qconf_sets_a_hosts_features_and_gpus(sge):
    sge.ok("qconf", "-mattr", "exechost", "complex_values", "fast=true,gpu=1", "node-1")
    assert "gpu=1,fast=TRUE\n" in sge.ok("qconf", "-se", "node-1")
    assert ["fast", "fast", "BOOL", "=="] in [
        n.split()[:4] for n in sge.ok("qconf", "-sc").split("\n")
    ]
    assert output(sge, "sge", "-l fast,gpu=1", "echo $HOSTNAME $CUDA_VISIBLE_DEVICES") == [
        "node-1 0"
    ]
    sge.ok("qconf", "-rattr", "exechost", "complex_values", "NONE", "node-1")
    assert 'unknown resource "fast"' in sge.fails("qsub", "-l", "fast", input="true")
