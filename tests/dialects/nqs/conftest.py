import re
import shutil
import tempfile

import pytest

from harness import PATIENCE, Cluster, Shell, eventually

# It says when it runs, and ends when told or once the test is over.
_LINGER = "cd {0}; touch up.$QYARD_JOB_ID; while [ -e stay ]; do sleep 0.05; done"


class Nqs(Shell):
    def __init__(self, cluster, dialect):
        shell = cluster.dialect(dialect)
        super().__init__(shell.directory, shell.environment)
        self.cluster = cluster

    def qsub(self, *options, script="true", command="qsub", **more):
        """The request's id."""
        done = self.run(command, *options, input=script, **more)
        assert (done.returncode, done.stderr) == (0, ""), (options, script, done.stderr)
        return re.fullmatch(r"Request (\d+\.\w+) submitted to queue: \S+\.\n", done.stdout)[1]

    def running(self, *options, first=""):
        self.write("stay", "")
        request = self.qsub(*options, script=f"{first}\n{_LINGER.format(self.directory)}")
        eventually((self.directory / f"up.{request.partition('.')[0]}").exists, f"{request} to run")
        return request

    def let_go(self):
        (self.directory / "stay").unlink()

    def qmgr(self, *commands):
        return self.ok("qmgr", input="\n".join(commands))

    def state(self, request):
        return self.ok("qstatr", "-n", request).split()[4]

    def queue_status(self, queue):
        return tuple(self.ok("qstatq", "-n", queue).split()[2:4])


@pytest.fixture(scope="module")
def three_nodes():
    cluster = Cluster(tempfile.mkdtemp(prefix="qyard-test-"))
    try:
        cluster.ok("qyard", "up", "--nodes", 3, "--cpus", 2, "--memory", "1G")
        cluster.client.configure("pin_cpus", "no")
        yield cluster
    finally:
        cluster.tear_down()
        shutil.rmtree(cluster.base)


@pytest.fixture
def shell_of(three_nodes):
    """Gives a shell in an empty directory, and leaves the cluster idle."""
    three_nodes.directory = three_nodes.base / tempfile.mkdtemp(dir=three_nodes.base)
    yield lambda dialect: Nqs(three_nodes, dialect)
    three_nodes.client.start()
    if jobs := [job["id"] for job in three_nodes.json("jobs")]:
        three_nodes.run("qyard", "cancel", *jobs)
        assert three_nodes.client.wait(jobs, PATIENCE)


@pytest.fixture
def nqs(shell_of):
    return shell_of("nqs")


@pytest.fixture
def nqsv(shell_of):
    return shell_of("nqsv")
