import pytest


@pytest.fixture
def sge(cluster):
    return cluster.dialect("sge")


@pytest.fixture
def qsub(sge):
    """Submits, and gives the job's id."""

    def submit(*argv, **options):
        done = sge.run("qsub", "-terse", *argv, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return int(done.stdout.partition(".")[0])

    return submit


@pytest.fixture
def held(cluster, qsub):
    """The spec of a script that is submitted on hold."""
    return lambda script, *argv: cluster.client.job(qsub("-h", *argv, input=script))[0].spec
