import json

import pytest

from harness import Shell, eventually

# It says when it runs, and ends when told or once the test is over.
_LINGER = (
    'touch "$PBS_O_WORKDIR/up.$PBS_JOBID"; while [ -e "$PBS_O_WORKDIR/stay" ]; do sleep 0.05; done'
)


class Pbs(Shell):
    def __init__(self, cluster, dialect):
        shell = cluster.dialect(dialect)
        super().__init__(shell.directory, shell.environment)
        self.cluster = cluster

    def qsub(self, *options, script="true", **more):
        done = self.run("qsub", *options, input=script, **more)
        assert (done.returncode, done.stderr) == (0, ""), (options, script, done.stderr)
        return done.stdout.removesuffix("\n")

    def lingering(self, *options, first=""):
        self.write("stay", "")
        return self.qsub(*options, script=f"{first}\n{_LINGER}")

    def running(self, *options, first=""):
        job = self.lingering(*options, first=first)
        self.await_up(job)
        return job

    def await_up(self, job):
        eventually((self.directory / f"up.{job}").exists, f"{job} to run")

    def let_go(self):
        (self.directory / "stay").unlink()

    @staticmethod
    def ref(job):
        return job.partition(".")[0].replace("[]", "").replace("[", "_[")

    def row(self, job):
        return self.cluster.client.job(self.ref(job))[0]

    def ended(self, job):
        assert self.cluster.client.wait([self.ref(job)], 60)
        return self.row(job)

    def held(self, header, *options):
        """The spec of a script with this header."""
        return self.row(self.qsub("-h", *options, script=f"{header}\ntrue\n")).spec

    def attributes(self, job):
        return json.loads(self.ok("qstat", "-x", "-f", "-F", "json", job))["Jobs"][job]

    def states(self, *argv):
        rows = (line.split() for line in self.ok("qstat", *argv).splitlines()[2:])
        return {words[0]: words[4] for words in rows}

    def failure(self, *argv, **options):
        done = self.run(*argv, **options)
        return done.returncode, done.stderr


@pytest.fixture
def pbs(cluster):
    return Pbs(cluster, "pbs")


@pytest.fixture
def torque(cluster):
    return Pbs(cluster, "torque")
