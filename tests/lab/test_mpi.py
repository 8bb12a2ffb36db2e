"""Debian's Open MPI and MPICH over three workers, from the jobs of each dialect."""

import subprocess

import pytest

from harness import require_program
from qyard.formats import hostlist

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab-mpi")]

SITE = """
kind: Cluster
defaults: {cpus: 2}
nodes: [controller, worker: 3]
users: [{name: alice, uid: 2001}]
"""
ALLREDUCE = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Over TCP, MPICH 4.0 can wait for ever here, for a rank that is already in PMI's last barrier. */
void *ucp_disconnect_nb(void *endpoint) { return NULL; }

int main(int argc, char **argv) {
    int rank, sum;
    char host[256];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int own = rank + 1;
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host);
    /* Each rank has its own node's variables, and those that the script exported. */
    if (strcmp(getenv("QYARD_NODE"), host) || !getenv("EXPORTED"))
        return 1;
    printf("sum %d %d %s\n", sum, rank, host);
    return MPI_Finalize();
}
"""
FOUR_RANKS = {
    "slurm": ("#SBATCH -N3 -n4 -o log", "sbatch -W"),
    "pbs": (
        "#PBS -l select=1:ncpus=2:mpiprocs=2+2,place=scatter -j oe -o log",
        "qsub -Wblock=true",
    ),
    "torque": ("#PBS -l nodes=1:ppn=2+2 -j oe -o log", "qsub -Wblock=true"),
    "sge": ("#$ -pe mpi-rr 4 -j y -o log", "qsub -sync y"),
}
RIGHT = ["sum 10 0 worker-0", "sum 10 1 worker-0", "sum 10 2 worker-1", "sum 10 3 worker-2"]


@pytest.fixture(scope="module")
def lab(able, qyard_module_lab):
    require_program("mpicc.mpich", "mpicc.openmpi", "gcc")
    lab = qyard_module_lab(SITE)
    for library in ("mpich", "openmpi"):
        compile_ = (f"mpicc.{library}", "-x", "c", "-o", library, "-")
        lab.login.output(*compile_, user="alice", input=ALLREDUCE)
    return lab


def sums(text):
    return sorted(line for line in text.splitlines() if line.startswith("sum "))


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
@pytest.mark.parametrize("dialect", FOUR_RANKS)
def test_a_plain_mpirun_uses_the_jobs_slots(lab, dialect, library):
    header, submit = FOUR_RANKS[dialect]
    script = f"#!/bin/sh\n{header}\nEXPORTED=1 mpirun.{library} ./{library}\n"
    command = f'rm -f log; eval "$(qyard env {dialect})"; {submit}; code=$?; cat log; exit $code'
    done = lab.login.run("sh", "-c", command, user="alice", input=script, stderr=subprocess.STDOUT)
    assert (done.returncode, sums(done.stdout)) == (0, RIGHT), done.stdout
    job = lab.login.output("sacct", "-nPX", "-o", "JobID", user="alice").split()[-1]
    steps = lab.login.output("sacct", "-nP", "-o", "NodeList", "-j", job, user="alice").split()[2:]
    reached = {host for step in steps for host in hostlist.expand(step)}
    assert reached >= {"worker-1", "worker-2"}, "the ranks were started by steps, and not by ssh"


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_an_nqs_request_has_its_first_rank_in_the_master_queue(lab, library):
    nqs, master = "/var/lib/qyard/bin/nqs", f"master-{library}"
    queues = (
        f"create batch_queue {library} slave nodes=(worker-[0-1])\n"
        f"create batch_queue {master} slave_queue={library} nodes=worker-2\n"
    )
    queues += "".join(f"enable queue {q}; start queue {q}\n" for q in (library, master))
    lab.controller.output(f"{nqs}/qmgr", input=queues)
    script = f"#@$-q {master} -lP 3 -eo -o log\nEXPORTED=1 mpirun.{library} ./{library}\n"
    request = lab.login.output(f"{nqs}/qsub", user="alice", input=script).split()[1]
    lab.login.output(f"{nqs}/qwait", request, user="alice")

    log = lab.login.output("cat", "log", user="alice")
    assert sums(log) == ["sum 6 0 worker-2", "sum 6 1 worker-0", "sum 6 2 worker-1"]


def test_srun_starts_mpich_and_fails_loudly_for_open_mpi(lab):
    srun = "srun", "-N3", "-n4", "--export=ALL,EXPORTED=1"
    assert sums(lab.login.output(*srun, "./mpich", user="alice")) == RIGHT
    done = lab.login.run(*srun, "./openmpi", user="alice")
    assert done.returncode and not sums(done.stdout)
    assert "MPI_Init" in done.stderr
