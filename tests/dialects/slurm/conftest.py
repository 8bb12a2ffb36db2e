import pytest


@pytest.fixture
def slurm(cluster):
    """A shell with Slurm's commands."""
    return cluster.dialect("slurm")
