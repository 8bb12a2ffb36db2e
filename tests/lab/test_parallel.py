"""Native jobs on three workers: real MPI, and the loss of one of them."""

import json
import subprocess

import pytest

from harness import ROOT, eventually, require, require_program

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

SITE = """
kind: Cluster
nodes: [controller, worker: 3]
defaults: {cpus: 2}
users: [alice]
qyard:
  settings: {node_timeout: 4s, kill_grace: 1s, pin_cpus: "no", ijs_reconnect_timeout: 60s}
"""
SUMS = [f"rank {rank} of 6: 21" for rank in range(6)]
# All nodes share one kernel, so a lock is taken for as long as its rank exists anywhere.
RANK = """
exec 9>lock.$QYARD_JOB_ID.$QYARD_RANK
flock --nonblock 9 || echo overlap >>ledger.$QYARD_JOB_ID
echo $QYARD_RESTARTS >>ledger.$QYARD_JOB_ID
until [ -e gate.$QYARD_JOB_ID ]; do sleep 0.1; done
echo rank $QYARD_RANK is done
"""


class Alice:
    def __init__(self, lab):
        self.lab, self.home = lab, lab.hub.homes / "alice"

    def qyard(self, *argv):
        return self.lab.login.output("qyard", *argv, user="alice").strip()

    def on_six(self, script):
        size = ("--nodes", "3", "--ranks", "6", "--time", "100s")
        return self.lab.login.run("qyard", "run", *size, "--", "sh", "-c", script, user="alice")

    def start_ranks(self, *options):
        job = self.qyard("submit", "-N3", *options, "--", "qyard", "step", "--", "sh", "-c", RANK)
        eventually(lambda: len(self.ledger(job)) == 3, "the ranks to start")
        return job

    def ledger(self, job):
        path = self.home / f"ledger.{job}"
        return path.read_text().split() if path.exists() else []

    def show(self, job):
        return json.loads(self.qyard("show", job, "--json"))

    def nodes(self):
        return json.loads(self.qyard("node", "--json"))


@pytest.fixture(scope="module")
def site(qyard_module_lab):
    return qyard_module_lab(SITE)


@pytest.fixture
def alice(site):
    for worker in site.workers:
        worker.heal_network()
        worker.power_on()
    user = Alice(site)
    eventually(lambda: all(node["state"] == "up" for node in user.nodes()), "the workers")
    yield user
    for node in site.nodes:
        node.power_on()
        for path in node.logs.values():
            assert "Traceback" not in (text := node.output("cat", path)), text


def build(alice, library):
    require_program(f"mpicc.{library}", f"mpirun.{library}")
    if not (program := alice.home / library).exists():
        source = ROOT / "tests/parallel/allreduce.c"
        subprocess.run([f"mpicc.{library}", source, "-o", program], check=True)
    return f"./{library}"


def sums(done):
    assert done.returncode == 0, done.stderr
    return sorted(line for line in done.stdout.splitlines() if line.startswith("rank "))


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_a_plain_mpirun_uses_all_nodes_and_their_own_directories(alice, library):
    where = "sh -c 'touch $TMPDIR/x && hostname'"
    done = alice.on_six(f"mpirun.{library} {build(alice, library)} && mpirun.{library} {where}")
    assert sums(done) == SUMS
    hosts = [line for line in done.stdout.splitlines() if line.startswith("worker")]
    assert sorted(hosts) == sorted(["worker-0", "worker-1", "worker-2"] * 2)


def test_mpich_starts_directly_and_never_waits_for_a_rank_that_has_gone(alice):
    program = build(alice, "mpich")
    assert sums(alice.on_six(f"qyard step --cyclic -- {program}")) == SUMS
    assert alice.on_six(f"qyard step -- {program} abort").returncode == 7
    left = alice.on_six(f"qyard step -- {program} leave")
    assert left.returncode and "rank 5 ended without MPI_Finalize" in left.stderr


def test_open_mpi_never_passes_as_copies_of_rank_0_even_through_a_wrapper(alice):
    done = alice.on_six(f"qyard step -- sh -c '{build(alice, 'openmpi')}; exit $?'")
    assert done.returncode and "rank 0 of 1" not in done.stdout
    assert "Use mpirun" in done.stderr
    done = alice.lab.login.run("srun", "-N2", "./openmpi", user="alice")
    assert done.returncode and "Use mpirun" in done.stderr


def test_a_dead_worker_ends_the_job_frees_the_others_and_leaves_no_process(alice):
    job = alice.start_ranks("--rerunnable")
    alice.lab["worker-1"].power_cut()
    eventually(lambda: alice.show(job)["state"] == "lost", "the job to be lost")

    assert "worker-1" in alice.show(job)["detail"]
    assert [node["used_cpus"] for node in alice.nodes()] == [0] * 3
    for name in ("worker-0", "worker-2"):
        assert alice.lab[name].run("pgrep", "-f", "ledge[r]").returncode == 1


def test_a_worker_that_comes_back_without_its_part_has_the_job_run_again(alice):
    alice.lab.controller.qyard("config", "set", "node_timeout", "5m")
    try:
        job = alice.start_ranks("--rerunnable")
        alice.lab["worker-2"].power_cut()
        alice.lab["worker-2"].power_on()
        eventually(lambda: len(alice.ledger(job)) >= 6, "the second attempt")
    finally:
        alice.lab.controller.qyard("config", "set", "node_timeout", "4s")
    (alice.home / f"gate.{job}").touch()
    alice.qyard("wait", job)
    assert alice.ledger(job) == list("000111")


def test_the_stream_of_one_node_is_resumed_after_its_connection_is_reset(alice):
    job, worker = alice.start_ranks(), alice.lab["worker-1"]
    head = alice.lab["worker-0"].output("hostname", "-i").split()[0]
    reset = worker.run("ss", "-Kn", "dst", head).stdout
    require(head in reset, "needs a kernel that can reset a connection")
    (alice.home / f"gate.{job}").touch()
    alice.qyard("wait", job)
    assert sorted(alice.qyard("logs", job).splitlines()) == [f"rank {n} is done" for n in range(3)]


def test_all_nodes_of_a_step_can_come_through_the_relay(alice):
    require_program("nft")
    first = alice.lab["worker-0"]
    refuse = (
        "type filter hook input priority 0; tcp flags & (syn | ack) == syn reject with tcp reset;"
    )
    first.output("nft", "-f", "-", input=f"table inet closed {{ chain in {{ {refuse} }}; }}\n")
    try:
        done = alice.on_six("qyard step -- sh -c 'echo rank $QYARD_RANK'")
    finally:
        first.output("nft", "delete", "table", "inet", "closed")
    assert sums(done) == [f"rank {rank}" for rank in range(6)]


def test_a_step_outlasts_a_suspension_in_which_its_command_is_silent(alice):
    keys = ("ijs_keepalive_interval", "ijs_keepalive_count", "ijs_reconnect_timeout")
    for key, value in zip(keys, "110", strict=True):
        alice.lab.controller.qyard("config", "set", key, value)
    try:
        job = alice.start_ranks()
    finally:
        for key, value in zip(keys, ("60", "3", "60"), strict=True):
            alice.lab.controller.qyard("config", "set", key, value)
    alice.lab.controller.qyard("suspend", job)
    alice.qyard("run", "--", "sleep", "3")
    alice.lab.controller.qyard("resume", job)
    (alice.home / f"gate.{job}").touch()
    alice.qyard("wait", job)
    assert alice.qyard("logs", job).count("is done") == 3
